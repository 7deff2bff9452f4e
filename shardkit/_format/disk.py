"""Writes that survive a crash."""

import errno
import json
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardkit._errors import UsageError

# gcsfuse answers EMFILE when it is asked to rename a folder.
_UNSUPPORTED = (errno.EMFILE, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV)


def json_bytes(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (error.errno in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP) and path.is_dir()):
            raise
    finally:
        os.close(descriptor)


def temporary_name(path: Path) -> Path:
    """A hidden sibling. Whatever a crash leaves behind matches ".*.partial"."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder. Where folders cannot be renamed, their files are, so the target appears in steps."""
    try:
        source.replace(target)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        if source.is_dir():
            target.mkdir()
            for child in sorted(source.iterdir(), key=lambda child: child.name == "zarr.json"):
                move(child, target / child.name)
            sync(target)
        elif error.errno in (errno.ENOSYS, errno.EOPNOTSUPP):
            raise _mounted_bucket(target.parent, "rename a file") from None
        else:
            raise


def check_file_system(folder: Path, where: str) -> None:
    """Refuse one that cannot rename or append, before work is spent. Other faults show when they matter."""
    first, second = temporary_name(folder / "probe"), temporary_name(folder / "probe")
    action, refusal = "", None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        first.write_bytes(b"1")
        action = "rename a file"
        first.replace(second)
        action = "append to a file"
        with open(second, "ab") as file:
            file.write(b"2")
    except OSError as error:
        if action and error.errno in (errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM):
            refusal = _mounted_bucket(where, action)
    for path in (first, second):
        with suppress(OSError):
            path.unlink()
    if refusal:
        with suppress(OSError):
            folder.rmdir()
        raise refusal


def _mounted_bucket(where: Path | str, action: str) -> UsageError:
    return UsageError(
        f"the file system of {where} cannot {action}, as a bucket mounted with Mountpoint cannot. "
        "Build to the bucket's s3:// or gs:// address, or write to a local disk and copy the dataset"
    )


def write_atomically(path: Path, data: bytes, *, exclusive: bool = False) -> None:
    """The file appears whole or not at all. With `exclusive`, an existing one raises FileExistsError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(path)
    try:
        temporary.write_bytes(data)
        sync(temporary)
        if not (exclusive and _link(temporary, path)):
            move(temporary, path)
        sync(path.parent)
    finally:
        with suppress(OSError):  # it must not hide an error from above
            temporary.unlink()


def _link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError:  # some mounted buckets have no hard links
        if target.exists():
            raise FileExistsError(target) from None
        return False
    return True
