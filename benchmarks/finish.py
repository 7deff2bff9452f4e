"""What `finish` costs on a CPU, in float32, beside decoding the source files online.

    python -m benchmarks.finish VIDEOS                   # `reserve`, beside the loader of benchmarks/peer_online.py
    python -m benchmarks.finish JPEGS --recipe image     # beside Pillow's decoding and cropping

The cases take turns, and each ratio is taken within its round. CPU time is that of all threads.
"""

import argparse
import io
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch
from PIL import Image

import shardkit
from benchmarks.common import BUILDS, machine, scratch, shared_folder, table
from benchmarks.peer_online import online_batch, write_records
from shardkit import ops
from shardkit.builders import build

BATCH, PICTURES = 4, 64


def ways(ds, count):
    stored = {key: value for key, value in next(iter(shardkit.Loader(ds, count))).items() if key != "row"}
    tensors = {key: torch.from_numpy(value) for key, value in stored.items()}
    return {
        "NumPy": partial(ds.finish, stored),
        "JAX under jit": partial(jax.jit(ds.finish), jax.device_put(stored)),
        "torch": partial(ds.finish, tensors),
        "torch, compiled": partial(torch.compile(ds.finish, fullgraph=True, dynamic=False), tensors),
    }


def cpu_ms(case, count):
    started = time.process_time()
    for _ in range(2):
        jax.block_until_ready(case())
    time.sleep(0.05)  # a library's threads may wait busily for more work, which counts
    return (time.process_time() - started) / 2 / count * 1e3


def by_pillow(jpegs):
    """Decode each file, and resize a random box of it. Normalising is left out, which favours Pillow."""
    images = [Image.open(io.BytesIO(data)) for data in jpegs]
    aspects = np.float32([image.width / image.height for image in images])
    for image, box in zip(images, ops.random_box(np.arange(len(images), dtype=np.int32), aspects), strict=True):
        top, left, height, width = (box * np.tile(image.size[::-1], 2)).round().astype(int)
        crop = image.convert("RGB").crop((left, top, left + width, top + height))
        np.asarray(crop.resize((224, 224), Image.Resampling.BILINEAR))


def image_cases(inputs, work, _):
    files = sorted(path for path in inputs.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    files = files[:: max(len(files) // PICTURES, 1)][:PICTURES]
    online = partial(by_pillow, [path.read_bytes() for path in files])
    for name, settings in {"own size": {}, "256x256": {"stored_size": [256, 256]}}.items():
        build(files, work / name, recipe="image", settings={"target": "nothing", **settings})
        yield name, len(files), online


def reserve_cases(inputs, work, folder):
    write_records(folder, BATCH, sorted((shared_folder() / "corpus/images").glob("0*.jpg")))
    for name, options in BUILDS.items():
        build([inputs], work / name, **options)
        yield name, BATCH, partial(online_batch, folder, range(BATCH))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", type=Path, help="captioned videos, enough for a few rows; or a folder of JPEGs")
    parser.add_argument("--recipe", choices=("reserve", "image"), default="reserve")
    parser.add_argument("--work", type=Path, help="keep the datasets here between runs")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    with scratch() as folder:
        work, lines = arguments.work or folder, []
        built = image_cases if arguments.recipe == "image" else reserve_cases
        for name, count, online in built(arguments.inputs, work, folder):
            cases = {"Decoding online": online, **ways(shardkit.open(work / name), count)}
            rounds = np.array([[cpu_ms(case, count) for case in cases.values()] for _ in range(1 + arguments.rounds)])
            ratios = rounds[1:] / rounds[1:, :1]
            medians = zip(np.median(rounds[1:], axis=0), np.median(ratios, axis=0), strict=True)
            lines.append([name, *(f"{ms:.3g} ({ratio:.2f}x)" for ms, ratio in medians)])
    print(machine(), end="\n\n")
    table(["CPU ms an example", *cases], lines)


if __name__ == "__main__":
    main()
