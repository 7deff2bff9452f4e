"""--limit builds the first inputs, and an append adds the rest exactly once."""

import gzip

import pytest
from click.testing import CliRunner

from shardkit import UsageError
from shardkit._cli import main
from tests.support.inputs import tar_bytes, write
from tests.support.toy_recipes import RECIPE, build_numbers, numbers_of, report_of


def files_in(out):
    return sorted(number // 1000 for number in numbers_of(out)[::40])


def test_the_first_inputs_by_name(inputs, out):
    write(inputs, {"000a.note": "", "zzz.note": ""})
    summary = build_numbers(inputs, out, limit=2)
    assert files_in(out) == [1, 2]
    assert [error.name for error in summary.failed] == ["000a.note"]
    assert build_numbers(inputs, out, limit=2).added == 0
    for other in (3, None):
        with pytest.raises(UsageError, match=f"--limit was 2 and is now {other}.*--overwrite"):
            build_numbers(inputs, out, limit=other)
    build_numbers(inputs, out, limit=3, append=True)
    assert files_in(out) == [1, 2, 3]
    build_numbers(inputs, out, append=True)
    assert files_in(out) == [1, 2, 3, 4, 5, 6]
    assert build_numbers(inputs, out).added == 0


@pytest.mark.parametrize(("suffix", "pack"), [("tar", bytes), ("tar.gz", gzip.compress)])
def test_a_limit_within_a_tar(inputs, tmp_path, out, suffix, pack):
    members = [(path.name, path.read_bytes()) for path in sorted(inputs.iterdir())]
    first, second = dict(members[:2]), dict([*members[2:5], ("stray.note", b""), members[5]])
    tars = write(tmp_path / "tars", {f"{n}.{suffix}": pack(tar_bytes(each)) for n, each in enumerate((first, second))})
    assert build_numbers(tars, out, limit=3).failed == []
    assert files_in(out) == [1, 2, 3]
    assert list(report_of(out)) == [f"0.{suffix}/000.num", f"0.{suffix}/001.num", f"1.{suffix}/002.num"]
    for limit in (1, 3):
        assert build_numbers(tars, out, limit=limit, append=True).added == 0
    build_numbers(tars, out, limit=4, append=True)
    assert files_in(out) == [1, 2, 3, 4]
    summary = build_numbers(tars, out, append=True)
    assert files_in(out) == [1, 2, 3, 4, 5, 6]
    assert summary.dropped == {"inputs: belongs to no media file": 1}
    assert build_numbers(tars, out, append=True).added == 0


def test_the_command(inputs):
    arguments = ["build", str(inputs), "--recipe", RECIPE, "--workers", "0", "--dry-run", "--limit"]
    assert "Would use 4 inputs" in CliRunner().invoke(main, [*arguments, "4"]).output
    assert "Would use 6 inputs" in CliRunner().invoke(main, [*arguments, "99"]).output
    refused = CliRunner().invoke(main, [*arguments, "0"])
    assert (refused.exit_code, "limit is 0" in refused.output) == (2, True)
