"""`shardkit add --table`."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardkit
from shardkit import Loader
from shardkit.builders import build
from tests.support.changes import FINISH, assert_sound, build_tagged, epoch, numbers, run, write_inputs
from tests.support.toy_recipes import tree

LINES = [("1.num", 0.5, 3, "café"), ("2.num", 1.25, 4, "007"), ("9.num", 2.0, 5, "x")]


@pytest.mark.parametrize("form", ["csv", "spreadsheet", "tsv", "jsonl", "parquet"])
def test_a_table_is_joined_as_people_save_it(out, tmp_path, form):
    names, path = ("source", "quality", "stars", "note"), tmp_path / f"given.{form.replace('spreadsheet', 'CSV')}"
    records = [dict(zip(names, line, strict=True)) for line in LINES]
    if form == "spreadsheet":
        lines = [f"{s};{str(q).replace('.', ',')};{n};{t};" for s, q, n, t in LINES]
        path.write_bytes(
            "\r\n".join(["Ratings;;", "", "File Name;quality;stars;note;", *lines, ";;;"]).encode("utf-16")
        )
    elif form == "jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    else:
        path.write_text(
            "\n".join(("," if form == "csv" else "\t").join(map(str, line)) for line in [names, *LINES, LINES[0]])
        )
    said = run(f"add out --table {path.name} --on source")
    assert "8 of 24 rows found a line" in said and "Lines without a row: 1" in said
    assert (
        "stars is only in the table, since some rows have no value" in said and "NaN where a row has no quality" in said
    )
    ds, known = shardkit.open(out), {line[0]: line for line in LINES}
    for row, line in enumerate(ds.table(columns=names).to_pylist()):
        assert tuple(line.values()) == known.get(line["source"], (line["source"], None, None, None))
        np.testing.assert_equal(ds[row]["quality"], np.nan if line["quality"] is None else line["quality"])
    assert_sound(out)


def test_arrays_labels_and_corrections_from_a_table(out, tmp_path):
    ids = numbers(out)
    columns = {
        "id": ids,
        "vector": [[n, 0.5] for n in ids],
        "even": [n % 2 == 0 for n in ids],
        "big": [n << 40 for n in ids],
    }
    pq.write_table(pa.table(columns).take(list(range(23, -1, -1))), "given.parquet")
    assert "big is only in the table" in run("add out --table given.parquet --on number=id")
    batch = next(iter(Loader(shardkit.open(out), 24)))
    assert (batch["vector"][:, 0] == batch["number"]).all() and (batch["even"] == (batch["number"] % 2 == 0)).all()
    run("rows out --columns row,source,score -o scores.csv")
    (tmp_path / "scores.csv").write_text((tmp_path / "scores.csv").read_text().replace("0.1", "0.9"))
    assert "add --replace" in run("add out --table scores.csv --on row", 2)
    run("add out --table scores.csv --on row --replace")
    (tmp_path / "even.csv").write_text("\n".join(["row,even", *(f"{row},0.5" for row in range(24))]))
    run("add out --table even.csv --on row --replace")
    ds = shardkit.open(out)
    assert ds.table("score = 0.9")["source"].unique().to_pylist() == ["1.num"]
    assert ds[3]["even"] == 0.5 and ds[3]["vector"].tolist() == [ids[3], 0.5] and set(epoch(ds, "even")) == {0.5}


@pytest.mark.parametrize(
    ("text", "on", "message"),
    [
        ("source,a\n/data/1.num,1", "source", "it has '/data/1.num' where the dataset has values such as"),
        ("source,a\n1.num,1\n1.num,2", "source", "'1.num' has a '1' and '2'"),
        ("source,a\n1.num,1,2", "source", "line 2: it has more cells"),
        ("1.num,1", "source", "has no header with the column to join on"),
        ("source,a\n", "source", "has no rows"),
        ("name,a\n1.num,1", "name", "has no column 'name'"),
        ("source,Score\n1.num,1", "source", "has a column 'score' already"),
    ],
)
def test_a_table_that_cannot_be_joined_changes_nothing(out, tmp_path, text, on, message):
    (tmp_path / "given.csv").write_text(text)
    before = tree(out)
    assert message in run(
        f"add out --table given.csv --on {on}", 2 if "has no column" in message or "already" in message else 1
    )
    assert tree(out) == before


def test_rows_are_numbered_in_each_split(tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 9)), "out", "--holdout 0.4")
    run("remove out --where 'number % 100 = 1'")
    (tmp_path / "a.csv").write_text("row,a\n0,1")
    assert "needs a column `split`" in run("add out --table a.csv --on row", 2)
    (tmp_path / "a.csv").write_text("split,row,a\nvalidation,1,1.5")
    assert "add --version 2" in run("add out --table a.csv --on row", 2)
    run("add out --table a.csv --on row --version 2")
    train, validation = (shardkit.open("out", split) for split in ("train", "validation"))
    assert not train.table("a > 0") and validation.table("a > 0")["number"].to_pylist() == [numbers(validation)[1]]
    assert sorted(numbers(train) + numbers(validation)) == [100 * i + n for i in range(1, 9) for n in (0, 2, 3)]


@pytest.mark.parametrize(
    ("cell", "cause"), [("n/a", "'n/a' is not"), ('"1,234"', "'1,234' is not"), ('"0,5"', "alike")]
)
def test_a_column_of_numbers_that_stays_text_is_explained(out, tmp_path, cell, cause):
    (tmp_path / "given.csv").write_text(f"source,a,b\n0.num,0.5,x\n1.num,{cell},y\n2.num,2,3")
    (note,) = [line for line in run("add out --table given.csv --on source").splitlines() if "is text" in line]
    assert note.startswith("a is text") and cause in note


def with_column(path, name, values):
    """Add a column to a file that `rows` wrote, as a user's script would."""
    if path.endswith(".parquet"):
        return pq.write_table(pq.read_table(path).append_column(name, pa.array(values)), path)
    with open(path, newline="", encoding="utf-8") as file:
        lines = list(csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file))
    lines = [line | {name: value} for line, value in zip(lines, values, strict=True)]
    with open(path, "w", newline="", encoding="utf-8") as file:
        if path.endswith(".csv"):
            return csv.writer(file).writerows([lines[0], *(line.values() for line in lines)])
        return file.writelines(json.dumps(line) + "\n" for line in lines)


NAMES = [
    "a",
    " a",
    "a\t",
    "'=a",
    "=a",
    "a\rb",
    "a\r\nb",
    "a\n\nb",
    "a b",
    '"a"',
    '" a"',
    "\ufeffa",
    "a\udcff",
    "007",
    "7",
]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_every_file_that_rows_writes_joins_back(suffix):
    with shardkit.Writer("out") as writer:
        for n, name in enumerate(NAMES):
            parts = [{"source": name, "start_s": None if n % 2 else n}, {"source": "shared"}]
            origin = {"name": name, "=tags": [name], "odd": n % 2 == 1, "gap": n or None, "parts": parts}
            writer.add({"third": np.float32(n / 3)}, origin=origin)
    keys = ["id", "row", "name", "source", "third", "source --on start_s", "odd --on gap"]
    for index, key in enumerate(keys):
        run(f"rows out -o all.{suffix}" + (" --columns name" if key == "name" else ""))
        with_column(f"all.{suffix}", f"new{index}", list(range(len(NAMES))))
        assert f"Added new{index} to" in run(f"add out --table all.{suffix} --on {key}")
        assert shardkit.open("out").table()[f"new{index}"].to_pylist() == list(range(len(NAMES)))


def test_row_numbers_join_only_if_they_are_known_to_be_of_this_version(out):
    def add(columns, more="", status=0, version=1):
        run(f"rows out --version {version} --columns {columns} -o old.csv")
        with_column("old.csv", "new", numbers(out, version=version))
        return run(f"add out --table old.csv {more or '--on row'} --replace", status)

    run("remove out --where 'row = 5'")
    for columns in ("row", "row,id", "row,source", "row,license"):
        assert "--on id" in add(columns, status=2)
    assert "version 1 of out may number" in add("row", "--on row --version 1", 2)
    for columns, more, version in [("row,id", "--on id", 1), ("row,half", "", 2), ("row", "--on row --version 2", 2)]:
        add(columns, more, version=version)
        assert len(shardkit.open(out).table("new = number")) == 23
    Path("first.csv").write_text("row,first\n4,1")
    run("add out --table first.csv --on row")


def test_an_id_of_the_users_is_called_input_id(out):
    Path("own.csv").write_text("source,id\n1.num,abc")
    run("add out --table own.csv --on source")
    Path("more.csv").write_text("id,stars\nabc,5")
    advice = run("add out --table more.csv --on id", 1).rpartition("try ")[2].rstrip(")\n")
    run(f"add out --table more.csv {advice}")
    assert len(shardkit.open(out).table("input_id = 'abc' AND stars = 5")) == 4
    for where in ("id = 'abc'", "id != 'abc'", "id = 5"):
        assert "is called input_id" in run(f'remove out --where "{where}"', 2)
    run(f"export out -o parquet {FINISH} --workers 0")
    assert pq.read_table("parquet/data")["id"].to_pylist() == shardkit.open(out).table()["id"].to_pylist()


def test_rows_without_a_line_keep_their_values_and_appended_rows_are_filled_in(out, tmp_path):
    def add(files, factor, more="", status=0):
        lines = ({"source": f"{n}.num", "stars": n * factor, "pair": [n / 10, factor]} for n in files)
        Path("given.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return run(f"add out --table given.jsonl --on source {more}", status)

    add(range(1, 8), 1)
    build_tagged(write_inputs(tmp_path / "inputs", [7]), "out", "--append")
    add(range(1, 8), 1)
    assert "add --replace" in add([2], 10, status=2) and "is up to date" in add([2], 1)
    assert "4 values of pair changed" in add([2], 10, "--replace")
    for batch in Loader(shardkit.open(out), 28, epochs=1):
        files = batch["number"] // 100
        factors = np.where(files == 2, 10, 1)
        np.testing.assert_array_equal(batch["stars"], files * factors)
        np.testing.assert_allclose(batch["pair"], np.stack([files / 10, factors], 1), rtol=1e-6)
    Path("fix.csv").write_text("source,license\n1.num,new")
    run("add out --table fix.csv --on source --replace")
    assert [len(shardkit.open(out).table(f"license = '{name}'")) for name in ("new", "cc", "own")] == [4, 12, 12]


@pytest.mark.parametrize(("given", "name"), [("text", "text"), ("text", "captions"), ("label", "label_name")])
def test_a_column_that_batches_are_made_from_is_left_to_update(given, name):
    Image.new("RGB", (8, 8)).save("a.png")
    Path("list.csv").write_text(f"path,{given}\na.png,cat")
    build("list.csv", "out", recipe="image", settings={"size": 16}, workers=0)
    Path("fix.csv").write_text(f"source,{name}\na.png,dog")
    assert "`shardkit update`" in run("add out --table fix.csv --on source --replace", 2)


def test_accents_match_in_either_form_and_a_point_beside_decimal_commas_is_not_guessed():
    with shardkit.Writer("out") as writer:
        for name in ("caf\xe9", "the\u0301"):
            writer.add({"x": 1}, origin={"source": name})
    Path("a.csv").write_text("source;score;views\ncafe\u0301;0,5;1.200\nth\xe9;1,5;7", "utf-8")
    assert "views is text" in run("add out --table a.csv --on source")
    assert shardkit.open("out").table()["score"].to_pylist() == [0.5, 1.5]
