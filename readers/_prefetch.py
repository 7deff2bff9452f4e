"""Reads an order's batches ahead of their use, on threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.reading import Strip
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Allocate, Batch, Buffers, aligned_bytes, example_bytes, layout_of
from shardkit.readers._order import Options, Order, Picks
from shardkit.readers._source import THREAD_NAME, Demand, Session

# NumPy and threads cost by the call, so the order is worked out for many steps at once and small batches are read
# several at a time: about as many as stay in the processor's cache.
_PLAN_EXAMPLES, _PLAN_STEPS, _RUN_BYTES = 16384, 2048, 1 << 21
T = TypeVar("T")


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
        self._datasets, self._mixed, self._order, self._delivery = datasets, mixed, order, delivery
        self._slots = [delivery.slots(shape.batch_size) for shape in order.shapes]
        self._sizes = np.array([len(slots) for slots in self._slots])
        schema = datasets[0]._manifest.schema
        self._fixed, self._padded = layout_of(schema, {}), schema.padded
        batch_bytes = max(self._sizes * [example_bytes(layout_of(schema, shape.widths)) for shape in order.shapes])
        self._steps_a_run = max(1, _RUN_BYTES // int(batch_bytes))

    def batches(
        self, step: int, options: Options, check: bool, prefetch: int, threads: int
    ) -> Generator[tuple[Any, bool], None, None]:
        """Each batch, and whether it repeats a view. Closing the generator stops its threads and unmaps its files."""
        if options.lanes and options.window:
            # Threads must stay within about one window of each other, or they evict each other's shards from a cache.
            shard_rows = min(len(dataset) // len(dataset._shards) for dataset in self._datasets)
            window_steps = options.window * shard_rows * options.lanes // self._order.shapes[0].batch_size
            self._steps_a_run = max(1, min(self._steps_a_run, window_steps // (2 * (threads + 1))))
        with ExitStack() as stack:
            sessions = []
            for number, dataset in enumerate(self._datasets):
                sessions.append(dataset._source.session(dataset._manifest, check, self._demand(number, options)))
                stack.callback(sessions[-1].close)
            read = partial(self._read, sessions, Buffers(max(prefetch, threads) + 2, self._delivery.allocate))
            pool = ThreadPoolExecutor(threads, THREAD_NAME)  # starts no thread until it is used
            stack.callback(_stop, pool, stack)
            for session in sessions:
                stack.enter_context(session.running(sessions))
            if prefetch:
                yield from _ahead(pool, self._runs(step), read, max(prefetch, threads))
            else:
                for run in self._runs(step):
                    yield from read(run)

    def _planned(self, steps: range) -> Iterator[_Run]:
        buckets, batches = self._order.locate(np.arange(steps.start, steps.stop))
        edges = np.concatenate([[0], np.cumsum(self._sizes[buckets])])
        picks, valid = Picks.empty(edges[-1]), np.empty(edges[-1], bool)
        for bucket in set(buckets.tolist()):
            own = np.repeat(buckets == bucket, self._sizes[buckets])
            part, valid[own] = self._order.pick(bucket, batches[buckets == bucket], self._slots[bucket])
            picks.put(own, part)
        for first in range(0, len(steps), self._steps_a_run):
            stop = min(first + self._steps_a_run, len(steps))
            run = slice(edges[first], edges[stop])
            yield _Run(steps[first], buckets[first:stop].tolist(), Picks(*(array[run] for array in picks)), valid[run])

    def _runs(self, step: int, stop: int | None = None) -> Iterator[_Run]:
        end = min(end for end in (stop, self._order.steps, 2**62) if end is not None)
        most = max(1, min(_PLAN_STEPS, _PLAN_EXAMPLES * len(self._slots) // int(self._sizes.max())))
        count = min(8, most)  # the first batch should not wait for a long plan
        while step < end:
            yield from self._planned(range(step, min(step + count, end)))
            step, count = step + count, min(8 * count, most)

    def _read(self, sessions: list[Session], buffers: Buffers, run: _Run) -> list[tuple[Any, bool]]:
        picks, sizes, shapes = run.picks, self._sizes[run.buckets], [self._order.shapes[b] for b in run.buckets]
        out, strips = buffers.batch(self._fixed, len(run.valid)), {}
        for field in self._padded:
            edges = np.cumsum(np.repeat([0, *(shape.widths[field.name] for shape in shapes)], [1, *sizes]))
            strips[field.name] = Strip(buffers.array((int(edges[-1]), *field.item_shape), field.dtype), edges)
        for number, (dataset, session) in enumerate(zip(self._datasets, sessions, strict=True)):
            slots = np.flatnonzero(picks.dataset == number) if self._mixed else None
            if slots is None or len(slots):
                own = ... if slots is None else slots
                session.gather(*dataset._locate(picks.row[own]), picks.view[own], out | strips, slots, run.step)
        out |= reserved_keys(picks, run.valid, self._mixed)

        batches, stage, stale, start = [], self._delivery.stage, picks.stale.any(), 0
        for shape, size in zip(shapes, sizes.tolist(), strict=True):
            stop = start + size
            batch = {key: value[start:stop] for key, value in out.items()}
            for name, (items, edges) in strips.items():
                batch[name] = items[edges[start] : edges[stop]].reshape(size, -1, *items.shape[1:])
            batches.append(
                (stage(batch, shape.batch_size) if stage else batch, bool(stale and picks.stale[start:stop].any()))
            )
            start = stop
        return batches

    def _demand(self, number: int, options: Options) -> Demand:
        dataset = self._datasets[number]

        def shards_at(steps: range) -> Array:
            rows = [run.picks.row[run.picks.dataset == number] for run in self._runs(steps.start, steps.stop)]
            shards = dataset._locate(np.concatenate([np.empty(0, np.int64), *rows]))[0]
            return np.asarray(shards[np.sort(np.unique(shards, return_index=True)[1])])

        lanes, lane_rows = 0, self._order.shapes[0].batch_size // (options.lanes or 1)
        if options.lanes:
            lanes = len(np.unique(self._slots[0] // lane_rows))
        elif not options.shuffle and options.fraction == 1:
            lanes = len(self._slots)
        return Demand(dataset._shards, shards_at, lane_rows, lanes, options.window or 1)


def _ahead(pool: ThreadPoolExecutor, runs: Iterator[_Run], read: Callable[[_Run], list[T]], depth: int) -> Iterator[T]:
    """The threads plan too, each in its turn, so that the caller waits for nothing but a batch that is not ready."""

    def work(turn: threading.Event, next_turn: threading.Event) -> list[T]:
        turn.wait()
        try:
            run = next(runs, None)
        finally:
            next_turn.set()
        return read(run) if run else []

    pending: deque[Future[list[T]]] = deque()
    turn = threading.Event()
    turn.set()
    while True:
        while len(pending) <= depth:
            pending.append(pool.submit(work, turn, turn := threading.Event()))
        batches = pending.popleft().result()
        if not batches:
            return
        yield from batches


def reserved_keys(picks: Picks, valid: Array, mixed: bool) -> Batch:
    return {"row": picks.row, "view": picks.view, "valid": valid} | ({"dataset": picks.dataset} if mixed else {})


def _stop(pool: ThreadPoolExecutor, rest: ExitStack) -> None:
    """Wait for the threads, since their files are about to be unmapped."""
    pool.shutdown(wait=False, cancel_futures=True)
    if threading.current_thread().name.startswith(THREAD_NAME):
        # The garbage collector closed the iterator from inside a read, which cannot wait for itself.
        cleanup = rest.pop_all()
        cleanup.callback(pool.shutdown)
        threading.Thread(target=cleanup.close).start()
    else:
        pool.shutdown()
