"""When to try a request again, and how to stop waiting for one."""

import queue
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from shardkit._storage.errors import CredentialsError, UnreachableError

T = TypeVar("T")

OUTAGE_PAUSES_S = (0.1, 1, 2, 4, 8, 15, 30, 60)  # a job on many machines would rather wait two minutes than end
OUTAGE_S = 180.0  # tries take time too: no new one begins later than this after the first failure
_CHECK_S = 0.05
_END = object()
_jitter = random.SystemRandom()  # forked processes differ, and no seeded generator is advanced


def retried(
    attempt: Callable[[], T],
    pauses_s: Callable[[UnreachableError], Sequence[float]],
    check: Callable[[], None] | None = None,
) -> T:
    """Wait out an outage, with the pauses that its error deserves. `check` may raise to end the wait."""
    failures, renewed, deadline = 0, False, None
    while True:
        try:
            return attempt()
        except CredentialsError:
            if renewed:
                raise
            renewed = True  # the next request gets them anew
        except UnreachableError as error:
            pauses, deadline = pauses_s(error), deadline or time.monotonic() + OUTAGE_S
            if failures >= len(pauses) or time.monotonic() > deadline:
                raise
            end = time.monotonic() + pauses[failures] * _jitter.uniform(1, 1.25)
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(left, _CHECK_S))
                if check:
                    check()
            failures += 1


def interruptible(items: Iterator[T], check: Callable[[], None] | None = None) -> Iterator[T]:
    """Python handles no signal while obstore waits, so another thread does the waiting. `check` may raise too."""
    if check is None and threading.current_thread() is not threading.main_thread():
        yield from items
        return
    while (item := in_thread(lambda: next(items, _END))(check)) is not _END:
        yield cast(T, item)


def in_thread(function: Callable[[], T]) -> Callable[[Callable[[], None] | None], T]:
    """Start a call that nothing has to wait for, not even the process's exit. Returns what waits for its result."""
    outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.put((function(), None))
        except BaseException as error:
            outcome.put((None, error))

    def result(check: Callable[[], None] | None) -> T:
        while True:
            try:
                value, error = outcome.get(timeout=_CHECK_S)
                break
            except queue.Empty:
                pass
            if check:
                check()
        thread.join()
        if error is not None:
            raise error
        return cast(T, value)

    thread = threading.Thread(target=run, name="shardkit-storage", daemon=True)
    thread.start()
    return result
