"""`Dataset.table`."""

from collections.abc import Iterable, Sequence

import numpy as np

from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._storage import Storage
from shardkit._table.parquet import Arrow, arrow
from shardkit._table.sql import matching
from shardkit._table.table import Lines, RowTable


def listed_table(
    storage: Storage,
    manifest: Manifest,
    entries: Sequence[ShardEntry],
    rows: Iterable[tuple[Array, Array]],
    where: str | None,
    columns: Sequence[str] | None,
    every_source: bool,
) -> Arrow:
    """`rows` has, for each entry, stored rows of its shard and their numbers. The result is in the order of those."""
    # With the first shard of each split, columns get the names that they have in the whole table.
    splits = manifest.shards["split"]
    wanted = {*(entry.name for entry in entries), *(manifest.shards["name"][splits.index(s)] for s in set(splits))}
    surveyed = [entry for entry in storage.entries(manifest) if entry.name in wanted]
    places = {entry.name: place for place, entry in enumerate(surveyed)}
    with RowTable(storage, manifest, surveyed) as table:
        names = table.checked_names(columns)
        lines = (Lines(places[entry.name], *own) for entry, own in zip(entries, rows, strict=True))
        found = [own for own in matching(table, lines, where, every_source) if len(own.rows)]
        if not found:
            return table.schema(names).empty_table()
        result = arrow().concat_tables(table.read(own, names) for own in found)
    numbers = np.concatenate([own.rows for own in found])
    return result if (numbers[1:] > numbers[:-1]).all() else result.take(np.argsort(numbers))
