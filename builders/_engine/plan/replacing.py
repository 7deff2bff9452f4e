"""Which rows came from which input files: for `--replace`, and so that an append does not undo a `remove`.

A row's table names its input or its sources. Such a name starts with its file's name: "a.wav#2", "a.tar/b.jpg".
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest, table_file
from shardkit._format.selection import REMOVED, REPLACED
from shardkit._storage import Storage
from shardkit._table.parquet import TableFile
from shardkit._table.table import Lines, RowTable
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import CorpusSource, MediaSource


def file_name(source: Source) -> str:
    """The name of a source's file, without the "#2" of a corpus part or of a repeated table row."""
    is_part = isinstance(source, CorpusSource) and source.part[1] > 1
    is_repeat = isinstance(source, MediaSource) and source.repeat > 1
    return source.name.rpartition("#")[0] if is_part or is_repeat else source.name


def beginnings(name: str) -> Iterator[str]:
    """A name and its prefixes, one of which is its file's: "a.tar/b.jpg" and "a.tar"."""
    yield name
    yield from (name[: mark.start()] for mark in re.finditer("[/#:]", name))


def files_with_removed_rows(storage: Storage, manifest: Manifest) -> set[str]:
    if not manifest.removed:
        return set()
    names = TableFile(next(storage.read_tables([table_file(manifest.removed)]))).read(["source"])["source"]
    return {file for name in names.to_pylist() for file in beginnings(name)}


def check_traceable(storage: Storage, manifest: Manifest, inputs: Iterable[str]) -> None:
    """Refuse a dataset in which a changed input's old rows could stay unseen beside its new ones."""
    files = {own for name in inputs for own in (name, name.rpartition("#")[0])} - {""}
    for entry, _, names in _names(storage, manifest, storage.entries(manifest)):
        if any(files.isdisjoint(beginnings(name or "")) for name in set(names)):
            raise UsageError(
                f"--replace cannot tell which inputs the rows of {storage.where}/shards/{entry.name} came from, since "
                "their origins name no input file as `source`. Remove the old rows with `shardkit remove`, and append "
                "the new files under other names"
            )


def retired(
    storage: Storage, manifest: Manifest, shards: Sequence[int], files: Collection[str]
) -> tuple[Manifest, int, int]:
    """Mark as replaced the rows that came from these files, in the shards at these places.

    Returns the new manifest, the number of those rows, and how many of them also held parts of other files.
    """
    entries, rows, mixed = storage.entries(manifest), 0, 0
    for place, (entry, stored, names) in zip(
        shards, _names(storage, manifest, [entries[i] for i in shards]), strict=True
    ):
        is_changed = {name: any(file in files for file in beginnings(name or "")) for name in set(names)}
        hits, counts = np.array([is_changed[name] for name in names]), entry.counts
        old = np.unique(stored[hits])
        rows += int((counts[old] > 0).sum())
        mixed += int((counts[np.intersect1d(old, stored[~hits])] > 0).sum())
        counts[old] = np.where(counts[old] == REMOVED, REMOVED, REPLACED)
        entries[place] = entry.with_counts(counts)
    return storage.with_entries(manifest, entries), rows, mixed


def _names(
    storage: Storage, manifest: Manifest, entries: list[ShardEntry]
) -> Iterator[tuple[ShardEntry, Array, list[str | None]]]:
    """For each shard, the names of what its rows came from, each with its row."""
    with RowTable(storage, manifest, entries) as table:
        wanted = [name for name in ("input", "source") if name in table.types]
        for place, entry in enumerate(entries):
            rows = np.arange(entry.rows)
            columns, stored = table.read_by_source(Lines(place, rows, rows), wanted)
            found = zip(*(columns[name].to_pylist() for name in wanted), [None] * len(stored), strict=True)
            yield entry, stored, [next((str(name) for name in own if name is not None), None) for own in found]
