"""A dataset's rows by length: from the manifest's counts, or measured in the shards' records."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.array_file import gather_bytes
from shardkit._format.fields import Array
from shardkit._format.length_bins import MAX_LENGTHS
from shardkit._format.length_counts import decode_counts
from shardkit._format.reading import ShardReader
from shardkit._format.sequences import Sequences, sequences_of
from shardkit.readers._derived import check_is_readable

if TYPE_CHECKING:
    from shardkit.readers._dataset import Dataset

_PIECE, _PIECE_BYTES = 32768, 1 << 24  # of the records that are looked at together
_CLASS_BITS = 7  # measured lengths fall into 64 classes for each doubling
_CLASSES = 32 << _CLASS_BITS


class Classes(NamedTuple):
    """Groups of rows of similar length, as parallel arrays. None is empty.

    shortest: no row is shorter. longest: of each field that is packed. to_row: finds the n-th row of all the classes.
    """

    counts: Array
    shortest: Array
    longest: Mapping[str, Array]
    to_row: Callable[[Array], Array]


def checked_sequences(dataset: "Dataset") -> Sequences:
    found, where = sequences_of(dataset._manifest.schema, dataset._followed), dataset._files.where
    if found is None or found.name not in dataset._layout:
        raise UsageError(
            f"{where} has no sequences to pack. That needs the recipe chat, lm without full_sentences, or a ragged "
            "row field of a Writer or a custom recipe"
        )
    return found


def lengths_of(dataset: "Dataset") -> Array:
    sequences, lengths = checked_sequences(dataset), np.empty(len(dataset), np.int32)
    for rows, found in _measured(dataset, {sequences.name: sequences.lengths}):
        lengths[rows] = found[sequences.name]
    return lengths


def shard_counts(dataset: "Dataset") -> Iterator[Array]:
    """For each shard, its rows in each length bin."""
    lengths = dataset._manifest.shards["lengths"]
    for shard, first in zip(dataset._shards.tolist(), dataset._stored_starts.tolist(), strict=True):
        edges = first + np.concatenate([[0], np.cumsum(decode_counts(lengths[shard]))])
        yield np.diff(dataset._row_map.before(edges))


def row_finder(dataset: "Dataset", firsts: Array, sizes: Array) -> Callable[[Array], Array]:
    """Finds the n-th row of some runs of rows, which start at these places in the stored order."""
    ends = np.cumsum(sizes)
    shifts = firsts - (ends - sizes)
    return lambda places: dataset._row_map.in_stored_order(places + shifts[np.searchsorted(ends, places, "right")])


def counted_classes(dataset: "Dataset") -> Classes:
    """The length bins, of a dataset with a ragged field. Shards are sorted by length, so a bin is one run in each."""
    runs, first = [], 0
    for counts in shard_counts(dataset):
        bins = np.flatnonzero(counts)
        runs.append(np.stack([bins, counts[bins], first + np.cumsum(counts[bins]) - counts[bins]]))
        first += int(counts.sum())
    joined = np.concatenate(runs, 1)
    bins, sizes, firsts = joined[:, np.argsort(joined[0], kind="stable")]
    (used, starts), widths = np.unique(bins, return_index=True), dataset._manifest.widths
    longest = {name: np.array([widths[name].get(str(n), 0) for n in used.tolist()]) for name in _ragged(dataset)}
    shortest = np.append(0, MAX_LENGTHS + 1)[used]
    return Classes(np.add.reduceat(sizes, starts), shortest, longest, row_finder(dataset, firsts, sizes))


def measured_classes(dataset: "Dataset", sequences: Sequences) -> Classes:
    """It keeps 4 bytes a row, and needs 2 more meanwhile."""
    keys = {name: name for name in _ragged(dataset)} | {sequences.name: sequences.lengths}
    classes, counts = np.empty(len(dataset), np.uint16), np.zeros(_CLASSES, np.int64)
    longest = {name: np.zeros(_CLASSES, np.int64) for name in keys}
    for rows, found in _measured(dataset, keys):
        shifts = np.maximum(np.frexp(found[sequences.name].astype(np.float32))[1] - _CLASS_BITS, 0)
        classes[rows] = own = (shifts << _CLASS_BITS) + (found[sequences.name] >> shifts)
        counts += np.bincount(own, minlength=_CLASSES)
        for name, lengths in found.items():
            np.maximum.at(longest[name], own, lengths)
    listed, ends = np.empty(len(dataset), np.min_scalar_type(len(dataset))), np.cumsum(counts) - counts
    for first in range(0, len(dataset), _PIECE):  # a counting sort
        own = classes[first : first + _PIECE]
        more = np.bincount(own, minlength=_CLASSES)
        places = np.repeat(ends + more - np.cumsum(more), more) + np.arange(len(own))
        listed[places], ends = first + np.argsort(own, kind="stable"), ends + more
    longest = {name: lengths[counts > 0] for name, lengths in longest.items()}
    return Classes(counts[counts > 0], longest[sequences.name], longest, lambda places: listed[places].astype(np.int64))


def _ragged(dataset: "Dataset") -> list[str]:
    return [field.name for field in dataset._manifest.schema.padded if field.name in dataset._layout]


def _measured(dataset: "Dataset", fields: Mapping[str, str]) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Some rows at a time, with the longest that each name is in any view. `fields` says whose record holds that."""
    check_is_readable(dataset, "pack", "lengths")
    opened, schema = dataset._opener(dataset._manifest, True, None), dataset._manifest.schema
    step = max(1, min(_PIECE // schema.views, _PIECE_BYTES // schema.fixed_bytes))
    try:
        for place, (start, stop) in enumerate(pairwise(dataset._starts.tolist())):
            with opened.hold(shard := dataset._shards[place : place + 1]):
                for first in range(start, stop, step):
                    rows = dataset._row_map.in_stored_order(np.arange(first, min(first + step, stop)))
                    within = dataset._row_map.stored(rows) - dataset._stored_starts[place]
                    yield rows, {name: _lengths(dataset, opened.reader, shard, within, fields[name]) for name in fields}
            opened.reader.close()
    finally:
        opened.close()


def _lengths(dataset: "Dataset", reader: ShardReader, shard: Array, rows: Array, name: str) -> Array:
    """A record may hold all of a row's tokens. So only the number is read, unless it looks damaged. The record's
    checksum is tested in any case when its row is served."""
    field = reader.schema.fields[name]
    level, views = reader.schema.levels[field.per], reader.schema.views if field.per == "view" else 1
    column, indices = level.columns[name], (rows[:, None] * views + np.arange(views)).ravel()
    offset, dtype = (column.offset + 16, np.dtype("<u8")) if field.ragged else (column.offset, field.dtype)
    offsets = indices * level.records.item_bytes + offset
    found = reader.files[level.records.name].locate(shard.repeat(len(indices)), offsets, dtype.itemsize)
    lengths = None if found is None else gather_bytes(found[0], dtype.itemsize).view(dtype)
    if lengths is None or lengths.max() > dataset._widths.get(name, np.iinfo(dtype).max):
        records = reader.records(field.per, shard.repeat(len(indices)), indices)
        lengths = records.numbers(column)[:, 2] if field.ragged else records.inline(column)
    return np.asarray(lengths.reshape(-1, views).max(1).astype(np.int64))
