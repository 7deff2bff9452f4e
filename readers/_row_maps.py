"""Where the rows of a dataset lie among the stored rows of its split, once rows are left out, repeated or reordered."""

from functools import cached_property
from typing import Any

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._format.selection import Selection

_FEW_GAPS = 65536  # a search among this many stays in the processor's cache


class RowMap:
    """Maps a dataset's row numbers to stored rows. This base class serves every stored row once, in order."""

    def stored(self, rows: Array) -> Array:
        return rows

    def before(self, stored: Array) -> Array:
        """How many rows lie before each of these stored rows."""
        return stored

    def in_stored_order(self, places: Array) -> Array:
        """The rows that have these places when all are sorted by where they lie."""
        return places


class _WithGaps(RowMap):
    """Serves every stored row in order, but for a few `gaps`. Only the gaps take memory."""

    def __init__(self, gaps: Array) -> None:
        self._gaps, self._rows_before_gaps = gaps, gaps - np.arange(len(gaps))

    def stored(self, rows: Array) -> Array:
        return rows + np.searchsorted(self._rows_before_gaps, rows, "right")

    def before(self, stored: Array) -> Array:
        return stored - np.searchsorted(self._gaps, stored)


class ListedRows(RowMap):
    """Serves the listed stored rows, in any order and with any repeats."""

    def __init__(self, stored: Array) -> None:
        self.listed: Array = stored.astype(np.int32 if stored.max(initial=0) < 2**31 - 1 else np.int64)

    @cached_property
    def _order(self) -> Array | None:
        return None if (self.listed[1:] >= self.listed[:-1]).all() else np.argsort(self.listed, kind="stable")

    @cached_property
    def _sorted(self) -> Array:
        return self.listed if self._order is None else self.listed[self._order]

    def stored(self, rows: Array) -> Array:
        return self.listed[rows].astype(np.int64)

    def before(self, stored: Array) -> Array:
        # In the list's own type, or NumPy would convert the whole list for each search.
        return np.searchsorted(self._sorted, np.minimum(stored, int(self._sorted[-1]) + 1).astype(self.listed.dtype))

    def in_stored_order(self, places: Array) -> Array:
        return places if self._order is None else self._order[places]


def stored_row_map(selection: Selection, shard_rows: Array, shards: Array) -> RowMap:
    """The map of one split. `shards` are its places in the manifest, and `shard_rows` counts every shard's rows."""
    size = int(shard_rows[shards].sum())
    if len(selection.rows) and len(shards) < len(shard_rows):
        is_own = np.zeros(len(shard_rows), bool)
        is_own[shards] = True
        places = np.searchsorted(np.cumsum(shard_rows), selection.rows, "right")
        in_other_splits = np.cumsum(np.where(is_own, 0, shard_rows))
        own = is_own[places]
        selection = Selection((selection.rows - in_other_splits[places])[own], selection.counts[own])
    if not len(selection.rows):
        return RowMap()
    if selection.counts.max() < 1 and len(selection.rows) <= max(_FEW_GAPS, size // 32):
        return _WithGaps(selection.rows)
    return ListedRows(np.repeat(np.arange(size), np.maximum(selection.all_counts(size), 0)))


def checked_rows(rows: Any, size: int) -> Array:
    """What a user hands to `select`, as row numbers from 0."""
    advice = "give whole numbers such as table['row'], or a bool for each row"
    try:
        numbers = np.asarray(rows)
    except (ValueError, TypeError):
        numbers = np.asarray(None)
    if numbers.dtype == bool and numbers.shape == (size,):
        numbers = np.flatnonzero(numbers)
    if numbers.shape == (0,):
        raise UsageError("select was given no rows, and a dataset needs at least one")
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        raise UsageError(f"select cannot take {rows!r:.80}; {advice}")
    for number in (int(numbers.min()), int(numbers.max())):
        if not -size <= number < size:
            raise UsageError(f"there is no row {number} to select; they run from 0 to {size - 1}")
    return numbers.astype(np.int64) % size
