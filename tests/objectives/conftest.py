import pytest

from tests.support.objectives import Builder


@pytest.fixture
def make(tmp_path):
    return Builder(tmp_path)
