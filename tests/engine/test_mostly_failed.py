"""A build in which more than half of the inputs fail commits nothing, and keeps its work."""

import pytest

from shardkit import ShardkitError
from shardkit.builders._engine.build import finalize
from shardkit.builders._sources.finding import input_table
from tests.support.changes import run
from tests.support.inputs import tar_bytes
from tests.support.toy_recipes import RECIPE, build_numbers, report_of, write_numbers


def spoil(inputs, indices):
    for index in indices:
        (inputs / f"{index:03d}.num").write_text("")


def test_half_may_fail(inputs, out):
    spoil(inputs, range(3))
    assert build_numbers(inputs, out).rows == 15


@pytest.mark.parametrize("limit", ["100%", 1.0, 4, 0.7])
def test_a_higher_limit_accepts_the_work_without_loading_again(inputs, out, tmp_path, monkeypatch, limit):
    monkeypatch.setenv("TOY_LOG", str(log := tmp_path / "log"))
    spoil(inputs, range(3))
    (inputs / "003.num").write_text("words")
    with pytest.raises(ShardkitError, match=r"4 of 6 inputs.*\nReasons: is empty: 3; raised ValueError: 1\."):
        build_numbers(inputs, out, unit_size=300)
    assert not (out / "manifests").exists() and len(report_of(out)) == 6
    loaded = log.read_text()
    assert build_numbers(inputs, out, unit_size=300, max_failed=limit).rows == 10
    assert log.read_text() == loaded
    assert build_numbers(inputs, out, unit_size=300).added == 0


def test_it_fails_until_the_files_are_fixed(inputs, out):
    spoil(inputs, range(4))
    for _ in range(2):
        assert "4 of 6 inputs" in run(f"build {inputs} -o {out} --recipe {RECIPE} --workers 0", 1)
    assert build_numbers(write_numbers(inputs), out).rows == 30


def test_only_finalize_judges_the_parts(inputs, out):
    for index in range(4):
        (inputs / f"{index:03d}.num").write_text("x" * 199)
    for part in range(3):
        build_numbers(inputs, out, unit_size=200, part=f"{part}/3")
    with pytest.raises(ShardkitError, match="4 of 6 inputs"):
        finalize(out)
    assert finalize(out, "100%").rows == 10


def test_an_append_counts_only_its_new_inputs(inputs, out):
    spoil(inputs, range(5))
    build_numbers(inputs, out, max_failed="100%")
    assert build_numbers(inputs, out, append=True).added == 0
    assert build_numbers(write_numbers(inputs, 1), out, append=True).added == 5
    spoil(write_numbers(inputs, 3, start=6), [6, 7])
    with pytest.raises(ShardkitError, match="2 of 3 inputs"):
        build_numbers(inputs, out, append=True)
    assert build_numbers(inputs, out, append=True, max_failed="100%").added == 5


def test_the_members_of_a_tar_count_one_by_one(tmp_path, out):
    members = {"a.num": b"1 2 3 4 5 6 7 8", "b.num": b"", "c.num": b""}
    (tmp_path / "all.tar").write_bytes(tar_bytes(members))
    with pytest.raises(ShardkitError, match="2 of 3 inputs"):
        build_numbers(tmp_path / "all.tar", out)


def test_stray_files_do_not_count(tmp_path, out):
    inputs = write_numbers(tmp_path / "in", 1)
    for name, text in {"a.note": "a", "b.note": "b", "prices.csv": "fruit,price\npear,2\n"}.items():
        (inputs / name).write_text(text)
    assert len(build_numbers(inputs, out).failed) == 3


@pytest.mark.parametrize("listed", [100, 2])
def test_missing_files_count(inputs, out, monkeypatch, listed):
    monkeypatch.setattr(input_table, "MAX_BAD_ROWS", listed)
    (inputs / "list.csv").write_text("path\n" + "".join(f"{index:03d}.num\n" for index in range(13)))
    with pytest.raises(ShardkitError, match="7 of 13 inputs"):
        build_numbers(inputs / "list.csv", out)


def test_a_dry_run_says_that_the_build_would_fail(inputs):
    spoil(inputs, range(4))
    line = f"build {inputs} --recipe {RECIPE} --workers 0 --dry-run"
    assert "4 of 6 inputs" in run(line, 1)
    run(f"{line} --max-failed 4")
