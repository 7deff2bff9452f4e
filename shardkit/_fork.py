"""Calls into a library whose threads do not survive a fork.

obstore starts its threads once, and a request from a process forked after that waits for ever. DataLoader workers are
such processes. They hand their calls to a fresh interpreter, which ends when they do.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from shardkit._errors import ShardkitError

T = TypeVar("T")

_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from shardkit._fork import serve; serve()"
_inherited: set[str] = set()
_idle: list["subprocess.Popen[bytes]"] = []


def _after_fork() -> None:
    _inherited.update(sys.modules)
    _idle.clear()


os.register_at_fork(after_in_child=_after_fork)


def iterate_safely(library: str, function: Callable[..., Iterator[T]], *arguments: Any) -> Iterator[T]:
    """`function(*arguments)`, in another interpreter if this process was forked with `library` loaded."""
    return _relay(function, arguments) if library in _inherited else function(*arguments)


def _relay(function: Callable[..., Iterator[T]], arguments: tuple[Any, ...]) -> Iterator[T]:
    try:
        request = pickle.dumps((function, arguments))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ShardkitError(f"a forked process needs storage_options that can be pickled: {error}") from None
    try:
        server = _idle.pop()
    except IndexError:
        command = [sys.executable, "-c", _SERVE, *sys.path]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert server.stdin and server.stdout
    more = True
    try:
        server.stdin.write(request)
        server.stdin.flush()
        while more:
            more, value = pickle.load(server.stdout)
            if more:
                yield value
    except (OSError, EOFError, pickle.UnpicklingError):
        raise ShardkitError("the process that fetches for this forked one has ended; start workers by spawn") from None
    finally:
        if more:  # its answer is half read, so it can take no other request
            with suppress(OSError), server:
                server.kill()
        else:
            _idle.append(server)
    if value is not None:
        raise value


def serve() -> None:
    """Answer each request with (True, item) for every item, and then (False, the error or None)."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(more: bool, value: object) -> None:
        pickle.dump((more, value), answers)
        answers.flush()

    with suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                for item in request[0](*request[1]):
                    send(True, item)
            except ShardkitError as error:
                send(False, error)
            else:
                send(False, None)
    os._exit(0)
