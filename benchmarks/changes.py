"""What queries, `remove`, selections and `add` cost on many small rows.

    python -m benchmarks.changes FOLDER [--rows 10000000]
    python -m benchmarks.changes FOLDER --pictures 100000

Each command is timed whole, as a process, on a dataset of that many rows and on one of a tenth of them.
With --pictures, it instead builds that many captioned pictures, changes them with each command, and reads them before
and after each.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

import shardkit
from shardkit._bench import measure_loader
from shardkit._format.manifest import Manifest
from shardkit._format.origins import ORIGIN, encode_origin
from shardkit._format.schema import Schema
from shardkit._format.shard import write_columns
from shardkit._format.versions import extended
from shardkit._storage import open_storage
from shardkit._table.making import table_of_rows
from shardkit.builders._store.ledger import LedgerEntry, member_of, with_ledger

SHARD_ROWS = 125_000  # about what a build puts in a shard of small rows
COMMANDS = {
    "rows, one source": ["rows", "--where", "source = 'images/0000042/000042001.jpg'"],
    "rows, half of them, to Parquet": ["rows", "--where", "score > 0.5", "--columns", "row,source", "-o", "{}.parquet"],
    "select, half of the rows": ["select", "--where", "score > 0.5", "-o", "{}-half"],
    "remove, one source": ["remove", "--where", "source = 'images/0000042/000042001.jpg'"],
    "remove, a tenth of the rows": ["remove", "--where", "score < 0.1"],
}


class Score:
    """Sixteen numbers for each row."""

    def __call__(self, batch):
        return {"embedding": batch["tokens"][:, :16].astype(np.float32)}


def write(path, rows):
    """Rows of 128 tokens. Each is from a file of its own, with the score and licence that a CSV file gave it."""
    schema = Schema([shardkit.Field("tokens", "uint16", (128,)), ORIGIN])
    storage, rng, infos, ledger = open_storage(path), np.random.default_rng(0), [], {}
    for first in range(0, rows, SHARD_ROWS):
        names = [f"images/{row // 1000:07d}/{row:09d}.jpg" for row in range(first, min(first + SHARD_ROWS, rows))]
        scores = rng.random(len(names)).tolist()
        cells = {name: {"score": f"{score:.4f}", "license": "cc"} for name, score in zip(names, scores, strict=True)}
        values = {
            "tokens": rng.integers(30_000, size=(len(names), 128), dtype=np.uint16),
            ORIGIN.name: [encode_origin({"source": name}) for name in names],
        }
        info = write_columns(Path(path, "shards", f"train-{len(infos):06d}"), "train", schema, len(names), values)
        table = table_of_rows(schema, values, names, lambda _, cells=cells: cells)
        infos.append(replace(info, table=storage.write_table(table)))
        for name, digest in zip(names, rng.integers(2**63, size=len(names)).tolist(), strict=True):
            member = member_of(digest, "train", "train")
            ledger[name] = LedgerEntry(f"{digest ^ 1:016x}", digest % 10**6, f"{digest * 99991:032x}", [], member)
    manifest, files = with_ledger(extended(Manifest(schema), infos), 1, ledger)  # as a build lists its inputs
    for name, data in files.items():
        storage.write(name, data)
    storage.commit(manifest)


def timed(command, path, *arguments):
    """Seconds, and the peak of the process's memory in bytes."""
    line = [sys.executable, "-m", "shardkit._cli", command, path, *(each.replace("{}", path) for each in arguments)]
    started = time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{line} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


def size_of(path):
    return sum(file.stat().st_size for file in Path(path).rglob("*") if file.is_file())


def reading(path):
    whole = shardkit.open(path, version=1)
    datasets = {
        "whole": whole,
        "stored half": shardkit.open(f"{path}-half"),
        "ds.select of half": whole.select(whole.table("score > 0.5", ["row"])["row"]),
        "one row removed": shardkit.open(path, version=2),
    }
    rounds = [{name: measure_loader(ds, 4000, batch_size=256).cpu_s for name, ds in datasets.items()} for _ in range(6)]
    for name in datasets:
        cpu_s, ratio = np.median([(own[name], own[name] / own["whole"]) for own in rounds[1:]], axis=0)
        print(f"reading, {name}: {cpu_s * 1e6:.2f} µs of CPU an example, {ratio:.2f}x the whole dataset's")


def adding(path, rows):
    before = size_of(path)
    timed("add", path, "--model", "benchmarks.changes:Score", "--batch-size", "4096")
    print(f"add of 64 bytes a row wrote {(size_of(path) - before) / rows:.2f} bytes a row, of {before / rows:.0f}")
    unchanged = shardkit.open(path, version=shardkit.open(path).version - 1)
    compare("add", unchanged, shardkit.open(path))
    compare("add, without the new field", unchanged, shardkit.open(path, fields=["tokens"]))


def write_pictures(folder, count, seed=0):
    """JPEGs of 500x375 pixels, a table of their captions, and a vocabulary. A thousand of them differ."""
    folder.mkdir(parents=True)
    rng, words = np.random.default_rng(seed), [f"w{number}" for number in range(30_000)]
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]))
    lines = ["path,text"]
    for number in range(count):
        path = folder / f"{seed}{number:07d}.jpg"
        if number < 1000:
            small = Image.fromarray(rng.integers(0, 256, (45, 60, 3), np.uint8))
            small.resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=85)
        else:
            os.link(folder / f"{seed}{number % 1000:07d}.jpg", path)
        lines.append(f"{path.name},{' '.join(words[word] for word in rng.integers(len(words), size=12))}")
    (folder / "captions.csv").write_text("\n".join(lines))


def updating(folder, count):
    shutil.rmtree(folder, ignore_errors=True)
    write_pictures(folder / "inputs", count)
    path, inputs, new = str(folder / "dataset"), folder / "inputs", folder / "corrections.csv"
    options = ["-o", path, "--recipe", "image", "--tokenizer", str(inputs / "vocab.txt")]
    options += ["--set", "stored_size=256,256"]
    build_s, _ = timed("build", str(inputs / "captions.csv"), *options)
    ids = shardkit.open(path).table(columns=["id"])["id"].to_pylist()[::100]
    new.write_text("\n".join(["id,text", *(f"{each},w1 w2 w3 w{place}" for place, each in enumerate(ids))]))
    update_s, _ = timed("update", path, "--table", str(new), "--on", "id")
    print(f"update of {len(ids):,} captions: {update_s:.1f} s, {update_s / build_s:.1%} of the build's {build_s:.0f} s")
    compare("update", shardkit.open(path, version=1), shardkit.open(path))

    more, scores, words = folder / "more", folder / "scores.csv", folder / "vocab.txt"
    write_pictures(more, count // 100, seed=1)
    timed("build", str(more / "captions.csv"), "-o", f"{path}-more", *options[2:])
    every = shardkit.open(path).table(columns=["id"])["id"].to_pylist()
    scores.write_text("\n".join(["id,score", *(f"{each},{place / count}" for place, each in enumerate(every))]))
    words.write_text("\n".join(reversed((inputs / "vocab.txt").read_text().split())))
    removing = ["remove", "{}", "--where", "source LIKE '%07.jpg'"]
    changes = {
        "update --tokenizer": ["update", "{}", "--tokenizer", str(words)],
        "add --table": ["add", "{}", "--table", str(scores), "--on", "id"],
        "append": ["build", str(more / "captions.csv"), "-o", "{}", "--append"],
        "merge": ["merge", path, f"{path}-more", "-o", "{}"],
        "remove": removing,
        "purge": [*removing, "--purge"],
    }
    before = shardkit.open(path)
    for name, (command, *arguments) in changes.items():
        shutil.rmtree(copy := folder / "changed", ignore_errors=True)
        if command != "merge":
            shutil.copytree(path, copy, copy_function=os.link)
        seconds, _ = timed(command, *(each.replace("{}", str(copy)) for each in arguments))
        print(f"{name}: {seconds:.1f} s, from {len(before):,} rows to {len(after := shardkit.open(copy)):,}")
        compare(name, before, after)
        if command == "remove":
            compare(f"{name}, from an earlier state", before, after, shardkit.Loader(before, 256).state_dict())


def compare(change, before, after, state=None):
    def cpu_s(ds):
        started, loader = time.process_time(), shardkit.Loader(ds, 256)
        if state:
            loader.load_state_dict(state)
        deque(islice(loader, 200), 0)
        return time.process_time() - started

    ratios = [cpu_s(after) / cpu_s(before) for _ in range(16)][1:]
    print(f"reading after {change}: {np.median(ratios):.2f}x the CPU before ({min(ratios):.2f} to {max(ratios):.2f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--pictures", type=int)
    options = parser.parse_args()
    if options.pictures:
        return updating(options.folder / "pictures", options.pictures)
    sizes = {str(options.folder / f"rows-{rows}"): rows for rows in (options.rows // 10, options.rows)}
    for path, rows in sizes.items():
        for old in (path, f"{path}-half"):
            shutil.rmtree(old, ignore_errors=True)
        with ProcessPoolExecutor(1) as writer:  # or each command would be forked from a large process
            writer.submit(write, path, rows).result()
    for name, (command, *arguments) in COMMANDS.items():
        (small_s, small), (large_s, large) = (timed(command, path, *arguments) for path in sizes)
        print(
            f"{name}: {large_s:.2f} s and {large / 1e6:.0f} MB; "
            f"{large_s / small_s:.1f}x and {large / small:.1f}x what a tenth of the rows takes"
        )
    reading(max(sizes, key=sizes.get))
    adding(*min(sizes.items(), key=lambda pair: pair[1]))


if __name__ == "__main__":
    main()
