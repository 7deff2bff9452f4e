"""Waits that end when their iterator is closed."""

import threading
import time

from shardkit._storage.file_lock import FileLock

_POLL_S = 0.02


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


def acquire(lock: FileLock, stop: threading.Event) -> None:
    """Take a lock by polling, since `stop` could not interrupt a blocking flock."""
    seconds = 0.0002
    while not lock.attempt():
        pause(stop, seconds)
        seconds = min(2 * seconds, _POLL_S)
