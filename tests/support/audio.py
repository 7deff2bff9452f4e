"""Inputs and builds for the audio recipe."""

import numpy as np
import soundfile

from tests.support.clips import write_records
from tests.support.fresh import built

RATE = 16000
PLAIN = {"features": "waveform", "normalize": False, "speeds": (1,), "gain_db": 0}  # of finish: the sound as it is


def hiss(count, seed=0):
    return np.random.default_rng(seed).integers(-8000, 8000, count).astype(np.float32) / 32768


def tone(hz, count):
    return (np.sin(2 * np.pi * hz * np.arange(count) / RATE) / 2).astype(np.float32)


def table_of(folder, sounds, subtype="PCM_16", **columns):
    """Writes each sound as N.wav, and a table of them with these columns."""
    folder.mkdir(exist_ok=True)
    for number, samples in enumerate(sounds):
        soundfile.write(folder / f"{number}.wav", samples, RATE, subtype)
    lines = [{"path": f"{n}.wav", **{key: cells[n] for key, cells in columns.items()}} for n in range(len(sounds))]
    return write_records(folder / "table.jsonl", lines)


def audio(inputs, name="out", **settings):
    return built("audio", inputs, inputs.parent / name, **settings)


def rows_by_source(ds):
    return sorted(range(len(ds)), key=lambda row: ds.describe(row)["source"])
