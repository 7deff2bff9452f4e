"""What the TPU compiler estimates for each recipe's `finish` in bfloat16, on one v5e chip. These are not timings.

    pip install --no-deps --target FOLDER libtpu==0.0.42.1      # the one that jax 0.10.2 names; 700 MB
    python -m benchmarks.tpu FOLDER

Never install libtpu into an environment: benchmarks/tpu_compiler.py says why. Linux only.
"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.common import scratch, table
from benchmarks.every_recipe import CASES, Maker
from benchmarks.tpu_compiler import estimate, go_offline

MOST_ACCESSED = 60  # times the output, where that is over 1 MB
MOST_CYCLES = {"reserve, compact": 3.7e6}


def line(maker, name):
    ds, stored = maker.stored(name)
    found = estimate(partial(ds.finish, dtype="bfloat16"), stored)
    accessed = found.accessed_bytes / found.output_bytes
    is_met = not found.gathered_values and found.cycles <= MOST_CYCLES.get(name, found.cycles)
    is_met &= accessed <= MOST_ACCESSED or found.output_bytes <= 1e6
    sizes = [CASES[name].batch_size, found.output_bytes / 1e6]
    counts = [found.gathered_values, found.gathered_slices, found.loops]
    return [name, *sizes, found.cycles / 1e6, round(accessed), *counts, "yes" if is_met else "no"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libtpu", type=Path, help="the folder that holds libtpu")
    parser.add_argument("--work", type=Path, help="keep the datasets here between runs")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    arguments = parser.parse_args()
    go_offline(arguments.libtpu)
    with scratch() as folder:
        maker = Maker(arguments.work or folder)
        lines = [line(maker, name) for name in arguments.only]
    header = ["Estimated", "Batch", "Output, MB", "Million cycles", "Bytes accessed, over the output's"]
    table([*header, "Single values gathered", "Slices gathered", "Loops", "Targets met"], lines)


if __name__ == "__main__":
    main()
