"""The errors that users see."""

import errno
import importlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

OUT_OF_MEMORY, CRASHED, TIMED_OUT = "out of memory", "crashed its worker", "timed out"
MEMORY_ADVICE = "Free some memory, or use fewer --workers"
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MACHINE_ERRNOS = (*NO_SPACE, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ENODEV)
# About a file, these come from its mount. About a socket, they may only mean a dead link.
_MOUNT_ERRNOS = (
    *(errno.ETIMEDOUT, errno.ECONNABORTED, errno.ECONNRESET, errno.ECONNREFUSED, errno.ESHUTDOWN, errno.ENXIO),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.EAGAIN),
    *(getattr(errno, name) for name in ("EREMOTEIO", "EKEYEXPIRED", "ENOKEY") if hasattr(errno, name)),
)
# torch, XLA and ONNX Runtime say it only in the text of a RuntimeError.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate memory|bad_alloc|_ALLOC_FAILED|failed to allocate", re.I
)


class ShardkitError(Exception):
    """The base of every error that a user can cause, such as a wrong argument or a damaged file.

    Its message says what is wrong, where, and what to do.
    """


class UsageError(ShardkitError):
    """A wrong argument or setting, as opposed to bad data. It stops a build, with exit status 2.

    Example:
        >>> error = UsageError("size is 100, but must be a multiple of 16")
    """


class MissingExtraError(ShardkitError):
    """An optional dependency is absent. It stops a build, since no input is at fault."""


class MachineError(ShardkitError):
    """The machine, a mount, the network or a service failed. It stops a build, which can be resumed.

    Example:
        >>> error = MachineError("the captioning server does not answer. Start it")
    """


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


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and then those that led to it."""
    for _ in range(20):  # causes can form a ring
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def raise_if_machine_fault(error: BaseException, where: str) -> None:
    """Raise a MachineError if a disk, a mount or a service caused this error. `where` names what was being used."""
    for cause in causes(error):
        if isinstance(cause, MachineError):
            raise cause from None
        # FFmpeg reports some damaged files as EIO. Its real reads go through a stream that raises for itself.
        if not isinstance(cause, OSError) or type(cause).__module__ == "av.error":
            continue
        if cause.errno in _MACHINE_ERRNOS or (cause.errno in _MOUNT_ERRNOS and cause.filename):
            remedy = "Make room" if cause.errno in NO_SPACE else "Check the disk, the mount and the system's limits"
            raise MachineError(f"cannot use {cause.filename or where}: {cause.strerror}. {remedy}") from None


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host's memory, or a GPU's, ran out in this error or in one that led to it."""
    return any(
        isinstance(cause, MemoryError)
        or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM)
        or (isinstance(cause, RuntimeError) and _OUT_OF_MEMORY.search(str(cause)) is not None)
        for cause in causes(error)
    )


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(module, extra, error) from error


def missing_extra(module: str, extra: str, error: ImportError) -> MissingExtraError:
    return MissingExtraError(
        f"this needs the '{extra}' extra, but {module} cannot be imported ({error}). "
        f"In shardkit's checkout, run: pip install '.[{extra}]'"
    )
