"""Keeps large values out of memory until they are needed."""

import os
import pickle
import tempfile
from typing import Any, Self


class Spool:
    """Values in a temporary file that has no name, so that a killed worker leaves nothing behind."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def put(self, value: object) -> int:
        """Store a value, and return its place."""
        place = self._file.seek(0, os.SEEK_END)
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
        return place

    def get(self, place: int) -> Any:
        self._file.seek(place)
        return pickle.load(self._file)
