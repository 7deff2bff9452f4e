"""Measures every figure of docs/benchmarks.md, in about an hour on two cores.

    pip install --no-deps -r benchmarks/peers-requirements.txt
    python -m benchmarks IMAGES KODAK > results.md

IMAGES holds one picture of each ImageNet class, and KODAK the 24 PNG files of Kodak's PhotoCD sampler. It also needs
Linux, the ffmpeg program, SHARDKIT_TEST_DATA, the models of the hub, and 30 GB in the temporary folder, on a disk.

Each part is a module of this folder, which also runs alone. Timed parts have the machine to themselves.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import machine, scratch

# `build` comes first, since it makes the talks.
TIMED = [
    "build --work {work}",
    "fresh --images {images}",
    "whisper",
    "audio_recipe",
    "chat",
    "audio",
    "text",
    "peers --videos {work}/six --case large --case small-64",
    "read {work}/six",
    "finish {work}/six",
    "finish {images} --recipe image",
    "packing",
    "startup",
    "image_build {images}",
    "planning",
    "changes {work}/changes",
    "sync {work}/hour",
]
# These run side by side, with a thread each and the longest first.
UNTIMED = [
    "accuracy {images}",
    "chat --model",
    "video_frames",
    "traffic --only image --pictures {images}",
    "views",
    "alignment",
    "pixels --kodak {kodak} --talks {work}/six",
    "audio_recipe --model",
    "whisper --model",
]


def run(part, folders, **environment):
    """Print what the part printed, or why it failed. Returns whether it worked."""
    module, *arguments = (word.format(**folders) for word in part.split())
    started, command = time.perf_counter(), [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    failure = f"FAILED\n{done.stderr}" if done.returncode else ""
    print(f"## {part} ({time.perf_counter() - started:.0f} s)\n\n{done.stdout}{failure}", flush=True)
    return not done.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("kodak", type=Path)
    arguments = parser.parse_args()
    print(machine(), end="\n\n", flush=True)
    with scratch() as work, ThreadPoolExecutor(os.cpu_count()) as pool:
        folders = vars(arguments) | {"work": work}
        worked = [run(part, folders) for part in TIMED]
        worked += pool.map(partial(run, folders=folders, OMP_NUM_THREADS="1"), UNTIMED)
    if failed := [part for part, is_good in zip(TIMED + UNTIMED, worked, strict=True) if not is_good]:
        sys.exit(f"these parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
