"""Host CPU and bytes of the whisper recipe, beside decoding each file and running Whisper's processor on it."""

import argparse
import json
import shutil
from itertools import islice

import numpy as np
import soundfile
import soxr
import torch
from transformers import WhisperProcessor

import shardkit
from benchmarks.common import cpu_seconds, machine, scratch, shared_folder, table
from benchmarks.floor import loader_cpu
from shardkit import builders

MODEL, RATE, BATCH_SIZE, TARGET = "openai/whisper-tiny", 16000, 16, 20
# A kind of corpus: its files' suffix and sample rate, and the range of their seconds.
CORPORA = {
    "FLAC at 16 kHz, 8 to 17 s": (".flac", 16000, (8, 17)),  # like LibriSpeech
    "MP3 at 48 kHz, 3 to 8 s": (".mp3", 48000, (3, 8)),  # like Common Voice
    "FLAC at 16 kHz, 25 to 30 s": (".flac", 16000, (25, 30)),  # like the windows of long recordings
}
DISTINCT_CLIPS = 16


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


def usual_batch(clips, processor):
    """As a collate function does it, without SpecAugment."""
    sounds = []
    for path, _ in clips:
        samples, rate = soundfile.read(path, dtype="float32")
        sounds.append(samples if rate == RATE else soxr.resample(samples, rate, RATE))
    features = [processor.feature_extractor(samples, sampling_rate=RATE)["input_features"][0] for samples in sounds]
    tokens = processor.tokenizer([text for _, text in clips], padding=True, return_tensors="np")
    labels = np.where(tokens["attention_mask"], tokens["input_ids"], -100)[:, 1:]
    return {"input_features": np.stack(features), "labels": labels}


def cpu_an_example(work, batches):
    before = cpu_seconds()
    for batch in batches:
        work(batch)
    return (cpu_seconds() - before) / (len(batches) * BATCH_SIZE)


def lines(folder, name, processor, quick):
    """For a default build and a compact one. Each time is the least of three rounds, in which all take turns."""
    clips = write_clips(folder / "clips", BATCH_SIZE if quick else 128, *CORPORA[name])
    source_kb = np.mean([path.stat().st_size for path, _ in clips]) / 1e3
    chosen = [clips[start : start + BATCH_SIZE] for start in range(0, min(len(clips), 4 * BATCH_SIZE), BATCH_SIZE)]
    for build in ("default", "compact"):
        out, settings = folder / build, {"tokenizer": MODEL, "language": "en"}
        builders.build(
            folder / "clips", out, recipe="whisper", settings=settings, compact=build == "compact", workers=0
        )
        ds = shardkit.open(out)
        stored = list(islice(shardkit.Loader(ds, BATCH_SIZE, prefetch=0), len(chosen)))
        rounds = [
            (
                loader_cpu(out, 2 if quick else 300, batch_size=BATCH_SIZE),
                cpu_an_example(lambda batch: usual_batch(batch, processor), chosen),
                cpu_an_example(ds.finish, stored),
            )
            for _ in range(1 if quick else 3)
        ]
        loader_us, usual_us, finish_us = 1e6 * np.min(rounds, 0)
        stored_kb = sum(path.stat().st_size for path in (out / "shards").rglob("*") if path.is_file()) / len(ds) / 1e3
        figures = (loader_us, usual_us, usual_us / loader_us, finish_us, stored_kb, source_kb)
        yield [name, build, *(f"{x:,.0f}" for x in figures), "yes" if usual_us >= TARGET * loader_us else "NO"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run at toy size")
    quick = parser.parse_args().quick
    torch.set_num_threads(1)  # as in a DataLoader's worker
    processor = WhisperProcessor.from_pretrained(MODEL, language="en", task="transcribe")
    print(machine(), end="\n\n")
    with scratch() as root:
        names = list(CORPORA)[: 1 if quick else None]
        rows = [line for name in names for line in lines(root / name, name, processor, quick)]
    costs = ["Loader, CPU us", "The usual way, CPU us", "Times lower", "finish in NumPy, CPU us"]
    table(["An example", "Build", *costs, "Stored, kB", "Source, kB", f"{TARGET}x met"], rows)


if __name__ == "__main__":
    main()
