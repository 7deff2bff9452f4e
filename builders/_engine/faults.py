"""Whose fault an error is: the machine's, the recipe's or one input's."""

import errno
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardkit._errors import InputError, MissingExtraError, ShardkitError, UsageError
from shardkit._storage import UnreachableError

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MACHINE = (*_NO_SPACE, errno.EMFILE, errno.ENFILE)


class FailedError(ShardkitError):
    """The build cannot succeed as it was asked for, so running it again unchanged would not help."""


class _OwnFileError(OSError):
    pass


@contextmanager
def own_files() -> Iterator[None]:
    """Around the build's own reading and writing, for whose errors neither an input nor the recipe is to blame."""
    try:
        yield
    except OSError as error:
        raise _OwnFileError(error.errno, error.strerror, error.filename) from None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # causes can form a ring
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _raise_if_machine_fault(error: Exception) -> None:
    for cause in _chain(error):
        if isinstance(cause, OSError) and (cause.errno in _MACHINE or isinstance(cause, _OwnFileError)):
            raise OSError(cause.errno, cause.strerror, cause.filename) from None


def describe(error: BaseException) -> str:
    """An unexpected exception in one line, with where it arose."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    where = f", at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}: {error!s:.500}{where}"


def blame_input(name: str, location: str, error: Exception) -> InputError:
    """The error as the input's fault, unless it would befall any input: then it is raised."""
    _raise_if_machine_fault(error)
    if isinstance(error, UsageError | MissingExtraError):
        raise error
    # A dead link to the web is one input's fault, but a bucket out of reach would cost them all.
    if location.startswith(("s3://", "gs://")):
        for cause in _chain(error):
            if isinstance(cause, UnreachableError):
                raise cause
    if isinstance(error, InputError):
        detail = error.detail if error.name == name else ": ".join(filter(None, (error.name, error.detail)))
        return InputError(name, error.reason, detail)
    if isinstance(error, ShardkitError):
        return InputError(name, "refused by the recipe", str(error))
    return InputError(name, f"raised {type(error).__name__}", describe(error))


@contextmanager
def blame_recipe(doing: str) -> Iterator[None]:
    """For a recipe's code that works on no one input."""
    try:
        yield
    except (UsageError, MissingExtraError, UnreachableError, FailedError):
        raise
    except Exception as error:
        _raise_if_machine_fault(error)
        cause = str(error) if isinstance(error, ShardkitError) else describe(error)
        raise FailedError(f"the recipe failed while {doing}: {cause}") from error


@contextmanager
def explain_disk_errors(where: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Make room" if error.errno in _NO_SPACE else "Mend that"
        raise ShardkitError(
            f"cannot write {error.filename or where}: {error.strerror or error}. "
            f"{remedy} and run the same command again; finished work is kept"
        ) from error
