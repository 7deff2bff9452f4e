"""Host CPU and bytes of the whisper recipe, beside decoding each file and running Whisper's processor on it.

With --model, it compares the model's transcripts and loss on the two instead.
"""

import argparse
from itertools import islice

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import shardkit
from benchmarks.common import cpu_seconds, machine, scratch, table
from benchmarks.floor import loader_cpu
from benchmarks.speech import RATE, decoded, english_speech, write_clips, write_table
from shardkit import builders

MODEL, BATCH_SIZE, TARGET = "openai/whisper-tiny", 16, 20
SETTINGS = {"tokenizer": MODEL, "language": "en"}
# A kind of corpus: its files' suffix and sample rate, and the range of their seconds.
CORPORA = {
    "FLAC at 16 kHz, 8 to 17 s": (".flac", 16000, (8, 17)),  # like LibriSpeech
    "MP3 at 48 kHz, 3 to 8 s": (".mp3", 48000, (3, 8)),  # like Common Voice
    "FLAC at 16 kHz, 25 to 30 s": (".flac", 16000, (25, 30)),  # like the windows of long recordings
}


def usual_batch(clips, processor):
    """As a collate function does it, without SpecAugment."""
    sounds = [decoded(path) for path, _ in clips]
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
        out = folder / build
        builders.build(
            folder / "clips", out, recipe="whisper", settings=SETTINGS, compact=build == "compact", workers=0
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


@torch.inference_mode()
def agreement(folder, processor):
    """The model's transcripts and its loss on each build, beside those on the processor's batch."""
    model, said = WhisperForConditionalGeneration.from_pretrained(MODEL), english_speech()

    def heard(batch):
        features, labels = torch.from_numpy(batch["input_features"]), torch.from_numpy(batch["labels"]).long()
        encoded = model.get_encoder()(features)
        ids = model.generate(encoder_outputs=encoded, language="en", task="transcribe")
        loss = model(encoder_outputs=encoded, labels=labels).loss.item()
        return np.array(processor.batch_decode(ids, skip_special_tokens=True)), loss

    listed, names = write_table(folder, said), [path.name for path in said]
    their_texts, their_loss = heard(usual_batch(said.items(), processor))
    for build in ("default", "compact"):
        builders.build(listed, folder / build, recipe="whisper", settings=SETTINGS, compact=build == "compact")
        ds = shardkit.open(folder / build)
        stored = next(iter(shardkit.Loader(ds, len(ds), augment=False)))
        texts, loss = heard(ds.finish(stored))
        same = (texts == their_texts[[names.index(ds.describe(row)["source"]) for row in stored["row"]]]).sum()
        yield [build, f"{same} of {len(said)}", f"{loss:.5f}", f"{their_loss:.5f}", f"{loss / their_loss - 1:+.3%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run at toy size")
    parser.add_argument("--model", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)  # as in a DataLoader's worker
    processor = WhisperProcessor.from_pretrained(MODEL, language="en", task="transcribe")
    if args.model:
        with scratch() as root:
            return table(
                ["Build", "Same transcripts", "Loss", "The processor's", "Differs by"], agreement(root, processor)
            )
    print(machine(), end="\n\n")
    with scratch() as root:
        names = list(CORPORA)[: 1 if args.quick else None]
        rows = [line for name in names for line in lines(root / name, name, processor, args.quick)]
    costs = ["Loader, CPU us", "The usual way, CPU us", "Times lower", "finish in NumPy, CPU us"]
    table(["An example", "Build", *costs, "Stored, kB", "Source, kB", f"{TARGET}x met"], rows)


if __name__ == "__main__":
    main()
