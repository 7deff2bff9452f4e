"""Writes that survive a crash."""

import json
import os
import uuid
from pathlib import Path
from typing import Any


def json_bytes(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def temporary_name(path: Path) -> Path:
    """A hidden sibling. Whatever a crash leaves behind matches ".*.partial"."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")


def write_atomically(path: Path, data: bytes, *, exclusive: bool = False) -> None:
    """The file appears whole or not at all. With `exclusive`, an existing one raises FileExistsError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(path)
    try:
        temporary.write_bytes(data)
        sync(temporary)
        if not (exclusive and _link(temporary, path)):
            temporary.replace(path)
        sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError:  # some mounted buckets have no hard links
        if target.exists():
            raise FileExistsError(target) from None
        return False
    return True
