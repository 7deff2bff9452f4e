"""Several datasets in one stream, by weight, each with its own epochs."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.differences import differences, traits
from shardkit._format.fields import Array
from shardkit.readers._dataset import Dataset
from shardkit.readers._derived import without
from shardkit.readers._order import OrderOptions, Picks, Stream
from shardkit.readers._weights import WeightedSchedule, whole_numbers

Weights = Sequence[float] | Mapping[int, Sequence[float]] | None
Phases = Sequence[tuple[int, Sequence[int]]]  # a first step, and whole-number weights
_OPENED = "list of opened fields"


def mix(datasets: Sequence[Dataset], weights: Weights = None) -> "Mix":
    """Join datasets, so that a `Loader` takes examples from all of them. Batches gain the key `dataset`, which holds
    each example's place in `datasets`.

    Args:
        datasets: from `shardkit.open`. They need the same recipe, fields, tokenizer and finish settings.
        weights: each dataset's share of the examples, such as `[0.8, 0.2]`. A dict such as `{0: [4, 1], 5000: [1, 1]}`
            changes the shares at those steps. By default they follow the datasets' sizes, and only then can the loader
            have `epochs`.
    """
    return Mix(datasets, weights)


class Mix:
    """Several datasets and their weights, as `shardkit.mix` returns them. Give it to a `Loader`.

    datasets: a tuple of the datasets, which a batch's key `dataset` indexes.
    finish, as_tuple: as for a `Dataset`. They work on a mixed batch.
    """

    def __init__(self, datasets: Sequence[Dataset], weights: Weights) -> None:
        self.datasets = tuple(datasets) if isinstance(datasets, Sequence) else ()
        if not self.datasets or not all(isinstance(dataset, Dataset) for dataset in self.datasets):
            raise UsageError("mix needs a list of datasets from shardkit.open")
        self.datasets = _with_common_additions(self.datasets)
        for other in self.datasets[1:]:
            _check_alike(self.datasets[0], other)
        self._phases = None if weights is None else _phases(weights, len(self.datasets))
        self.finish, self.as_tuple = self.datasets[0].finish, self.datasets[0].as_tuple

    def _with(self, datasets: Sequence[Dataset]) -> "Mix":
        """The same weights on other versions of the datasets."""
        other = Mix(datasets, None)
        other._phases = self._phases
        return other

    def _combine(
        self,
        options: OrderOptions,
        streams: Sequence[Stream],
        position: Callable[[int], int],
        phases: Phases | None = None,
    ) -> Stream:
        """Join the streams, of which each dataset has one. `position` gives a step's first position in the result."""
        if options.epochs and self._phases:
            raise UsageError("a weighted mix has no common epoch: leave out epochs, or leave out the weights")
        if options.epochs and options.lanes:
            raise UsageError("a mix cannot have both epochs and the windowed order; read its datasets one by one")
        phases = phases or self._phases or [(0, [stream.size for stream in streams])]
        lanes = options.lanes or 1
        stagger = (options.batch_size or 1) // lanes  # so that each batch has the shares
        schedule = WeightedSchedule([(position(step) // lanes, weights) for step, weights in phases], lanes, stagger)
        return _Mixed(streams, schedule, lanes)


class _Mixed:
    """Each lane has its own schedule, so that under the windowed order it keeps to its own shards."""

    def __init__(self, streams: Sequence[Stream], schedule: WeightedSchedule, lanes: int) -> None:
        self._streams, self._schedule, self._lanes = streams, schedule, lanes
        self.size = sum(stream.size for stream in streams)

    def at(self, positions: Array) -> Picks:
        in_lane, lane = np.divmod(positions, self._lanes)
        chosen, before = self._schedule.at(in_lane, lane)
        picks = Picks.empty(len(positions))
        for number in np.unique(chosen).tolist():
            own = chosen == number
            picks.put(own, self._streams[number].at((before * self._lanes + lane)[own]))
        return picks


def _phases(weights: Sequence[float] | Mapping[int, Sequence[float]], count: int) -> Phases:
    by_step = weights if isinstance(weights, Mapping) else {0: weights}
    if 0 not in by_step or not all(isinstance(step, Integral) and step >= 0 for step in by_step):
        raise UsageError(f"weights change at the steps {list(by_step)}; give whole numbers, starting with 0")
    return [(int(step), whole_numbers(checked_weights(by_step[step], count, "dataset"))) for step in sorted(by_step)]


def checked_weights(weights: Any, count: int, each: str) -> list[float]:
    values = list(weights) if isinstance(weights, Sequence | np.ndarray) else []
    if (
        len(values) != count
        or not all(isinstance(w, Real) and 0 <= float(w) < math.inf for w in values)
        or not any(values)
    ):
        raise UsageError(
            f"the weights are {weights!r}; give {count}, one for each {each}, none negative and not all zero"
        )
    return [float(value) for value in values]


def _with_common_additions(datasets: Sequence[Dataset]) -> tuple[Dataset, ...]:
    """Adding a column to one dataset must not break a mix that worked before."""
    names = [set(dataset._contents.added) for dataset in datasets]
    extra = [
        sorted(own - set.intersection(*names)) if d._fields is None else []
        for d, own in zip(datasets, names, strict=True)
    ]
    if any(extra):
        left_out = ", ".join(sorted(set().union(*extra)))
        warnings.warn(f"the mix leaves out {left_out}, which not all of its datasets have", stacklevel=4)
    return tuple(without(dataset, own) if own else dataset for dataset, own in zip(datasets, extra, strict=True))


def _traits(dataset: Dataset) -> dict[str, Any]:
    return {
        **traits(dataset._manifest),
        **{f"added field {name}": field for name, field in dataset._contents.added.items()},
        _OPENED: sorted(dataset._layout),
    }


def _check_alike(first: Dataset, other: Dataset) -> None:
    found = dict(differences(_traits(first), _traits(other), first._storage.where, other._storage.where))
    if found:
        trait = next((trait for trait in found if trait != _OPENED), _OPENED)  # that list follows from the others
        advice = "Build both with the same settings and the same --tokenizer"
        if trait.startswith(("added", _OPENED)):
            advice = "Open both with the same `fields`"
        raise ShardkitError(f"cannot mix: {found[trait]}. {advice}")
