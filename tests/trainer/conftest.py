import pytest

from tests.support.objectives import Builder, numbered


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("built"))


@pytest.fixture(scope="module")
def built(make):
    """23 different rows for `lm`. All have 8 targets, so a loss is the same by token and by row."""
    return make("lm", "\n".join(numbered([7] * 23)), seq_length=10)


@pytest.fixture(scope="module")
def ds(built):
    return built.ds
