"""The order of `mix(per="batch")`: each dataset has an order of its own, and they take turns at the steps."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from fractions import Fraction
from functools import partial
from typing import Any, cast

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.hashing import stable_hash
from shardkit._format.sequences import sequences_of
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Batch
from shardkit.readers._mixing import TURN, Mix
from shardkit.readers._order import Order, OrderOptions
from shardkit.readers._prefetch import Delivery, Prefetcher
from shardkit.readers._weights import WeightedSchedule, whole_numbers

_PLAN_STEPS = 256


class _Turns:
    """Stands in for a Prefetcher. Each dataset has its own, from its first turn on."""

    def __init__(self, datasets: Sequence[Dataset], mixed: bool, order: Order, delivery: Delivery, end: int) -> None:
        self._datasets, self._order, self._delivery, self._end = datasets, cast(TurnOrder, order), delivery, end

    def _prefetcher(self, number: int) -> Prefetcher:
        own, delivery = self._order.orders[number], self._delivery
        delivery = delivery._replace(stage=partial(_staged, delivery, number))
        end = self._end // self._order.steps * own.steps if own.steps and self._order.steps else self._end
        return (own.prefetcher or Prefetcher)([self._datasets[number]], False, own, delivery, end)

    def _turns(self, step: int) -> Iterator[tuple[int, int]]:
        """The dataset of each step from this one on, and its own step."""
        for first in range(step, self._end, _PLAN_STEPS):
            numbers, steps = self._order.schedule.at(np.arange(first, min(first + _PLAN_STEPS, self._end)))
            yield from zip(numbers.tolist(), steps.tolist(), strict=True)

    def examples_at(self, step: int) -> Batch:
        number, own_step = next(self._turns(step))
        return _numbered(self._prefetcher(number).examples_at(own_step), number)

    def batches(self, step: int, check: bool, prefetch: int, threads: int) -> Generator[tuple[Any, bool], None, None]:
        running: dict[int, Iterator[tuple[Any, bool]]] = {}
        with ExitStack() as stack:
            for number, own_step in self._turns(step):
                if number not in running:
                    batches = self._prefetcher(number).batches(own_step, check, prefetch, threads)
                    running[number] = stack.enter_context(closing(batches))
                if (found := next(running[number], None)) is None:  # in a forked child
                    return
                yield found


def _numbered(batch: Batch, number: int) -> Batch:
    return batch | {"dataset": np.full(batch["row"].shape, number, np.int32)}


def _staged(delivery: Delivery, number: int, batch: Batch, size: int) -> Any:
    batch = _numbered(batch, number) | {TURN: np.empty((len(batch["row"]), number, 0), np.uint8)}
    return delivery.stage(batch, size) if delivery.stage else batch


class TurnOrder(Order):
    """Without weights, all the datasets go through their epochs at one pace.

    alone: makes the order of one dataset.
    """

    prefetcher = _Turns

    def __init__(
        self,
        datasets: Sequence[Dataset],
        options: OrderOptions,
        mix: Mix,
        alone: Callable[[Dataset, OrderOptions], Order],
    ) -> None:
        sizes = options.batch_sizes or [options.batch_size] * len(datasets)
        if len(sizes) != len(datasets):
            raise UsageError(f"batch_size is {sizes}; give one number, or one for each of the {len(datasets)} datasets")
        mix._check_epochs(options)
        packs = [options.pack if sequences_of(d._manifest.schema, d._followed) else None for d in datasets]
        self.orders = []
        for number, (dataset, size, pack) in enumerate(zip(datasets, sizes, packs, strict=True)):
            own = options._replace(batch_size=size, batch_sizes=None, seed=stable_hash("turns", options.seed, number))
            own = own._replace(pack=pack) if any(packs) else own  # if no dataset can be packed, `pack` is refused
            self.orders.append(alone(dataset, own))
        streams = [stream for order in self.orders for stream in order._streams]
        super().__init__(streams, [shape for order in self.orders for shape in order.shapes], options)
        steps = [order.steps or 0 for order in self.orders]
        paces = steps if options.epochs else whole_numbers(list(map(steps_an_epoch, self.orders)))
        self.schedule = WeightedSchedule(mix._phases or [(0, paces)])


def steps_an_epoch(order: Order) -> Fraction:
    sizes = zip(order._streams, order.shapes, strict=True)
    return sum((Fraction(stream.size, shape.batch_size) for stream, shape in sizes), Fraction())
