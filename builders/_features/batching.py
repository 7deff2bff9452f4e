"""Lets several inputs, each loaded by plain sequential code, share the calls of a model.

Each input is loaded on a thread of its own, but only one thread runs at a time and always in the same order. A thread
that needs the model waits. Once all are waiting or done, the model runs on all that they asked for.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardkit._errors import MachineError, UsageError
from shardkit._failures import is_out_of_memory
from shardkit._terminal import counted

T = TypeVar("T")
_local = threading.local()


class _Request(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @property
    def kind(self) -> Hashable:
        """Requests of the same kind can share a batch."""
        return self.function, *((a.shape, a.dtype) if isinstance(a, np.ndarray) else a for a in self.arguments)


class _Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def get(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def batched(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a model on one example, in one batch with the examples of other inputs where the build allows.

    A build on GPUs loads `Recipe.inputs_at_once` inputs together. Their calls share a batch if they have the same
    function, arrays of the same shapes, and equal other arguments. Otherwise the batch holds this example alone.

    Args:
        function: takes `arguments` with a new first axis on each NumPy array, and returns a result for each example.
        arguments: the example's arrays, and any hashable values.

    Example:
        >>> def total(images, scale):
        ...     return images.sum((1, 2)) * scale
        >>> float(models.batched(total, np.ones((2, 3)), 10))
        60.0
    """
    request = _Request(function, arguments)
    turns: _Turns | None = getattr(_local, "turns", None)
    return turns.ask(request) if turns else _run([request])[0]


def _run(requests: Sequence[_Request]) -> Sequence[Any]:
    columns = zip(*(request.arguments for request in requests), strict=True)
    results: Sequence[Any] = requests[0].function(
        *(np.stack(c) if isinstance(c[0], np.ndarray) else c[0] for c in columns)
    )
    if len(results) != len(requests):
        given, asked = counted(len(results), "result"), counted(len(requests), "example")
        raise UsageError(f"a batched function gave {given} for {asked}")
    return results


def _outcomes(requests: Sequence[_Request]) -> list[_Outcome]:
    """A batch that fails is halved. So it shrinks to fit the memory, and a bad example costs only its own input."""
    try:
        return [_Outcome(result) for result in _run(requests)]
    except Exception as error:
        if len(requests) == 1 or (isinstance(error, MachineError | UsageError) and not is_out_of_memory(error)):
            return [_Outcome(error=error)] * len(requests)
    return _outcomes(requests[: len(requests) // 2]) + _outcomes(requests[len(requests) // 2 :])


class _Turns:
    """Runs one piece of work on a thread of its own, which waits until `advance` gives it a turn."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._answers: SimpleQueue[_Outcome] = SimpleQueue()
        self._news: SimpleQueue[_Request | _Outcome] = SimpleQueue()
        threading.Thread(target=self._serve, args=(work,), daemon=True).start()

    def _serve(self, work: Callable[[], Any]) -> None:
        _local.turns = self
        try:
            self._answers.get().get()
            self._news.put(_Outcome(work()))
        except BaseException as error:
            self._news.put(_Outcome(error=error))

    def ask(self, request: _Request) -> Any:
        self._news.put(request)
        return self._answers.get().get()

    def advance(self, answer: _Outcome) -> _Request | _Outcome:
        """Let it run until it asks again, or ends."""
        self._answers.put(answer)
        return self._news.get()


def together(works: Sequence[Callable[[], T]], starting: Callable[[int], None]) -> list[T]:
    """Run the works, and batch their calls of `batched`. `starting` gets a work's index before each of its turns.

    If one raises, the others still end, and then its error is raised.
    """
    turns, ended = [_Turns(work) for work in works], dict[int, _Outcome]()
    answers = dict.fromkeys(range(len(works)), _Outcome())
    while answers:
        waiting: dict[Hashable, dict[int, _Request]] = {}
        for place, answer in sorted(answers.items(), key=lambda pair: pair[0]):
            starting(place)
            news = turns[place].advance(answer)
            if isinstance(news, _Request):
                waiting.setdefault(news.kind, {})[place] = news
            else:
                ended[place] = news
        answers = {}
        for alike in waiting.values():
            answers |= zip(alike, _outcomes(list(alike.values())), strict=True)
    return [ended[place].get() for place in range(len(works))]
