"""The CPU and the memory of building `image` with no options, beside only decoding the same JPEGs.

    python -m benchmarks.image_build IMAGES [--workers N]

The build is the whole command, with its start and its workers'. The first build after an install also compiles the
encoder, which takes each worker a few seconds; that build is not counted.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from benchmarks.common import machine, pictures_in, scratch, table

ROUNDS = 3


def decoding_s(files):
    started = time.process_time()
    for file in files:
        Image.open(file).convert("RGB")
    return time.process_time() - started


def building(inputs, out, options):
    """CPU seconds of all its processes, and the peak bytes of the largest."""
    command = [sys.executable, "-m", "shardkit._cli", "build", inputs, "-o", out, "--recipe", "image", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        said, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    shutil.rmtree(out)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--workers")
    args = parser.parse_args()
    files, options = pictures_in(args.images), ["--workers", args.workers] if args.workers else []
    with scratch() as folder:
        building(files[0], folder / "out", options)
        rounds = [(decoding_s(files), *building(args.images, folder / "out", options)) for _ in range(ROUNDS)]
    decode_s, build_s, peak = map(statistics.median, zip(*rounds, strict=True))
    low, middle, high = sorted(own[1] / own[0] for own in rounds)
    print(machine(), "\n")
    table(
        ["Pictures", "Decoding, CPU s", "The build, CPU s", "Times decoding", "Largest process, GB"],
        [[len(files), decode_s, build_s, f"{middle:.2f} ({low:.2f} to {high:.2f})", peak / 1e9]],
    )


if __name__ == "__main__":
    main()
