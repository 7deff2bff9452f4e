"""Works out which shards an iterator will read soon, and fetches them on threads."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import ceil

from shardkit._errors import ShardkitError
from shardkit.readers._remote.demand import Demand
from shardkit.readers._remote.stopping import StoppedError
from shardkit.readers._threads import THREAD_NAME

_THREADS = 8  # one connection to S3 or GCS gives about 100 MB/s
_LOOKS_A_WINDOW, _MOST_LOOKS, _ROWS_A_SHARD = 8, 64, 32


def shards_needed(demand: Demand) -> int:
    """How many shards the cache must hold: those that the host is reading, and as many that it will read next."""
    return min(len(demand.shards), 2 * demand.lanes * demand.window or len(demand.shards))


class Forecast:
    """Predicts the next shards. A window can last millions of rows, so it samples a few steps at intervals."""

    def __init__(self, demand: Demand, mean_rows: float) -> None:
        self._demand, self._count = demand, shards_needed(demand)
        self._stride = ceil(demand.window * mean_rows / demand.lane_rows_a_step / _LOOKS_A_WINDOW)
        self._steps = min(self._stride, ceil(_ROWS_A_SHARD * demand.window / demand.lane_rows_a_step))
        self._seen: dict[int, list[int]] = {}
        self._look = -1

    def update(self, step: int) -> list[int] | None:
        """The shards that are read from this step on, soonest first. None if the last answer still holds."""
        demand, first = self._demand, step // self._stride
        if first <= self._look or (self._look >= 0 and not demand.lanes):
            return None
        self._look = first
        if not demand.lanes:
            return list(dict.fromkeys([*demand.shards_at(range(step, step + 2)).tolist(), *demand.shards.tolist()]))
        self._seen = {look: shards for look, shards in self._seen.items() if look >= first}
        soon: dict[int, None] = {}
        for look in range(first, first + _MOST_LOOKS):
            if look not in self._seen:
                start = max(look * self._stride, step)
                self._seen[look] = demand.shards_at(range(start, start + self._steps)).tolist()
            soon |= dict.fromkeys(self._seen[look])
            if len(soon) >= self._count:
                break
        return list(soon)[: self._count]


class Fetchers:
    """Threads that work through a list of shards, and end when it is empty."""

    def __init__(self, fetch: Callable[[int], None], stop: threading.Event) -> None:
        self._fetch, self._stop = fetch, stop
        self._queue: deque[int] = deque()
        self._threads: list[threading.Thread] = []

    def replace(self, shards: list[int]) -> None:
        self._queue = deque(shards)
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for _ in range(min(len(shards), _THREADS - len(self._threads))):
            thread = threading.Thread(target=self._work, name=f"{THREAD_NAME}-fetch", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _work(self) -> None:
        while not self._stop.is_set():
            try:
                shard = self._queue.popleft()
            except IndexError:
                return
            # The step that needs the shard tries again, and that is where an error belongs.
            with suppress(ShardkitError, StoppedError):
                self._fetch(shard)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()
