"""How a build, or its work on one input, can fail."""

import errno
import re
import traceback
from pathlib import Path

from shardkit._errors import ShardkitError, causes

OUT_OF_MEMORY, CRASHED, TIMED_OUT = "out of memory", "crashed its worker", "timed out"
MEMORY_ADVICE = "Free some memory, or use fewer --workers"
# torch, XLA and ONNX Runtime say it only in the text of a RuntimeError.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate memory|bad_alloc|_ALLOC_FAILED|failed to allocate", re.I
)


class FailedError(ShardkitError):
    """The build cannot succeed as it was asked for, so running it again unchanged would not help."""


class InputError(ShardkitError):
    """One input cannot be used. Raise it in a recipe's `load`: the build skips that input, counts it and goes on.

    name: the input's name, such as `item.name`.
    reason: a short fixed phrase, such as "has no sound". Keep it the same for every input with this fault, since the
        build counts inputs by it.
    detail: whatever is particular to this input.
    """

    def __init__(self, name: str, reason: str, detail: str = "") -> None:
        super().__init__(name, reason, detail)
        self.name, self.reason, self.detail = name, reason, detail

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}" + (f" ({self.detail})" if self.detail else "")


def describe_error(error: BaseException) -> str:
    """An unexpected exception in one line, with where it arose."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    where = f", at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}: {error!s:.500}{where}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host's memory, or a GPU's, ran out in this error or in one that led to it."""
    return any(
        isinstance(cause, MemoryError)
        or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM)
        or (isinstance(cause, RuntimeError) and _OUT_OF_MEMORY.search(str(cause)) is not None)
        for cause in causes(error)
    )
