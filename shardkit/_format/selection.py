"""Which of its stored rows a dataset serves, and how often."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from shardkit._format.fields import Array

# The counts of rows that are stored and not served. Only a removed row is also never another row's negative.
REMOVED, NOT_SELECTED, REPLACED = 0, -1, -2
UNSERVED = {REMOVED: "removed", NOT_SELECTED: "not selected", REPLACED: "replaced"}
MAX_REPEATS = 1_000_000


@dataclass(frozen=True)
class Selection:
    """The stored rows whose count is not 1, and their counts. Rows are numbered through all of a manifest's shards."""

    rows: Array
    counts: Array

    @classmethod
    def of(cls, shards: Iterable[tuple[int, Array | None]]) -> Self:
        """From each shard's number of rows and their counts. None stands for all ones."""
        rows, counts, start = [np.empty(0, np.int64)], [np.empty(0, np.int32)], 0
        for size, own in shards:
            if own is not None:
                places = np.flatnonzero(own != 1)
                rows.append(places + start)
                counts.append(own[places].astype(np.int32))
            start += size
        return cls(np.concatenate(rows), np.concatenate(counts))

    def between(self, start: int, stop: int) -> "Selection":
        """The selection among the stored rows from `start` up to `stop`, numbered from `start`."""
        own = slice(*np.searchsorted(self.rows, [start, stop]))
        return Selection(self.rows[own] - start, self.counts[own])

    @property
    def has_removed(self) -> bool:
        return bool((self.counts == REMOVED).any())

    def all_counts(self, size: int) -> Array:
        counts = np.ones(size, np.int32)
        counts[self.rows] = self.counts
        return counts

    def served(self, size: int) -> int:
        """How many rows `size` stored rows give."""
        return size - len(self.rows) + int(np.maximum(self.counts, 0).sum(dtype=np.int64))

    def to_bytes(self) -> bytes:
        from numcodecs import zstd

        deltas = np.diff(self.rows, prepend=0).astype("<i8")
        return bytes(zstd.compress(deltas.tobytes() + self.counts.astype("<i4").tobytes(), 1))


@dataclass(frozen=True)
class StoredSelection:
    """A selection as its file has it, with the `deltas` from each of its rows to the next. It copies nothing."""

    deltas: Array
    counts: Array

    @classmethod
    def from_bytes(cls, data: bytes, stored_rows: int) -> Self:
        """Raises ValueError for what `Selection.to_bytes` cannot have given."""
        from numcodecs import zstd

        try:
            raw = zstd.decompress(data)
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        size = len(raw) // 12
        deltas, counts = np.frombuffer(raw, "<i8", size), np.frombuffer(raw, "<i4", offset=8 * size)
        in_order = size and deltas[0] >= 0 and deltas[1:].min(initial=1) > 0 and deltas.max() < stored_rows
        if not (in_order and deltas.sum() < stored_rows and len(counts) == size):
            raise ValueError("it names rows that the dataset lacks")
        if counts.min() < REPLACED or counts.max() > MAX_REPEATS:
            raise ValueError("a count is out of range")
        return cls(deltas, counts)

    def whole(self) -> Selection:
        return Selection(np.cumsum(self.deltas), self.counts.copy())

    def pieces(self, size: int) -> Iterator[Selection]:
        last = 0
        for start in range(0, len(self.deltas), size):
            rows = last + np.cumsum(self.deltas[start : start + size])
            last = rows[-1]
            yield Selection(rows, self.counts[start : start + size])
