"""The speech that the benchmarks of `whisper` and `audio` share."""

import json
import shutil

import numpy as np
import soundfile
import soxr

from benchmarks.common import shared_folder

RATE, DISTINCT_CLIPS = 16000, 16


def decoded(path):
    samples, rate = soundfile.read(path, dtype="float32")
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)


def write_clips(folder, count, suffix, rate, range_s):
    """Stretches of real speech, each with text at a speaker's pace, as (path, text)."""
    corpus, rng = shared_folder() / "corpus", np.random.default_rng(0)
    recordings = [soundfile.read(path, dtype="float32") for path in sorted(corpus.glob("speech/ljspeech/*.wav"))]
    speech = np.concatenate([soxr.resample(samples, own_rate, rate) for samples, own_rate in recordings * 2])
    words = (corpus / "text/frankenstein.txt").read_text("utf-8").split()
    folder.mkdir(parents=True)
    clips = []
    for index in range(count):
        path = folder / f"{index}{suffix}"
        if index < DISTINCT_CLIPS:
            seconds = rng.uniform(*range_s)
            start = rng.integers(len(speech) - 30 * rate)
            soundfile.write(path, speech[start : start + round(seconds * rate)].clip(-1, 1), rate)
            clips.append((path, " ".join(words[rng.integers(1000, 50_000) :][: round(2.6 * seconds)])))
        else:
            source, text = clips[index % DISTINCT_CLIPS]
            clips.append((shutil.copy(source, path), text))
    (folder / "table.jsonl").write_text("".join(json.dumps({"path": p.name, "text": t}) + "\n" for p, t in clips))
    return clips


def english_speech():
    """Each file of the corpus that has English text, with that text."""
    folder = shared_folder() / "corpus/speech"
    lines = (line.split("|") for line in (folder / "ljspeech/metadata.csv").read_text().splitlines())
    said = {
        next(p for p in folder.glob(f"ljspeech/{name}.*") if p.suffix != ".TextGrid"): text for name, _, text in lines
    }
    said |= {
        path: path.with_suffix(".lab").read_text().strip()
        for path in (folder / "61-70968-0000.flac", folder / "acoustic_corpus.wav")
    }
    return said


def write_table(folder, said):
    """Copy the files that `said` has the texts of, and list them."""
    for path in said:
        shutil.copy(path, folder)
    listed = folder / "table.jsonl"
    listed.write_text("".join(json.dumps({"path": path.name, "text": text}) + "\n" for path, text in said.items()))
    return listed
