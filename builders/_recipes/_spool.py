"""Keeps large values out of memory until they are needed."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

from shardkit.builders import MachineError

T = TypeVar("T")


class Spool:
    """Values in a temporary file that has no name, so that a killed worker leaves nothing behind."""

    def __enter__(self) -> Self:
        with _temporary_files():
            self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # on a full disk, closing would fail once more
            self._file.close()

    def put(self, value: object) -> int:
        """Store a value, and return its place."""
        with _temporary_files():
            place = self._file.seek(0, os.SEEK_END)
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        return place

    def get(self, place: int) -> Any:
        with _temporary_files():
            self._file.seek(place)
            return pickle.load(self._file)

    def tee(self, values: Iterable[T]) -> tuple[Iterator[T], Iterator[T]]:
        """The values twice. Read all of the first iterator, which stores them, before the second."""
        places: list[int] = []

        def stored() -> Iterator[T]:
            for value in values:
                places.append(self.put(value))
                yield value

        return stored(), map(self.get, places)


@contextmanager
def _temporary_files() -> Iterator[None]:
    """No input is to blame for an error of the temporary folder."""
    try:
        yield
    except OSError as error:
        where, cause = tempfile.tempdir or "any folder", error.strerror or error
        raise MachineError(
            f"cannot use a temporary file in {where} (set by TMPDIR): {cause}. Make room there, or name another folder"
        ) from None
