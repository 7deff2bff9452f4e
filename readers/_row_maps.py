"""Where the rows of a dataset lie among the stored rows of its split, once rows are left out, repeated or reordered."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from xxhash import xxh3_64

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._format.selection import Selection, StoredSelection
from shardkit._storage import Storage

_PIECE = 16384  # rows that are worked on at a time, so that only the list itself grows with a selection
_FEW_GAPS = 65536  # a search among this many stays in the processor's cache


class WithGaps:
    """Serves every stored row in order, but for a few `gaps`. Only the gaps take memory."""

    def __init__(self, gaps: Array) -> None:
        self._gaps, self._rows_before_gaps = gaps, gaps - np.arange(len(gaps))

    def stored(self, rows: Array) -> Array:
        return rows + np.searchsorted(self._rows_before_gaps, rows, "right")

    def before(self, stored: Array) -> Array:
        return stored - np.searchsorted(self._gaps, stored)

    def in_stored_order(self, places: Array) -> Array:
        return places


class ListedRows:
    """Serves the listed stored rows, in any order and with any repeats.

    A list that is out of order gets an index only when buckets, the windowed order or the table ask for one.
    """

    def __init__(self, listed: Array) -> None:
        self.listed, self._is_asked = listed, False
        self._is_sorted = all((listed[1:][piece] >= listed[:-1][piece]).all() for piece in _pieces(len(listed)))

    @cached_property
    def _order(self) -> Array:
        return np.argsort(self.listed, kind="stable").astype(_row_type(len(self.listed)))

    @cached_property
    def _sorted(self) -> Array:
        return self.listed if self._is_sorted else np.sort(self.listed)

    def stored(self, rows: Array) -> Array:
        return self.listed[rows].astype(np.int64)

    def before(self, stored: Array) -> Array:
        """`stored` must rise. The first answer, which is all that most orders need, is counted without sorting."""
        is_first, self._is_asked = not self._is_asked, True
        if is_first and not self._is_sorted:
            counts = np.zeros(len(stored) + 1, np.int64)
            for piece in _pieces(len(self.listed)):
                counts += np.bincount(np.searchsorted(stored, self.listed[piece], "right"), minlength=len(counts))
            return np.cumsum(counts[:-1])
        # In the list's own type, or NumPy would convert the whole list for each search.
        return np.searchsorted(self._sorted, np.minimum(stored, int(self._sorted[-1]) + 1).astype(self.listed.dtype))

    def in_stored_order(self, places: Array) -> Array:
        return places if self._is_sorted else self._order[places].astype(np.int64)


def _pieces(size: int) -> Iterator[slice]:
    return (slice(start, start + _PIECE) for start in range(0, size, _PIECE))


def _row_type(rows: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if rows < 2**31 - 1 else np.int64)


def row_map_of(storage: Storage, manifest: Manifest, shards: Array, selected: Array | None) -> WithGaps | ListedRows:
    """The map of one split, whose `shards` are named by their place in the manifest. `selected` are its stored rows
    to serve, in place of those that the manifest gives."""
    shard_rows = np.array(manifest.shards["rows"])
    if selected is None:
        return _stored_row_map(storage.stored_selection(manifest), shard_rows, shards)
    if selected.max() >= shard_rows[shards].sum():
        raise ShardkitError(f"version {manifest.version} of {storage.where} lacks some of the selected rows")
    return ListedRows(selected)


def _stored_row_map(stored: StoredSelection, shard_rows: Array, shards: Array) -> WithGaps | ListedRows:
    size, pieces = int(shard_rows[shards].sum()), partial(_in_split, stored, shard_rows, shards)
    served, has_repeats = size, False
    for piece in pieces():
        served, has_repeats = piece.served(served), has_repeats or piece.counts.max() > 0
    if not has_repeats and size - served <= max(_FEW_GAPS, size // 32):
        return WithGaps(np.concatenate([np.empty(0, np.int64), *(piece.rows for piece in pieces())]))
    listed, at, first = np.empty(served, _row_type(size)), 0, 0
    for piece in chain(pieces(), [Selection.of(())]):  # the last is for the rows after all that are named
        end = int(piece.rows[-1]) + 1 if len(piece.rows) else size
        for start in range(first, end, _PIECE):
            stop = min(start + _PIECE, end)
            counts = piece.between(start, stop).all_counts(stop - start)
            own = np.repeat(np.arange(start, stop), np.maximum(counts, 0))
            listed[at : (at := at + len(own))] = own
        first = end
    return ListedRows(listed)


def _in_split(stored: StoredSelection, shard_rows: Array, shards: Array) -> Iterator[Selection]:
    """The pieces of a selection that name rows of these shards, numbered through these shards alone."""
    is_own = np.zeros(len(shard_rows), bool)
    is_own[shards] = True
    ends, in_other_splits = np.cumsum(shard_rows), np.cumsum(np.where(is_own, 0, shard_rows))
    for piece in stored.pieces(_PIECE):
        places = np.searchsorted(ends, piece.rows, "right")
        if (own := is_own[places]).any():
            yield Selection((piece.rows - in_other_splits[places])[own], piece.counts[own])


def selected_rows(rows: Any, size: int, stored: Callable[[Array], Array], stored_size: int) -> Array:
    """The stored rows for what a user hands to `select`, in a dataset of `size` rows that `stored` finds."""
    advice = "give whole numbers such as table['row'], or a bool for each row"
    try:
        numbers = np.asarray(rows)
    except (ValueError, TypeError):
        numbers = np.asarray(None)
    is_mask = numbers.dtype == bool and numbers.shape == (size,)
    if numbers.shape == (0,) or (is_mask and not numbers.any()):
        raise UsageError("select was given no rows, and a dataset needs at least one")
    if not is_mask and (numbers.ndim != 1 or numbers.dtype.kind not in "iu"):
        raise UsageError(f"select cannot take {rows!r:.80}; {advice}")
    for number in () if is_mask else (int(numbers.min()), int(numbers.max())):
        if not -size <= number < size:
            raise UsageError(f"there is no row {number} to select; they run from 0 to {size - 1}")
    listed, at = np.empty(np.count_nonzero(numbers) if is_mask else len(numbers), _row_type(stored_size)), 0
    for piece in _pieces(len(numbers)):
        own = np.flatnonzero(numbers[piece]) + piece.start if is_mask else numbers[piece].astype(np.int64) % size
        listed[at : (at := at + len(own))] = stored(own)
    return listed


def refuse_leaving_out(where: str, listed: Array, size: int, stored: Callable[[Array], Array]) -> None:
    """For a dataset whose views show other rows."""
    is_listed = np.zeros(int(listed.max()) + 2, bool)
    for piece in _pieces(len(listed)):
        is_listed[listed[piece]] = True
    served = (stored(np.arange(*piece.indices(size))) for piece in _pieces(size))
    if not all(is_listed.take(rows, mode="clip").all() for rows in served):
        raise UsageError(
            f"the views of {where} hold data of other rows, so the rows that are left out would still be shown. "
            "Use `shardkit select`, which draws new views or, to accept that, keep_views=True"
        )


def selection_key(listed: Array) -> str:
    """A hash of the rows that `select` chose, in their order."""
    digest = xxh3_64()
    for piece in _pieces(len(listed)):
        digest.update(listed[piece].astype("<i8").data)
    return digest.hexdigest()
