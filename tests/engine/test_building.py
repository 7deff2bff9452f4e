import gzip
import io
import subprocess
import sys
import tarfile
import tracemalloc
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit.builders import Accepts, Field, Job, Piece, Recipe, Row, Settings, build, find_inputs, setting
from shardkit.builders._engine.plan.units import MAX_UNIT_SOURCES, cut_units
from shardkit.builders._sources.finding import Source
from tests.support.killing import CHECKOUT
from tests.support.toy_recipes import Everything, Numbers, build_numbers, numbers_of, report_of, tree, write_numbers

ALL = [1000 * file + i for file in range(1, 7) for i in range(40)]


def test_rows_hold_the_inputs_in_order(inputs, out):
    summary = build_numbers(inputs, out, shard_size=2000)
    assert numbers_of(out) == ALL
    assert (summary.rows, summary.added, summary.views, summary.notes) == (30, 30, 3, ["prepared"])
    assert summary.bytes == sum(path.stat().st_size for path in out.glob("shards/*/**/*") if path.is_file())
    dataset = shardkit.open(out)
    assert dataset.describe(5) == {"id": dataset.table()["id"][5].as_py(), "sources": ["001.num"]}
    assert dataset.asset("first.txt") == b"000.num"
    assert dataset.settings["largest"] == 10**6
    assert sorted(path.name for path in out.iterdir()) == [
        "assets",
        "inputs",
        "manifests",
        "reports",
        "shards",
        "tables",
        "zarr.json",
    ]


def test_every_kind_of_field_reads_back_sorted_by_length(inputs, out):
    build(inputs, out, recipe=Everything, workers=0)
    dataset = shardkit.open(out)
    rows = [dataset.get(row, 1) for row in range(len(dataset))]
    assert [int(row["number"]) for row in rows] == sorted(ALL, key=lambda number: number % 37)
    for row in rows:
        number = int(row["number"])
        assert row["run"][: row["run/length"]].tolist() == [number % 1000] * (number % 37)
        assert str(number).encode().endswith(row["tail"][: row["tail/length"]].tobytes())
        assert float(row["other"][0]) == rows[row["partner"]]["number"] % 100


@pytest.mark.parametrize("recipe", [Numbers, Everything])
def test_workers_do_not_change_the_bytes(inputs, tmp_path, recipe):
    options = {"recipe": recipe, "holdout": 0.3, "shard_size": "500kB", "unit_size": 300}
    for workers in (0, 1, 2):
        build(inputs, tmp_path / str(workers), workers=workers, **options)
    assert tree(tmp_path / "0") == tree(tmp_path / "1") == tree(tmp_path / "2")


def test_moving_the_inputs_changes_nothing_and_the_seed_changes_the_views(inputs, tmp_path):
    build_numbers(inputs, tmp_path / "a")
    build_numbers(inputs.rename(tmp_path / "moved"), tmp_path / "b")
    build_numbers(tmp_path / "moved", tmp_path / "c", seed=1)
    assert tree(tmp_path / "a") == tree(tmp_path / "b")
    masks = [[example["mask"].tobytes() for example in shardkit.open(tmp_path / name).all_views()] for name in "ac"]
    assert len(set(masks[0])) > 40
    assert np.mean([a == b for a, b in zip(*masks, strict=True)]) < 0.15


def test_holdout_splits_before_packing(tmp_path, out):
    summary = build_numbers(write_numbers(tmp_path / "many", 40, 11), out, holdout=0.25)
    files = {split: {n // 1000 - 1 for n in numbers_of(out, split=split)} for split in summary.splits}
    job = Job("", holdout=0.25)
    groups = [item.group for item in find_inputs(tmp_path / "many", Accepts(frozenset({".num"})))]
    assert files["validation"] == {i for i in range(40) if job.split(groups[i]) == "validation"} != set()
    assert not files["train"] & files["validation"]
    assert summary.rows * 8 + summary.dropped.get("numbers left over", 0) == 40 * 11


def test_holdout_keeps_groups_together(inputs, out):
    build(inputs, out, recipe=Everything, workers=0, holdout=0.5)
    train, validation = ({int(row["number"]) // 10 for row in shardkit.open(out, s)} for s in ("train", "validation"))
    assert not train & validation
    assert {decade // 100 for decade in train} & {decade // 100 for decade in validation}


def test_an_empty_split_is_noted(inputs, out):
    assert "the validation split has no rows" in build_numbers(inputs, out, holdout=1e-9).notes[-1]


@pytest.mark.parametrize("views", [1, 200])
def test_shards_are_even_and_count_their_views(tmp_path, out, views):
    summary = build_numbers(write_numbers(tmp_path / "long", 2, 200), out, views=views, shard_size="30kB")
    sizes = [(shard / "view-records/c/0/0").stat().st_size for shard in out.glob("shards/train-*")]
    assert summary.shards == len(sizes) == (1 if views == 1 else 7)
    assert max(sizes) < min(33_000, 1.2 * min(sizes))


def test_a_row_larger_than_a_shard_gets_its_own(tmp_path, out):
    assert build(write_numbers(tmp_path / "few", 1, 3), out, recipe=Everything, workers=0, shard_size=1).shards == 3


def test_units_follow_from_sizes_and_counts():
    def counts(sizes, unit_size):
        return [len(unit.sources) for unit in cut_units([Source("a", size, "", "a") for size in sizes], unit_size)]

    assert counts([10] * 10, 30) == [3, 3, 4]
    assert counts([10] * 11, 30) == [3, 3, 3, 2]
    assert counts([100, 1, 100, 100], 30) == [1, 2, 1]
    assert counts([0] * 25_000, 30) == [MAX_UNIT_SOURCES, MAX_UNIT_SOURCES, 5000]


def test_bad_inputs_cost_only_themselves_and_all_are_reported(inputs, out):
    (inputs / "blank.num").write_text("")
    (inputs / "words.num").write_text("1 2 three")
    (inputs / "below.num").write_text("-1 -2")
    (inputs / "000.note").write_text("")
    (inputs / "stray.note").write_text("")
    summary = build_numbers(inputs, out)
    assert numbers_of(out) == ALL
    assert summary.dropped == {
        "inputs: is empty": 1,
        "inputs: raised ValueError": 1,
        "inputs: belongs to no media file": 1,
        "numbers below zero": 2,
    }
    assert [error.name for error in summary.failed] == ["stray.note", "blank.num", "words.num"]
    report = report_of(out)
    assert len(report) == 10
    assert [report[name]["status"] for name in ("000.num", "below.num", "blank.num", "stray.note")] == [
        "used", "empty", "failed", "skipped"
    ]  # fmt: skip
    assert (report["000.num"]["sidecars"], report["000.num"]["pieces"]) == (["000.note"], 40)
    assert "'three'" in report["words.num"]["detail"] and "toy_recipes.py:" in report["words.num"]["detail"]


class Sloppy(Recipe):
    """Gives 50 good rows, and then what the file's text evaluates to."""

    accepts = Accepts(media=frozenset({".num"}))

    def fields(self):
        return [Field("x", "uint8", (2,)), Field("run", "uint8", (None,), max_length=3)]

    def load(self, item, job):
        yield from [Row({"x": [1, 2], "run": [3]})] * 50
        yield eval(item.file.read(1000))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ('Row({"x": [1, 256], "run": []})', "cannot hold"),
        ('Row({"x": [1, 2, 3], "run": []})', "has shape (3,), but (2,) was declared"),
        ('Row({"x": [1, 2], "run": [0.5]})', "cannot hold"),
        ('Row({"x": [1, 2], "run": [1, 2, 3, 4]})', "over its max_length"),
        ('Row({"x": [1, 2], "run": 1})', "has shape ()"),
        ('Row({"x": [1, 2]})', "were declared"),
        ('Row({"x": [1, 2], "run": []}, {"a": {1}})', "not JSON"),
        ('{"x": [1, 2], "run": []}', "must give Rows or Pieces"),
    ],
)
def test_an_input_that_fails_late_leaves_none_of_its_rows(tmp_path, out, given, message):
    (tmp_path / "bad.num").write_text(given)
    (tmp_path / "good.num").write_text('Row({"x": np.array([1.0, 2.0]), "run": []})')
    summary = build(tmp_path, out, recipe=Sloppy, workers=0)
    assert summary.rows == 51
    assert message in summary.failed[0].detail


def test_strict_stops_and_blocks_neither_a_lenient_run_nor_a_mended_one(inputs, tmp_path):
    (inputs / "005.num").write_text("")
    for name in ("lenient", "mended"):
        with pytest.raises(ShardkitError, match=r"005\.num: is empty.*--strict"):
            build_numbers(inputs, tmp_path / name, strict=True, unit_size=300)
        with pytest.raises(ShardkitError, match="unfinished"):
            shardkit.open(tmp_path / name)
    assert build_numbers(inputs, tmp_path / "lenient", unit_size=300).rows == 25
    write_numbers(inputs)
    build_numbers(inputs, tmp_path / "mended", strict=True)
    build_numbers(inputs, tmp_path / "fresh")
    assert tree(tmp_path / "mended") == tree(tmp_path / "fresh")


def test_a_usage_error_from_the_recipe_stops_the_build(inputs, out):
    (inputs / "003.num").write_text("usage")
    with pytest.raises(UsageError, match="set another width"):
        build_numbers(inputs, out, workers=1)


def test_no_row_gives_the_reasons_and_advice_and_allows_other_settings(inputs, out):
    (inputs / "blank.num").write_text("")
    with pytest.raises(
        ShardkitError, match=r"(?s)no row.*numbers left over: +240\n.*blank\.num: is empty.*smaller width"
    ):
        build_numbers(inputs, out, settings={"width": 250})
    assert len(report_of(out)) == 7
    assert build_numbers(inputs, out, settings={"width": 240}).rows == 1


@pytest.mark.parametrize("method", ["prepare", "fields", "pack", "view", "finish_settings"])
def test_a_fault_in_the_recipe_is_named_and_blocks_no_rerun(inputs, out, method):
    broken = type("Broken", (Numbers,), {method: lambda *_: 1 / 0})
    with pytest.raises(ShardkitError, match=r"the recipe failed while .*ZeroDivisionError.*test_building.py:\d+"):
        build_numbers(inputs, out, recipe=broken)
    assert build_numbers(inputs, out).rows == 30


def test_a_view_cannot_change_its_row(inputs, out):
    class Meddling(Everything):
        def views(self, rows, seeds):
            rows[-1].values["run"][:] = 0

    class Meddling2(Numbers):
        def view(self, row, rng):
            row.values["numbers"][:] = 0

    for recipe in (Meddling, Meddling2):
        with pytest.raises(ShardkitError, match="read-only"):
            build_numbers(inputs, out, recipe=recipe)


@pytest.mark.parametrize("name", ["notes.txt", "shards/mine", "manifests/mine.json", ".hidden"])
def test_a_foreign_folder_is_left_alone(inputs, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    before = tree(out)
    for options in ({}, {"append": True}, {"restart": True}):
        with pytest.raises(UsageError, match="holds other files"):
            build_numbers(inputs, out, **options)
    assert tree(out) == before


def test_a_file_or_a_writers_dataset_is_left_alone(inputs, out):
    with pytest.raises(UsageError, match="is a file"):
        build_numbers(inputs, inputs / "000.num")
    with shardkit.Writer(out) as writer:
        writer.add({"x": 1})
    before = tree(out)
    for append in (False, True):
        with pytest.raises(UsageError, match="no recipe built"):
            build_numbers(inputs, out, append=append)
    assert tree(out) == before


@pytest.mark.parametrize(
    "options",
    [
        {"views": 0}, {"seed": -1}, {"holdout": 1}, {"holdout": float("nan")}, {"workers": -1}, {"timeout": 0},
        {"shard_size": "big"}, {"compressor": "zip"}, {"part": "5/4"}, {"part": "0/0"}, {"executor": "slurm"},
        {"address": "here:1"}, {"recipe": "resrve"}, {"recipe": "no_such_module:X"}, {"recipe": "os:path"},
        {"settings": {"wdth": 1}}, {"settings": ["width"]},
    ],
)  # fmt: skip
def test_wrong_arguments_are_refused_and_leave_nothing(inputs, out, options):
    with pytest.raises(UsageError):
        build_numbers(inputs, out / "deeper", **options)
    assert not out.exists()


def test_a_finished_build_is_not_touched_or_loaded_again(inputs, monkeypatch, tmp_path):
    out = inputs / "out"
    first = build_numbers(inputs, out)
    times = {path: path.stat().st_mtime_ns for path in (out, *out.rglob("*"))}
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    (inputs / "000.num").touch()
    again = build_numbers(inputs, out)
    assert (again.added, again.rows, again.bytes) == (0, first.rows, first.bytes)
    assert times == {path: path.stat().st_mtime_ns for path in (out, *out.rglob("*"))}
    assert not (tmp_path / "log").exists()


def test_a_finished_dataset_names_what_differs(inputs, out):
    build_numbers(inputs, out)
    with pytest.raises(UsageError, match="width was 8 and is now 4; --seed was 0 and is now 3"):
        build_numbers(inputs, out, settings={"width": 4}, seed=3)
    (inputs / "001.num").write_text((inputs / "001.num").read_text().replace("2001", "2002"))
    (inputs / "002.num").rename(inputs / "new.num")
    with pytest.raises(UsageError, match=r"new inputs: new.num; missing inputs: 002.num; changed inputs: 001.num"):
        build_numbers(inputs, out)


@pytest.mark.parametrize("name", ["all.tar", "all.tar.gz"])
def test_the_members_of_a_tar_are_isolated_like_files(inputs, tmp_path, out, name):
    (inputs / "002x.num").write_text("")
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for path in sorted(inputs.iterdir()):
            tar.add(path, path.name)
    (tmp_path / name).write_bytes(gzip.compress(data.getvalue()) if name.endswith("gz") else data.getvalue())
    summary = build_numbers(tmp_path / name, out)
    assert numbers_of(out) == ALL
    assert [error.name for error in summary.failed] == [f"{name}/002x.num"]


class Heavy(Recipe):
    accepts = Accepts(media=frozenset({".num"}))

    def fields(self):
        return [Field("x", "uint8", (250_000,))]

    def load(self, item, job):
        return (Piece(np.full(250_000, i, np.uint8)) for i in range(200))

    def pack(self, pieces, job):
        return (Row({"x": piece}) for piece in pieces)


def test_memory_follows_the_shard_and_not_the_input(tmp_path, out):
    inputs = write_numbers(tmp_path / "two", 2)
    tracemalloc.start()
    try:
        summary = build(inputs, out, recipe=Heavy, workers=0, shard_size="5MB")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert summary.bytes > 100e6
    assert peak < 30e6


def test_a_script_needs_no_main_guard_and_may_define_its_recipe(inputs, out, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import dataclasses, os
from shardkit.builders import Accepts, Field, Piece, Recipe, Row, Settings, build, setting

@dataclasses.dataclass(frozen=True)
class Mine(Settings):
    extra: int = setting(0, "added")

@dataclasses.dataclass
class Size:
    value: int

class Sizes(Recipe):
    settings_type = Mine
    accepts = Accepts(media=frozenset({{".num"}}))
    def fields(self):
        return [Field("x", "int32", (2,))]
    def load(self, item, job):
        print("noise")
        yield Piece(Size(item.file.size + self.settings.extra))
    def pack(self, pieces, job):
        return (Row({{"x": [piece.value, int(os.environ["OMP_NUM_THREADS"])]}}) for piece in pieces)

print(build({str(inputs)!r}, {str(out)!r}, recipe=Sizes, settings={{"extra": 1}}, workers=2).rows)
""")
    environment = {"PYTHONPATH": str(CHECKOUT), "OMP_NUM_THREADS": "7"}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("6\n", "noise\n" * 6)
    assert shardkit.open(out)[0]["x"].tolist() == [200, 1]


@pytest.mark.parametrize(("hint", "value", "named"), [(Path, Path("a"), "Path"), (list[str] | None, ["a"], "list")])
def test_a_setting_of_an_unsupported_type_is_refused(hint, value, named):
    kind = make_dataclass("Odd", [("odd", hint, setting(None, "odd"))], bases=(Settings,), frozen=True)
    with pytest.raises(UsageError, match=f"a setting of the type {named}.*use bool, int"):
        kind(odd=value)
