"""Are stored views enough? Held-out loss of docs/examples/train_jax.py's model, by the number of stored views.

Every run has the same rows, steps and held-out examples. "fresh" stores as many views as there are epochs, so no view
comes twice. A seed sets the views' draws, the order and the initial weights. Nothing is timed.
"""

import argparse
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import shardkit
from benchmarks.common import scratch, table
from shardkit.builders import build
from shardkit.builders._demo import make_videos
from shardkit.readers.jax import batches

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "docs/examples/train_jax.py"))
BATCH = 8


def held_out(base: shardkit.Dataset, validation: shardkit.Dataset, path: Path, seed: int, epochs: int) -> float:
    params = EXAMPLE["initial_params"](base, seed)
    state = {"params": params, "moments": EXAMPLE["optimizer"].init(params)}
    for stored in batches(shardkit.Loader(shardkit.open(path), BATCH, seed=seed, epochs=epochs), jax.devices()[0]):
        state = jax.block_until_ready(EXAMPLE["train_step"](state, base, stored))
    return EXAMPLE["held_out_loss"](state["params"], validation, BATCH, jax.devices()[0])


def study(folder: Path, videos: int, validation: shardkit.Dataset, seeds: int, epochs: int) -> list[str]:
    counts, losses = (1, 4, 10, epochs), []
    base = shardkit.open(folder / str(videos))
    for seed in range(seeds):
        paths = [folder / f"{videos}-{seed}-{count}" for count in counts]
        for path, count in zip(paths, counts, strict=True):
            command = ["views", folder / str(videos), "-o", path, "--views", count, "--seed", seed, "--workers", 0]
            subprocess.run([sys.executable, "-m", "shardkit._cli", *map(str, command)], check=True, capture_output=True)
        losses.append([held_out(base, validation, path, seed, epochs) for path in paths])
    return [
        str(len(base)),
        *(f"{m:.3f} ± {s:.3f}" for m, s in zip(np.mean(losses, 0), np.std(losses, 0, ddof=1), strict=True)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    sizes, seeds, epochs = ((8,), 2, 11) if parser.parse_args().quick else ((8, 32), 5, 40)
    warnings.filterwarnings("ignore", "the epochs outnumber")
    settings = {"num_segments": 8, "output_grid": [2, 3]}
    with scratch() as folder:
        make_videos(folder / "held-out-videos", count=2 * sizes[0], seconds=44, seed=1)
        build([folder / "held-out-videos"], folder / "held-out", settings=settings, workers=0)
        settings["tokenizer"] = str(folder / "held-out/assets/tokenizer.json")
        for videos in sizes:
            make_videos(folder / f"{videos}-videos", count=videos, seconds=44)
            build([folder / f"{videos}-videos"], folder / str(videos), settings=settings, views=1, workers=0)
        validation = shardkit.open(folder / "held-out")
        print(f"{epochs} epochs; {len(validation)} held-out rows; mean ± standard deviation over {seeds} seeds\n")
        table(
            ["Training rows", "1 view", "4 views", "10 views", "fresh"],
            [study(folder, videos, validation, seeds, epochs) for videos in sizes],
        )


if __name__ == "__main__":
    main()
