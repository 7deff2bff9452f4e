import gzip
import struct

import numpy as np
import pytest

import shardkit
from shardkit.builders import File, InputError
from shardkit.builders._recipes.reserve import tfrecord_format
from shardkit.builders._recipes.reserve.vocabulary import AUDIOSPAN, MASK
from tests.support.reserve import (
    SMALL_FRAMES,
    built,
    frame,
    record_features,
    run_checker,
    serialize,
    tokenizer_json,
    write_records,
)

VIDEOS = ["a"] * 10 + ["b"] * 6


def parse(data):
    return list(tfrecord_format.examples(File("x.tfrecord", "", len(data), data=data)))


def random_features(rng):
    def values():
        count = rng.integers(0, 6)
        return [
            [rng.bytes(rng.integers(0, 200)) for _ in range(count)],
            rng.normal(size=count).astype(np.float32).tolist(),
            (rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)).tolist(),
        ][rng.integers(3)]

    return {f"clé {i}": values() for i in range(rng.integers(0, 6))}


@pytest.mark.parametrize("packed", [True, False])
def test_parser_reads_what_protobuf_writes(packed):
    rng = np.random.default_rng(0)
    written = [random_features(rng) for _ in range(200)]
    read = parse(b"".join(frame(serialize(features, packed)) for features in written))
    assert [{key: list(values) for key, values in features.items()} for features in read] == written


def test_parser_raises_only_input_errors_on_mangled_records():
    rng, refused = np.random.default_rng(1), 0
    for trial in range(2000):
        record = bytearray(serialize(random_features(rng), trial % 2) + b"\0")
        for place in rng.integers(len(record), size=rng.integers(1, 4)):
            record[place] = rng.choice([0, 0x80, 0xFF, rng.integers(256)])
        try:
            parse(frame(bytes(record[: rng.choice([-1, rng.integers(len(record))])])))
        except InputError:
            refused += 1
    assert 500 < refused < 2000


def test_every_flipped_bit_and_every_cut_is_noticed():
    one = frame(serialize({"a": [1, 2], "b": b"xyz"}))
    for place in range(2 * len(one)):
        flipped = bytearray(one * 2)
        flipped[place] ^= 1 << place % 8
        with pytest.raises(InputError, match="CRC"):
            parse(bytes(flipped))
        if place % len(one):
            with pytest.raises(InputError, match=f"cut short.*record {place // len(one)}"):
                parse((one * 2)[:place])


def test_limits_and_other_files_are_named(monkeypatch):
    with pytest.raises(InputError, match="gunzip"):
        parse(gzip.compress(frame(b"")))
    size = struct.pack("<Q", 2**40)
    with pytest.raises(InputError, match="too large"):
        parse(size + frame(size)[-4:])
    monkeypatch.setattr(tfrecord_format, "MAX_FIELDS", 100)
    monkeypatch.setattr(tfrecord_format, "MAX_NUMBERS", 100)
    with pytest.raises(InputError, match="over 100 fields"):
        parse(frame(b"\x10\x01" * 101))
    with pytest.raises(InputError, match="over 100 numbers"):
        parse(frame(serialize({"a": [1] * 101})))


@pytest.fixture
def convert(tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(tokenizer_json())

    def convert(files, settings=None, **options):
        for index, records in enumerate(files):
            write_records(tmp_path / f"train{index:05d}of32768.tfrecord", records)
        settings = {
            **SMALL_FRAMES,
            "pixels": "exact",
            "tokenizer": str(tmp_path / "tokenizer.json"),
            **(settings or {}),
        }
        return built([tmp_path / "train*.tfrecord"], tmp_path / "out", settings, **options)

    return convert


def test_records_become_rows_in_order(convert, tmp_path):
    keys = ["video_src_idx", "video_src_index", "neither", "video_src_idx"]
    records = [record_features(VIDEOS, 50 * (i + 1), key) for i, key in enumerate(keys)]
    _, dataset = convert([records[:3], records[3:]], {"encode_meta": True, "use_audio_token_prob": 1})
    assert shardkit.verify(tmp_path / "out").ok
    assert [dataset[i]["images"][0, 0, 0] for i in range(4)] == [50, 100, 150, 200]
    assert [dataset[i]["video_src_index"][[0, 9, 10]].tolist() for i in range(3)] == [[3, 3, 4], [3, 3, 4], [0, 0, 1]]
    batch = dataset.finish(dataset[0])
    assert batch["audio_clips"] == pytest.approx(np.tile([*np.arange(64) * 4 / 50, 2], (2880, 1)), abs=0.03)
    assert set(batch["random_text"].ravel()) == {90, MASK}
    assert AUDIOSPAN in batch["audio_text_matching"] and batch["audio_text_matching"][0, 3:5].tolist() == [70, 71]
    assert bytes(batch["youtube_id"].tolist()) == b"a" + bytes(10)
    assert bytes(batch["meta"].tolist()) == b'{"view_count": 7}'.ljust(256, b"\0")
    origin = dataset.describe(3)
    assert origin["record"] == {"file": "train00001of32768.tfrecord", "index": 0}
    segment = origin["segments"][10]
    assert (segment["source"], segment["start_s"], segment["speed"]) == ("b", 100, 2)
    assert [(word["start_s"], word["end_s"]) for word in segment["words"]] == [(101, 102), (108, 109)]


def test_both_pieces_of_random_text_can_be_used(convert):
    _, dataset = convert([[record_features(VIDEOS)]], {"num_text_seqs": 2})
    assert sorted(dataset[0]["random_text"].max(1)) == [90, 91]


def test_an_unusable_record_costs_only_itself(convert):
    good = record_features(VIDEOS)
    changes = [
        {"c03/image/encoded": b"not a picture"},
        {"c03/tok_ids": [80, 0, 82]},
        {"c03/tok_start_times": [1.0]},
        {"c03/tok_end_times": [1.0, 1.0, float("nan")]},
        {"c03/playback_speed": []},
        {"c03/start_time": b"soon"},
        {"c03/spectrogram/encoded": good["c03/image/encoded"]},
        {"c00/random_text": [90] * 20},
        {"c00/random_text": []},
    ]
    summary, dataset = convert([[good, *(good | change for change in changes), record_features(VIDEOS[:8])]])
    assert len(dataset) == 3
    assert sum(count for reason, count in summary.dropped.items() if reason.startswith("records with")) == 8
    assert summary.counts["records with too little random text for a row"] == 1
    assert [(dataset[row]["text_spans"][24:] > 0).any(1).sum() > 0 for row in range(3)] == [True] * 3


def test_holdout_drops_records_that_mix_splits(convert, tmp_path):
    records = [record_features([f"v{i}"] * 8 + [f"v{i + 1}"] * 8) for i in range(14)]
    summary, train = convert([records], holdout=0.4)
    validation = shardkit.open(tmp_path / "out", "validation")
    ids = [{s["id"] for i in range(len(d)) for s in d.describe(i)["segments"]} for d in (train, validation)]
    assert ids[0] and ids[1] and not ids[0] & ids[1]
    assert summary.dropped["records with videos of both splits"] == 14 - len(train) - len(validation) > 0


def test_records_need_their_own_tokenizer(convert, tmp_path):
    with pytest.raises(shardkit.ShardkitError, match="--tokenizer"):
        convert([[record_features(VIDEOS)]], {"tokenizer": None})
    with pytest.raises(shardkit.ShardkitError, match="another tokenizer"):
        convert([[record_features(VIDEOS) | {"c00/title": [30000]}]], strict=True)


def test_masking_has_the_statistics_of_the_original_loader(shared, tmp_path):
    reference = shared / "reference"
    settings = {**SMALL_FRAMES, "tokenizer": str(reference / "lowercase_encoder.json")}
    options = {"views": 400, "config": reference / "reserve-base.yaml"}
    _, dataset = built([reference / "reserve-8.tfrecord"], tmp_path / "out", settings, **options)
    verdict = run_checker(shared, dataset, tmp_path / "batch.npz", reference / "reserve-8.statistics.json")
    assert verdict == "3200 examples hold"
