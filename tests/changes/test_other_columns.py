"""The table keeps what records and a tar's samples say of themselves."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardkit
from shardkit.builders import build
from shardkit.builders._sources.finding import sources
from shardkit.builders.text import Tokenizer
from tests.support.changes import run
from tests.support.inputs import tar_bytes

RECORDS = [
    {"content": f"page {n} " + "word " * (n % 7), "url": f"https://{n}.example", "score": n / 100, "source": "web"}
    for n in range(60)
]


def save(path, records):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=16)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, records[0])
            writer.writeheader()
            writer.writerows(records)
    else:
        data = "".join(json.dumps(record) + "\n" for record in records).encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def texts_of(ds):
    tokenizer = Tokenizer(ds.asset("tokenizer.json"))
    return [tokenizer.decode(ds[row]["tokens"].tolist()) for row in range(len(ds))]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet"])
def test_each_row_of_a_corpus_has_its_records_columns(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sources, "PART_BYTES", 1000)
    build(save(tmp_path / name, RECORDS), "out", recipe="lm", workers=0, shard_size="2kB", holdout=0.2)
    seen = []
    for split in ("train", "validation"):
        ds = shardkit.open("out", split=split)
        table = ds.table()
        assert "content" not in table.column_names
        for text, line in zip(texts_of(ds), table.to_pylist(), strict=True):
            seen.append(n := int(text.split("page")[1].split("word")[0].split("[")[0].replace(" ", "")))
            assert (line["url"], line["score"], line["input_source"]) == (RECORDS[n]["url"], n / 100, "web")
    assert sorted(seen) == list(range(60))


def test_spaces_around_a_cell_do_not_hide_its_row(tmp_path):
    (tmp_path / "a.csv").write_text("text, score, url\none two, 0.5, https://a.example \nthree, 2, \n")
    build("a.csv", "out", recipe="lm", workers=0)
    ds = shardkit.open("out")
    assert ds.table("url = 'https://a.example'")["score"].to_pylist() == [0.5]
    assert ds.table("url IS NULL")["score"].to_pylist() == [2]


def test_a_packed_row_is_taken_down_by_the_url_of_any_document(tmp_path):
    path = save(tmp_path / "a.parquet", RECORDS)
    build(path, "out", recipe="mlm", settings={"seq_length": 32, "full_sentences": True}, workers=0)
    ds = shardkit.open("out")
    held = [[document["position"] for document in ds.describe(row)["documents"]] for row in range(len(ds))]
    assert ds.table()["url"].to_pylist() == [[RECORDS[n]["url"] for n in own] for own in held]
    assert max(map(len, held)) > 1
    run("""remove out --where "url = 'https://33.example'" --purge --yes""")
    assert len(shardkit.open("out")) == sum(33 not in own for own in held) < len(held)
    assert not any("//33." in str(pq.read_table(path).to_pylist()) for path in tmp_path.glob("out/tables/*.parquet"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_speech_records_keep_their_single_values_and_objects(tmp_path, name):
    codes = np.arange(40).reshape(2, 20).tolist()
    clips = [
        {"audio_token": codes, "text": f"clip {n}", "audio_duration": 4 + n, "mos": n / 2, "meta": {"license": license}}
        for n, license in enumerate(["cc", "own", "cc"])
    ]
    build(save(tmp_path / name, clips), "out", recipe="tts", workers=0)
    table = shardkit.open("out").table("meta->>'license' = 'cc'").sort_by("text")
    assert (table["text"].to_pylist(), table["mos"].to_pylist()) == (["clip 0", "clip 2"], [0, 1])
    assert not {"audio_token", "input_audio_duration"} & set(table.column_names)


def test_what_the_table_leaves_out_is_counted_and_costs_no_row(tmp_path):
    wide = {"text": "a b", "html": "x" * 4001, **{f"c{n}": n for n in range(260)}}
    summary = build(save(tmp_path / "a.jsonl", [wide]), "wide", recipe="lm", workers=0)
    assert sorted(count for what, count in summary.counts.items() if "the table leaves out" in what) == [1, 4]
    broken = pa.array([b"\xff"], pa.binary()).cast(pa.string(), safe=False)
    pq.write_table(pa.table({"text": ["a b"], "title": broken}), "b.parquet")
    summary = build("b.parquet", "broken", recipe="lm", workers=0, strict=True)
    assert summary.rows == 1 and any("other columns of b.parquet cannot be read" in note for note in summary.notes)


@pytest.mark.parametrize(("name", "mode"), [("00000.tar", "w"), ("00000.tar.gz", "w:gz")])
def test_the_samples_of_a_tar_keep_the_keys_of_their_json(tmp_path, name, mode):
    members = {"alone.json": b'{"similarity": 1}'}
    for n in range(5):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(picture := io.BytesIO(), "PNG")
        about = json.dumps({"similarity": n / 10, "key": f"{n:09d}", "exif": "{}", "start": 3}) if n < 4 else "{cut"
        members |= {f"{n}.png": picture.getvalue(), f"{n}.json": about.encode(), f"{n}.txt": f"photo {n}".encode()}
    (tmp_path / name).write_bytes(tar_bytes(members, mode))
    summary = build(name, "out", recipe="clip", workers=0, strict=True)
    assert summary.dropped == {"files in tars that this recipe does not read (.json)": 2}
    table = shardkit.open("out").table().sort_by("text")
    assert table["similarity"].to_pylist() == [0, 0.1, 0.2, 0.3, None]
    assert table["key"][1].as_py() == "000000001" and "exif" not in table.column_names
