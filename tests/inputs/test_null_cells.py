"""Data frames write an empty cell as NaN. Every recipe must take that as it takes null."""

import math

import numpy as np
import pytest

import shardkit
from shardkit.builders import File, Input, build
from shardkit.builders.text import TranscriptSettings, find_transcript
from tests.support.clips import noise, write_records, write_wav
from tests.support.fresh import cloud, vocabulary
from tests.support.inputs import SPEECH, columns, search, write

LATENT = {"audio_latent": [[0.5] * 8] * 100}
# A recipe, its settings, the suffix of its files, a good record, and the column that the second record leaves empty.
CASES = [
    ("image", {}, ".png", {"caption": "a cat"}, "caption"),
    ("image", {}, ".png", {"label": "cat"}, "label"),
    ("clip", {}, ".png", {"text": "a cat"}, "text"),
    ("vit", {}, ".png", {"label": "cat"}, "label"),
    ("dalle", {"codes_per_image": 1}, ".png", {"text": "a cat", "codes": [3]}, "codes"),
    ("s2t", {}, ".wav", {"text": "a cat"}, "text"),
    ("clap", {}, ".wav", {"text": "a cat"}, "text"),
    ("clap", {}, ".wav", {"label": "cat"}, "label"),
    ("cls", {}, None, {"label": "cat", "text": "a cat"}, "label"),
    ("tts", {}, None, {"text": "a cat", **LATENT}, "text"),
]


def outcome(folder, recipe, settings, suffix, good, empty):
    folder.mkdir()
    records = [good, good | empty]
    for number, record in enumerate(records if suffix else ()):
        records[number] = record | {"path": f"{number}{suffix}"}
        if suffix == ".png":
            cloud(number).save(folder / f"{number}.png")
        else:
            write_wav(folder / f"{number}.wav", noise(8000, number), 16000)
    if recipe not in ("vit", "tts"):
        settings = settings | {"tokenizer": str(vocabulary(folder))}
    table = write_records(folder / "table.jsonl", records)
    summary = build(table, folder / "out", recipe=recipe, settings=settings, views=1, workers=0)
    return len(shardkit.open(folder / "out")), summary.dropped, [error.reason for error in summary.failed]


@pytest.mark.parametrize(("recipe", "settings", "suffix", "good", "column"), CASES)
def test_nan_is_dropped_for_the_reason_that_null_is(tmp_path, recipe, settings, suffix, good, column):
    with_null = outcome(tmp_path / "null", recipe, settings, suffix, good, {column: None})
    with_nan = outcome(tmp_path / "nan", recipe, settings, suffix, good, {column: math.nan})
    assert with_nan == with_null
    assert with_nan[0] == 1


@pytest.mark.parametrize("cell", [math.nan, np.float64("nan")])
def test_nan_does_not_replace_a_transcript(cell):
    sidecar = File("a.txt", "", 5, data=b"a cat")
    item = Input("a.wav", File("a.wav", "", 0, data=b""), (sidecar,), {"text": cell})
    assert find_transcript(item, TranscriptSettings()).text == "a cat"


def test_words_in_the_transcript_column_fill_a_nan(tmp_path):
    write(tmp_path, ["a.wav"])
    table = write_records(tmp_path / "t.jsonl", [{"path": "a.wav", "text": math.nan, "transcript": "a cat"}])
    assert columns(search(table, SPEECH)[0]) == {"a.wav": {"text": "a cat"}}


@pytest.mark.parametrize("empty", [None, math.nan, ""])
def test_an_empty_cell_on_another_line_is_no_second_label(tmp_path, empty):
    cells = [("0.png", empty), ("0.png", "cat"), ("1.png", "dog"), ("1.png", empty)]
    for number in range(2):
        cloud(number).save(tmp_path / f"{number}.png")
    table = write_records(tmp_path / "table.jsonl", [{"path": path, "label": label} for path, label in cells])
    summary = build(table, tmp_path / "out", recipe="image", workers=0)
    ds = shardkit.open(tmp_path / "out")
    labels = {ds.describe(row)["source"]: ds.settings["classes"][ds[row]["label"]] for row in range(len(ds))}
    assert (labels, summary.dropped) == ({"0.png": "cat", "1.png": "dog"}, {})
