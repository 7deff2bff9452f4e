"""The loader and its floor, each on a freshly opened dataset, in CPU seconds an example."""

import warnings
from pathlib import Path

import shardkit
from shardkit._bench import measure_floor, measure_loader

warnings.filterwarnings("ignore", "the epochs outnumber")


def floor_cpu(dataset_path: Path, batch_size: int | None, steps: int, **loader_arguments) -> float:
    return measure_floor(shardkit.open(dataset_path), steps, batch_size=batch_size, **loader_arguments)


def loader_cpu(dataset_path: Path, steps: int, **loader_arguments) -> float:
    return measure_loader(shardkit.open(dataset_path), steps, **loader_arguments).cpu_s
