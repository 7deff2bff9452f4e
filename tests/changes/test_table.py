"""`shardkit rows` and `Dataset.table`."""

import csv
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardkit
from shardkit import UsageError
from shardkit._format.provenance import built_in_recipe
from shardkit._table import table as row_table
from shardkit.builders import build
from tests.support.changes import build_tagged, numbers, run, write_inputs
from tests.support.clips import word_tokenizer
from tests.support.media import make_video
from tests.support.pinned import unpacked
from tests.support.reserve import built


def with_cells(tmp_path, header, lines, suffix="csv"):
    write_inputs(tmp_path / "inputs", range(len(lines)))
    (tmp_path / f"inputs/own.{suffix}").write_text("\n".join([*header, *lines]))
    build_tagged(f"inputs/own.{suffix}", "cells")
    table = shardkit.open("cells").table().sort_by("number")
    return {name: table[name].to_pylist()[::4] for name in table.column_names}


def test_every_row_has_its_source_measurements_and_manifest_columns(out):
    ds = shardkit.open(out)
    for row, line in enumerate(ds.table().to_pylist()):
        number, file = int(ds[row]["number"]), f"{int(ds[row]['number']) // 100}.num"
        assert (line.pop("score"), line.pop("license")) == (number // 100 / 10, "cc" if number // 100 % 2 else "own")
        assert (line.pop("half"), line.pop("number"), line.pop("run_length")) == (number / 2, number, 1 + number % 9)
        assert ds.table(f"id = '{line.pop('id')}'")["row"].to_pylist() == [row]
        assert line == {"row": row, "split": "train", "source": file, "input": file}
    assert "score" not in ds.describe(0)


@pytest.mark.parametrize("at_once", [5, 500_000])
@pytest.mark.parametrize(
    ("where", "meets"),
    [
        ("score > 0.3 AND license = 'cc'", lambda n: n // 100 == 5),
        ("SOURCE LIKE '2%' -- a comment", lambda n: n // 100 == 2),
        ("half > (SELECT median(half) FROM rows)", lambda n: n >= 400),
        ("row_number() OVER (PARTITION BY source ORDER BY number) = 1", lambda n: n % 100 == 0),
        ("source = 'select'", lambda n: False),
    ],
)
def test_a_condition_sees_the_whole_table(out, monkeypatch, at_once, where, meets):
    monkeypatch.setattr(row_table, "_LINES_AT_ONCE", at_once)
    ds = shardkit.open(out)
    found = ds.table(where, ["row"])
    assert found.column_names == ["row"]
    assert found["row"].to_pylist() == [row for row, number in enumerate(numbers(ds)) if meets(number)]


def test_cells_become_numbers_only_if_all_of_a_column_spell_them(tmp_path):
    lines = ["0.num;007;1;1.50;0,5;1,234;x;nan", "1.num;12;;2;1,25;5;y;0.5", "2.num;3;3;n/a;2;6;z;"]
    found = with_cells(tmp_path, ["path;id;count;mixed;comma;unsure;row;gap"], lines)
    assert (found["input_id"], found["count"], found["mixed"]) == (
        ["007", "12", "3"],
        [1, None, 3],
        ["1.50", "2", "n/a"],
    )
    assert (found["comma"], found["unsure"], found["input_row"]) == ([0.5, 1.25, 2], ["1,234", "5", "6"], list("xyz"))
    assert shardkit.open("cells").table("gap > 0.3")["source"].unique().to_pylist() == ["1.num"]
    assert "TRY_CAST" in run("rows cells --where 'mixed > 1.5'", 2)


def test_shards_that_found_different_types_give_one(tmp_path):
    cells = [{"a": 1, "b": 1, "c": ["x"]}, {"a": 2, "b": 2}, {"a": 2.5, "b": "two", "c": "y", "d": {"k": 1}}]
    found = with_cells(tmp_path, [], [json.dumps({"path": f"{i}.num", **own}) for i, own in enumerate(cells)], "jsonl")
    assert (found["a"], found["b"]) == ([1, 2, 2.5], ["1", "2", "two"])
    assert (found["c"], found["d"]) == (['["x"]', None, "y"], [None, None, '{"k": 1}'])


@pytest.mark.parametrize(
    ("recipe", "cells", "labels", "names"),
    [
        ("image", ["3", "10", "4"], [3, 10, 4], ["3", "10", "4"]),
        ("vit", ["dog", "cat", "dog"], [1, 0, 1], ["dog", "cat", "dog"]),
        ("image", ["dog;cat", "eel", "dog"], [[0, 1], [2], [1]], [["cat", "dog"], ["eel"], ["dog"]]),
        ("clap", ["dog;cat", "eel", "dog"], [[0, 1], [2], [1]], [["cat", "dog"], ["eel"], ["dog"]]),
        ("cls", ["dog", "cat", "dog"], [1, 0, 1], ["dog", "cat", "dog"]),
    ],
)
def test_a_label_is_the_number_that_batches_have(tmp_path, recipe, cells, labels, names):
    files = [f"{n}.{'wav' if recipe == 'clap' else 'png'}" for n in range(3)]
    for n, name in enumerate(files):
        make_video(name, 0.2, None, "pcm_s16le") if recipe == "clap" else Image.new("L", (8, 8), n).save(name)
    header = "text,label" if recipe == "cls" else "path,label"
    (tmp_path / "list.csv").write_text("\n".join([header, *map(",".join, zip(files, cells, strict=True))]))
    words = word_tokenizer(tmp_path / "words.json", ["cat"], ("<s>", "</s>"), first=("<s>", "<pad>", "</s>"))
    settings = {"image": {"size": 16}, "clap": {"tokenizer": words}}.get(recipe, {})
    build("list.csv", "out", recipe=recipe, settings=settings, workers=0)
    ds = shardkit.open("out")
    table = ds.table().sort_by("position" if recipe == "cls" else "source")
    assert (table["label"].to_pylist(), table["label_name"].to_pylist()) == (labels, names)
    if labels[0] == 3:
        assert sorted(ds.table("label > '3'")["label"].to_pylist()) == [4, 10]
    advice = run("rows out --where \"label = 'cat'\"", 2).rpartition("as in ")[2]
    assert len(ds.table(advice)) == sum("cat" in cell for cell in cells)


def test_an_origin_hides_no_stored_field():
    with shardkit.Writer("out") as writer:
        for n in (3, 10):
            writer.add({"label": n, "size": n, "id": n}, origin={"label": f"c{n}", "size": "big", "Row": -n})
    (line,) = shardkit.open("out").table("label > 3 AND size > 3").to_pylist()
    found = [line[name] for name in ("label", "label_name", "size", "input_size", "input_id", "row", "input_Row")]
    assert found == [10, "c10", 10, "big", 10, 1, -10]


def test_columns_that_differ_in_letter_case_stay_apart(tmp_path):
    found = with_cells(tmp_path, ["path,Score,Source,ID,input_id"], ["0.num,1,web,a,b"])
    assert [found[name] for name in ("Score", "input_Source", "input_input_ID", "input_id")] == [
        [1],
        ["web"],
        ["a"],
        ["b"],
    ]
    build_tagged(write_inputs(tmp_path / "more", [5]), "other")
    run("merge cells other -o merged")
    build_tagged("more/list.csv", "cells", "--append")
    for ds in map(shardkit.open, ("cells", "merged")):
        assert set(ds.table("score > 0")["source"].to_pylist()) == {"0.num"}
        assert set(ds.table("input_score > 0")["source"].to_pylist()) == {"5.num"}


def test_files_hold_the_same_lines_and_a_csv_holds_no_formula(tmp_path):
    texts = ["=1+1", "-a", '"say ""b"", twice"', "\x1b[31mred"]
    with_cells(tmp_path, ["path,note,low"], [f"{index}.num,{text},-1.5" for index, text in enumerate(texts)])
    for suffix in ("parquet", "csv", "jsonl"):
        assert (
            run(f"rows cells -o found.{suffix} --where 'number % 100 = 0'")
            == f"Wrote 4 of 16 rows to found.{suffix}.\n"
        )
    lines = pq.read_table("found.parquet").to_pylist()
    assert sorted(line["note"] for line in lines) == sorted(["=1+1", "-a", 'say "b", twice', "\x1b[31mred"])
    assert list(map(json.loads, (tmp_path / "found.jsonl").read_text().splitlines())) == lines
    with open("found.csv", newline="") as file:
        cells = {(line["note"], line["low"]) for line in csv.DictReader(file)}
    assert cells == {(text, "-1.5") for text in ("'=1+1", "'-a", 'say "b", twice', "\x1b[31mred")}
    assert r"\x1b[31mred" in run("rows cells") and "\x1b" not in run("rows cells")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("source IN (SELECT * FROM read_csv('inputs/list.csv'))", "reads no file"),
        ("source IN (SELECT path FROM 'inputs/list.csv')", "cannot be used"),
        ("true) THEN 1 END FROM rows; COPY rows TO 'leak.csv'; SELECT CASE WHEN (true", "several statements"),
        ("true) THEN 1 END, CASE WHEN (true", "one value for each row"),
        ("scor > 1", "The columns are: row, split, id, source"),
        ('source = "1.num"', "single quotes"),
        ("score >", "one expression"),
        (" ", "give an expression"),
    ],
)
def test_a_query_touches_no_other_file_and_explains_itself(out, tmp_path, where, message):
    with pytest.raises(UsageError, match=message):
        shardkit.open(out).table(where)
    assert not (tmp_path / "leak.csv").exists()


def test_a_row_of_several_sources_matches_if_any_does(tmp_path):
    (tmp_path / "v").mkdir()
    for name, seconds in (("a", 16), ("b", 6)):
        make_video(tmp_path / f"v/{name}.mp4", seconds)
        cues = (f"00:{s:02d}.000 --> 00:{s + 1:02d}.000\nword {name} {s}\n" for s in range(seconds))
        (tmp_path / f"v/{name}.vtt").write_text("\n".join(["WEBVTT\n", *cues]))
    (tmp_path / "v/list.csv").write_text("path,license\na.mp4,cc\nb.mp4,own")
    _, ds = built([tmp_path / "v/list.csv"], tmp_path / "reserve", {"num_segments": 2, "num_segment_groups": 1})
    segments = [ds.describe(row)["segments"] for row in range(len(ds))]
    sources = [list(dict.fromkeys(segment["source"] for segment in own)) for own in segments]
    table = ds.table()
    assert table["source"].to_pylist() == sources and sorted(map(len, sources)) == [1, 2]
    assert table["license"].to_pylist() == [[{"a.mp4": "cc", "b.mp4": "own"}[name] for name in own] for own in sources]
    assert [own[-1] for own in table["end_s"].to_pylist()] == [own[-1]["end_s"] for own in segments]
    alone, mixed = sorted(range(2), key=lambda row: len(sources[row]))
    assert ds.table("source = 'b.mp4'")["row"].to_pylist() == [mixed]
    assert len(ds.table("license = 'cc'")) == 2 and not ds.table("source = 'b.mp4' AND license = 'cc'")
    run("select reserve --where \"license = 'cc'\" --every-source -o free")
    assert len(shardkit.open("free")) == 1 and shardkit.open("free").describe(0) == ds.describe(alone)
    (tmp_path / "stars.csv").write_text("source,stars\nb.mp4,5")
    assert "only in the table" in run("add reserve --table stars.csv --on source")
    stars = shardkit.open("reserve").table("stars = 5")
    assert stars["stars"].to_pylist() == [[5 if name == "b.mp4" else None for name in sources[mixed]]]


def test_packed_text_names_each_document(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text("".join(f"{name} line {n} of this\nand more\n\n" for n in range(30)))
    for recipe in ("bert", "mlm"):
        settings = {"seq_length": 32} | ({"full_sentences": True} if recipe == "mlm" else {})
        build(["a.txt", "b.txt"], recipe, recipe=recipe, settings=settings, workers=0, shard_size="2kB")
        ds = shardkit.open(recipe)
        with_b = [row for row in range(len(ds)) if "b.txt" in json.dumps(ds.describe(row))]
        assert ds.table("source = 'b.txt'")["row"].to_pylist() == with_b and 0 < len(with_b) < len(ds)


def test_a_condition_on_input_works_when_every_row_was_packed(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"a few words of {name}\n")
    build(["a.txt", "b.txt"], "packed", recipe="mlm", settings={"seq_length": 64, "full_sentences": True}, workers=0)
    ds = shardkit.open("packed")
    assert "input" not in ds.table().column_names
    assert len(ds.table("input = 'a.txt'")) == 0
    assert len(ds.table("INPUT IS NULL")) == len(ds.table("input = 'a.txt' OR source = 'a.txt'")) == len(ds) == 1


def test_a_released_dataset_has_a_table_from_its_origins_and_can_change(tmp_path):
    unpacked("format-1.tar.xz", tmp_path / "old")
    paths = [manifest.parents[1] for manifest in (tmp_path / "old").rglob("manifests/000001.json")]
    assert len(paths) > 10
    for path in paths:
        ds = shardkit.open(path)
        table = ds.table()
        assert table["row"].to_pylist() == list(range(len(ds)))
        with pytest.raises(UsageError, match="The columns are"):  # its inputs are unknown, not absent
            ds.table("input IS NULL")
        if "source" in ds.describe(0):
            firsts = [own[0] if isinstance(own, list) else own for own in table["source"].to_pylist()]
            assert firsts == [ds.describe(row)["source"] for row in range(len(ds))]
        if len(ds) > 1 and (ds.recipe is None or built_in_recipe(ds._manifest)):
            last = ds.describe(-1), {k: v.tobytes() for k, v in ds[-1].items() if k.endswith("/length")}
            run(f"remove {path} --where \"row = 0 AND split = 'train'\" --purge")
            new = shardkit.open(path)
            assert (new.describe(-1), {key: new[-1][key].tobytes() for key in last[1]}) == last or ds.recipe == "vilt"
            assert len(new) == len(ds) - 1 and new.table().num_rows == len(new) and shardkit.verify(path, quick=True).ok


def test_the_table_can_be_stored_later_and_batches_need_no_table_library(tmp_path):
    with shardkit.Writer("plain") as writer:
        for label in range(5):
            writer.add({"label": label})
    before = shardkit.open("plain").table("label > 2")
    assert before.drop_columns("id").to_pydict() == {"row": [3, 4], "split": ["train"] * 2, "label": [3, 4]}
    assert "version 2" in run("rows plain --store") and "version" not in run("rows plain --store")
    assert shardkit.open("plain").table("label > 2") == before
    run("remove plain --where 'label = 1'")
    (tmp_path / "w.csv").write_text("label,weight\n0,0.5\n2,2\n3,3\n4,4")
    run("add plain --table w.csv --on label")
    script = """
import sys
sys.modules.update(duckdb=None, pyarrow=None)
import shardkit
ds = shardkit.open("plain").select([1, 0])
print(next(iter(shardkit.Loader(ds, 2, shuffle=False)))["weight"].tolist())
try:
    ds.table()
except shardkit.ShardkitError as error:
    print(error)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("[2.0, 0.5]\nthis needs the 'table' extra")
