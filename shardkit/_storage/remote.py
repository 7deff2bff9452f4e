"""A dataset in object storage, or on a web server."""

import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from shardkit._errors import ShardkitError
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import manifest_file
from shardkit._storage.base import Storage
from shardkit._storage.errors import DeniedError, MissingObjectError, ObjectExistsError
from shardkit._storage.leases import hold_lease
from shardkit._storage.objects import ObjectStore
from shardkit._storage.operations import is_usable
from shardkit._storage.waiting import in_thread

_MOST_VERSIONS = 999_999
_MOST_COPIED_BYTES = 5 << 30  # by one request to S3


class RemoteStorage(Storage):
    def __init__(self, store: ObjectStore) -> None:
        self.store, self.where = store, store.url

    def find(self, name: str) -> bytes | None:
        try:
            return self.store.read(name)
        except MissingObjectError:
            return None

    def size(self, name: str) -> int | None:
        try:
            return self.store.size(name)
        except MissingObjectError:
            return None

    @contextmanager
    def local_shard(self, name: str, files: Iterable[str]) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="shardkit-") as temporary:
            for file in files:
                path = Path(temporary, name, file)
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    self.store.download(f"shards/{name}/{file}", path)
                except MissingObjectError:
                    path.unlink(missing_ok=True)
            yield Path(temporary, name)

    @contextmanager
    def local_file(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="shardkit-") as temporary:
            self.store.download(name, Path(temporary, "file"))
            yield Path(temporary, "file")

    def at(self, path: str) -> Storage:
        return RemoteStorage(self.store.at(path)) if path else self

    def path_to(self, other: Storage) -> str | None:
        return self.store.path_to(other.store) if isinstance(other, RemoteStorage) else None

    def copy(self, name: str, source: Storage, source_name: str) -> None:
        path = self.path_to(source)
        if path is not None and (source.size(source_name) or 0) <= _MOST_COPIED_BYTES:
            self.store.copy(name, f"{path}/{source_name}")
        else:
            with source.local_file(source_name) as file:
                self.store.put(name, file)

    def read_each(self, names: Iterable[str]) -> list[bytes]:
        """All at once, as object storage answers slowly. Unlike a thread pool, this does not delay Ctrl-C."""
        waits = [in_thread(partial(self.read, name)) for name in names]
        return [wait(None) for wait in waits]

    def versions(self) -> list[int]:
        if self.store.can_list:
            with suppress(DeniedError):  # many public buckets may be read but not listed
                return super().versions()
        # Versions count up from 1, so the last is found by doubling and then halving.
        beyond = 1
        while beyond <= _MOST_VERSIONS and not self._lacks(beyond):
            beyond *= 2
        return list(range(1, bisect_left(range(beyond), True, beyond // 2 + 1, key=self._lacks)))

    def _lacks(self, version: int) -> bool:
        try:
            return self.size(manifest_file(version)) is None
        except DeniedError:
            if version == 1:
                raise
            return True

    def names(self, folder: str = "") -> set[str]:
        return set(self.store.children(folder)) - {""}

    def write(self, name: str, data: bytes | Path, exclusive: bool = False) -> bool:
        try:
            self.store.put(name, data, exclusive)
        except ObjectExistsError:
            return self.find(name) == data  # a retried request can meet its own first try
        return True

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.store.delete(filter(is_usable, [name, *(inner for inner, _ in self.store.list(name))]))

    @contextmanager
    def new_shard(self, name: str, scratch: Path | None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=scratch) as staging:
            folder = Path(staging, name)
            yield folder
            for path in sorted(path for path in folder.rglob("*") if path.is_file()):
                self.store.put(f"shards/{name}/{path.relative_to(folder).as_posix()}", path)

    def locked(self, part: int | None) -> AbstractContextManager[None]:
        self.store.check_writable()
        return hold_lease(self.store, part)

    def scratch(self) -> Path:
        own = Path(tempfile.gettempdir(), f"shardkit-{os.getuid()}")
        own.mkdir(mode=0o700, exist_ok=True)
        status = own.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:  # what lies there is unpickled
            raise ShardkitError(f"others can write to {own}; remove it, or set TMPDIR")
        return own / f"{stable_hash(self.where):016x}"
