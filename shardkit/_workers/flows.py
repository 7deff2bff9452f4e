"""How work is described, whatever runs it.

A flow is a generator: it yields a list of calls, which may run in parallel in workers, and is sent their results.
"""

import gc
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

watchers: list[Callable[[str | None, float], None]] = []  # in a worker, what tells the pool


@dataclass(slots=True)
class Call:
    """`function(context, argument)`.

    what: completes "a worker died while ...".
    input: names the input to blame for a crash, or for a silence of `timeout_s`. The result is then an InputError.
    done: is shown the result as soon as it arrives. If it returns True, the calls yielded with this one that have not
        begun are dropped, and their results are None.
    alone: it runs in a new worker while there is no other, so it has all the memory.
    """

    function: Callable[[Any, Any], Any]
    argument: Any
    what: str = "working"
    input: str | None = None
    timeout_s: float = math.inf
    done: Callable[[Any], bool | None] | None = None
    alone: bool = False


Flow = Generator[list[Call], list[Any], T]
Advance = Callable[[float], None]  # reports progress
Start = Callable[[Any, Any, Advance], Flow[T]]


class Executor(Protocol):
    def run(self, start: Start[T], context: Any, items: Iterable[Any], advance: Advance) -> Iterator[T]:
        """Run the flow `start(context, item, advance)` for each item, and yield what they return, in any order."""

    def want_gpus(self) -> None:
        """Say that the next flows run a model, so that a cluster which has GPUs gives them one."""

    def close(self) -> None: ...


def unwatched(_: float) -> None:
    """For work that shows no progress."""


def run_each(executor: Executor, context: Any, calls: Iterable[Call], advance: Advance) -> Iterator[tuple[int, Any]]:
    """Run calls that do not depend on each other. Yields each one's place and result, in any order."""
    return executor.run(_one_call, context, enumerate(calls), advance)


def _one_call(_: Any, item: tuple[int, Call], advance: Advance) -> Flow[tuple[int, Any]]:
    (result,) = yield [item[1]]
    advance(1)
    return item[0], result


def now_reading(name: str | None, timeout_s: float = math.inf) -> None:
    """Within a call that reads many inputs, change its `input` and `timeout_s`."""
    for watcher in watchers:
        watcher(name, timeout_s)


@dataclass
class ActiveFlow:
    """A flow under way. `rank` is its place among the flows."""

    flow: Flow[Any]
    rank: int
    results: Any = None
    missing: int = 0
    value: Any = None
    interrupted: bool = False

    def step(self) -> "list[Task]":
        """The flow's next calls, or none when it has ended with a `value`."""
        try:
            while not (calls := self.flow.send(self.results)):
                self.results = []
        except StopIteration as stop:
            self.value = stop.value
            return []
        self.results, self.missing, self.interrupted = [None] * len(calls), len(calls), False
        return [Task(self.rank, index, call, self) for index, call in enumerate(calls)]


@dataclass(order=True, slots=True)
class Task:
    rank: int
    index: int
    call: Call = field(compare=False)
    active: ActiveFlow = field(compare=False)
    crashed: bool = field(default=False, compare=False)

    def finish(self, result: Any) -> None:
        if self.call.done and self.call.done(result):
            self.active.interrupted = True
        self.active.results[self.index] = result
        self.active.missing -= 1


class Inline:
    """Runs everything in the calling process, so nothing is isolated and nothing times out."""

    def run(self, start: Start[T], context: Any, items: Iterable[Any], advance: Advance) -> Iterator[T]:
        for item in items:
            active = ActiveFlow(start(context, item, advance), 0)
            while tasks := active.step():
                for task in tasks:
                    if task.call.alone:
                        gc.collect()  # what a failed call held may still be in its traceback
                    task.finish(task.call.function(context, task.call.argument))
                    if active.interrupted:
                        break
            yield active.value

    def want_gpus(self) -> None:
        pass

    def close(self) -> None:
        pass
