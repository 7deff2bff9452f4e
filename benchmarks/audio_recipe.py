"""The audio recipe beside the usual way: CPU in training and in the build, and with --model, what wav2vec 2.0 hears."""

import argparse
import random
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import threadpoolctl
import torch
import torchaudio
from transformers import ASTFeatureExtractor, Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC, Wav2Vec2Processor

import shardkit
from benchmarks.common import cpu_seconds, machine, scratch, table
from benchmarks.floor import floor_cpu, loader_cpu
from benchmarks.speech import RATE, decoded, english_speech, write_clips, write_table
from shardkit import builders
from shardkit.builders import media

MODEL, BATCH_SIZE = "facebook/wav2vec2-base-960h", 16
HOST_TARGET, BUILD_TARGET, LOSS_TARGETS = 100, 1.5, {"default": 0.001, "compact": 0.02}
# A job: the recipe's settings, and the sample rate and range of seconds of its FLAC files.
JOBS = {
    "wav2vec 2.0, 8 to 17 s at 16 kHz": ({"target": "text"}, 16000, (8, 17)),  # like LibriSpeech
    "A Conformer, the same": ({"target": "text", "features": "fbank"}, 16000, (8, 17)),
    "AST, 10 s at 44.1 kHz": ({"target": "nothing", "features": "ast"}, 44100, (10, 10)),  # like AudioSet
}


def decoded_by_ffmpeg(path):
    """As the build does it."""
    return media.read_audio(builders.File(path.name, str(path), path.stat().st_size), RATE).samples


class Usual(torch.utils.data.Dataset):
    """Makes the default draws of `finish`. It adds no noise and tokenizes nothing, which is in its favour."""

    def __init__(self, paths, features):
        self._paths, self._features = paths, features
        self._speed = torchaudio.transforms.SpeedPerturbation(RATE, [0.9, 1.0, 1.1])
        self._masks = torchaudio.transforms.SpecAugment(1, 100, 1, 27, p=0.2)
        self._extractor = ASTFeatureExtractor() if features == "ast" else Wav2Vec2FeatureExtractor()

    def __len__(self):
        return len(self._paths)

    def __getitem__(self, index):
        samples = self._speed(torch.from_numpy(decoded(self._paths[index])))[0] * 10 ** random.uniform(-0.3, 0.3)
        if self._features == "fbank":
            values = torchaudio.compliance.kaldi.fbank(samples[None] * 32768, num_mel_bins=80)
            values = (values - values.mean(0)) / values.std(0)
        else:
            values = torch.from_numpy(self._extractor(samples.numpy(), sampling_rate=RATE).input_values[0])
        return values if values.ndim == 1 else self._masks(values.T[None])[0].T


def padded(examples):
    return torch.nn.utils.rnn.pad_sequence(examples, batch_first=True)


def cpu_of(work, *arguments, **options):
    before = cpu_seconds()
    work(*arguments, **options)
    return cpu_seconds() - before


def drained(batches):
    for _ in batches:
        pass


def costs(folder, name, quick):
    """Two lines of each table. Each time is the least of two rounds, in which all take turns."""
    settings, rate, range_s = JOBS[name]
    paths = [path for path, _ in write_clips(folder / "clips", BATCH_SIZE if quick else 192, ".flac", rate, range_s)]
    usual, files = Usual(paths[: 6 * BATCH_SIZE], settings.get("features")), paths[: 4 * BATCH_SIZE]
    workers = torch.utils.data.DataLoader(usual, BATCH_SIZE, collate_fn=padded, num_workers=1)
    order = {"batch_size": BATCH_SIZE, **({"buckets": 8} if settings["target"] == "text" else {})}
    steps, rounds = 2 if quick else 300, []
    for _ in range(1 if quick else 2):
        times = [cpu_of(drained, workers) / len(usual)]
        times += [cpu_of(drained, map(decode, files)) / len(files) for decode in (decoded_by_ffmpeg, decoded)]
        for build in LOSS_TARGETS:
            out, options = folder / build, {"settings": settings, "compact": build == "compact"}
            built = cpu_of(builders.build, folder / "clips", out, recipe="audio", workers=0, **options) / len(paths)
            times += [built, loader_cpu(out, steps, **order), floor_cpu(out, steps=steps, **order)]
            shutil.rmtree(out)
        rounds.append(times)
    usual_us, ffmpeg_us, soundfile_us, *ours = 1e6 * np.min(rounds, 0)
    for build, (build_us, loader_us, floor_us) in zip(LOSS_TARGETS, np.reshape(ours, (2, 3)), strict=True):
        host, ratios = usual_us / loader_us, (build_us / ffmpeg_us, build_us / soundfile_us)
        yield (
            [name, build, *(f"{x:,.0f}" for x in (loader_us, floor_us, usual_us, host)), met(host >= HOST_TARGET)],
            [name, build, f"{build_us:,.0f}", *(f"{ratio:.2f}, {met(ratio <= BUILD_TARGET)}" for ratio in ratios)],
        )


def met(is_met):
    return "yes" if is_met else "NO"


def agreement(said, model, processor):
    """For each build, the transcripts that equal those from the processor, and each utterance's two losses.

    The model has no mask, so padding changes what it hears. The processor's utterance is padded as ours is.
    """
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        listed = write_table(Path(folder), said)
        for build in LOSS_TARGETS:
            out, same, losses = Path(folder, build), 0, []
            builders.build(
                listed, out, recipe="audio", settings={"tokenizer": MODEL}, compact=build == "compact", workers=0
            )
            ds = shardkit.open(out)
            for stored in shardkit.Loader(ds, 1, buckets=len(ds), augment=False, epochs=1):
                origin = ds.describe(stored["row"][0])
                batch = {key: torch.from_numpy(values) for key, values in ds.finish(stored).items()}
                text = " ".join(re.findall("[A-Z']+", origin["text"].upper()))
                given = processor(
                    audio=decoded(Path(folder, origin["source"])), text=text, sampling_rate=RATE, return_tensors="pt"
                )
                width = batch["input_values"].shape[1] - given["input_values"].shape[1]
                ours, theirs = (
                    model(**batch),
                    model(torch.nn.functional.pad(given["input_values"], (0, width)), labels=given["labels"]),
                )
                same += len({processor.decode(each.logits[0].argmax(1)) for each in (ours, theirs)}) == 1
                losses.append((ours.loss.item(), theirs.loss.item()))
            yield build, same, np.array(losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run at toy size")
    parser.add_argument("--model", action="store_true", help=f"compare the transcripts and losses of {MODEL} instead")
    args = parser.parse_args()
    if args.model:
        model, processor, rows = Wav2Vec2ForCTC.from_pretrained(MODEL), Wav2Vec2Processor.from_pretrained(MODEL), []
        for build, same, losses in agreement(english_speech(), model, processor):
            (ours, theirs), worst = losses.sum(0), np.abs(losses[:, 0] / losses[:, 1] - 1).max()
            is_met = same == len(losses) and abs(ours / theirs - 1) <= LOSS_TARGETS[build]
            figures = f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs - 1:+.3%}", f"{worst:.2%}"
            rows.append([build, f"{same} of {len(losses)}", *figures, met(is_met)])
        table(
            ["Build", "Same transcripts", "CTC loss", "The processor's", "Differs by", "At most, for one", "Met"], rows
        )
        return
    torch.set_num_threads(1)  # as in a DataLoader's worker
    threadpoolctl.threadpool_limits(1)  # as in a build's
    print(machine(), end="\n\n")
    with scratch() as root:
        hosts, builds = zip(*(lines for name in JOBS for lines in costs(root / name, name, args.quick)), strict=True)
    table(
        ["Host CPU us an example", "Build", "Loader", "Floor", "DataLoader", "Times lower", f"{HOST_TARGET}x met"],
        hosts,
    )
    ratios = (f"Times {way} alone, and {BUILD_TARGET}x met" for way in ("read_audio", "soundfile and soxr"))
    table(["A file", "Build", "CPU us", *ratios], builds)


if __name__ == "__main__":
    main()
