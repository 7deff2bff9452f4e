"""A unit's scratch folder: the rows that workers put there, and a journal from which a killed build resumes."""

import errno
import os
import pickle
import struct
import uuid
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest

from shardkit._extras import require
from shardkit._format.fields import Array
from shardkit.builders._faults import own_files

_HEADER = struct.Struct("<QQ")  # a journal record's size and checksum
_PROCESS = uuid.uuid4().hex[:12]


@dataclass(frozen=True, slots=True)
class Chunk:
    """The place of one pickled value in a spool file: a RowBlock (it has `row_bytes`), pieces, or table cells."""

    file: str
    offset: int
    size: int
    checksum: int
    split: str
    row_bytes: Array | None


def spool(folder: Path, value: object, split: str, row_bytes: Array | None = None) -> Chunk:
    """Add a value to this process's file."""
    try:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):  # a class from the user's script
        data = require("cloudpickle", "build").dumps(value)
    name = f"spool-{_PROCESS}-{os.getpid()}"
    with own_files(), open(folder / name, "ab") as file:
        offset = file.tell()
        file.write(data)
    return Chunk(name, offset, len(data), xxh3_64_intdigest(data), split, row_bytes)


def _read(folder: Path, chunk: Chunk) -> bytes | None:
    with suppress(FileNotFoundError), open(folder / chunk.file, "rb") as file:
        file.seek(chunk.offset)
        data = file.read(chunk.size)
        if xxh3_64_intdigest(data) == chunk.checksum:
            return data
    return None


def unspool(folder: Path, chunk: Chunk) -> Any:
    with own_files():
        data = _read(folder, chunk)
        if data is None:
            raise OSError(errno.EIO, "it changed during the build", str(folder / chunk.file))
    return pickle.loads(data)


class Journal:
    """The results of a unit's finished calls, in the order in which they came.

    Nothing is synced, which keeps it cheap. Instead, a record is used only if its checksum is right, and so are
    those of its chunks and of all earlier records.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._path = folder, folder / "journal"
        self._path.touch()
        self.results: dict[Hashable, Any] = {}
        os.truncate(self._path, max(self._replay(), default=0))

    def _replay(self) -> Iterator[int]:
        """Load the intact records, and yield where each ends."""
        data, end = self._path.read_bytes(), 0
        while end + _HEADER.size <= len(data):
            size, checksum = _HEADER.unpack_from(data, end)
            record = data[end + _HEADER.size : end + _HEADER.size + size]
            if xxh3_64_intdigest(record) != checksum:
                return
            try:
                key, result = pickle.loads(record)
            except (ImportError, AttributeError):  # another release wrote it
                return
            chunks = (*getattr(result, "chunks", ()), *getattr(result, "cells", ()))
            if not all(_read(self._folder, chunk) for chunk in chunks):
                return
            self.results[key] = result
            end += _HEADER.size + size
            yield end

    def add(self, key: Hashable, result: Any) -> None:
        record = pickle.dumps((key, result), pickle.HIGHEST_PROTOCOL)
        with open(self._path, "ab") as file:
            file.write(_HEADER.pack(len(record), xxh3_64_intdigest(record)) + record)
        self.results[key] = result

    def clear(self) -> None:
        self.results.clear()
        os.truncate(self._path, 0)
