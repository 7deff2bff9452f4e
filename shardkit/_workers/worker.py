"""A worker process of the pool: `python -m shardkit._workers.worker DESCRIPTOR PARENT_PID`."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any

from shardkit._workers import flows

_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # The kernel's way also ends a decoder that is stuck while it holds the interpreter's lock.
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL) != 0:
        threading.Thread(target=watch, daemon=True).start()
    if os.getppid() != parent:
        os._exit(1)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a stand-in if it would not survive pickling."""
    note = "In a worker:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def _serve(connection: "Connection[Any, Any]") -> None:
    flows.watchers.append(lambda name, timeout_s: connection.send(("reading", name, timeout_s)))
    context = None
    while True:
        news, calls = connection.recv()
        try:
            if news:
                path, packed = news
                sys.path[:] = path  # finding the recipe may have added to it since this worker started
                context = pickle.loads(packed)
                connection.send(("ready", None, 0.0))
            for function, argument in calls:
                began = time.monotonic()
                result = function(context, argument)
                sys.stdout.flush()  # the pool ends workers by force
                connection.send(("result", result, time.monotonic() - began))
        except Exception as error:
            connection.send(("error", _portable(error), 0.0))


if __name__ == "__main__":
    descriptor, parent_pid = map(int, sys.argv[1:])
    _die_with(parent_pid)
    os.set_inheritable(descriptor, False)
    try:
        _serve(Connection(descriptor))
    except (EOFError, OSError):
        os._exit(0)
