"""Datasets in object storage. Shards are fetched ahead into a local cache, checked, and then read like any others."""

import os
from bisect import bisect_left
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardkit._errors import UsageError
from shardkit._format.manifest import Manifest, manifest_file, versions_among
from shardkit._storage import DeniedError, MissingObjectError, Store, is_url
from shardkit._units import parse_size
from shardkit.readers._remote.cache import Cache
from shardkit.readers._remote.download import Downloads
from shardkit.readers._remote.session import RemoteSession
from shardkit.readers._source import Demand, Session, Source

_MOST_VERSIONS = 999_999


class RemoteSource(Source):
    def __init__(
        self,
        url: str,
        cache: str | os.PathLike[str] | None,
        cache_limit: int | str | None,
        storage_options: Mapping[str, Any] | None,
    ) -> None:
        self._store = Store(url, storage_options)
        super().__init__(self._store.url)
        if cache is None:
            cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "shardkit")
        if not isinstance(cache, str | os.PathLike) or is_url(cache):
            raise UsageError(f"cache is {cache!r}; give a folder on a local disk")
        self._cache = Path(cache).expanduser().absolute()
        self._limit = None if cache_limit is None else parse_size(cache_limit, "cache_limit")

    def versions(self) -> list[int]:
        if self._store.can_list:
            try:
                return versions_among(name.removeprefix("manifests/") for name, _ in self._store.list("manifests"))
            except DeniedError:
                pass  # many public buckets may be read but not listed
        # Versions count up from 1, so the last is found by doubling and then halving.
        beyond = 1
        while beyond <= _MOST_VERSIONS and not self._lacks(beyond):
            beyond *= 2
        return list(range(1, bisect_left(range(beyond), True, beyond // 2 + 1, key=self._lacks)))

    def _lacks(self, version: int) -> bool:
        try:
            self._store.size(manifest_file(version))
        except MissingObjectError:
            return True
        except DeniedError:
            if version == 1:
                raise
            return True
        return False

    def read(self, name: str) -> bytes:
        return self._store.read(name)

    def session(self, manifest: Manifest, check: bool, demand: Demand | None = None) -> Session:
        return RemoteSession(manifest, check, Cache(self._cache, self._limit), Downloads(self._store, manifest))
