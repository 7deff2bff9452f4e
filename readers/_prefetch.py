"""Reads an order's batches ahead of their use, on threads."""

import os
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.array_file import aligned_bytes
from shardkit._format.fields import Array
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Allocate, Batch, Buffers, OpenShards, Places, example_bytes, gather
from shardkit.readers._order import Order, Picks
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


class Run(NamedTuple):
    """Consecutive steps, which are read together: each one's bucket, and all their examples."""

    step: int
    buckets: list[int]
    picks: Picks
    valid: Array


class Prefetcher:
    """The batches of one host from one step on, up to `end`."""

    def __init__(self, datasets: Sequence[Dataset], mixed: bool, order: Order, delivery: Delivery, end: int) -> None:
        self.datasets, self._mixed, self.order, self._delivery, self._end = datasets, mixed, order, delivery, end
        self.slots = [delivery.slots(shape.batch_size) for shape in order.shapes]
        self._sizes = np.array([len(slots) for slots in self.slots])
        self._fixed = datasets[0]._contents.layout({})
        self._padded = [field for field in datasets[0]._contents.schema.padded if field.name in datasets[0]._layout]
        self._neutral = {} if order.options.window_position is None else datasets[0]._neutral_views
        batch_bytes = max(self._sizes * [self._slot_bytes(shape.widths) for shape in order.shapes])
        self._steps_a_run = max(1, _RUN_BYTES // int(batch_bytes))
        if not any("://" in dataset._files.where for dataset in datasets):
            large = min(_LARGE_RUN_EXAMPLES // int(self._sizes.max()), _LARGE_RUN_BYTES // int(batch_bytes))
            self._steps_a_run = max(self._steps_a_run, large)
        self.stores: list[list[OpenShards]] = []  # of each dataset
        self.unread: set[int] = set()  # the first steps of the runs that threads have taken and not yet copied

    def _slot_bytes(self, widths: Mapping[str, int]) -> int:
        return example_bytes(self.datasets[0]._contents.layout(widths))

    def examples_at(self, step: int) -> Batch:
        run, seed = next(self.runs(step)), self.datasets[0]._manifest.schema.seed
        return reserved_keys(run.picks, run.valid, self._mixed) | ({seed: run.picks.seed} if seed else {})

    def batches(self, step: int, check: bool, prefetch: int, threads: int) -> Generator[tuple[Any, bool], None, None]:
        """Each batch, and whether it repeats a view. Closing the generator stops its threads and unmaps its files.

        In a forked child, which has none of the threads, it ends early.
        """
        self.stores = [dataset._open_stores(check) for dataset in self.datasets]
        opened = [store for stores in self.stores for store in stores]
        ahead, process, running = max(prefetch, threads), os.getpid(), ExitStack()
        read = partial(self._read, Buffers(ahead + 2, self._delivery.allocate))
        workers = Threads(self._taken(step), read, running.close)
        try:
            for shards in opened:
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
                _close(workers, opened)

    def _taken(self, step: int) -> Iterator[Run]:
        for run in self.runs(step):
            self.unread.add(run.step)
            yield run

    def _planned(self, steps: range) -> Iterator[Run]:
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
            yield Run(steps[first], buckets[first:stop].tolist(), Picks(*(array[run] for array in picks)), valid[run])

    def runs(self, step: int, stop: int | None = None) -> Iterator[Run]:
        end = self._end if stop is None else min(stop, self._end)
        most = max(1, min(_PLAN_STEPS, _PLAN_EXAMPLES * len(self.slots) // int(self._sizes.max())))
        count = 1  # the first batch should wait for no other
        while step < end:
            yield from self._planned(range(step, min(step + count, end)))
            step, count = step + count, min(8 * count, most)

    def _gather(self, run: Run, out: Mapping[str, Any]) -> None:
        for number, (dataset, stores) in enumerate(zip(self.datasets, self.stores, strict=True)):
            picks, slots = run.picks, np.flatnonzero(run.picks.dataset == number) if self._mixed else None
            if len(rows := picks.row[own := ... if slots is None else slots]):
                places = Places(*dataset._locate(rows), picks.view[own], picks.seed[own], slots, run.step)
                gather(stores, places, out, self._neutral)

    def _read(self, buffers: Buffers, run: Run) -> list[tuple[Any, bool]]:
        picks, sizes, shapes = run.picks, self._sizes[run.buckets], [self.order.shapes[b] for b in run.buckets]
        out, ragged = buffers.batch(self._fixed, len(run.valid)), {}
        for field in self._padded:
            edges = np.cumsum(np.repeat([0, *(shape.widths[field.name] for shape in shapes)], [1, *sizes]))
            ragged[field.name] = buffers.ragged(field, edges)
        self._gather(run, out | ragged)
        self.unread.remove(run.step)
        out |= reserved_keys(picks, run.valid, self._mixed)

        batches, stage, stale, stop = [], self._delivery.stage, picks.stale.any(), 0
        for bucket, shape, size in zip(run.buckets, shapes, sizes.tolist(), strict=True):
            start, stop = stop, stop + size
            batch = {key: value[start:stop] for key, value in out.items()} if len(shapes) > 1 else out
            for name, (items, edges, _) in ragged.items():
                batch[name] = items[edges[start] : edges[stop]].reshape(size, -1, *items.shape[1:])
            if self.order.canvases:
                batch["canvas"] = np.empty((size, *self.order.canvases[bucket], 0), np.uint8)
            if self.order.options.window_position is not None and "ctc_samples" in self.datasets[0]._manifest.finish:
                batch["unaugmented"] = np.empty((size, 0), np.uint8)  # compiled code cannot choose a shape by the seeds
            is_stale = bool(stale and picks.stale[start:stop].any())
            batches.append((stage(batch, shape.batch_size) if stage else batch, is_stale))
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
