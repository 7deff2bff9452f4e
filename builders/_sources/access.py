"""Opens input files, and tells a bad file (InputError) from a failed disk, mount or service (MachineError)."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NoReturn

from shardkit._errors import MachineError, ShardkitError, raise_if_machine_fault
from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit._storage.errors import DeniedError, MissingObjectError
from shardkit._storage.objects import ObjectStore
from shardkit._storage.operations import BLOCK_BYTES

UNREADABLE = "cannot be read"
_BUSY_STATUSES = (429, 503)


@dataclass(eq=False)
class Accesses:
    """The locations that were opened, and the first fault of the machine that reading them met."""

    opened: set[str] = field(default_factory=set)
    fault: MachineError | None = None


_watchers: list[Accesses] = []


@contextmanager
def watch_accesses() -> Iterator[Accesses]:
    """Record what the block opens. At its end, raise any MachineError from a read, even one that was caught."""
    accesses = Accesses()
    _watchers.append(accesses)
    try:
        yield accesses
    except Exception:
        if accesses.fault is None:
            raise
    finally:
        _watchers.remove(accesses)
    if accesses.fault:
        raise accesses.fault


def open_location(name: str, location: str, size: int, ahead_bytes: int = BLOCK_BYTES) -> BinaryIO:
    """A seekable stream, whose errors are an InputError for the file `name` or a MachineError.

    ahead_bytes: the least that one request for a remote file asks for.
    """
    for accesses in _watchers:
        accesses.opened.add(location)
    try:
        stream = ObjectStore(location).open("", size, ahead_bytes) if is_url(location) else open(location, "rb")  # noqa: SIM115
    except OSError as error:
        _raise_explained(name, location, error)
    return io.BufferedReader(_Explaining(stream, name, location))


class _Explaining(io.RawIOBase):
    def __init__(self, stream: Any, name: str, location: str) -> None:
        self._stream, self._input, self.name = stream, name, location

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._stream.seek(offset, whence))

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(buffer))
        except (OSError, ShardkitError) as error:
            _raise_explained(self._input, self.name, error)

    def readall(self) -> bytes:
        try:
            return bytes(self._stream.read())
        except (OSError, ShardkitError) as error:
            _raise_explained(self._input, self.name, error)

    def close(self) -> None:
        self._stream.close()
        super().close()


def _raise_explained(name: str, location: str, error: OSError | ShardkitError) -> NoReturn:
    try:
        if isinstance(error, OSError):
            _check_mount(location, error)
        else:
            _check_service(location, error)
    except MachineError as fault:
        for accesses in _watchers:
            accesses.fault = accesses.fault or fault
        raise
    detail = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    # A plain cause keeps `error`, which has now been judged, out of the chain that raise_if_machine_fault follows.
    raise InputError(name, UNREADABLE, detail) from OSError(detail)


def _check_mount(location: str, error: OSError) -> None:
    error.filename = location
    raise_if_machine_fault(error, location)
    if error.errno == errno.ENOMEM:
        raise MemoryError(error.strerror)
    folder = os.path.dirname(os.path.realpath(location))
    try:
        with os.scandir(folder) as entries:
            is_lost = not any(entries)  # a mount point is empty once its file system has gone
    except PermissionError:
        is_lost = not os.path.exists(location)  # it was there when the inputs were found
    except OSError:
        is_lost = True
    if is_lost:
        raise MachineError(f"cannot read {location} ({error.strerror}), and its folder is gone, empty or closed to you")


def _check_service(location: str, error: ShardkitError) -> None:
    if location.lower().startswith("http"):  # one of many hosts may die, and then only its links are dead
        if isinstance(error, MachineError) and getattr(error, "status", 0) in _BUSY_STATUSES:
            raise error
    elif isinstance(error, MachineError):
        raise error
    elif isinstance(error, MissingObjectError):
        try:
            is_lost = next(ObjectStore(location.rpartition("/")[0]).list(), None) is None
        except MissingObjectError:
            is_lost = True
        except DeniedError:
            is_lost = False
        if is_lost:
            raise MachineError(f"{error}. Everything else in its folder has gone too")
