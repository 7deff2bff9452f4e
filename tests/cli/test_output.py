"""What the commands print: what comes first, the help's groups, counts of one, and advice that works."""

import json
import re
import shutil
from pathlib import Path

import click
import pytest

import shardkit
from shardkit._cli import main
from shardkit._cli.summaries import estimate_lines
from shardkit._units import format_size
from shardkit.builders import Accepts, Field, Recipe, Row
from shardkit.builders._engine.dry_run import Estimate
from tests.support.changes import run
from tests.support.toy_recipes import RECIPE, write_numbers

OPTIONS = f"--recipe {RECIPE} --workers 0"
ONE_WITH_A_PLURAL = re.compile(r"(?<![\d.,])(?<!version )\b1 +(?!is\b|as\b|has\b)([a-z]+s|are|were|have)\b")


class Fresh(Recipe):
    accepts = Accepts(media=frozenset({".num"}))

    def fields(self):
        return [Field("size", "int32"), shardkit.Seed("seed")]

    def load(self, item, job):
        yield Row({"size": item.file.size})


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_numbers(tmp_path / "inputs")


def test_info_opens_with_rows_size_and_drops_and_keeps_the_rest_for_all():
    run(f"build inputs -o out {OPTIONS} --set width=7")
    size = shardkit.verify("out", workers=0).bytes
    short, long = run("info out").splitlines(), run("info out --all").splitlines()
    assert short == [
        "Dataset  out, version 1 of 1",
        "Rows     34",
        f"Size     {size / 1000:.3g} kB in 1 shard; {size / 34:.3g} bytes per stored row",
        "Recipe   numbers, with 3 stored views of each row",
        "Dropped:",
        "  numbers left over:  2",
        "Note: prepared",
        "Add --all to see its 5 fields and 4 settings.",
    ]
    assert long[: len(short) - 1] == short[:-1]
    assert {("numbers", "row", "int32[7]"), ("width", "7")} <= {tuple(line.split()[:3]) for line in long}
    run("select out --where 'row = 0' -o one --workers 0")
    assert run("info one").splitlines()[1:3] == ["Rows     1", short[2]]


def test_the_json_of_info_keeps_its_keys():
    run(f"build inputs -o out {OPTIONS}")
    keys = """path id version versions recipe format rows stored_rows unserved_rows added borrowed changes
    ended_versions bytes shards splits fields windows views compressor seed settings assets libraries dropped counts
    notes fresh_draws"""
    assert set(json.loads(run("info out --json"))) == set(keys.split())


def test_a_dataset_with_a_seed_has_fresh_draws_and_not_one_view():
    assert "Built out: 6 rows with fresh draws, " in run(
        f"build inputs -o out --recipe {__name__}:Fresh --workers 0 --seed 5"
    )
    assert "Recipe   Fresh, with fresh draws in every epoch\n" in run("info out")
    facts = json.loads(run("info out --json"))
    assert (facts["fresh_draws"], facts["seed"]) == (True, 5)


def test_no_count_of_one_is_followed_by_a_plural():
    write_numbers(Path("one"), files=1, each=9)
    write_numbers(Path("later"), files=1, each=8, start=1)
    Path("one/blank.num").write_text("")
    Path("scores.csv").write_text("row,score\n0,2\n")
    Path("cut.jsonl").write_text('{"row": 0, "rank": 2}\n{\n')
    lines = [
        (f"build one {OPTIONS} --dry-run", 0),
        (f"build one/blank.num -o bad {OPTIONS}", 1),
        (f"build one/blank.num -o worse {OPTIONS} --max-failed 0", 1),
        (f"build one -o out {OPTIONS} --views 1 --part 1/1", 0),
        ("finalize out", 0),
        ("info out --all", 0),
        (f"verify out {OPTIONS}", 0),
        ("bench out --steps 2 --batch-size 1", 0),
        ("rows out", 0),
        ("select out --where true -o chosen --workers 0", 0),
        ("merge out -o merged --workers 0", 0),
        ("export out -o parquet --stored --workers 0", 0),
        ("export out -o parquet --views 2 --workers 0", 2),
        ("add out --table cut.jsonl --on row", 1),
        ("add out --table scores.csv --on row", 0),
        (f"build later -o out {OPTIONS} --append", 0),
        ("remove out --where 'row = 0' --purge --dry-run", 0),
        ("remove out --where 'row = 0' --workers 0", 0),
        ("info out", 0),
    ]
    for line, status in lines:
        said = run(line, status)
        assert re.search(r"\b1\b", said) and not ONE_WITH_A_PLURAL.search(said), said


@pytest.mark.parametrize(("rows", "said"), [(0.25, "0.25 rows"), (0.999, "1 row"), (1.04, "1 row"), (1.5, "1.5 rows")])
def test_an_estimate_that_rounds_to_one_is_one_row(rows, said):
    assert next(estimate_lines(Estimate([("a", rows, "")], [], 1, rows, 10, []))) == f"use   a: about {said}"


def test_one_byte_is_singular():
    assert [format_size(count) for count in (0, 1, 1.001, 1.5, 1000)] == [
        "0 bytes",
        "1 byte",
        "1 byte",
        "1.5 bytes",
        "1 kB",
    ]
    with shardkit.Writer("cut") as writer:
        writer.add({"x": 1})
    next(Path("cut").glob("shards/*/row-records/c/0/0")).write_bytes(b"x")
    assert "has 1 byte, and should have" in run("verify cut --quick", 1)


def test_storing_a_table_prints_no_control_code_of_the_path():
    with shardkit.Writer("a\x07b") as writer:
        writer.add({"x": 1})
    assert r"Stored the table of a\x07b as" in run("rows 'a\x07b' --store")


def test_the_help_of_build_puts_every_option_in_a_group_and_few_in_the_first():
    groups = {
        title: re.findall(r"^  (?:-\w, )?(--[\w-]+)", body, re.MULTILINE)
        for title, body in re.findall(r"^(\w.*):\n((?: .*\n)+)", run("build --help"), re.MULTILINE)
    }
    title, first = next(iter(groups.items()))
    assert (title, first[:2], len(first)) == ("Start here", ["--out", "--recipe"], 7)
    options = [param.opts[-1] for param in main.commands["build"].params if isinstance(param, click.Option)]
    assert sorted(flag for flags in groups.values() for flag in flags) == sorted([*options, "--help"])
    assert "Others" not in groups


def test_the_main_help_and_the_manual_have_every_command_and_option():
    shown, manual = run("--help"), (Path(__file__).parents[2] / "docs/reference.md").read_text()
    assert sorted(re.findall(r"^  ([a-z]+)  +[A-Z]", shown, re.MULTILINE)) == sorted(main.commands)
    assert "...\n" not in shown.partition("\n")[2]
    flags = {param.opts[-1] for command in main.commands.values() for param in command.params}
    wanted = [*(f"shardkit {name}" for name in main.commands), *(flag for flag in flags if flag.startswith("--"))]
    assert [name for name in wanted if not re.search(rf"{name}(?![\w-])", manual)] == []


def test_bench_says_what_the_floor_is():
    run(f"build inputs -o out {OPTIONS}")
    said = run("bench out --steps 2 --batch-size 2")
    assert re.search(r"^floor +[\d.]+ +1\.00\n\nThe floor is the CPU time of only copying", said, re.MULTILINE)


@pytest.mark.parametrize("damaged", ["plan.json", "blobs/*"])
@pytest.mark.parametrize(("append", "folder", "rows"), [("", "out", 30), ("--append", "out/.build", 35)])
def test_the_advice_for_a_damaged_unfinished_build_works(inputs, damaged, append, folder, rows):
    build = f"build inputs -o out {OPTIONS} --unit-size 300 {append}"
    if append:
        run(build)
        write_numbers(inputs, 1, start=6)
    run(f"{build} --part 0/2")
    for path in Path("out/.build").glob(damaged):
        path.write_text("{")
    assert f"is damaged; delete {folder}, and run the build again" in run(build, 1)
    shutil.rmtree(folder)
    run(build)
    assert len(shardkit.open("out")) == rows and shardkit.verify("out", workers=0).ok


def test_a_refused_merge_shows_fields_as_info_does_and_stops_at_the_recipe():
    run(f"build inputs -o a {OPTIONS}")
    run(f"build inputs -o b {OPTIONS} --set width=4")
    run(f"build inputs -o c --recipe {__name__}:Fresh --workers 0")
    assert "the field numbers is int32[8] (per=row) in a but int32[4] (per=row) in b" in run("merge a b -o m", 1)
    assert run("merge a c -o m", 1).splitlines()[1:-1] == ["  the recipe is numbers in a but Fresh in c"]
