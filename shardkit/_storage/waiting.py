"""When to try a request again, and how to stop waiting for one."""

import queue
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from shardkit._storage.errors import CredentialsError, RateLimitError, UnreachableError

T = TypeVar("T")

OUTAGE_PAUSES_S = (0.1, 1, 2, 4, 8, 15, 30, 60)  # a job on many machines would rather wait two minutes than end
OUTAGE_S = 180.0  # tries take time too: no new one begins later than this after the first failure
RATE_LIMIT_S = 1800.0  # all the waits of one request together. The hub counts requests over five minutes.
_CHECK_S = 0.05
_END = object()
_jitter = random.SystemRandom()  # forked processes differ, and no seeded generator is advanced
_told_until = 0.0


def retried(
    attempt: Callable[[], T],
    pauses_s: Callable[[UnreachableError], Sequence[float]],
    check: Callable[[], None] | None = None,
) -> T:
    """Wait out an outage, with the pauses that its error deserves. `check` may raise to end the wait."""
    failures, renewed, deadline, limited_s = 0, False, None, 0.0
    while True:
        try:
            return attempt()
        except CredentialsError:
            if renewed:
                raise
            renewed = True  # the next request gets them anew
        except RateLimitError as error:
            if (limited_s := limited_s + error.wait_s) > RATE_LIMIT_S:
                raise
            _tell(error.wait_s)
            _sleep(error.wait_s + _jitter.random(), check)
            failures, deadline = 0, None
        except UnreachableError as error:
            pauses, deadline = pauses_s(error), deadline or time.monotonic() + OUTAGE_S
            if failures >= len(pauses) or time.monotonic() > deadline:
                raise
            _sleep(pauses[failures] * _jitter.uniform(1, 1.25), check)
            failures += 1


def _sleep(duration_s: float, check: Callable[[], None] | None) -> None:
    end = time.monotonic() + duration_s
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, _CHECK_S))
        if check:
            check()


def _tell(wait_s: float) -> None:
    """Once for all the threads that wait for the same moment."""
    global _told_until
    if (now := time.monotonic()) >= _told_until:
        _told_until = now + wait_s
        print(f"The hub's rate limit is reached. Waiting {wait_s:.0f} s, as it asks.", file=sys.stderr, flush=True)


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
