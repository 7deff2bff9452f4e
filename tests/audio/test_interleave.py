import json

import numpy as np
import pytest

import shardkit
from tests.support.clips import (
    FRAMEWORKS,
    assert_padded,
    build,
    every_view,
    faults,
    finish_in,
    redraw,
    word_tokenizer,
    write_records,
)

BASE, EOS, RATE_HZ = 128266, 128009, 11.71875


def make_records():
    """With and without words; words that pause, overlap, last no frame and run past the end; no audio; no text."""
    rng, records = np.random.default_rng(0), []
    spans = {12: [(2, 4), (6, 9)], 25: [(0, 3), (2, 6), (6, 6), (8, 12), (9, 10), (14, 17), (18, 19), (20, 30)]}
    spans |= {40: [(4 * i, 4 * i + 3) for i in range(10)], 0: [(0, 2)]}
    for frames, tokens in [(12, 4), (25, 9), (40, 12), (0, 5), (1, 1), (9, 20), (21, 7), (30, 0), (43, 2)]:
        words = [
            {"word": "w", "start_frame": start, "end_frame": end, "tokens": rng.integers(0, 999, 1 + i % 3).tolist()}
            for i, (start, end) in enumerate(spans.get(frames, []))
        ]
        records.append(
            {
                "snac_tokens": rng.integers(0, 4096, 7 * frames + len(records) % 3).tolist(),
                "text_tokens": rng.integers(0, 999, tokens).tolist(),
                "word_alignments": words,
                "answer_text": "" if not tokens else str(len(records)),
            }
        )
    return records


def plain_sequence(record, tenths, ranks, keep_pauses=True, max_seq_len=2048):
    """A list of units, each a text token or a frame, cut where the next does not fit."""
    codes, text, words = record["snac_tokens"], [[token] for token in record["text_tokens"]], record["word_alignments"]
    frames = [[BASE + 4096 * slot + codes[7 * i + slot] for slot in range(7)] for i in range(len(codes) // 7)]
    units, done = [], 0
    if not frames:
        units = text
    elif ranks and tenths:
        for word, rank in zip(words, ranks, strict=True):
            start, end = word["start_frame"], word["end_frame"]
            if keep_pauses:
                units += frames[done:start]
                start = max(start, done)
            units += [[token] for token in word["tokens"]] if rank < len(words) * tenths // 10 else frames[start:end]
            done = max(done, end)
        units += frames[done:]
    elif tenths < 3:
        units = frames
    else:
        step = 3 if tenths >= 9 else 5 if tenths >= 7 else 7 if tenths >= 5 else 10
        for start in range(0, len(frames), step):
            units += text[:1] + frames[start : start + step]
            text = text[1:]
        units += text
    sequence = []
    for unit in [*units, [EOS]]:
        if len(sequence) + len(unit) > max_seq_len:
            break
        sequence += unit
    return sequence


@pytest.mark.parametrize(
    "settings", [{}, {"max_seq_len": 85}, {"keep_pauses": False, "max_seq_len": 290}, {"interleaving": "positional"}]
)
def test_finish_equals_the_plain_version_at_every_ratio(tmp_path, settings):
    records = make_records()
    inputs = write_records(tmp_path / "a.jsonl", records)
    ds, summary = build("interleave", inputs, tmp_path / "out", alignment_rate_hz=RATE_HZ, **settings)
    stored, described = every_view(ds)
    assert len(ds) == len(records)
    assert summary.counts.get("clips interleaved by word") == (None if "interleaving" in settings else 3)
    options = {key: value for key, value in settings.items() if key != "interleaving"}
    for framework in FRAMEWORKS:
        finish = finisher(framework, ds)
        for tenths in range(11):
            batch = finish(stored, tenths * 0.1 - 1e-9 * bool(tenths))
            assert batch.keys() == {"interleaved", "is_audio_mask"}
            assert batch["interleaved"].dtype == (np.int32 if framework == "jax" else np.int64)
            np.testing.assert_array_equal(batch["is_audio_mask"], batch["interleaved"] >= BASE, strict=True)
            for got, about in zip(batch["interleaved"], described, strict=True):
                record = next(record for record in records if record["answer_text"] == about["text"])
                want = plain_sequence(record, tenths, [word["rank"] for word in about["words"]], **options)
                assert_padded(got, want, -100, f"{framework} at {tenths} tenths")


def finisher(framework, ds):
    """In JAX, it fails if a new ratio is traced anew."""
    if framework != "jax":
        return lambda stored, ratio: finish_in(framework, ds, stored, text_ratio=ratio)
    import jax

    traces = []

    @jax.jit
    def finish(stored, ratio):
        assert not traces
        traces.append(ratio)
        return ds.finish(stored, text_ratio=ratio)

    return lambda stored, ratio: jax.tree.map(np.asarray, finish(stored, ratio))


def test_levels_ids_and_npy_files_give_the_same_frames(tmp_path):
    flat = [10, 20, 30, 31, 21, 32, 33, 11, 22, 34, 35, 23, 36, 37]
    ids = [BASE + 4096 * (place % 7) + code for place, code in enumerate(flat)]
    forms = [flat, ids, ids[:3] + flat[3:], [[10, 11], [20, 21, 22, 23], list(range(30, 38))], [flat[:7], flat[7:]]]
    (tmp_path / "in").mkdir()
    write_records(tmp_path / "in/a.jsonl", [{"snac_tokens": form, "text_tokens": [5]} for form in forms])
    np.save(tmp_path / "in/b.npy", np.array([flat], np.int16))
    (tmp_path / "in/b.json").write_text('{"text_tokens": [5]}')
    np.save(tmp_path / "in/pickled.npy", np.array([{}]))
    (tmp_path / "in/cut.npy").write_bytes((tmp_path / "in/b.npy").read_bytes()[:-2])
    _, summary = build("interleave", tmp_path / "in", tmp_path / "files", eos_token=7)
    assert [error.reason for error in summary.failed] == ["not an .npy file of numbers"] * 2
    ds, _ = build("interleave", [tmp_path / "in/a.jsonl", tmp_path / "in/b.npy"], tmp_path / "out", eos_token=7)
    assert [ds.finish(ds[row])["interleaved"].tolist() for row in range(len(ds))] == [[5, *ids, 7]] * 6


def test_words_in_seconds_are_tokenized_one_by_one(tmp_path):
    tokenizer = word_tokenizer(tmp_path / "tokenizer.json", ["one", "two"])
    words = [{"word": "one", "start": 0.0, "end": 0.17}, {"word": "two", "start": 0.26, "end": 0.34, "tokens": [8, 9]}]
    inputs = write_records(tmp_path / "a.jsonl", [{"snac_tokens": [0] * 7 * 5, "word_alignments": words}])
    ds, _ = build("interleave", inputs, tmp_path / "out", tokenizer=tokenizer)
    frame = [BASE + 4096 * slot for slot in range(7)]
    assert_padded(ds.finish(ds[0], text_ratio=1)["interleaved"], [1, *frame, 8, 9, *frame, EOS], -100)
    for wrong in (1.5, -0.1, float("nan"), "0.5", np.ones(2)):
        with pytest.raises(shardkit.ShardkitError, match="one number from 0 to 1"):
            ds.finish(ds[0], text_ratio=wrong)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"word_alignments": [{"word": "a", "start_frame": 0, "end_frame": 1}]}, "alignment_rate_hz"),
        ({"word_alignments": [{"word": "a", "start": 1, "end": 0}]}, "out of order"),
        ({"word_alignments": [{"word": "a", "start": 0}]}, "word times other than numbers"),
        ({"word_alignments": [{"start": 0, "end": 1, "tokens": [1]}, {"word": "b", "start": 1, "end": 2}]}, "no ready"),
        ({"word_alignments": 3}, "list of objects"),
        ({"snac_tokens": [4096] * 7}, "neither a code nor an id"),
        ({"snac_tokens": [BASE] * 7}, "neither a code nor an id"),
        ({"snac_tokens": [0.5] * 7}, "whole numbers"),
        ({"text_tokens": [BASE + 1]}, "among the ids of speech"),
        ({"text_tokens": None, "text": "hello"}, "--tokenizer"),
    ],
)
def test_unusable_records_say_why(tmp_path, change, message):
    inputs = write_records(tmp_path / "a.jsonl", [{"snac_tokens": [0] * 7, "text_tokens": [1]} | change])
    with pytest.raises(shardkit.ShardkitError, match=message):
        build("interleave", inputs, tmp_path / "out")


def test_given_whisper_features_pass_through(tmp_path):
    states = [np.random.default_rng(0).normal(size=(time, 4)).astype(np.float32) for time in (3, 6)]
    records = [{"snac_tokens": [0] * 7 * (i + 1), "text_tokens": [1], "whisper": s[None]} for i, s in enumerate(states)]
    for i, record in enumerate(records):
        np.save(tmp_path / f"{i}.npy", record["snac_tokens"])
        np.save(tmp_path / f"states{i}.npy", states[i])
    (tmp_path / "list.csv").write_text("path,whisper,text_tokens\n0.npy,states0.npy,[1]\n1.npy,states1.npy,[1]\n")
    for inputs in (write_records(tmp_path / "a.jsonl", records), tmp_path / "list.csv"):
        ds, _ = build("interleave", inputs, tmp_path / inputs.stem, 1)
        for framework in FRAMEWORKS:
            batch = finish_in(framework, ds, every_view(ds)[0])
            assert batch["whisper_len"].tolist() == [3, 6]
            for got, want in zip(batch["whisper"], states, strict=True):
                assert_padded(got, want)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_later_clips_count_for_whisper_features_and_ready_tokens(suffix, tmp_path):
    write_records(tmp_path / f"a.{suffix}", [{"snac_tokens": [0] * 7, "text": "a"}] * 20)
    lacking = [{"snac_tokens": [0] * 7, "text_tokens": None, "whisper": None} if suffix == "parquet" else {}] * 17
    full = [{"snac_tokens": [0] * 7, "text_tokens": [1], "whisper": [[2.0]]}] * 30
    write_records(tmp_path / f"b.{suffix}", lacking + full)
    ds, summary = build("interleave", tmp_path / f"*.{suffix}", tmp_path / "out", 1)
    assert len(ds) == 30 and ds.finish(ds[0])["whisper"][0].tolist() == [2] and sum(summary.dropped.values()) == 37


def test_buckets_new_views_and_invariants(tmp_path):
    records, out = make_records(), tmp_path / "out"
    build("interleave", write_records(tmp_path / "a.jsonl", records), out, alignment_rate_hz=RATE_HZ)
    ds = redraw(out, out := tmp_path / "new", 8, max_seq_len=200)
    assert len({json.dumps(ds.describe(7, view)) for view in range(8)}) == 8
    loader, seen = shardkit.Loader(ds, tokens_per_batch=400, buckets=9, epochs=1), 0
    for stored in loader:
        batch = ds.finish(stored, text_ratio=0.5)
        assert (batch["interleaved"][~stored["valid"]] == -100).all()
        for got, row, view in zip(
            *(batch[key][stored["valid"]] for key in ("interleaved", "row", "view")), strict=True
        ):
            about = ds.describe(row, view)
            record = next(record for record in records if record["answer_text"] == about["text"])
            assert_padded(got, plain_sequence(record, 5, [w["rank"] for w in about["words"]], max_seq_len=200), -100)
        seen += stored["valid"].sum()
    assert seen == len(records)
    stored, _ = every_view(ds)
    row = int(stored["words/length"].argmax())
    assert faults(out, stored, "rank", (row, 0), stored["rank"][row, 1]) == {"rank"}
    assert faults(out, stored, "words", (row, 1, 0), 0) == {"words"}
    assert faults(out, stored, "audio", (row, 0), 4096) == {"audio"}
    assert faults(out, stored, "text", (row, 0), BASE) == {"text"}
