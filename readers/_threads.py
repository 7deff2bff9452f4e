"""Threads that work through an iterator's items ahead of their use, and hand the results back in order."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

THREAD_NAME = "shardkit-loader"
Item = TypeVar("Item")
Result = TypeVar("Result")
_started: weakref.WeakSet["Threads[Any, Any]"] = weakref.WeakSet()
os.register_at_fork(after_in_child=_started.clear)


class Threads(Generic[Item, Result]):
    """The threads take the items too, so the caller waits for nothing but a result that is not ready.

    The caller shares only SimpleQueues with them, which Ctrl-C cannot leave locked. They are daemons because Python
    waits for other threads before it runs the exit handler that stops these. `call_off` ends any wait inside `work`.
    """

    def __init__(self, items: Iterator[Item], work: Callable[[Item], Result], call_off: Callable[[], None]) -> None:
        self._items, self._work, self._call_off = items, work, call_off
        self._permits: SimpleQueue[None] = SimpleQueue()  # each lets a thread take one item
        # For each item in order, a queue that gets its result. None is the end.
        self._results: SimpleQueue[SimpleQueue[Result | BaseException | None]] = SimpleQueue()
        self._taking, self._stopped = threading.Lock(), False
        self._threads: list[threading.Thread] = []

    def results(self, threads: int, ahead: int) -> Iterator[Result]:
        """With no threads, the caller does the work."""
        if not threads:
            yield from (self._work(item) for item in self._items)
            return
        _started.add(self)
        for number in range(threads):
            thread = threading.Thread(target=self._serve, name=f"{THREAD_NAME}-{number}", daemon=True)
            thread.start()
            self._threads.append(thread)
        while True:
            self._permits.put(None)
            result = self._results.get().get()
            if self._stopped:
                raise SystemExit  # by `stop_all`; this ends the daemon thread without a traceback
            if result is None:
                return
            if isinstance(result, BaseException):
                raise result
            for _ in range(ahead):  # only now, or the caller would wait for a busy thread to let go of the interpreter
                self._permits.put(None)
            ahead = 0
            yield result

    def _serve(self) -> None:
        while True:
            self._permits.get()
            if self._stopped:
                self._permits.put(None)  # wakes the next thread
                return
            self._work_on_next_item()

    def _work_on_next_item(self) -> None:
        result: SimpleQueue[Result | BaseException | None] = SimpleQueue()
        try:
            with self._taking:
                self._results.put(result)
                item = next(self._items, None)
            result.put(None if item is None else self._work(item))
        except BaseException as error:
            result.put(error)

    def stop(self) -> None:
        """Returns once no thread is at work."""
        self._stopped = True
        self._permits.put(None)
        self._call_off()
        for thread in self._threads:
            thread.join()
        end: SimpleQueue[Result | BaseException | None] = SimpleQueue()
        end.put(None)
        self._results.put(end)


def stop_all() -> None:
    """At exit, for iterators that cannot be closed because a daemon thread is inside them."""
    for threads in list(_started):
        threads.stop()
