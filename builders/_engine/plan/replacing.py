"""`--replace`: which inputs must be built again with the changed ones, and which old rows then give way."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._format.selection import NOT_SELECTED, REMOVED, REPLACED
from shardkit._storage import Storage
from shardkit._table.table import RowTable
from shardkit._terminal import first_few
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import CorpusSource, MediaSource
from shardkit.builders._store.removed import beginnings, input_names, without_number


def file_name(source: Source) -> str:
    """The name of a source's file, without the "#2" of a corpus part or of a repeated table row."""
    is_part = isinstance(source, CorpusSource) and source.part[1] > 1
    is_repeat = isinstance(source, MediaSource) and source.repeat > 1
    return source.name.rpartition("#")[0] if is_part or is_repeat else source.name


def sharing_rows(
    storage: Storage, manifest: Manifest, inputs: Iterable[str], changed: set[str], available: Collection[str]
) -> set[str]:
    """The files that are joined by packed rows, however indirectly, to one that has `changed`, with those.

    inputs: the names in the ledger. available: the files that could be built again.
    """
    known, neighbours, left_out = set(map(without_number, inputs)), dict[str, set[str]](), set[str]()
    with RowTable(storage, manifest, storage.entries(manifest)) as table:
        for place, entry in enumerate(table.entries):
            names, stored = input_names(table, place)
            files = {name: max(known.intersection(beginnings(name)), key=len, default="") for name in set(names)}
            if not all(files.values()):
                raise UsageError(
                    f"--replace cannot tell which inputs the rows of {storage.where}/shards/{entry.name} came from, "
                    "since their origins name no input file as `source`. Build it again with --overwrite"
                )
            counts = entry.counts[stored]
            left_out.update(files[names[line]] for line in np.flatnonzero(counts == NOT_SELECTED).tolist())
            for line in np.flatnonzero((stored[1:] == stored[:-1]) & (counts[1:] > 0)).tolist():
                if (first := files[names[line]]) != (second := files[names[line + 1]]):
                    neighbours.setdefault(first, set()).add(second)
                    neighbours.setdefault(second, set()).add(first)
    joined, waiting = set[str](), changed & neighbours.keys()
    while waiting:
        joined |= waiting
        waiting = set().union(*map(neighbours.__getitem__, waiting)) - joined
    if lacking := sorted(file for file in joined - changed if file not in available or file in left_out):
        (listed,) = first_few(lacking, "other inputs")
        raise UsageError(
            f"the changed inputs of {storage.where} share rows with {listed}. Those must be built again too, but this "
            "command does not name them, or some of their rows were removed or not selected. Name them all, or build "
            "a new dataset"
        )
    return joined


def retired(
    storage: Storage, manifest: Manifest, files: Mapping[int, Collection[str]]
) -> tuple[list[ShardEntry], set[int], int]:
    """Mark as replaced the rows that came from these files, which are given by the place of a shard.

    Returns all the entries, the places of those that changed, and the number of those rows.
    """
    entries, changed, rows = storage.entries(manifest), set[int](), 0
    with RowTable(storage, manifest, [entries[place] for place in files]) as table:
        for index, (place, own) in enumerate(files.items()):
            names, stored = input_names(table, index)
            is_changed = {name: any(file in own for file in beginnings(name)) for name in set(names)}
            counts: Array = entries[place].counts
            old = np.unique(stored[np.array([is_changed[name] for name in names])])
            rows += (served := int((counts[old] > 0).sum()))
            changed |= {place} if served else set()
            counts[old] = np.where(counts[old] == REMOVED, REMOVED, REPLACED)
            entries[place] = entries[place].with_counts(counts)
    return entries, changed, rows
