"""The place that a dataset is written to: a local folder, or one in object storage."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.disk import check_file_system, sync, write_atomically
from shardkit._format.folder import load_manifest
from shardkit._format.hashing import name_hash
from shardkit._format.manifest import Manifest, versions_among
from shardkit._storage import MissingObjectError, ObjectExistsError, Store, is_url, is_usable
from shardkit._storage.waiting import in_thread
from shardkit.builders._engine.locks import WORK, hold_file, hold_lease


class Output:
    """Files by relative name. `where` names the place in messages."""

    where: str

    def find(self, name: str) -> bytes | None:
        raise NotImplementedError

    def size(self, name: str) -> int | None:
        raise NotImplementedError

    def local_shard(self, name: str, files: Iterable[str]) -> AbstractContextManager[Path]:
        """Gives a local folder that holds those of a shard's `files` that exist."""
        raise NotImplementedError

    def names(self, folder: str = "") -> set[str]:
        """The files and folders directly in a folder, which need not exist."""
        raise NotImplementedError

    def write(self, name: str, data: bytes | Path, exclusive: bool = False) -> bool:
        """Write a file whole or not at all. A Path may be used up. False if `exclusive` and the name is taken."""
        raise NotImplementedError

    def remove(self, names: Iterable[str]) -> None:
        """Remove files or folders, in order, if they are there."""
        raise NotImplementedError

    def new_shard(self, name: str, scratch: Path) -> AbstractContextManager[Path]:
        """Gives the local folder to create. It replaces any shard of that name, which no manifest lists yet."""
        raise NotImplementedError

    def locked(self, part: int | None) -> AbstractContextManager[None]:
        """Keeps out every other build, or every other but those of other parts."""
        raise NotImplementedError

    def scratch(self) -> Path:
        """A local folder that a later run on this machine finds again."""
        raise NotImplementedError

    def read(self, name: str) -> bytes:
        data = self.find(name)
        if data is None:
            raise ShardkitError(f"{self.where}/{name} is missing; copy or build the dataset again")
        return data

    def read_each(self, names: Iterable[str]) -> list[bytes]:
        """Read all at once, as object storage answers slowly. Unlike a thread pool, it does not delay Ctrl-C."""
        return [result(None) for result in [in_thread(partial(self.read, name)) for name in names]]

    def write_once(self, name: str, data: bytes) -> None:
        """For content that is the same whoever writes it. GCS allows one write a second to a name."""
        found = self.find(name)
        if found != data and not (found is None and self.write(name, data, exclusive=True)) and self.find(name) != data:
            self.write(name, data)  # what was there is damaged

    def versions(self) -> list[int]:
        return versions_among(self.names("manifests"))

    def manifest(self, version: int | None = None) -> Manifest:
        return load_manifest(self.where, self.read, self.versions(), version)


def output_at(place: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Output:
    text = os.fspath(place)
    if not text:
        raise UsageError("the dataset's path is empty; name a folder")
    return RemoteOutput(text, storage_options) if is_url(text) else LocalOutput(text)


class LocalOutput(Output):
    def __init__(self, path: str) -> None:
        self.where = str(Path(path))
        self.root = Path(os.path.expanduser(path)).absolute()

    def find(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ShardkitError(f"{self.where}/{name} cannot be read: {error.strerror}") from None

    def size(self, name: str) -> int | None:
        return (self.root / name).stat().st_size if os.path.isfile(self.root / name) else None

    def local_shard(self, name: str, files: Iterable[str]) -> AbstractContextManager[Path]:
        return nullcontext(self.root / "shards" / name)

    def names(self, folder: str = "") -> set[str]:
        try:
            return set(os.listdir(self.root / folder))
        except FileNotFoundError:
            return set()
        except NotADirectoryError:
            if folder and self.root.is_dir():
                return set()
            raise UsageError(f"{self.where} is a file, or lies in one; a dataset is a folder") from None
        except OSError as error:
            raise ShardkitError(f"{self.where} cannot be read: {error.strerror}") from None

    def write(self, name: str, data: bytes | Path, exclusive: bool = False) -> bool:
        path = self.root / name
        if isinstance(data, Path):
            path.parent.mkdir(parents=True, exist_ok=True)
            sync(data)
            data.replace(path)
            sync(path.parent)
            return True
        try:
            write_atomically(path, data, exclusive=exclusive)
        except FileExistsError:
            if not (exclusive and path.exists()):
                raise
            return False
        return True

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.root / name
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    @contextmanager
    def new_shard(self, name: str, scratch: Path) -> Iterator[Path]:
        if not (self.root / WORK).is_dir():
            raise UsageError(
                f"{self.root} is not on every machine that builds; write to a shared folder or to object storage"
            )
        self.remove([f"shards/{name}"])
        yield self.root / "shards" / name

    @contextmanager
    def locked(self, part: int | None) -> Iterator[None]:
        made = [folder for folder in (self.root, *self.root.parents) if not folder.exists()]
        try:
            check_file_system(self.root / WORK, self.where)
            with hold_file(self.root, self.where, part):
                yield
        finally:
            with suppress(OSError):  # a build that wrote nothing leaves nothing
                for folder in made:
                    folder.rmdir()

    def scratch(self) -> Path:
        return self.root / WORK / "scratch"


class RemoteOutput(Output):
    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.store = Store(url, options)
        self.where = self.store.url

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
    def new_shard(self, name: str, scratch: Path) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=scratch) as staging:
            folder = Path(staging, name)
            yield folder
            for path in sorted(path for path in folder.rglob("*") if path.is_file()):
                self.store.put(f"shards/{name}/{path.relative_to(folder).as_posix()}", path)

    def locked(self, part: int | None) -> AbstractContextManager[None]:
        return hold_lease(self.store, part)

    def scratch(self) -> Path:
        own = Path(tempfile.gettempdir(), f"shardkit-{os.getuid()}")
        own.mkdir(mode=0o700, exist_ok=True)
        status = own.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:  # what lies there is unpickled
            raise ShardkitError(f"others can write to {own}; remove it, or set TMPDIR")
        return own / f"{name_hash(self.where):016x}"
