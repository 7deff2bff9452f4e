"""Calls off the waits of an iterator that is being closed, even those for a server that says nothing."""

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue

from shardkit._storage import Store
from shardkit.readers._remote.locks import pause
from shardkit.readers._source import THREAD_NAME

_POLL_S = 0.02
_LAST_BLOCK_S = 0.5  # so that a healthy request is not left running while Python exits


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


class StoppableStore(Store):
    """A store whose streams raise StoppedError once `stop` is set.

    Each waits for the server on a thread that holds no lock and no file, and so can be left to end by itself.
    """

    def __init__(self, store: Store, stop: threading.Event) -> None:
        vars(self).update(vars(store))
        self._stop = stop

    def stream(self, name: str, span: tuple[int, int] | None = None) -> Iterator[bytes]:
        more: SimpleQueue[bool] = SimpleQueue()
        answers: SimpleQueue[bytes | BaseException | None] = SimpleQueue()
        arguments = super().stream(name, span), more, answers
        thread = threading.Thread(target=_receive, args=arguments, name=f"{THREAD_NAME}-receive", daemon=True)
        thread.start()
        try:
            while True:
                more.put(True)
                answer = self._wait(answers)
                if answer is None:
                    return
                if isinstance(answer, BaseException):
                    raise answer
                yield answer
        finally:
            more.put(False)
            thread.join(_LAST_BLOCK_S)

    def _wait(self, answers: SimpleQueue[bytes | BaseException | None]) -> bytes | BaseException | None:
        while True:
            pause(self._stop, 0)
            with suppress(Empty):
                return answers.get(timeout=_POLL_S)


def _receive(
    blocks: Iterator[bytes], more: SimpleQueue[bool], answers: SimpleQueue[bytes | BaseException | None]
) -> None:
    try:
        while more.get():
            answers.put(next(blocks, None))
    except BaseException as error:
        answers.put(error)
