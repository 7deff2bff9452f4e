"""Opening 100 million rows in 100,000 shards, resuming far in, and a rank's step among few and many ranks.

The manifest is real. Its shards are links to one real shard of 1,000 640-byte rows, so each is opened, mapped and
checked for itself, but all share their pages in the cache. Each case runs in a new process, imports included.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import shardkit
from benchmarks.common import machine, scratch, table
from shardkit._format.manifest import Manifest
from shardkit._format.shard import parse_shard_info
from shardkit._format.versions import extended
from shardkit._storage import open_storage

CASE = """
import time
started = time.perf_counter()
import json, os, sys
import shardkit

path, options = sys.argv[1], json.loads(sys.argv[2])
batches = iter(shardkit.Loader(shardkit.open(path), **options))
next(batches)
first = time.perf_counter() - started
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
cpu, descriptors = time.process_time(), 0
for step in range(500):
    next(batches)
    if step % 50 == 0:
        descriptors = max(descriptors, len(os.listdir("/proc/self/fd")))
print(json.dumps([first, peak * 1024 / 1e6, descriptors, (time.process_time() - cpu) / 500 * 1e3]))
"""


def make(folder: Path, shards: int) -> Path:
    with shardkit.Writer(folder / "one") as writer:
        for row in np.random.default_rng(0).integers(0, 256, (1000, 640), np.uint8):
            writer.add({"x": row})
    real, root = folder / "one/shards/train-000000", folder / "many"
    info = parse_shard_info((real / "zarr.json").read_bytes(), str(real))
    infos = [replace(info, name=f"train-{index:06d}") for index in range(shards)]
    (root / "shards").mkdir(parents=True)
    for each in infos:
        (root / "shards" / each.name).symlink_to(real)
    open_storage(root).commit(extended(Manifest(shardkit.open(folder / "one")._manifest.schema), infos))
    return root


def run(root: Path, repeats: int, ranks: int, **options) -> list[float]:
    options |= {"batch_size": 32 * ranks, "rank": ranks - 1, "world_size": ranks}
    command = [sys.executable, "-c", CASE, str(root), json.dumps(options)]
    return np.median([json.loads(subprocess.check_output(command)) for _ in range(repeats)], axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    shards, repeats = (1000, 1) if parser.parse_args().quick else (100_000, 3)
    cases = {
        "8 ranks, from step 10": {"ranks": 8, "start_step": 10},
        "8 ranks, from step 10,000,000": {"ranks": 8, "start_step": 10_000_000},
        "512 ranks, from step 10": {"ranks": 512, "start_step": 10},
        "512 ranks, windowed": {"ranks": 512, "shuffle": "windowed", "lanes": 512},
    }
    print(f"{shards:,} shards, 32 rows a rank, median of {repeats}; {machine()}\n")
    with scratch() as folder:
        root = make(folder, shards)
        table(
            ["", "First batch, s (target 2)", "Peak MB by then (300)", "Descriptors (256)", "CPU ms a step"],
            [[name, *run(root, repeats, **options)] for name, options in cases.items()],
        )


if __name__ == "__main__":
    main()
