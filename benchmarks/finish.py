"""What `finish` costs on a CPU for `reserve`, in float32, beside the online loader of benchmarks/peer_online.py.

The cases take turns, and each ratio is taken within its round. CPU time is that of all threads.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch

import shardkit
from benchmarks.common import BUILDS, machine, scratch, shared_folder, table
from benchmarks.peer_online import online_batch, write_records
from shardkit.builders import build

BATCH = 4


def ways(ds):
    stored = {key: value for key, value in next(iter(shardkit.Loader(ds, BATCH))).items() if key != "row"}
    tensors = {key: torch.from_numpy(value) for key, value in stored.items()}
    return {
        "NumPy": partial(ds.finish, stored),
        "JAX under jit": partial(jax.jit(ds.finish), jax.device_put(stored)),
        "torch": partial(ds.finish, tensors),
        "torch, compiled": partial(torch.compile(ds.finish, fullgraph=True, dynamic=False), tensors),
    }


def cpu_ms(case):
    started = time.process_time()
    for _ in range(2):
        jax.block_until_ready(case())
    time.sleep(0.05)  # a library's threads may wait busily for more work, which counts
    return (time.process_time() - started) / 2 / BATCH * 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="captioned videos, enough for a few rows")
    parser.add_argument("--work", type=Path, help="keep the datasets here between runs")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with scratch() as folder:
        work, lines = arguments.work or folder, []
        write_records(folder, BATCH, sorted((shared_folder() / "corpus/images").glob("0*.jpg")))
        for name, options in BUILDS.items():
            build([arguments.videos], work / name, **options)
            cases = {"Decoding online": partial(online_batch, folder, range(BATCH)), **ways(shardkit.open(work / name))}
            rounds = np.array([list(map(cpu_ms, cases.values())) for _ in range(1 + arguments.rounds)])[1:]
            medians = zip(np.median(rounds, axis=0), np.median(rounds / rounds[:, :1], axis=0), strict=True)
            lines.append([name, *(f"{ms:.0f} ({ratio:.2f}x)" for ms, ratio in medians)])
    print(machine(), end="\n\n")
    table(["CPU ms an example", *cases], lines)


if __name__ == "__main__":
    main()
