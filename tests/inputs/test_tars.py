import gzip
import io
import pickle
import random

import pytest
import zstandard

from tests.support.inputs import SPEECH, VIDEOS, mutate, search, sidecars, tar_bytes, write

SAMPLES = {
    "./0000.mp4": b"first" * 300,
    "./0000.m4a": b"sound",
    "./0000.json": b"{}",
    "./0000.en.vtt": b"WEBVTT",
    "./._0001.mp4": b"junk",
    "deep/" * 30 + "é.1.txt": b"words",
    "deep/" * 30 + "é.1.mp4": b"second",
    "0002.json": b"{}",
}


@pytest.mark.parametrize(
    ("name", "pack"), [("0.tar", bytes), ("0.tar.gz", gzip.compress), ("0.tar.zst", zstandard.compress)]
)
def test_samples(tmp_path, name, pack):
    inputs, skipped = search(write(tmp_path, {name: pack(tar_bytes(SAMPLES))}), VIDEOS)
    deep = f"{name}/" + "deep/" * 30
    assert sidecars(inputs) == {
        f"{name}/0000.mp4": [f"{name}/0000.en.vtt", f"{name}/0000.json"],
        f"{deep}é.1.mp4": [f"{deep}é.1.txt"],
    }
    assert skipped == {f"{name}/0002.json": "belongs to no media file"}
    first = pickle.loads(pickle.dumps(inputs[f"{name}/0000.mp4"]))
    assert first.sidecars[0].read(99) == b"WEBVTT"
    with first.file.open() as stream:
        assert stream.read() == b"first" * 300
        assert stream.seek(-3, io.SEEK_END) == 1497
        assert (stream.read(99), stream.read(1), stream.tell()) == (b"rst", b"", 1500)


def test_a_plain_tar_may_be_in_any_order(tmp_path):
    write(tmp_path, {"0.tar": tar_bytes(dict.fromkeys(["a.mp4", "b.mp4", "b.vtt", "a.vtt"], b"x"))})
    assert sidecars(search(tmp_path, VIDEOS)[0]) == {"0.tar/a.mp4": ["0.tar/a.vtt"], "0.tar/b.mp4": ["0.tar/b.vtt"]}


def test_brace_ranges_and_what_lies_beside_shards(tmp_path):
    shard = tar_bytes({"1.flac": b"a", "1.json": b"{}"})
    write(tmp_path, {"008.tar": shard, "010.tar": shard, "011.tar": shard})
    write(tmp_path, ["008.parquet", "008_stats.json", "sizes.json"])
    inputs, skipped = search(tmp_path / "{008..010}.tar", SPEECH)
    assert (list(inputs), skipped) == (["008.tar/1.flac", "010.tar/1.flac"], {"009.tar": "not found"})
    for spec in (tmp_path, tmp_path / "*"):
        inputs, skipped = search(spec, SPEECH)
        assert (len(inputs), skipped) == (3, {})


WHOLE = tar_bytes({"a.mp4": b"a" * 512, "b.mp4": b"b" * 512})


@pytest.mark.parametrize(
    "data",
    [WHOLE[:1024], WHOLE[:1100], WHOLE[:1600], WHOLE[:1024] + b"x" * 5000, tar_bytes({"a.mp4": b"a"}) + WHOLE],
    ids=["between members", "in a header", "in data", "garbage", "joined"],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_damage_is_reported_and_what_precedes_it_is_kept(tmp_path, data, pack):
    inputs, skipped = search(write(tmp_path, {"0.tar": pack(data)}), VIDEOS)
    assert (list(inputs), skipped) == (["0.tar/a.mp4"], {"0.tar": "damaged or cut tar"})


def test_repeated_keys_and_empty_tars(tmp_path):
    write(tmp_path, {"0.tar": tar_bytes([("a.mp4", b"1"), ("a.mp4", b"2")]), "1.tar": tar_bytes({"a.doc": b""})})
    assert search(tmp_path, VIDEOS) == (
        {},
        {"1.tar": "holds no input"} | {f"0.tar/a.mp4#{n}": "is in the tar more than once" for n in (1, 2)},
    )


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_damaged_tars_raise_nothing(tmp_path, pack):
    rng, sound = random.Random(0), tar_bytes(SAMPLES)
    for _ in range(150):
        data = pack(mutate(sound, rng)) if rng.random() < 0.7 else mutate(pack(sound), rng)
        inputs, skipped = search(write(tmp_path, {"0.tar": data}), VIDEOS)
        assert inputs or skipped
        assert all(len(item.file.read(10**6)) == item.file.size for item in inputs.values())
