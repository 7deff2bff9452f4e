import pytest

from tests.support.toy_recipes import write_numbers


@pytest.fixture
def inputs(tmp_path):
    """Six files of 40 numbers, 199 bytes each."""
    return write_numbers(tmp_path / "inputs")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
