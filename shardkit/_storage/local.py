"""A dataset in a folder."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.disk import check_file_system, sync, temporary_name, write_atomically
from shardkit._format.folder import BUILD_FOLDER, Folder
from shardkit._storage.base import LOCKS, Storage, busy_error
from shardkit._storage.file_lock import FileLock

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on Lustre without its flock option


class LocalStorage(Folder, Storage):
    def __init__(self, path: str) -> None:
        self.root = Path(os.path.expanduser(path)).absolute()
        super().__init__(str(Path(path)), str(self.root))

    def size(self, name: str) -> int | None:
        return (self.root / name).stat().st_size if os.path.isfile(self.root / name) else None

    def local_shard(self, name: str, files: Iterable[str]) -> AbstractContextManager[Path]:
        return nullcontext(self.root / "shards" / name)

    def local_file(self, name: str) -> AbstractContextManager[Path]:
        if not (self.root / name).is_file():
            raise ShardkitError(f"{self.where}/{name} is missing; copy or build the dataset again")
        return nullcontext(self.root / name)

    def at(self, path: str) -> Storage:
        return LocalStorage(os.path.realpath(self.root / path)) if path else self

    def path_to(self, other: Storage) -> str | None:
        return os.path.relpath(other.root.resolve(), self.root.resolve()) if isinstance(other, LocalStorage) else None

    def link(self, name: str, source: Storage, source_name: str) -> bool:
        if not isinstance(source, LocalStorage):
            return False
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            os.link(source.root / source_name, path)
        except OSError:
            return False
        sync(path.parent)
        return True

    def copy(self, name: str, source: Storage, source_name: str) -> None:
        if not self.link(name, source, source_name):
            temporary = temporary_name(self.root / name)
            temporary.parent.mkdir(parents=True, exist_ok=True)
            with source.local_file(source_name) as path:
                shutil.copyfile(path, temporary)
            self.write(name, temporary)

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

    def check_is_shared(self) -> None:
        if not (self.root / BUILD_FOLDER).is_dir():
            raise UsageError(
                f"{self.root} is not on every machine that builds; write to a shared folder or to object storage"
            )

    @contextmanager
    def new_shard(self, name: str, scratch: Path | None) -> Iterator[Path]:
        self.remove([f"shards/{name}"])
        yield self.root / "shards" / name

    @contextmanager
    def locked(self, part: int | None) -> Iterator[None]:
        made = [folder for folder in (self.root, *self.root.parents) if not folder.exists()]
        try:
            check_file_system(self.root / BUILD_FOLDER, self.where)
            with self._holding_locks(part):
                yield
        finally:
            with suppress(OSError):  # a build that wrote nothing leaves nothing
                for folder in made:
                    folder.rmdir()

    @contextmanager
    def _holding_locks(self, part: int | None) -> Iterator[None]:
        folder = self.root / LOCKS
        with ExitStack() as held:
            held.enter_context(self._lock(folder / "all", shared=part is not None))
            if part is not None:
                held.enter_context(self._lock(folder / str(part)))
            try:
                yield
            finally:
                if part is None:
                    with suppress(OSError):
                        for path in sorted(folder.iterdir()):
                            path.unlink()
                        folder.rmdir()
                        folder.parent.rmdir()

    def _lock(self, path: Path, shared: bool = False) -> FileLock:
        while True:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(path)
            try:
                if not lock.attempt(shared):
                    raise busy_error(self.where)
                with suppress(FileNotFoundError):  # its last holder may have removed the file since it was opened
                    if os.path.samestat(os.fstat(lock.file.fileno()), path.stat()):
                        return lock
            except BaseException as error:
                if isinstance(error, OSError) and error.errno in _NO_LOCKS:
                    return lock
                lock.release()
                raise
            lock.release()

    def scratch(self) -> Path:
        return self.root / BUILD_FOLDER / "scratch"
