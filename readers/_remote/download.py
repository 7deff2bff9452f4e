"""Downloads a shard's files, and checks them: the manifest has the digest of zarr.json, which has each file's."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_128, xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest
from shardkit._format.shard import ShardInfo, parse_shard_info
from shardkit._storage.errors import MissingObjectError
from shardkit._storage.objects import ObjectStore
from shardkit._storage.waiting import OUTAGE_PAUSES_S, in_thread, retried
from shardkit.readers._contents import arrays_read
from shardkit.readers._remote.cache import Download
from shardkit.readers._remote.stopping import pause

T = TypeVar("T")

_WRONG_ATTEMPTS = 3
_DISK_BLOCK_BYTES = 4096


class _WrongBytesError(Exception):
    """Its argument is the address of the file."""


class Downloader:
    """A shard comes in two parts: what batches read, and its `basis`, which only `describe` does."""

    def __init__(self, store: ObjectStore, manifest: Manifest, keys: frozenset[str] | None = None) -> None:
        self._store, self._shards, self._homes, self.where = store, manifest.shards, manifest.homes(), store.url
        schema = manifest.schema
        read, basis = arrays_read(schema, keys), schema.levels["basis"].arrays if "basis" in schema.levels else []
        self._files = {False: [spec.file for spec in read], True: [spec.file for spec in basis]}
        self._subset = [] if read == arrays_read(schema, None) else self._files[False]
        self._unread_row_bytes = sum(
            spec.item_bytes * (schema.views if spec.first_axis == "view" else 1)
            for spec in arrays_read(schema, None)
            if spec not in read and spec.first_axis and not spec.compressor
        )
        # Every folder takes a block of the disk, and every file a part of one.
        self._slack = {
            basis: _DISK_BLOCK_BYTES * (1 + sum(name.count("/") + 1 for name in names))
            for basis, names in self._files.items()
        }
        self._cached_info = lru_cache(1024)(partial(_fetch_info, store, manifest, self._homes))

    def size(self, shard: int) -> int:
        """The most disk that a shard's batches take. The manifest gives only the whole shard's bytes."""
        unread = self._unread_row_bytes * self._shards["rows"][shard]
        return int(self._shards["bytes"][shard] - unread) + self._slack[False]

    def download(self, shard: int, basis: bool, stop: threading.Event) -> Download:
        size = self.size(shard)
        if basis:
            files = self._info(shard, stop).files
            size = sum(files[name][0] for name in self._files[True] if name in files) + self._slack[True]
        key = stable_hash(self._shards["digest"][shard], basis, *(() if basis else self._subset))
        return Download(f"{key:016x}-{size}", size)

    def fetch(self, shard: int, basis: bool, stop: threading.Event, folder: Path) -> None:
        info = self._info(shard, stop)
        store, prefix = _place(self._store, self._homes, self._shards["name"][shard])
        if info.bytes > self._shards["bytes"][shard] or not info.files.keys() >= set(self._files[basis]):
            raise ShardkitError(f"{store.where(prefix)} does not agree with the manifest; upload both again")
        for name in self._files[basis]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            self._retried(partial(self._save, store, f"{prefix}/{name}", *info.files[name], folder / name, stop), stop)

    def _info(self, shard: int, stop: threading.Event) -> ShardInfo:
        return self._retried(lambda: in_thread(partial(self._cached_info, shard))(partial(pause, stop, 0)), stop)

    def _save(self, store: ObjectStore, name: str, size: int, digest: str, path: Path, stop: threading.Event) -> None:
        found = xxh3_128()
        with path.open("wb") as file:
            for block in _at_most(size, store.where(name), store.checking(partial(pause, stop, 0)).stream(name)):
                pause(stop, 0)
                file.write(block)
                found.update(block)
            if found.hexdigest() != digest:
                raise _WrongBytesError(store.where(name))
            file.flush()
            os.fsync(file.fileno())  # or after a power cut, the entry could be ready and its files not

    def _retried(self, attempt: Callable[[], T], stop: threading.Event) -> T:
        """An outage is always waited out in full, whatever the server and the `retry_config`."""
        wrong = 0
        while True:
            try:
                return retried(attempt, lambda _: OUTAGE_PAUSES_S, partial(pause, stop, 0))
            except MissingObjectError as error:
                raise ShardkitError(f"{error}, and that the whole dataset was uploaded") from None
            except _WrongBytesError as error:
                if (wrong := wrong + 1) == _WRONG_ATTEMPTS:
                    raise ShardkitError(
                        f"{error} was fetched {wrong} times, and its checksum was always wrong: "
                        "it is damaged, or belongs to another shard. Upload it again"
                    ) from None


def _at_most(size: int, name: str, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """A file that is too long must not outgrow the room that was made for it."""
    for block in blocks:
        if (size := size - len(block)) < 0:
            raise _WrongBytesError(name)
        yield block


def _place(store: ObjectStore, homes: Mapping[str, str], name: str) -> tuple[ObjectStore, str]:
    return store.at(homes[name]) if name in homes else store, f"shards/{name}"


def _fetch_info(store: ObjectStore, manifest: Manifest, homes: Mapping[str, str], shard: int) -> ShardInfo:
    shards = manifest.shards
    store, folder = _place(store, homes, shards["name"][shard])
    name = f"{folder}/zarr.json"
    data = b"".join(_at_most(shards["bytes"][shard], store.where(name), store.stream(name)))
    if xxh3_128_hexdigest(data) != shards["digest"][shard]:
        raise _WrongBytesError(store.where(name))
    return parse_shard_info(data, store.where(folder))
