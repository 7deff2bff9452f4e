"""The errors that users see."""

import errno
from collections.abc import Iterator

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MACHINE_ERRNOS = (*NO_SPACE, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ENODEV)
# About a file, these come from its mount. About a socket, they may only mean a dead link.
_MOUNT_ERRNOS = (
    *(errno.ETIMEDOUT, errno.ECONNABORTED, errno.ECONNRESET, errno.ECONNREFUSED, errno.ESHUTDOWN, errno.ENXIO),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH, errno.EAGAIN),
    *(getattr(errno, name) for name in ("EREMOTEIO", "EKEYEXPIRED", "ENOKEY") if hasattr(errno, name)),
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


class MachineError(ShardkitError):
    """The machine, a mount, the network or a service failed. It stops a build, which can be resumed.

    Example:
        >>> error = MachineError("the captioning server does not answer. Start it")
    """


class EndedError(ShardkitError):
    """A purge or an overwrite ended this version of a dataset."""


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
