"""Appends and new views."""

import itertools
import os
import shutil

import pytest

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit.builders._engine.build import finalize
from shardkit.builders._engine.redraw import redraw
from shardkit.builders._engine.request.args import BuildArgs
from tests.support.toy_recipes import Everything, Numbers, build_numbers, numbers_of, report_of, tree, write_numbers


def new_views(old, new, recipe=Numbers, workers=0, **choices):
    return redraw(old, new, BuildArgs(recipe=recipe, workers=workers, **choices))


def test_append_adds_only_what_is_new_and_keeps_the_settings(inputs, out):
    build_numbers(inputs, out, settings={"width": 4}, views=5, seed=7)
    before, old_numbers = tree(out), numbers_of(out)
    times = {path: path.stat().st_mtime_ns for path in out.glob("shards/*/**/*")}
    (inputs / "0.num").write_text("1 2 3 4")  # it sorts first
    summary = build_numbers(inputs, out, append=True)
    assert (summary.version, summary.added, summary.rows, summary.views) == (2, 1, 61, 5)
    assert numbers_of(out) == [*old_numbers, 1, 2, 3, 4]
    assert numbers_of(out, version=1) == old_numbers
    assert shardkit.open(out).asset("first.txt") == b"000.num"
    assert before.items() <= tree(out).items()
    assert times == {path: path.stat().st_mtime_ns for path in times}
    assert list(report_of(out, 2)) == ["0.num"]
    after = tree(out)
    assert build_numbers(inputs, out, append=True).added == 0
    assert build_numbers(inputs, out, settings={"width": 4}, views=5, seed=7).added == 0
    assert tree(out) == after
    assert shardkit.verify(out, recipe=Numbers).ok


def test_a_running_job_and_a_saved_state_keep_their_version(inputs, out):
    build_numbers(inputs, out)
    expected = [batch["row"].tolist() for batch in itertools.islice(shardkit.Loader(shardkit.open(out), 8), 9)]
    loader = shardkit.Loader(shardkit.open(out), 8)
    running = iter(loader)
    next(running)
    state = loader.state_dict()
    build_numbers(write_numbers(inputs, 2, start=6), out, append=True)
    resumed = shardkit.Loader(shardkit.open(out), 8)
    resumed.load_state_dict(state)
    for batches in (running, resumed):
        assert [batch["row"].tolist() for batch in itertools.islice(batches, 8)] == expected[1:]


def test_append_refuses_other_settings_and_changed_inputs(inputs, out):
    build_numbers(inputs, out, settings={"width": 4})
    write_numbers(inputs, 1, start=6)
    before = tree(out)
    for options, message in [
        ({"settings": {"width": 8}}, "width was 4 and is now 8"),
        ({"holdout": 0.5}, "--holdout was 0.0"),
        ({"recipe": Everything}, "with the recipe numbers"),
        ({"recipe": None}, "add --recipe"),
    ]:
        with pytest.raises(UsageError, match=message):
            build_numbers(inputs, out, append=True, **options)
    (inputs / "001.num").write_text("1")
    with pytest.raises(UsageError, match=r"changed inputs: 001\.num"):
        build_numbers(inputs, out, append=True)
    assert tree(out) == before


def test_append_knows_inputs_that_another_argument_renames(tmp_path, out):
    build_numbers(write_numbers(tmp_path / "days/1", 2), out)
    (tmp_path / "days/2").mkdir()
    (tmp_path / "days/2/000.num").write_text(" ".join(["7777"] * 40))  # the name and size of another
    with pytest.raises(UsageError, match="name the folder above"):
        build_numbers(tmp_path / "days/2", out, append=True)
    assert build_numbers(tmp_path / "days", out, append=True).added == 5
    assert numbers_of(out)[80:] == [7777] * 40


def test_append_tries_failed_inputs_again_and_counts_them_once(inputs, out):
    for name in ("x.num", "y.num"):
        (inputs / name).write_text("")
    assert build_numbers(inputs, out).dropped == {"inputs: is empty": 2}
    before = tree(out)
    assert build_numbers(inputs, out, append=True).version == 1
    assert tree(out) == before
    (inputs / "x.num").write_text("1 2 3 4 5 6 7 8")
    summary = build_numbers(inputs, out, append=True)
    assert (summary.added, summary.dropped) == (1, {"inputs: is empty": 1})


def test_inputs_too_few_for_a_row_wait_for_the_next_append(inputs, out):
    build_numbers(inputs, out)
    (inputs / "x.num").write_text("1 2 3 4")
    with pytest.raises(ShardkitError, match="no row"):
        build_numbers(inputs, out, append=True)
    (inputs / "y.num").write_text("5 6 7 8")
    assert build_numbers(inputs, out, append=True).version == 2
    assert numbers_of(out)[240:] == [1, 2, 3, 4, 5, 6, 7, 8]


def test_append_in_parts(inputs, out):
    build_numbers(inputs, out)
    write_numbers(inputs, 4, start=6)
    for part in ("0/2", "1/2"):
        assert build_numbers(inputs, out, append=True, part=part, unit_size=300).rows == 10
        assert len(shardkit.open(out)) == 30
    assert finalize(out).rows == 50


@pytest.mark.parametrize(("recipe", "settings"), [(Numbers, {"mask_rate": 0.5, "picks": 5}), (Everything, {})])
def test_new_views_are_those_of_a_new_build_and_need_no_inputs(inputs, out, tmp_path, recipe, settings):
    options = {"recipe": recipe, "holdout": 0.3, "compressor": "zstd"}
    build_numbers(inputs, out, **options)
    build_numbers(inputs, tmp_path / "built", **options, views=7, settings=settings)
    shutil.rmtree(inputs)
    before = tree(out)
    new_views(out, tmp_path / "same", recipe)
    new_views(out, tmp_path / "drawn", recipe, workers=2, views=7, settings=settings)
    assert tree(tmp_path / "same") == before == tree(out)
    assert tree(tmp_path / "drawn") == tree(tmp_path / "built") != before
    for path in out.glob("shards/*/row-records/c/0/0"):
        assert path.samefile(tmp_path / "drawn" / path.relative_to(out))


def test_a_new_seed_draws_other_views_and_files_are_copied_where_they_cannot_be_linked(inputs, out, monkeypatch):
    def refuse(*_):
        raise OSError(18, "Invalid cross-device link")

    build_numbers(inputs, out)
    monkeypatch.setattr(os, "link", refuse)
    new_views(out, out.with_name("new"), seed=1)
    old, new = shardkit.open(out), shardkit.open(out.with_name("new"))
    assert old.id != new.id
    assert [row["mask"].tolist() for row in old] != [row["mask"].tolist() for row in new]
    numbers = numbers_of(out)
    shutil.rmtree(out)
    assert numbers_of(out.with_name("new")) == numbers


def test_new_views_refuse_what_they_cannot_do(inputs, out, tmp_path):
    build_numbers(inputs, out)
    with pytest.raises(UsageError, match=r"width decides the stored rows.*mask_rate, picks"):
        new_views(out, tmp_path / "new", settings={"width": 4})
    with pytest.raises(UsageError, match="add --recipe"):
        new_views(out, tmp_path / "new", recipe=None)
    with pytest.raises(UsageError, match="holds a dataset already"):
        new_views(out, out, views=4)
    with pytest.raises(UsageError, match="holds other files"):
        new_views(out, inputs)
    (path,) = out.glob("shards/*/row-records/c/0/0")
    path.write_bytes(b"\xff" + path.read_bytes()[1:])
    with pytest.raises(ShardkitError, match="checksum is wrong"):
        new_views(out, tmp_path / "new")


def test_a_dataset_with_new_views_can_grow(inputs, out, tmp_path):
    build_numbers(inputs, out)
    build_numbers(write_numbers(inputs, 1, start=6), out, append=True)
    new_views(out, tmp_path / "new", settings={"picks": 4})
    assert build_numbers(write_numbers(inputs, 1, start=7), tmp_path / "new", append=True).added == 5
    assert numbers_of(tmp_path / "new") == [1000 * file + i for file in range(1, 9) for i in range(40)]
    assert shardkit.verify(tmp_path / "new", recipe=Numbers).ok
