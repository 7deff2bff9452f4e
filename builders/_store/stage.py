"""The finished pieces of a transaction's work, which a later run of the same command does not repeat."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from shardkit._errors import UsageError
from shardkit._storage import Storage
from shardkit._storage.base import CHANGES_FOLDER
from shardkit.builders._store.ledger import compress_json, decompress_json


class Stage:
    """A folder with a result for each piece of work, as JSON data by key.

    A stage in CHANGES_FOLDER outlasts other changes. Its keys are digests of shards, and each result lists the `files`
    that a sweep must keep for it.
    """

    def __init__(self, storage: Storage, folder: str) -> None:
        self._storage, self.folder = storage, folder

    def save(self, key: object, result: Any) -> None:
        self._storage.write(self._file(key), compress_json(result))

    def finished(self) -> set[str]:
        return {name for name in self._storage.names(f"{self.folder}/units") if name[:1] != "."}

    def results(self, keys: Iterable[object]) -> Iterator[Any]:
        files = list(map(self._file, keys))
        for some in (files[start : start + 64] for start in range(0, len(files), 64)):
            for file, data in zip(some, self._storage.read_each(some), strict=True):
                yield decompress_json(data, f"{self._storage.where}/{file}")

    def forget(self, keys: Iterable[object]) -> None:
        self._storage.remove(map(self._file, keys))

    def _file(self, key: object) -> str:
        return f"{self.folder}/units/{key}"


def parse_part(part: str | None) -> tuple[int, int] | None:
    """The part's index and the count. Schedulers count from 0 or from 1, so N/N is another name for 0/N."""
    if part is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(part))
    if not match or not int(match[1]) <= int(match[2]) > 0:
        raise UsageError(f"part is {part!r}; give I/N, with I from 0 to N-1 or from 1 to N")
    return int(match[1]) % int(match[2]), int(match[2])


def waiting_stages(storage: Storage) -> list[Stage]:
    return [Stage(storage, f"{CHANGES_FOLDER}/{name}") for name in sorted(storage.names(CHANGES_FOLDER))]
