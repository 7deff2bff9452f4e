"""Reads rows of a remote dataset from the cache's entries."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._format.reading import DamageError, ShardReader
from shardkit._units import format_size
from shardkit.readers._gather import Room, gather
from shardkit.readers._remote.ahead import Fetchers, Forecast, shards_needed
from shardkit.readers._remote.cache import Cache, Entry, Part
from shardkit.readers._remote.download import Downloads
from shardkit.readers._remote.locks import pause
from shardkit.readers._source import Demand, Session

_WAIT_S = 0.002


class _CachedCopyError(ShardkitError):
    """A shard was whole when it was fetched, and is no longer."""

    shard = -1


class _Maps:
    """Which entry the reader has open for each shard. Touching a map of an entry that has gone would crash."""

    def __init__(self, manifest: Manifest, check: bool, cache: Cache) -> None:
        entries: dict[int, Entry] = {}
        self.reader = ShardReader(manifest, lambda shard: entries[shard].folder, check)
        self._entries, self._cache, self._generation = entries, cache, cache.generation
        self._pid, self._changed, self._copying = os.getpid(), threading.Condition(), set[int]()

    @contextmanager
    def of(self, pinned: dict[int, Entry]) -> Iterator[None]:
        if self._pid != os.getpid():  # the threads that were copying did not come along
            self._pid, self._changed, self._copying = os.getpid(), threading.Condition(), set()
        try:
            with self._changed:
                self._update(pinned)
                self._copying.add(threading.get_ident())
            yield
        finally:
            with self._changed:
                self._copying.discard(threading.get_ident())  # unlike a count, right wherever Ctrl-C came
                self._changed.notify_all()

    def _update(self, pinned: dict[int, Entry]) -> None:
        entries = self._entries
        if self._generation != self._cache.generation or any(entries.get(s, e) != e for s, e in pinned.items()):
            self._changed.wait_for(lambda: not self._copying)
            self._generation = self._cache.generation
            stale = [s for s, e in entries.items() if pinned.get(s, e) != e or not self._cache.holds(e)]
            self.reader.release(stale)
            for shard in stale:
                del entries[shard]
        entries |= pinned


class RemoteSession(Session):
    def __init__(self, manifest: Manifest, check: bool, cache: Cache, downloads: Downloads) -> None:
        self._maps = _Maps(manifest, check, cache)
        super().__init__(self._maps.reader)
        self._manifest, self._cache, self._downloads = manifest, cache, downloads
        self._parts: dict[tuple[int, bool], Part] = {}
        self._fetchers: Fetchers | None = None

    def expect(self, demand: Demand, unread: set[int]) -> None:
        """Prepare to serve an iterator, which keeps in `unread` the steps that its threads are at."""
        self._demand, self._unread, self._planning = demand, unread, threading.Lock()
        sizes = sorted(map(self._downloads.size, demand.shards.tolist()))
        self._need = sum(sizes[-shards_needed(demand) :])
        self._forecast = Forecast(demand, float(np.array(self._manifest.shards["rows"])[demand.shards].mean()))
        self._soon: set[int] = set()

    @contextmanager
    def running(self, sessions: Sequence[Session]) -> Iterator[None]:
        sharing = [s for s in sessions if isinstance(s, RemoteSession) and s._cache.folder == self._cache.folder]
        if sum(session._need for session in sharing) > self._cache.limit:
            raise self._too_small(sharing)
        self._fetchers = Fetchers(self._fetch_ahead, self._cache.stop)
        try:
            yield
        finally:
            self._cache.stop.set()

    def close(self) -> None:
        if self._fetchers:
            self._fetchers.join()
        self._fetchers = None
        self._cache.close()
        super().close()

    def _too_small(self, sharing: Sequence["RemoteSession"]) -> UsageError:
        names = " and ".join(session._downloads.where for session in sharing)
        lanes, window = self._demand.lanes, self._demand.window
        if not lanes:
            why = "this order reads from every shard all the time"
            advice = ", or read a few shards at a time with Loader(..., shuffle='windowed')"
        else:
            why = f"this host reads {lanes} x {window} shards at a time (lanes x window), and fetches as many ahead"
            advice = ", or give the Loader fewer lanes or a smaller window" if lanes * window > 1 else ""
        return self._refusal(f"{names}: {why}", sum(session._need for session in sharing), advice)

    def _refusal(self, what: str, need: int, advice: str = "") -> UsageError:
        return UsageError(
            f"a cache_limit of {format_size(self._cache.limit)} is too small for {what}. "
            f"Set cache_limit to at least {need} ({format_size(need)}){advice}"
        )

    def _part(self, shard: int, basis: bool = False) -> Part:
        part = self._parts.get((shard, basis))
        return part or self._parts.setdefault((shard, basis), self._downloads.part(shard, basis, self._cache.stop))

    def _fetch_ahead(self, shard: int) -> None:
        with self._cache.pinned([self._part(shard)], urgent=False) as entries:
            for entry in entries:
                self._cache.fill(entry, partial(self._downloads.fetch, shard, False, self._cache.stop), wait=False)

    def _wait_for_slower_threads(self, step: int, shards: list[int]) -> None:
        """The forecast follows the slowest thread. One that fetched beyond it would evict what that thread needs."""
        while True:
            with self._planning:
                slowest = min(self._unread.copy())
                self._look_ahead(slowest)
            if step == slowest or all(shard in self._soon or self._cache.has(self._part(shard)) for shard in shards):
                return
            pause(self._cache.stop, _WAIT_S)

    def _look_ahead(self, step: int) -> None:
        soon = self._forecast.update(step)
        if soon is not None and self._fetchers:
            self._soon = set(soon)
            self._cache.wish([self._part(shard) for shard in soon])
            self._fetchers.replace([shard for shard in soon if not self._cache.has(self._part(shard))])

    @contextmanager
    def hold(self, shards: Array, basis: bool = False) -> Iterator[None]:
        parts = {shard: self._part(shard, basis) for shard in np.unique(shards).tolist()}
        need = sum(part.size for part in parts.values())
        if need > self._cache.limit:
            raise self._refusal(f"the shard of {self._downloads.where} that holds this row", need)
        with self._cache.pinned(list(parts.values())) as entries:
            pinned = dict(zip(parts, entries, strict=True))
            # What others are already fetching is left for last.
            for wait in (False, True):
                for shard, entry in pinned.items():
                    if not self._cache.is_ready(entry):
                        self._cache.fill(entry, partial(self._downloads.fetch, shard, basis, self._cache.stop), wait)
            try:
                with self._maps.of(pinned):
                    yield
            except DamageError as error:
                shard = next(shard for shard, entry in pinned.items() if entry.folder == error.folder)
                self._cache.discard(pinned[shard])
                failure = _CachedCopyError(
                    f"the cached copy of a shard of {self._downloads.where} was damaged ({error.folder}, field "
                    f"{error.fields}: {error.cause}). It will be fetched anew; if this recurs, check the cache's disk"
                )
                failure.shard = shard
                raise failure from None

    def gather(self, shards: Array, rows: Array, views: Array, out: Room, slots: Array | None, step: int) -> None:
        distinct = list(dict.fromkeys(shards.tolist()))
        self._wait_for_slower_threads(step, distinct)
        portions = self._portions(distinct)
        if len(portions) == 1:
            return self._gather_whole(shards, rows, views, out, slots)
        for portion in portions:
            own = np.flatnonzero(np.isin(shards, portion))
            self._gather_whole(shards[own], rows[own], views[own], out, own if slots is None else slots[own])

    def _portions(self, shards: list[int]) -> list[list[int]]:
        """Small rows are read many steps at a time, which may span more shards than the limit was checked for."""
        portions: list[list[int]] = [[]]
        room = self._need
        for shard in shards:
            size = self._part(shard).size
            if size > room:
                portions.append([])
                room = self._need
            portions[-1].append(shard)
            room -= size
        return portions

    def _gather_whole(self, shards: Array, rows: Array, views: Array, out: Room, slots: Array | None) -> None:
        """Each attempt that fails has one damaged entry fetched anew, so the same shard's second failure is final."""
        failed: set[int] = set()
        while True:
            try:
                with self.hold(shards):
                    return gather(self.reader, shards, rows, views, out, slots)
            except _CachedCopyError as error:
                if error.shard in failed:
                    raise
                failed.add(error.shard)
