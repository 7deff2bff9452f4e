import sys

import pytest

from tests.support.changes import build_tagged, write_inputs
from tests.support.s3 import s3  # noqa: F401


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def out(tmp_path):
    """The numbers 100-103, 200-203 and so on to 603, in four shards."""
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 7)), "out")
    return tmp_path / "out"
