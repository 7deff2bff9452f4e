"""Keeps faults of the machine out of InputErrors, which recipes are free to catch and pass over."""

import gc
import mmap
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from shardkit._errors import MachineError, ShardkitError, raise_if_machine_fault
from shardkit._failures import is_out_of_memory

_NO_MEMORY = re.compile(r"out of memory when|Allocation error : not enough memory")  # Pillow's words, and zstd's
_RUST_ERRNO = re.compile(r"\(os error (\d+)\)$")  # as safetensors and the hub's downloader end their messages


class OutOfMemoryError(ShardkitError, MemoryError):
    """Other work may have taken the memory, so the input is not yet to blame."""


def raise_if_not_the_input(error: BaseException, name: str) -> None:
    """Raise if the machine or a lack of memory caused `error`. Call it before blaming the file `name`."""
    if number := _RUST_ERRNO.search(str(error)):
        error = OSError(int(number[1]), os.strerror(int(number[1])), name)
    raise_if_machine_fault(error, name)
    if is_out_of_memory(error) or _NO_MEMORY.search(str(error)):
        raise OutOfMemoryError(f"memory ran out while reading {name}; free some, or use fewer --workers") from error


def can_allocate(size: int) -> bool:
    """Whether the system would grant this many bytes now. The test uses no real memory."""
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True


@contextmanager
def without_collections() -> Iterator[None]:
    """Wrap work that makes millions of objects. They would set off many full collections, which find nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def temporary_files() -> Iterator[None]:
    """Wrap the use of a temporary file, so that an OSError is a MachineError and no input is blamed."""
    try:
        yield
    except OSError as error:
        raise MachineError(
            f"cannot use a temporary file in {tempfile.tempdir or 'any folder'} (set by TMPDIR): "
            f"{error.strerror or error}. Make room there, or name another folder"
        ) from None
