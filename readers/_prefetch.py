"""Reads an order's batches ahead of their use, on threads."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.fields import Array
from shardkit._format.reading import RaggedBuffer
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Allocate, Batch, Buffers, aligned_bytes, example_bytes, seed_batch
from shardkit.readers._order import Order, Picks
from shardkit.readers._shards import OpenShards
from shardkit.readers._threads import THREAD_NAME, Threads

# Each call to NumPy or to a thread has a fixed cost. So the order is worked out for many steps at once, and small
# batches are read several at a time, as a "run": about as many as stay in the processor's cache.
_PLAN_EXAMPLES, _PLAN_STEPS, _RUN_BYTES = 16384, 2048, 1 << 21
# Large examples flush that cache anyway, after which the calls of one run cost a millisecond. So a few batches of
# those share a run too, unless a remote dataset's cache would have to hold all their shards at once.
_LARGE_RUN_EXAMPLES, _LARGE_RUN_BYTES = 64, 24_000_000


class Delivery(NamedTuple):
    """How batches reach a host: the slots that it reads of a global batch of some size, where their memory comes
    from, and what a loader thread does with each (given the global size), such as sending it to a device."""

    slots: Callable[[int], Array]
    allocate: Allocate = aligned_bytes
    stage: Callable[[Batch, int], Any] | None = None


class _Run(NamedTuple):
    """Consecutive steps, which are read together: each one's bucket, and all their examples."""

    step: int
    buckets: list[int]
    picks: Picks
    valid: Array


class Prefetcher:
    """The batches of one host from one step on."""

    def __init__(self, datasets: Sequence[Dataset], mixed: bool, order: Order, delivery: Delivery) -> None:
        self.datasets, self._mixed, self.order, self._delivery = datasets, mixed, order, delivery
        self.slots = [delivery.slots(shape.batch_size) for shape in order.shapes]
        self._sizes = np.array([len(slots) for slots in self.slots])
        contents = datasets[0]._contents
        self._fixed, self._padded = contents.layout({}), contents.padded
        batch_bytes = max(self._sizes * [example_bytes(contents.layout(shape.widths)) for shape in order.shapes])
        self._steps_a_run = max(1, _RUN_BYTES // int(batch_bytes))
        if not any("://" in dataset._storage.where for dataset in datasets):
            large = min(_LARGE_RUN_EXAMPLES // int(self._sizes.max()), _LARGE_RUN_BYTES // int(batch_bytes))
            self._steps_a_run = max(self._steps_a_run, large)
        self.open_shards: list[OpenShards] = []  # one for each store of each dataset
        self.owners = [number for number, dataset in enumerate(datasets) for _ in dataset._contents.stores]
        self._stores = [store for dataset in datasets for store in dataset._contents.stores]
        self.unread: set[int] = set()  # the first steps of the runs that threads have taken and not yet copied

    def batches(self, step: int, check: bool, prefetch: int, threads: int) -> Generator[tuple[Any, bool], None, None]:
        """Each batch, and whether it repeats a view. Closing the generator stops its threads and unmaps its files.

        In a forked child, which has none of the threads, it ends early.
        """
        self.open_shards = [shards for dataset in self.datasets for shards in dataset._open_stores(check)]
        ahead, process, running = max(prefetch, threads), os.getpid(), ExitStack()
        read = partial(self._read, Buffers(ahead + 2, self._delivery.allocate))
        workers = Threads(self._taken(step), read, running.close)
        try:
            for shards in self.open_shards:
                running.enter_context(shards.running(self))
            for batches in workers.results(threads if prefetch else 0, ahead):
                for batch in batches:
                    yield batch
                    if os.getpid() != process:  # the parent's next batch may await a copy by one of JAX's threads
                        return
        except ShardkitError:
            with ExitStack() as reading:
                for dataset in self.datasets:
                    reading.enter_context(dataset._reading())
                raise
        finally:
            if os.getpid() == process:
                _close(workers, self.open_shards)

    def _taken(self, step: int) -> Iterator[_Run]:
        for run in self.runs(step):
            self.unread.add(run.step)
            yield run

    def _planned(self, steps: range) -> Iterator[_Run]:
        buckets, batches = self.order.locate(np.arange(steps.start, steps.stop))
        edges = np.concatenate([[0], np.cumsum(self._sizes[buckets])])
        picks, valid = Picks.empty(edges[-1]), np.empty(edges[-1], bool)
        for bucket in set(buckets.tolist()):
            own = np.repeat(buckets == bucket, self._sizes[buckets])
            part, valid[own] = self.order.pick(bucket, batches[buckets == bucket], self.slots[bucket])
            picks.put(own, part)
        for first in range(0, len(steps), self._steps_a_run):
            stop = min(first + self._steps_a_run, len(steps))
            run = slice(edges[first], edges[stop])
            yield _Run(steps[first], buckets[first:stop].tolist(), Picks(*(array[run] for array in picks)), valid[run])

    def runs(self, step: int, stop: int | None = None) -> Iterator[_Run]:
        end = min(end for end in (stop, self.order.steps, 2**62) if end is not None)
        most = max(1, min(_PLAN_STEPS, _PLAN_EXAMPLES * len(self.slots) // int(self._sizes.max())))
        count = min(8, most)  # the first batch should not wait for a long plan
        while step < end:
            yield from self._planned(range(step, min(step + count, end)))
            step, count = step + count, min(8 * count, most)

    def _read(self, buffers: Buffers, run: _Run) -> list[tuple[Any, bool]]:
        picks, sizes, shapes = run.picks, self._sizes[run.buckets], [self.order.shapes[b] for b in run.buckets]
        out, ragged = buffers.batch(self._fixed, len(run.valid)), {}
        seed_batch(self.datasets[0]._manifest.schema, out, picks.seed)
        for field in self._padded:
            edges = np.cumsum(np.repeat([0, *(shape.widths[field.name] for shape in shapes)], [1, *sizes]))
            ragged[field.name] = RaggedBuffer(buffers.array((int(edges[-1]), *field.item_shape), field.dtype), edges)
        for number, dataset in enumerate(self.datasets):
            slots = np.flatnonzero(picks.dataset == number) if self._mixed else None
            if slots is None or len(slots):
                own = ... if slots is None else slots
                places = dataset._locate(picks.row[own])
                for owner, store, shards in zip(self.owners, self._stores, self.open_shards, strict=True):
                    if owner == number:
                        shards.gather(*places, picks.view[own], store.part_of(out | ragged), slots, run.step)
        self.unread.remove(run.step)
        out |= reserved_keys(picks, run.valid, self._mixed)

        batches, stage, stale, start = [], self._delivery.stage, picks.stale.any(), 0
        for shape, size in zip(shapes, sizes.tolist(), strict=True):
            stop = start + size
            batch = {key: value[start:stop] for key, value in out.items()} if len(shapes) > 1 else out
            for name, (items, edges) in ragged.items():
                batch[name] = items[edges[start] : edges[stop]].reshape(size, -1, *items.shape[1:])
            batches.append(
                (stage(batch, shape.batch_size) if stage else batch, bool(stale and picks.stale[start:stop].any()))
            )
            start = stop
        return batches


def reserved_keys(picks: Picks, valid: Array, mixed: bool) -> Batch:
    return {"row": picks.row, "view": picks.view, "valid": valid} | ({"dataset": picks.dataset} if mixed else {})


def _close(workers: Threads[Any, Any], open_shards: list[OpenShards]) -> None:
    def close() -> None:
        workers.stop()  # if Ctrl-C cuts this short, the files stay mapped until the last thread lets go of them
        for shards in open_shards:
            shards.close()

    if threading.current_thread().name.startswith(THREAD_NAME):
        # The garbage collector closed the iterator from inside a read, which cannot wait for itself.
        threading.Thread(target=close, daemon=False).start()
    else:
        close()
