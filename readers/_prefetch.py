"""Reads an order's batches ahead of their use, on threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shardkit._format.fields import Array
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Allocate, Batch, Buffers, Layout, aligned_bytes, example_bytes, layout_of
from shardkit.readers._order import Options, Order, Picks
from shardkit.readers._source import THREAD_NAME, Demand, Session

# NumPy and threads cost by the call, so the order is worked out for many steps at once and small batches are read
# several at a time: as many as stay in a core's cache.
_PLAN_EXAMPLES, _PLAN_STEPS, _RUN_BYTES = 16384, 512, 1 << 20


class Delivery(NamedTuple):
    """How batches reach a host: the slots that it reads of a global batch of some size, where their memory comes
    from, and what a loader thread does with each (given the global size), such as sending it to a device."""

    slots: Callable[[int], Array]
    allocate: Allocate = aligned_bytes
    stage: Callable[[Batch, int], Any] | None = None


class _Run(NamedTuple):
    """Consecutive steps of one bucket."""

    step: int
    steps: int
    bucket: int
    picks: Picks
    valid: Array


class Prefetcher:
    """The batches of one host from one step on."""

    def __init__(self, datasets: Sequence[Dataset], mixed: bool, order: Order, delivery: Delivery) -> None:
        self._datasets, self._mixed, self._order, self._delivery = datasets, mixed, order, delivery
        self._slots = [delivery.slots(shape.batch_size) for shape in order.shapes]
        self._layouts: list[Layout] = [layout_of(datasets[0]._manifest.schema, s.widths) for s in order.shapes]

    def batches(
        self, step: int, options: Options, check: bool, prefetch: int, threads: int
    ) -> Generator[tuple[Any, bool], None, None]:
        """Each batch, and whether it repeats a view. Closing the generator stops its threads and unmaps its files."""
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
            if not prefetch:
                for run in self._runs(step):
                    yield from read(run)
                return
            pending: deque[Future[list[tuple[Any, bool]]]] = deque()
            for run in self._runs(step):
                pending.append(pool.submit(read, run))
                if len(pending) > max(prefetch, threads):
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()

    def _planned(self, steps: range) -> Iterator[_Run]:
        buckets, batches = self._order.locate(np.arange(steps.start, steps.stop))
        picked = {b: self._order.pick(b, batches[buckets == b], self._slots[b]) for b in set(buckets.tolist())}
        used = dict.fromkeys(picked, 0)
        most = 1
        if len(self._slots) == 1:
            most = max(1, _RUN_BYTES // (example_bytes(self._layouts[0]) * len(self._slots[0])))
        for at in range(0, len(steps), most):
            bucket, count = int(buckets[at]), min(most, len(steps) - at)
            part = slice(used[bucket], used[bucket] + count * len(self._slots[bucket]))
            used[bucket] = part.stop
            picks, valid = picked[bucket]
            yield _Run(steps[at], count, bucket, Picks(*(array[part] for array in picks)), valid[part])

    def _runs(self, step: int, stop: int | None = None) -> Iterator[_Run]:
        end = min(end for end in (stop, self._order.steps, 2**62) if end is not None)
        most = max(1, min(_PLAN_STEPS, _PLAN_EXAMPLES * len(self._slots) // max(map(len, self._slots))))
        count = min(8, most)  # the first batch should not wait for a long plan
        while step < end:
            yield from self._planned(range(step, min(step + count, end)))
            step, count = step + count, min(4 * count, most)

    def _read(self, sessions: list[Session], buffers: Buffers, run: _Run) -> list[tuple[Any, bool]]:
        picks = run.picks
        out = buffers.batch(self._layouts[run.bucket], len(run.valid))
        for number, (dataset, session) in enumerate(zip(self._datasets, sessions, strict=True)):
            slots = np.flatnonzero(picks.dataset == number) if self._mixed else None
            if slots is None or len(slots):
                own = ... if slots is None else slots
                shards, rows = dataset._locate(picks.row[own])
                session.gather(shards, rows, picks.view[own], out, slots, run.step)
        out |= reserved_keys(picks, run.valid, self._mixed)
        size, whole, stage = (
            len(self._slots[run.bucket]),
            self._order.shapes[run.bucket].batch_size,
            self._delivery.stage,
        )
        batches = [{key: value[at : at + size] for key, value in out.items()} for at in range(0, len(run.valid), size)]
        stale = picks.stale.reshape(run.steps, size).any(axis=1).tolist()
        return list(zip([stage(batch, whole) for batch in batches] if stage else batches, stale, strict=True))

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
