"""The lock between the threads and processes of a machine. The kernel frees it when its holder dies.

It is a bare flock, because a build's parts need a shared lock and the cache keeps text in the locked file.
"""

import fcntl
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

_open: weakref.WeakSet["FileLock"] = weakref.WeakSet()


class FileLock:
    """A flock on a file, which is made if need be. Each object is a holder of its own."""

    def __init__(self, path: Path, create: bool = True) -> None:
        self.path = path
        self.file = os.fdopen(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o666), "r+b", buffering=0)
        _open.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def attempt(self, shared: bool = False) -> bool:
        try:
            fcntl.flock(self.file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def release(self) -> None:
        if not self.file.closed:
            with suppress(OSError):  # some file systems have no locks
                fcntl.flock(self.file, fcntl.LOCK_UN)  # a child that is just starting may have a copy of the descriptor
            self.file.close()

    def read(self) -> str:
        self.file.seek(0)
        return self.file.readall().decode(errors="replace")

    def write(self, text: str) -> None:
        self.file.truncate(os.pwrite(self.file.fileno(), text.encode(), 0))


def _after_fork() -> None:
    """A child must not keep a lock alive after its parent has died."""
    for lock in list(_open):
        lock.file.close()


os.register_at_fork(after_in_child=_after_fork)
