"""Cuts of precomputed latents and codes, and a tokenizer's tags."""

import json

import numpy as np
import pytest

import shardkit
from tests.support.clips import build, word_tokenizer, write_records

WORDS = [{"word": f"w{n}", "start": n + 0.2, "end": n + 0.8} for n in range(10)]
CUTS = [{"start": 0, "end": 4}, {"start": 4, "end": 10}]
SAID = ["w0 w1 w2 w3", "w4 w5 w6 w7 w8 w9"]


def by_start(ds):
    return sorted(((ds.describe(row), ds[row]) for row in range(len(ds))), key=lambda pair: pair[0]["cut_s"])


def listed(folder, frames, where, cuts=CUTS, **cells):
    """A table of cuts of these frames, which lie in an .npy file or in each record."""
    if where == "record":
        column = "snac_tokens" if frames.shape[1] == 7 else "audio_latent"
        return write_records(folder / "a.jsonl", [{column: frames, **cut, **cells} for cut in cuts])
    np.save(folder / "talk.npy", frames)
    return write_records(folder / "a.jsonl", [{"path": "talk.npy", **cut, **cells} for cut in cuts])


def numbered(count, width=2, dtype=np.float32):
    return np.arange(count, dtype=dtype)[:, None].repeat(width, 1)


@pytest.mark.parametrize("where", ["file", "record"])
@pytest.mark.parametrize(("rate", "cells", "settings"), [(75, {}, {"framerate": 75}), (50, {"audio_duration": 10}, {})])
def test_latents_are_cut(tmp_path, where, rate, cells, settings):
    ds, _ = build("tts", listed(tmp_path, numbered(10 * rate), where, text="a", **cells), tmp_path / "out", **settings)
    for (origin, row), (start, end) in zip(by_start(ds), [(0, 4), (4, 10)], strict=True):
        assert row["audio"][: row["audio/length"], 0].tolist() == list(range(start * rate, end * rate))
        assert (origin["cut_s"], origin["audio_duration"]) == ([start, end], end - start)


@pytest.mark.parametrize("where", ["file", "record"])
@pytest.mark.parametrize(("cuts", "settings"), [(CUTS, {}), ([{"word_alignments": WORDS}], {"segments": True})])
def test_seconds_never_become_frames_at_a_guessed_rate(tmp_path, where, cuts, settings):
    table = listed(tmp_path, numbered(500), where, cuts, text=" ".join(SAID))
    with pytest.raises(shardkit.ShardkitError, match=r"(?s)no stated rate.*[sS]et framerate"):
        build("tts", table, tmp_path / "out", **settings)


@pytest.mark.parametrize("words", ["transcript", "sidecar", "record"])
def test_codes_are_cut_and_their_words_follow(tmp_path, words):
    cells = {"word_alignments": WORDS} if words == "record" else {}
    table = listed(tmp_path, numbered(117, 7, np.int32), "record" if cells else "file", **cells)
    (tmp_path / "talk.json").write_text(json.dumps({"words" if words == "transcript" else "word_alignments": WORDS}))
    tokenizer = word_tokenizer(tmp_path / "t.json", [word["word"] for word in WORDS])
    rows = by_start(build("interleave", table, tmp_path / "out", tokenizer=tokenizer)[0])
    for (origin, row), frames, said in zip(rows, [range(47), range(47, 117)], SAID, strict=True):
        assert row["audio"][: row["audio/length"] : 7].tolist() == list(frames)
        assert [word["text"] for word in origin["words"]] == said.split()
        assert [word["start_s"] for word in origin["words"]] == pytest.approx(np.arange(len(said.split())) + 0.2)


def test_text_and_durations_come_from_the_cuts_part_of_a_transcript(tmp_path):
    table = listed(tmp_path, numbered(250), "file")
    (tmp_path / "talk.json").write_text(json.dumps({"words": WORDS}))
    tokenizer = word_tokenizer(tmp_path / "t.json", [word["word"] for word in WORDS])
    settings = {"segments": True, "segment_tokens": [1, 1], "framerate": 25}
    ds, _ = build("tts", table, tmp_path / "out", tokenizer=tokenizer, **settings)
    assert [origin["text"] for origin, _ in by_start(ds)] == SAID
    assert by_start(ds)[1][1]["segments"][:6, 1].tolist() == [30, 25, 25, 25, 25, 20]


def test_frames_that_were_cut_already_stay_whole(tmp_path):
    table = listed(tmp_path, numbered(300), "record", [{"start": 2, "end": 6}], text="a", audio_duration=4)
    ds, _ = build("tts", table, tmp_path / "out")
    assert ds[0]["audio/length"] == 300 and "cut_s" not in ds.describe(0)


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"start": 8, "end": 14, "text": "a"}, "cut outside the frames"),
        ({"start": 8, "end": 4, "text": "a"}, "bad cut"),
        ({"start": 4, "end": 4.001, "text": "a"}, "shorter than a frame"),
        ({"start": 4, "end": 10, "audio_duration": 6, "text": "a"}, "unclear rate"),
        ({"start": 4, "end": 10}, "whole recording's text"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused(tmp_path, cells, reason):
    (tmp_path / "talk.txt").write_text("all that is said")
    with pytest.raises(shardkit.ShardkitError, match=reason):
        build("tts", listed(tmp_path, numbered(250), "file", [cells]), tmp_path / "out", framerate=25)


@pytest.mark.parametrize(("recipe", "width"), [("tts", 2), ("interleave", 7)])
def test_tags_stay_whole_and_structural_tokens_stay_text(tmp_path, recipe, width):
    tags = ["[laugh]", "<|sigh|>", "<laugh_start>"]
    marks = ["[PAD]", "[BOS]", "[EOS]", "[CLS]", "<mask>", "<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|eot_id|>"]
    tokenizer = word_tokenizer(tmp_path / "t.json", ["ha"], marks=["<open>", "<close>"], first=[*tags, *marks])
    said = f"ha{''.join(tags)} {' '.join(marks)} <open>"
    table = listed(tmp_path, numbered(100, width, np.int32), "record", [{}], text=said)
    ds, _ = build(recipe, table, tmp_path / "out", tokenizer=tokenizer)
    unknown = len(tags) + len(marks)
    assert ds[0]["text"][: ds[0]["text/length"]].tolist() == [unknown + 1, 0, 1, 2] + [unknown] * (len(marks) + 1)
