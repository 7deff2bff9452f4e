"""Keeps large values out of memory until they are needed."""

import os
import pickle
import tempfile
from contextlib import suppress
from typing import Any, Self

from shardkit.builders._sources.machine import temporary_files


class Spool:
    """Values in a temporary file that has no name, so that a killed worker leaves nothing behind."""

    def __enter__(self) -> Self:
        with temporary_files():
            self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # on a full disk, closing would fail once more
            self._file.close()

    def put(self, value: object) -> int:
        """ObjectStore a value, and return its place."""
        with temporary_files():
            place = self._file.seek(0, os.SEEK_END)
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        return place

    def get(self, place: int) -> Any:
        with temporary_files():
            self._file.seek(place)
            return pickle.load(self._file)
