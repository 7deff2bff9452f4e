"""Reads a dataset's examples one at a time, for samplers and tools."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, SupportsIndex

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.seeds import fixed_seeds
from shardkit.readers._gather import Batch, Buffers, Layout, OpenShards, Places, gather

if TYPE_CHECKING:
    from shardkit.readers._dataset import Dataset


class OutOfRangeError(ShardkitError, IndexError):
    pass


def _index(index: SupportsIndex, size: int, what: str) -> int:
    try:
        number = operator.index(index)
    except TypeError:
        raise UsageError(f"the {what} is {index!r:.80}; give a whole number") from None
    if not -size <= number < size:
        raise OutOfRangeError(f"there is no {what} {number}; they run from 0 to {size - 1}")
    return number % size


def place_of(dataset: "Dataset", row: SupportsIndex, view: SupportsIndex, seed: SupportsIndex | None = None) -> Places:
    if seed is not None and not dataset._manifest.schema.seed:
        raise UsageError(f"{dataset._files.where} has no fresh draws, so it takes no seed; choose a view")
    if seed is not None and not (hasattr(seed, "__index__") and -(2**31) <= operator.index(seed) < 2**31):
        raise UsageError(f"seed is {seed!r}; give a whole number from 0 to {2**31 - 1}, or a batch's own")
    served, views = np.array([_index(row, len(dataset), "row")]), np.array([_index(view, dataset.views, "view")])
    seeds = fixed_seeds(served) if seed is None else np.array([operator.index(seed)])
    return Places(*dataset._locate(served), views, seeds)


def example_at(dataset: "Dataset", place: Places, stores: Sequence[OpenShards], layout: Layout) -> Batch:
    neutral = None if dataset.split == "train" else dataset._neutral_views
    with dataset._reading():
        out = gather(stores, place, Buffers().batch(layout, 1), neutral)
    return {key: value[0, ...] for key, value in out.items()}


class AllViews:
    """What `Dataset.all_views` returns."""

    def __init__(self, dataset: "Dataset") -> None:
        self._dataset = dataset

    def __repr__(self) -> str:
        return f"{self._dataset!r}.all_views()"

    def __len__(self) -> int:
        return len(self._dataset) * self._dataset.views

    def __getitem__(self, index: SupportsIndex) -> Batch:
        return self._dataset.get(*divmod(_index(index, len(self), "example"), self._dataset.views))
