"""Manifests and records that have the right checksums, and the wrong contents."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numcodecs import zstd

import shardkit
from shardkit import Field, Loader, ShardkitError, Window
from shardkit._format import length_bins
from shardkit._format.compression import decompress
from shardkit._format.length_counts import encode_counts
from shardkit.builders import build
from tests.support.changes import run
from tests.support.editing import edit_manifest, edit_record, read_manifest, write_manifest
from tests.support.pinned import unpacked
from tests.support.toy_recipes import Everything, write_numbers

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("edits")
    build(write_numbers(folder / "first", 2, 5), folder / "everything", recipe=Everything, workers=0, unit_size=1)
    build(folder / "first", folder / "compressed", recipe=Everything, workers=0, compressor="zstd")
    write_numbers(folder / "more", 1, 3, start=5)
    for name in ("a.txt", "b.txt"):
        (folder / name).write_text(f"some words to mask in {name}\n" * 6)
    build(folder / "a.txt", folder / "mlm", recipe="mlm", workers=0, views=2, settings={"seq_length": 32})
    unpacked("format-1.tar.xz", folder / "released")
    return folder


@pytest.fixture
def dataset(folder, tmp_path):
    return shutil.copytree(folder / "everything", tmp_path / "d")


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("shards", "rows", 0), 2**31 - 1, "count different rows"),
        (("shards", "lengths", 0), "448 2 3", "length bins"),
        (("shards", "lengths", 0), "3 -1 6", "more than numbers"),
        (("shards", "split", 1), None, r"shards.split\[1\] is None"),
        (("shards", "name", 1), "train-1-000000-000", "list of shards"),
        (("schema", "fields", 2, "shape"), [2**32, 2**32], "picture is too small"),
        (("schema", "fields", 3, "shape"), [None, 2**20], "sound is too small"),
        (("schema", "fields", 0, "shape"), [1] * 70, "70 axes"),
        (("schema", "views"), 60_000, "view-records is too small"),
        (("schema", "windows", 0, "length"), 2**40, "2 GiB"),
        (("widths", "run", "9"), 41, "max_length"),
        (("widths", "run"), ..., "padded fields"),
        (("widths", "run", "x"), 1, "length bins"),
        (("summary", "request"), [], "summary.request"),
        (("settings", "x"), json.loads("[" * 200 + "]" * 200), "nested"),
        (("finish",), [], "finish is"),
    ],
)
def test_open_names_what_is_wrong_with_a_manifest(dataset, path, value, message):
    edit_manifest(dataset, path, value)
    with pytest.raises(ShardkitError, match=f"000001.json is damaged.*{message}"):
        shardkit.open(dataset)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("summary", "dropped"), {"lines": "3"}, "summary.dropped"),
        (("summary", "notes"), [[]], "summary.notes"),
        (("summary", "request", "holdout"), 2, "holdout"),
        (("summary", "request", "contents"), [], "contents"),
    ],
)
def test_what_uses_the_summary_of_a_build_names_what_is_wrong_with_it(dataset, path, value, message):
    edit_manifest(dataset, path, value)
    with pytest.raises(ShardkitError, match=f"000001.json is damaged.*{message}"):
        shardkit.open(dataset).table()
    assert re.search(f"000001.json is damaged.*{message}", run(f"info {dataset}", status=1))


def test_keys_of_a_later_release_are_passed_over(dataset):
    items = read_manifest(dataset)
    items["new"] = items["shards"]["new"] = items["summary"]["new"] = items["summary"]["request"]["new"] = [1]
    write_manifest(dataset, items)
    assert shardkit.verify(dataset).problems == []


@pytest.mark.parametrize("compressor", ["zstd", "lz4"])
def test_the_most_compressible_data_is_within_the_bounds(tmp_path, compressor):
    fields = [Field("flat", "uint8", (1 << 24,)), Field("long", "uint8", (None,)), Field("record", "uint8", (16_000,))]
    with shardkit.Writer(tmp_path / "d", fields=fields, compressor=compressor) as writer:
        writer.add({field.name: np.zeros(field.shape[0] or 1 << 22, np.uint8) for field in fields})
    assert shardkit.open(tmp_path / "d")[0]["long/length"] == 1 << 22


def test_a_window_past_the_limit_is_refused_before_it_is_written(tmp_path):
    fields = [Field("x", "int16", (None,)), Field("at", "int32", per="view"), Window("crop", "x", "at", 2**30)]
    with pytest.raises(ShardkitError, match="2 GiB"):
        shardkit.Writer(tmp_path / "d", fields=fields)


def test_rows_are_counted_for_many_shards_as_for_one():
    rng = np.random.default_rng(0)
    bins = [
        rng.integers(low, len(length_bins.MAX_LENGTHS), rng.integers(1, 3000)) for low in rng.integers(449, size=50)
    ]
    assert length_bins.counted_rows(list(map(encode_counts, bins))).tolist() == list(map(len, bins))


@pytest.mark.parametrize("size", [2, 255, 256, 65_791, 65_792, 5_000_000])
def test_a_chunk_must_decode_to_exactly_its_size(size):
    data, out = np.frombuffer(zstd.compress(b"a" * size, 3), np.uint8), np.zeros(size + 1, np.uint8)
    decompress("zstd", data, out[:size])
    assert out.tobytes() == b"a" * size + b"\0"
    for wrong in (size - 1, size + 1):
        with pytest.raises(ValueError, match="header"):
            decompress("zstd", data, out[:wrong])


@pytest.mark.parametrize(
    ("table", "field", "word", "value", "cause"),
    [
        ("view", "partner", 0, np.int32(-1), "points outside"),
        ("view", "partner", 0, np.int32(-(2**31)), "points outside"),
        ("view", "partner", 0, np.int32(5), "points outside"),
        ("view", "start", 0, np.int32(-2), "below 0"),
        ("row", "run", 1, np.uint64(2**63), "too short"),
        ("row", "run", 2, np.uint64(2**40), "longer than|too short"),
        ("row", "sound", 1, np.uint64(2**64 - 1), "too short"),
        ("row", "sound", 2, np.uint64(2**50), "too short"),
        ("row", "sound", 3, np.uint64(2**64 - 1), "too short"),
    ],
)
def test_a_record_cannot_lead_outside_its_files(dataset, table, field, word, value, cause):
    edit_record(dataset, table, 2 if table == "view" else 1, field, value, word)
    for io, check in [("map", True), ("map", False), ("read", False)]:
        with pytest.raises(ShardkitError, match=f"field {field}, row 1 .*({cause})"):
            list(Loader(shardkit.open(dataset, io=io), 5, epochs=2, check=check))
    assert [(problem.field, problem.rows) for problem in shardkit.verify(dataset).problems] == [(field, [1])]


def test_a_window_that_starts_far_past_the_end_is_zeros(tmp_path):
    fields = [Field("x", "int32", (None,)), Field("at", "uint64", (3,), per="view"), Window("crop", "x", "at", 2)]
    with shardkit.Writer(tmp_path / "d", fields=fields) as writer:
        writer.add({"x": [1, 2, 3]}, [{"at": np.array([2, 2**62, 2**64 - 1], np.uint64)}])
    assert shardkit.open(tmp_path / "d")[0]["crop"].tolist() == [[3, 0], [0, 0], [0, 0]]


def test_verify_finds_widths_that_a_loader_would_refuse(dataset):
    edit_manifest(dataset, ("widths", "run"), {"1": 1})
    assert {(p.field, p.fault) for p in shardkit.verify(dataset).problems} == {
        ("run", "it is longer than the manifest says")
    }


def test_wrong_finish_settings_are_an_error_that_verify_finds(folder, tmp_path):
    dataset = shutil.copytree(folder / "mlm", tmp_path / "d")
    edit_manifest(dataset, ("finish", "tokens"), None)
    ds = shardkit.open(dataset)
    with pytest.raises(ShardkitError, match=r"finish of mlm failed.*verify"):
        ds.finish(ds[0])
    assert "do not fit the settings" in str(shardkit.verify(dataset).problems[0])


@pytest.mark.parametrize(
    ("name", "kind", "cases", "inputs"),
    [
        ("everything", "manifest", 50, "more"),
        ("compressed", "manifest", 30, "more"),
        ("mlm", "manifest", 80, "b.txt"),
        ("released/tts", "manifest", 40, None),
        ("everything", "info", 12, "more"),
        ("everything", "record", 12, "more"),
    ],
)
def test_random_edits_give_a_shardkit_error_or_none_within_limits(folder, name, kind, cases, inputs):
    arguments = [folder / name, kind, str(cases), name, *([folder / inputs] if inputs else [])]
    command = [sys.executable, "-m", "tests.support.fuzzing", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["faults"] == []
    assert found["refused"] > cases
