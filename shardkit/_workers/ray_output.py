"""Keeps Ray's messages off standard output, where it prints those of raylets whatever `log_to_driver` says."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress

_lock = threading.Lock()
_users: list[None] = []  # builds in several threads share one redirection
_undo = ExitStack()


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """For Python's `sys.stdout`, and for the descriptor, to which Ray's C++ code writes."""
    with _lock:
        if not _users:
            with suppress(OSError, ValueError, AttributeError):  # a stream is closed or absent
                sys.stdout.flush()
                saved = os.dup(1)
                _undo.callback(os.close, saved)
                _undo.callback(os.dup2, saved, 1)
                os.dup2(2, 1)
            _undo.enter_context(redirect_stdout(sys.stderr))
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _undo.close()
