"""Several datasets in one stream, by weight, each with its own epochs."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from decimal import Context
from fractions import Fraction
from itertools import combinations
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.differences import differences, traits
from shardkit._format.fields import Array
from shardkit.readers._dataset import Dataset
from shardkit.readers._derived import without
from shardkit.readers._meanings import meanings
from shardkit.readers._order import OrderOptions, Picks, Stream
from shardkit.readers._weights import WeightedSchedule, whole_numbers

Weights = Sequence[float] | Mapping[int, Sequence[float]] | None
Phases = Sequence[tuple[int, Sequence[int]]]  # a first step, and whole-number weights
TURN = "dataset/number"  # an array of no bytes, whose shape says which dataset a batch is from
_OPENED = "list of opened fields"


def mix(
    datasets: Sequence[Dataset],
    weights: Weights = None,
    *,
    temperature: float | None = None,
    per: Literal["example", "batch"] = "example",
) -> "Mix":
    """Join datasets, so that a `Loader` takes examples from all of them. Batches gain the key `dataset`, which holds
    each example's place in `datasets`.

    Args:
        datasets: from `shardkit.open`.
        weights: each dataset's share of the examples or, per batch, of the steps, such as `[0.8, 0.2]`. A dict such as
            `{0: [4, 1], 5000: [1, 1]}` changes the shares at those steps. By default they follow the datasets' sizes,
            and only then can the loader have `epochs`.
        temperature: in place of `weights`, give each dataset the weight `rows ** (1 / temperature)`. 1 follows the
            sizes, and more favours the small datasets.
        per: "example" puts all the datasets into each batch, so they need the same recipe, fields, tokenizer, finish
            settings, and models that made their codes or features. "batch" takes each batch from one dataset, the same
            on every rank, and they may have any recipes.
    """
    return Mix(datasets, weights, temperature, per)


class Mix:
    """Several datasets and their weights, as `shardkit.mix` returns them. Give it to a `Loader`.

    datasets: a tuple of the datasets, which a batch's key `dataset` indexes.
    """

    def __init__(self, datasets: Sequence[Dataset], weights: Weights, temperature: float | None, per: str) -> None:
        self.datasets = tuple(datasets) if isinstance(datasets, Sequence) else ()
        if not self.datasets or not all(isinstance(dataset, Dataset) for dataset in self.datasets):
            raise UsageError("mix needs a list of datasets from shardkit.open")
        if per not in ("example", "batch"):
            raise UsageError(f"mix's per is {per!r}; use 'example' or 'batch'")
        if per == "example":
            self.datasets = _with_common_additions(self.datasets)
            for other in self.datasets[1:]:
                _check_alike(self.datasets[0], other)
            unlike = {repr(meanings(d._manifest, d._manifest, d._contents.added)): d for d in self.datasets}
            for pair in combinations(unlike.values(), 2):  # the first may not know what two others disagree on
                _check_alike(*pair)
        self._per, self._temperature = per, temperature
        self._phases = None if weights is None else _phases(weights, len(self.datasets))
        if temperature is not None:
            if weights is not None:
                raise UsageError("give mix weights or a temperature, not both")
            self._phases = [(0, _tempered(list(map(len, self.datasets)), temperature))]

    def finish(self, stored: Mapping[str, Any], dtype: Any = "float32", **options: Any) -> dict[str, Any]:
        """As for a `Dataset`. In a mix per batch, it is the finish of the batch's own dataset."""
        dataset = self.datasets[self.number_of(stored) if self._per == "batch" else 0]
        return dataset.finish({key: value for key, value in stored.items() if key != TURN}, dtype, **options)

    def as_tuple(self, batch: Mapping[str, Any]) -> tuple[Any, ...]:
        """As for a `Dataset`."""
        return self.datasets[int(batch["dataset"].reshape(-1)[0]) if self._per == "batch" else 0].as_tuple(batch)

    def number_of(self, stored: Mapping[str, Any]) -> int:
        """In a mix per batch, the place in `datasets` of a batch's dataset. It waits for no device, and works in `jit`.

        Args:
            stored: a batch from a `Loader` of this mix.
        """
        if TURN not in stored:
            raise UsageError(f"this batch has no key {TURN!r}; pass a whole stored batch of a mix with per='batch'")
        return int(stored[TURN].shape[-2])

    def _with(self, datasets: Sequence[Dataset]) -> "Mix":
        """The same mix of other versions of the datasets."""
        other = Mix(datasets, None, self._temperature, self._per)
        other._phases = other._phases or self._phases
        return other

    def _check_epochs(self, options: OrderOptions) -> None:
        if options.epochs and self._phases:
            raise UsageError("a weighted mix has no common epoch: leave out epochs, or leave out the weights")

    def _combine(
        self,
        options: OrderOptions,
        streams: Sequence[Stream],
        position: Callable[[int], int],
        phases: Phases | None = None,
    ) -> Stream:
        """Join the streams, of which each dataset has one. `position` gives a step's first position in the result."""
        self._check_epochs(options)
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


def _tempered(sizes: Sequence[int], temperature: Any) -> list[int]:
    """In decimals, whose powers round alike on every host."""
    if isinstance(temperature, bool) or not (isinstance(temperature, Real) and 0.01 <= float(temperature) <= math.inf):
        raise UsageError(f"the temperature is {temperature!r}; give a number from 0.01, such as 2")
    digits = Context(prec=12)
    power = digits.create_decimal(1 / float(temperature))
    return whole_numbers([Fraction(digits.power(size, power)) for size in sizes])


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


def _traits(dataset: Dataset, other: Dataset) -> dict[str, Any]:
    return {
        **traits(dataset._manifest),
        **{f"added field {name}": field for name, field in dataset._contents.added.items()},
        **meanings(dataset._manifest, other._manifest, dataset._contents.added),
        _OPENED: sorted(dataset._layout),
    }


def _check_alike(first: Dataset, other: Dataset) -> None:
    found = dict(differences(_traits(first, other), _traits(other, first), first._storage.where, other._storage.where))
    if found:
        trait = next((trait for trait in found if trait != _OPENED), _OPENED)  # that list follows from the others
        advice = "Build both with the same settings and the same --tokenizer, or mix them with per='batch'"
        if trait.startswith(("added", _OPENED)):
            advice = "Open both with the same `fields`"
        elif "the column" in trait:
            advice = "Add it to both with the same model, or leave it out of `fields`"
        raise ShardkitError(f"cannot mix: {found[trait]}. {advice}")
