"""Locks between the threads and processes of a machine. The kernel frees them when their holder dies."""

import fcntl
import os
import threading
import time
import weakref
from pathlib import Path
from typing import Self

_POLL_S = 0.02
_open: weakref.WeakSet["Lock"] = weakref.WeakSet()


class StoppedError(Exception):
    """The iterator that this work was for has been closed."""


class Stop(threading.Event):
    """An event that takes no lock, since a fork or Ctrl-C could leave that locked."""

    _stopped = False

    def set(self) -> None:
        self._stopped = True

    def is_set(self) -> bool:
        return self._stopped

    def wait(self, timeout: float | None = None) -> bool:
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._stopped and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_S))
        return self._stopped


def pause(stop: threading.Event, seconds: float) -> None:
    if stop.wait(seconds):
        raise StoppedError


class Lock:
    """An exclusive flock on a file, which is made if need be. Each object is a holder of its own."""

    def __init__(self, path: Path, create: bool = True) -> None:
        self.path = path
        self.file = os.fdopen(os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o666), "r+b", buffering=0)
        _open.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.file.closed:
            fcntl.flock(self.file, fcntl.LOCK_UN)  # a child that is just starting may have a copy of the descriptor
            self.file.close()

    def attempt(self) -> bool:
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def wait(self, stop: threading.Event) -> None:
        """By asking again and again, since a blocking flock could not be called off."""
        seconds = 0.0002
        while not self.attempt():
            pause(stop, seconds)
            seconds = min(2 * seconds, 0.02)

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
