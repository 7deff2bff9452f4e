from functools import cache

import pytest

from benchmarks import chat_models


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Gives the folder of a family's toy processor."""

    @cache
    def folder(family):
        chat_models.processor(family).save_pretrained(path := tmp_path_factory.mktemp(family))
        return path

    return folder
