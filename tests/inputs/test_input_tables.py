import csv
import dataclasses
import gzip
import json
import random
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardkit import ShardkitError
from shardkit.builders import Accepts
from shardkit.builders._sources.columns import ALIASES, PATH, SPEAKER, SPLIT
from shardkit.builders._sources.finding import find
from shardkit.builders.media import IMAGE_SUFFIXES
from tests.support.inputs import PICTURES, SPEECH, VIDEOS, columns, mutate, search, sidecars, write

ROWS = [("a.jpg", 'a "big" cat, asleep; here'), ("sub/b, c.jpg", "un café\nnoir"), ("d.JPG", "plain")]
EXPECTED = {path: {"text": text} for path, text in ROWS}


@pytest.fixture
def pictures(tmp_path):
    return write(tmp_path, [path for path, _ in ROWS])


def save(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


@pytest.mark.parametrize("name", ["m.csv", "m.tsv", "m.txt"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_any_separator_and_quoting(pictures, name, delimiter, quoting):
    for rows in ([("path", "text"), *ROWS], ROWS, [row[::-1] for row in ROWS]):
        inputs, skipped = search(save(pictures / name, rows, delimiter=delimiter, quoting=quoting), PICTURES)
        assert (columns(inputs), skipped) == (EXPECTED, {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_as_spreadsheets_save_it(pictures, encoding, end):
    rows = [("Images", "", ""), (), (" Path ", "TEXT", ""), ("", "", ""), *[(*row, "") for row in ROWS], ("", "", "")]
    path = save(pictures / "m.csv", rows, encoding, lineterminator=end, quoting=csv.QUOTE_ALL)
    inputs, skipped = search(path, PICTURES, "cp1252")
    assert (columns(inputs), skipped) == (EXPECTED, {})


def test_other_formats(pictures):
    records = [{"path": path, "text": text} for path, text in ROWS]
    lines = "\n".join(map(json.dumps, records)).encode()
    write(pictures, {"m.jsonl": lines, "m.jsonl.gz": gzip.compress(lines), "l.json": lines})
    write(pictures, {"m.json": json.dumps(records, indent=1), "d.json": json.dumps({"data": records})})
    write(pictures, {"a.jsonl": json.dumps(records)})
    pq.write_table(pa.Table.from_pylist(records), pictures / "m.parquet")
    for name in ("m.jsonl", "m.jsonl.gz", "l.json", "m.json", "a.jsonl", "d.json", "m.parquet"):
        assert columns(search(pictures / name, PICTURES)[0]) == EXPECTED


@pytest.mark.parametrize(
    ("names", "text", "expected"),
    [
        (("text", "path"), 'text\tpicture\n"Hi" there\ta.jpg\n"Bye"\td.JPG', ['"Hi" there', '"Bye"']),
        (("text", "path"), '"open\ta.jpg\nclosed"\td.JPG\n', ['"open', 'closed"']),
        (("text", "path"), "IMG_1.jpg\ta.jpg\nfile\td.JPG\n", ["IMG_1.jpg", "file"]),
        (("label", "path"), "3\ta.jpg\r\n0\td.JPG\r\n", ["3", "0"]),
        (("label", "path"), "a.jpg 3\nd.JPG 0\n", ["3", "0"]),
        (("label", "path"), "label\tfile\n3\ta\n0\td\n", ["3", "0"]),
    ],
)
def test_headerless_lists(pictures, names, text, expected):
    inputs, skipped = search(write(pictures, {"m.txt": text}) / "m.txt", Accepts(IMAGE_SUFFIXES, columns=names))
    assert ([item.columns for item in inputs.values()], skipped) == ([{names[0]: cell} for cell in expected], {})


def test_one_path_a_line(pictures):
    write(pictures, {"m.txt": "sub/b, c.jpg\n\na.jpg"})
    assert columns(search(pictures / "m.txt", Accepts(IMAGE_SUFFIXES))[0]) == {"a.jpg": {}, "sub/b, c.jpg": {}}
    write(pictures, {"m.csv": "a.jpg,1,2\n"})
    with pytest.raises(ShardkitError, match="has no header, and more columns"):
        search(pictures / "m.csv", PICTURES)


def test_where_paths_are_looked_for(tmp_path, monkeypatch):
    write(tmp_path, ["m/a.jpg", "a.jpg", "m/b.jpg", "cwd/c.jpg", "up/d.jpg", "far/e.jpg", "m/w/f.jpg", "m/G.jpg"])
    cells = ["./a.jpg", "m/b.jpg", "cwd/c.jpg", "../up/d.jpg", f"{tmp_path}/far/e.jpg", "w\\f.jpg", "g.JPG"]
    monkeypatch.chdir(write(tmp_path, {"m/list.txt": "\n".join(cells)}))
    assert {name: item.file.read(99).decode() for name, item in search("m/list.txt", PICTURES)[0].items()} == {
        "G.jpg": "m/G.jpg",
        "a.jpg": "m/a.jpg",
        "b.jpg": "m/b.jpg",
        "cwd/c.jpg": "cwd/c.jpg",
        "far/e.jpg": "far/e.jpg",
        "up/d.jpg": "up/d.jpg",
        "w/f.jpg": "m/w/f.jpg",
    }


def test_bad_rows_cost_only_themselves(pictures):
    text = 'path,text\ngone.jpg,x\na.jpg,"unclosed\n,no path\na.jpg,one,two\nd.JPG,fine\nd.JPG,fine\nd.JPG,other\n'
    inputs, skipped = search(write(pictures, {"m.csv": text}) / "m.csv", PICTURES)
    assert columns(inputs) == {"a.jpg": {"text": '"unclosed'}, "d.JPG": {"text": "fine"}, "d.JPG#2": {"text": "other"}}
    assert inputs["d.JPG#2"].file == inputs["d.JPG"].file
    assert skipped == {"d.JPG": "listed twice", "gone.jpg": "not found", "m.csv:4": "bad row", "m.csv:5": "bad row"}


def test_the_transcript_column(tmp_path):
    write(tmp_path, ["a.mp4", "a.vtt", "a.info.json", "subs/x.srt", "b.mp4", "b.vtt", "c.mp4", "d.mp4"])
    rows = [("path", "transcript"), ("a.mp4", "subs/x.srt"), ("b.mp4", ""), ("c.mp4", "Words."), ("d.mp4", "x.ttml")]
    inputs, skipped = search(save(tmp_path / "m.csv", rows), VIDEOS)
    assert sidecars(inputs) == {"a.mp4": ["subs/x.srt", "a.info.json"], "b.mp4": ["b.vtt"], "c.mp4": []}
    assert columns(inputs) == {"a.mp4": {}, "b.mp4": {}, "c.mp4": {"text": "Words."}}
    assert skipped == {"d.mp4": "its transcript file is not found"}
    assert "subs/x.srt" not in search(tmp_path, VIDEOS)[1]
    inputs, _ = search(save(tmp_path / "m.csv", [("b.mp4",), ("a.mp4", "subs/x.srt")]), VIDEOS)
    assert sidecars(inputs) == {"a.mp4": ["subs/x.srt", "a.info.json"], "b.mp4": ["b.vtt"]}


def test_linked_columns_arrive_as_files(tmp_path):
    write(tmp_path, {"a.wav": "a", "q.wav": "question", "m.csv": "asked,path\nq.wav,a.wav\n"})
    inputs, _ = search(tmp_path / "m.csv", dataclasses.replace(SPEECH, linked=("asked",)))
    assert inputs["a.wav"].columns["asked"].read(99) == b"question"


@pytest.mark.parametrize("spec", ["", "metadata.csv"])
def test_ljspeech(tmp_path, spec):
    text = 'LJ1|"Yes, 1," he said|"Yes, one," he said\nLJ2|"Open, and|"Open, and\nLJ3|"Whole"|"Whole"\n'
    write(tmp_path, {"metadata.csv": text, "wavs/LJ1.wav": "1", "wavs/LJ2.flac": "2", "LJ3.mp3": "3"})
    assert columns(search(tmp_path / spec, SPEECH)[0]) == {
        "LJ3.mp3": {"text": '"Whole"', "normalized_text": '"Whole"'},
        "wavs/LJ1.wav": {"text": '"Yes, 1," he said', "normalized_text": '"Yes, one," he said'},
        "wavs/LJ2.flac": {"text": '"Open, and', "normalized_text": '"Open, and'},
    }


def test_a_folders_own_tables_describe_its_files(tmp_path):
    write(tmp_path, ["in/audio/a.wav", "in/audio/b.wav", "in/audio/c.wav", "out.wav"])
    labels = "filename,category\na.wav,dog\nb.wav,cat\ngone.wav,owl\n../../out.wav,hen\n"
    texts = '{"file_name": "audio/a.wav", "caption": "woof"}\n{"file_name": "audio/a.wav", "caption": "grr"}\n'
    write(tmp_path, {"in/meta/esc.csv": labels, "in/metadata.jsonl": texts, "in/notes.csv": "x,y\n1,2\n"})
    inputs, skipped = search(tmp_path / "in", SPEECH)
    assert {name: (cells.get("label"), cells.get("text")) for name, cells in columns(inputs).items()} == {
        "audio/a.wav": ("dog", "woof"),
        "audio/a.wav#2": ("dog", "grr"),
        "audio/b.wav": ("cat", None),
        "audio/c.wav": (None, None),
    }
    assert skipped == {"notes.csv": "names no media file"}
    absent = "Passed over 2 rows about files that are not in the folder, in: meta/esc.csv"
    assert absent in find([str(tmp_path / "in")], SPEECH).notes


def test_a_folder_that_holds_only_a_manifest_says_to_name_it(pictures):
    write(pictures, {"lists/m.csv": "path\n../a.jpg\n"})
    with pytest.raises(ShardkitError, match="name the table itself"):
        search(pictures / "lists", PICTURES)


@pytest.mark.parametrize("spec", ["", "annotations/captions_val2017.json"])
def test_coco(tmp_path, spec):
    captions = [{"image_id": 7, "caption": "One. "}, {"image_id": 7, "caption": "Two."}]
    document = json.dumps({"images": [{"id": 7, "file_name": "7.jpg"}], "annotations": captions})
    write(tmp_path, {"val2017/7.jpg": "7", "annotations/captions_val2017.json": document})
    assert columns(search(tmp_path / spec, PICTURES)[0]) == {"val2017/7.jpg": {"text": ["One.", "Two."]}}


def test_a_table_that_names_no_file_is_a_corpus(tmp_path):
    pq.write_table(pa.table({"codes": [[1, 2]], "text": ["a"]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"codes": [[1, 2]], "path": ["/old/a.wav"]}), tmp_path / "b.parquet")
    for spec in (tmp_path, tmp_path / "*"):
        assert {name: item.part for name, item in search(spec, SPEECH)[0].items()} == {
            "a.parquet": (0, 1),
            "b.parquet": (0, 1),
        }


def test_hugging_face_datasets_on_disk(tmp_path):
    import datasets

    rows = datasets.Dataset.from_dict({"codes": [[1], [2]]})
    datasets.DatasetDict(train=rows, test=rows).save_to_disk(tmp_path, num_shards={"train": 2, "test": 1})
    write(tmp_path, ["train/cache-0123.arrow"])
    inputs, skipped = search(tmp_path, SPEECH)
    assert {name: item.split for name, item in inputs.items()} == {
        "test/data-00000-of-00001.arrow": "test",
        "train/data-00000-of-00002.arrow": "train",
        "train/data-00001-of-00002.arrow": "train",
    }
    assert skipped == {}
    inputs, skipped = search([tmp_path, tmp_path / "test"], SPEECH)
    assert (len(inputs), skipped) == (3, {})


@pytest.mark.parametrize("name", ["m.csv", "m.txt", "m.jsonl", "captions.json", "m.parquet"])
def test_damaged_manifests_raise_only_our_errors(pictures, monkeypatch, name):
    monkeypatch.chdir(pictures)
    records = [{"path": path, "text": text, "transcript": "a.vtt"} for path, text in ROWS]
    pq.write_table(pa.Table.from_pylist(records), pictures / "m.parquet", compression="none")
    coco = {"images": [{"id": 7, "file_name": "a.jpg"}], "annotations": [{"image_id": 7, "caption": "One."}]}
    write(pictures, {"m.jsonl": "\n".join(map(json.dumps, records)), "captions.json": json.dumps(coco), "a.vtt": ""})
    save(pictures / "m.csv", [("path", "text"), *ROWS])
    save(pictures / "m.txt", ROWS, delimiter="\t")
    sound, rng, outcomes = (pictures / name).read_bytes(), random.Random(name), set()
    for _ in range(300):
        (pictures / name).write_bytes(mutate(sound, rng))
        try:
            outcomes.add(bool([(s.fingerprint, *s.inputs()) for s in find([name], PICTURES).sources]))
        except ShardkitError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_the_manual_has_every_name_of_a_column():
    page = (Path(__file__).parents[2] / "docs/inputs.md").read_text()
    names = chain(PATH, SPLIT, SPEAKER, *ALIASES.values())
    assert [name for name in names if f"`{name}`" not in page] == []
