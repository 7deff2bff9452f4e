"""Datasets in object storage. Shards are fetched ahead into a local cache, checked, and then read like any others."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from shardkit._errors import UsageError
from shardkit._format.array_file import Io
from shardkit._format.manifest import Manifest
from shardkit._storage import Storage
from shardkit._storage.base import is_url
from shardkit._storage.objects import ObjectStore
from shardkit._storage.remote import RemoteStorage
from shardkit._units import parse_size
from shardkit._user_cache import user_cache
from shardkit.readers._gather import OpenShards, ShardOpener
from shardkit.readers._remote.cache import Cache
from shardkit.readers._remote.download import Downloader
from shardkit.readers._remote.secrets import with_secrets_marked
from shardkit.readers._remote.shards import CachedShards


def open_remote(
    url: str,
    storage_options: Mapping[str, Any] | None,
    cache: str | os.PathLike[str] | None,
    cache_limit: int | str | None,
    io: Io,
) -> tuple[Storage, ShardOpener]:
    storage = RemoteStorage(ObjectStore(url, with_secrets_marked(storage_options)))
    if cache is None:
        cache = user_cache("shardkit")
    if not isinstance(cache, str | os.PathLike) or is_url(cache):
        raise UsageError(f"cache is {cache!r}; give a folder on a local disk")
    limit = None if cache_limit is None else parse_size(cache_limit, "cache_limit")
    return storage, partial(_open_cached_shards, storage.store, Path(cache).expanduser().absolute(), limit, io)


def _open_cached_shards(
    store: ObjectStore,
    cache: Path,
    limit: int | None,
    io: Io,
    manifest: Manifest,
    check: bool,
    keys: frozenset[str] | None,
) -> OpenShards:
    return CachedShards(manifest, check, io, Cache(cache, limit), Downloader(store, manifest, keys), keys)
