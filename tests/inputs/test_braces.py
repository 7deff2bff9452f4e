import pytest

from shardkit import UsageError
from tests.support.inputs import TEXT, search, write


@pytest.mark.parametrize(
    ("pattern", "stems"),
    [("{a..c}", "a b c"), ("{08..12..2}", "08 10 12"), ("{10..08}", "08 09 10"), ("{a,{08,1{1,2}}}", "08 11 12 a")],
)
def test_braces_expand_as_in_bash(tmp_path, pattern, stems):
    write(tmp_path, {f"{stem}.txt": stem for stem in ("a", "b", "c", "08", "09", "10", "11", "12")})
    inputs, skipped = search(tmp_path / f"{pattern}.txt", TEXT)
    assert sorted(inputs) == [f"{stem}.txt" for stem in stems.split()] and not skipped


def test_braces_nested_without_end_are_refused(tmp_path):
    with pytest.raises(UsageError, match="nested too deeply"):
        search(tmp_path / ("{a," * 900 + "}" * 900), TEXT)
