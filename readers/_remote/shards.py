"""Reads rows of a remote dataset from the cache's entries."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.array_file import Io
from shardkit._format.damage import DamageError
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._format.reading import ShardReader
from shardkit._units import format_size
from shardkit.readers._gather import OpenShards, Places
from shardkit.readers._prefetch import Prefetcher
from shardkit.readers._remote.ahead import Fetchers, Forecast, shards_needed
from shardkit.readers._remote.cache import Cache, CacheEntry, Download
from shardkit.readers._remote.demand import demand_of
from shardkit.readers._remote.download import Downloader
from shardkit.readers._remote.stopping import pause

_WAIT_S = 0.002


class _CachedCopyError(ShardkitError):
    """A shard was whole when it was fetched, and is no longer."""

    shard = -1


class _Maps:
    """Which entry the reader has open for each shard. Touching a map of an entry that has gone would crash."""

    def __init__(self, manifest: Manifest, check: bool, io: Io, cache: Cache) -> None:
        entries: dict[int, CacheEntry] = {}
        self.reader = ShardReader(manifest, lambda shard: entries[shard].folder, check, io)
        self._entries, self._cache, self._generation = entries, cache, cache.generation
        self._pid, self._changed, self._copying = os.getpid(), threading.Condition(), set[int]()

    @contextmanager
    def of(self, pinned: dict[int, CacheEntry]) -> Iterator[None]:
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

    def _update(self, pinned: dict[int, CacheEntry]) -> None:
        entries = self._entries
        if self._generation != self._cache.generation or any(entries.get(s, e) != e for s, e in pinned.items()):
            self._changed.wait_for(lambda: not self._copying)
            self._generation = self._cache.generation
            stale = [s for s, e in entries.items() if pinned.get(s, e) != e or not self._cache.holds(e)]
            for files in self.reader.files.values() if stale else ():
                files.release(stale)
            for shard in stale:
                del entries[shard]
        entries |= pinned


class CachedShards(OpenShards):
    def __init__(
        self, manifest: Manifest, check: bool, io: Io, cache: Cache, downloads: Downloader, keys: frozenset[str] | None
    ) -> None:
        self._maps = _Maps(manifest, check, io, cache)
        super().__init__(self._maps.reader, keys)
        self._manifest, self._cache, self._downloader = manifest, cache, downloads
        self._downloads: dict[tuple[int, bool], Download] = {}
        self._fetchers: Fetchers | None = None

    @contextmanager
    def running(self, prefetcher: Prefetcher) -> Iterator[None]:
        sharing = [
            other
            for stores in prefetcher.stores
            for other in stores
            if isinstance(other, CachedShards) and other._cache.folder == self._cache.folder
        ]
        if self is sharing[0]:  # the first of a cache plans for all; each then checks its own limit
            for other in sharing:
                other._plan(prefetcher)
        if sum(other._need for other in sharing) > self._cache.limit:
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

    def _plan(self, prefetcher: Prefetcher) -> None:
        self._demand = demand = demand_of(prefetcher, [self in own for own in prefetcher.stores].index(True))
        self._unread, self._planning, self._soon = prefetcher.unread, threading.Lock(), set[int]()
        self._forecast = Forecast(demand, float(np.array(self._manifest.shards["rows"])[demand.shards].mean()))
        sizes = sorted(map(self._downloader.size, demand.shards.tolist()))
        self._need = sum(sizes[-shards_needed(demand) :])

    def _too_small(self, sharing: Sequence["CachedShards"]) -> UsageError:
        names = " and ".join(other._downloader.where for other in sharing)
        lanes, window = self._demand.lanes, self._demand.window
        if not lanes:
            why = "this order reads from every shard all the time"
            advice = ", or read a few shards at a time with Loader(..., shuffle='windowed')"
            advice += " and no pack" if self._demand.is_packed else ""
        else:
            why = f"this host reads {lanes} x {window} shards at a time (lanes x window), and fetches as many ahead"
            advice = ", or give the Loader fewer lanes or a smaller window" if lanes * window > 1 else ""
        return self._refusal(f"{names}: {why}", sum(other._need for other in sharing), advice)

    def _refusal(self, what: str, need: int, advice: str = "") -> UsageError:
        return UsageError(
            f"a cache_limit of {format_size(self._cache.limit)} is too small for {what}. "
            f"Set cache_limit to at least {need} ({format_size(need)}){advice}"
        )

    def _download(self, shard: int, basis: bool = False) -> Download:
        key = shard, basis
        if key not in self._downloads:
            self._downloads.setdefault(key, self._downloader.download(shard, basis, self._cache.stop))
        return self._downloads[key]

    def _fetch_ahead(self, shard: int) -> None:
        with self._cache.pinned([self._download(shard)], urgent=False) as entries:
            for entry in entries:
                self._cache.fill(entry, partial(self._downloader.fetch, shard, False, self._cache.stop), wait=False)

    def _wait_for_slower_threads(self, step: int, shards: list[int]) -> None:
        """The forecast follows the slowest thread. One that fetched beyond it would evict what that thread needs."""
        while True:
            with self._planning:
                slowest = min(self._unread.copy())
                self._look_ahead(slowest)
            if step == slowest or all(
                shard in self._soon or self._cache.has(self._download(shard)) for shard in shards
            ):
                return
            pause(self._cache.stop, _WAIT_S)

    def _look_ahead(self, step: int) -> None:
        soon = self._forecast.update(step)
        if soon is not None and self._fetchers:
            self._soon = set(soon)
            self._cache.wish([self._download(shard) for shard in soon])
            self._fetchers.replace([shard for shard in soon if not self._cache.has(self._download(shard))])

    @contextmanager
    def hold(self, shards: Array, basis: bool = False) -> Iterator[None]:
        downloads = {shard: self._download(shard, basis) for shard in np.unique(shards).tolist()}
        need = sum(download.size for download in downloads.values())
        if need > self._cache.limit:
            raise self._refusal(f"the shard of {self._downloader.where} that holds this row", need)
        with self._cache.pinned(list(downloads.values())) as entries:
            pinned = dict(zip(downloads, entries, strict=True))
            # What others are already fetching is left for last.
            for wait in (False, True):
                for shard, entry in pinned.items():
                    if not self._cache.is_ready(entry):
                        self._cache.fill(entry, partial(self._downloader.fetch, shard, basis, self._cache.stop), wait)
            try:
                with self._maps.of(pinned):
                    yield
            except DamageError as error:
                shard = next(shard for shard, entry in pinned.items() if entry.folder == error.folder)
                self._cache.discard(pinned[shard])
                failure = _CachedCopyError(
                    f"the cached copy of a shard of {self._downloader.where} was damaged ({error.folder}, field "
                    f"{error.fields}: {error.cause}). It will be fetched anew; if this recurs, check the cache's disk"
                )
                failure.shard = shard
                raise failure from None

    def fill(self, places: Places, out: Mapping[str, Any]) -> None:
        if places.step is None:
            with self.hold(places.shards):
                return super().fill(places, out)
        distinct = list(dict.fromkeys(places.shards.tolist()))
        self._wait_for_slower_threads(places.step, distinct)
        portions = self._portions(distinct)
        if len(portions) == 1:
            return self._fill_whole(places, out)
        for portion in portions:
            own = np.flatnonzero(np.isin(places.shards, portion))
            shards, rows, views, seeds = (array[own] for array in places[:4])
            self._fill_whole(
                Places(shards, rows, views, seeds, own if places.slots is None else places.slots[own]), out
            )

    def _portions(self, shards: list[int]) -> list[list[int]]:
        """Small rows are read many steps at a time, which may span more shards than the limit was checked for."""
        portions: list[list[int]] = [[]]
        room = self._need
        for shard in shards:
            size = self._download(shard).size
            if size > room:
                portions.append([])
                room = self._need
            portions[-1].append(shard)
            room -= size
        return portions

    def _fill_whole(self, places: Places, out: Mapping[str, Any]) -> None:
        """Each attempt that fails has one damaged entry fetched anew, so the same shard's second failure is final."""
        failed: set[int] = set()
        while True:
            try:
                with self.hold(places.shards):
                    return super().fill(places, out)
            except _CachedCopyError as error:
                if error.shard in failed:
                    raise
                failed.add(error.shard)
