"""The text objectives: a step against masking in Python, a build against its tokenizer, and a tenfold corpus."""

import argparse
import multiprocessing
import os
import random
import re
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

import shardkit
from benchmarks.common import cpu_seconds, machine, scratch, shared_folder, table
from benchmarks.floor import loader_cpu
from shardkit.builders import build
from shardkit.builders._features.tokenizer import make_tokenizer

TOKENIZER = "google-bert/bert-base-uncased"
LENGTH, BATCH = 128, 256
PAD, CLS, SEP, MASK, VOCABULARY = 0, 101, 102, 103, 30522
BUILDS = [
    ("mlm", "paragraphs", {}),
    ("mlm", "paragraphs", {"full_sentences": True}),
    ("mlm", "paragraphs", {"whole_word_masking": True}),
    ("mlm", "lines", {}),
    ("t5", "paragraphs", {"span_masking": True, "add_special_tokens": True}),
    ("lm", "paragraphs", {"full_sentences": True}),
    ("bert", "lines", {}),
    ("bart", "lines", {}),
]


def write_corpus(path: Path, layout: str, size: int) -> Path:
    """Two novels' paragraphs in random order: each on one line, or on lines of about 14 tokens and then a blank one."""
    books = sorted((shared_folder() / "corpus/text").glob("*.txt"))
    paragraphs = [each.strip() for book in books for each in re.split(r"\n\s*\n", book.read_text("utf-8-sig"))]
    rng = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        while size > 0:
            text = rng.choice(paragraphs)
            size -= file.write(f"{text}\n\n" if layout == "lines" else text.replace("\n", " ") + "\n")
    return path


def tokenizer_cpu(corpus: Path, tokenizer: Path) -> float:
    """The library's fastest call, on one thread, with the ids thrown away."""
    from tokenizers import Tokenizer

    start = cpu_seconds()
    encoder = Tokenizer.from_file(str(tokenizer))
    with corpus.open(encoding="utf-8") as file:
        lines = (line for line in file if not line.isspace())
        while batch := list(islice(lines, 256)):
            _ = [encoding.ids for encoding in encoder.encode_batch_fast(batch, add_special_tokens=False)]
    return cpu_seconds() - start


def build_cpu(corpus: Path, out: Path, recipe: str, settings: dict, **options) -> float:
    start = cpu_seconds()
    build([str(corpus)], out, recipe=recipe, settings=settings, workers=0, **options)
    return cpu_seconds() - start


def python_step(rows: list[list[int]], rng: random.Random) -> tuple[np.ndarray, ...]:
    """Masking and padding of unpadded rows that are already in memory."""
    sources, targets, segments = [], [], []
    for row in rng.choices(rows, k=BATCH):
        padding = [PAD] * (LENGTH - len(row))
        source, target = row + padding, [0] * LENGTH
        candidates = [at for at, token in enumerate(row) if token != CLS and token != SEP]
        rng.shuffle(candidates)
        for at in candidates[: max(1, round(0.15 * len(row)))]:
            target[at], fate = row[at], rng.random()
            if fate < 0.8:
                source[at] = MASK
            elif fate < 0.9:
                source[at] = rng.randrange(1, VOCABULARY)
        sources.append(source)
        targets.append(target)
        segments.append([1] * len(row) + padding)
    return np.array(sources), np.array(targets), np.array(segments)


def cpu_per_row(step, steps: int) -> float:
    start = cpu_seconds()
    for _ in range(steps):
        step()
    return (cpu_seconds() - start) / steps / BATCH


def reading(name: str, path: Path, steps: int) -> list:
    ds, rng = shardkit.open(path), random.Random(0)
    batches = list(islice(shardkit.Loader(ds, batch_size=BATCH), 8))
    rows = [ids[:n].tolist() for b in batches for ids, n in zip(b["tokens"], b["tokens_length"], strict=True)]
    python = cpu_per_row(lambda: python_step(rows, rng), steps // 20)
    loader = loader_cpu(path, steps, batch_size=BATCH)
    finish = cpu_per_row(lambda: ds.finish(batches[0]), steps // 4)
    times = [1e6 * seconds for seconds in (python, loader, finish)]
    return [name, *times, python / loader, "at least 30", python / (loader + finish)]


def build_in_this_process(corpus: Path, out: Path, settings: dict) -> tuple[float, float]:
    seconds = build_cpu(corpus, out, "mlm", settings, shard_size="4MB")
    # Not getrusage, whose peak starts from that of the parent.
    peak_kb = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return seconds, int(peak_kb) / 1000


def growth(folder: Path, size: int, settings: dict) -> list[list]:
    figures = []
    for factor in (1, 10):
        corpus = write_corpus(folder / f"x{factor}.txt", "paragraphs", size * factor)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            figures.append(fresh.submit(build_in_this_process, corpus, folder / f"x{factor}", settings).result())
    names, targets = ("CPU seconds", "peak memory, MB"), ("about 10", "about 1")
    return [[name, a, b, b / a, target] for name, a, b, target in zip(names, *figures, targets, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a toy-size run")
    size, steps = (100_000, 40) if parser.parse_args().quick else (6_000_000, 2000)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print(f"{machine()}; {TOKENIZER}; {size / 1e6:g} MB of English; length {LENGTH}; default views\n")
    with scratch() as folder:
        tokenizer = folder / "tokenizer.json"
        tokenizer.write_bytes(make_tokenizer(TOKENIZER).data)
        common = {"tokenizer": str(tokenizer), "seq_length": LENGTH, "paragraphs": False}  # each line as it is
        corpora = {layout: write_corpus(folder / f"{layout}.txt", layout, size) for layout in ("paragraphs", "lines")}
        build_cpu(write_corpus(folder / "tiny.txt", "lines", 1000), folder / "tiny", "mlm", common)  # for the imports

        rows = []
        for number, (recipe, layout, settings) in enumerate(BUILDS):
            before = tokenizer_cpu(corpora[layout], tokenizer)  # on both sides, since a shared machine's speed drifts
            seconds = build_cpu(corpora[layout], folder / str(number), recipe, common | settings)
            alone = (before + tokenizer_cpu(corpora[layout], tokenizer)) / 2
            name = ", ".join([recipe, *islice(settings, 1)])
            rows.append([name, layout, alone, seconds, seconds / alone, "at most 2"])
        table(["build", "corpus", "tokenizer alone, CPU s", "build, CPU s", "ratio", "target"], rows)

        header = ["Python, us a row", "loader, us", "finish in NumPy, us", "Python / loader", "target", "with finish"]
        rows = [reading(name, folder / str(number), steps) for number, name in enumerate(["padded", "packed"])]
        table([f"mlm at batch {BATCH}", *header], rows)

        header = ["mlm in shards of 4 MB", f"{size / 2e6:g} MB", f"{5 * size / 1e6:g} MB", "ratio", "target"]
        table(header, growth(folder, size // 2, common))


if __name__ == "__main__":
    main()
