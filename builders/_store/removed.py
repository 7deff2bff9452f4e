"""How a dataset knows what was removed from it, so that no append or merge brings it back.

A row's table names its input or its sources. Such a name starts with its file's name: "a.wav#2", "a.tar/b.jpg".
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np

from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._format.inventory import compressed_file, table_file
from shardkit._format.manifest import Manifest
from shardkit._format.selection import REMOVED
from shardkit._storage import Storage
from shardkit._table.columns import Columns
from shardkit._table.parquet import TableFile, to_parquet
from shardkit._table.table import RowTable
from shardkit.builders._store.ledger import compress_json, decompress_json, name_hash, search_ledger

_BEFORE_LAST_MARK = re.compile("(.*)[/#:]", re.DOTALL)


@dataclass(frozen=True)
class RowIds:
    """A set of rows. For the key in their ids, `bits` has a number with a bit set for each one's place."""

    bits: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, storage: Storage, rows: Iterable[tuple[ShardEntry, Array | slice]]) -> "RowIds":
        """From shards, each with an index of some of its stored rows."""
        bits = dict[str, int]()
        for entry, which in rows:
            marks = np.packbits(np.bincount(storage.birth_places(entry)[which]), bitorder="little")
            bits[entry.birth[0]] = bits.get(entry.birth[0], 0) | int.from_bytes(marks.tobytes(), "little")
        return cls(bits)

    @classmethod
    def removed_in(cls, storage: Storage, entries: Iterable[ShardEntry]) -> "RowIds":
        return cls.of(storage, ((entry, entry.counts == REMOVED) for entry in entries if entry.selection.has_removed))

    def __or__(self, other: "RowIds") -> "RowIds":
        return RowIds(self.bits | {key: own | self.bits.get(key, 0) for key, own in other.bits.items()})

    def __bool__(self) -> bool:
        return bool(self.bits)

    def has(self, storage: Storage, entry: ShardEntry) -> Array:
        """For each stored row of a shard, whether it is one of these."""
        if not (own := self.bits.get(entry.birth[0])):
            return np.zeros(entry.rows, bool)
        marks = np.frombuffer(own.to_bytes((own.bit_length() + 7) // 8, "little"), np.uint8)
        return np.isin(storage.birth_places(entry), np.flatnonzero(np.unpackbits(marks, bitorder="little")))

    def mark_removed(self, storage: Storage, entries: list[ShardEntry]) -> bool:
        """Mark these rows as removed in `entries`. True if there is any."""
        is_hit = False
        for place, entry in enumerate(entries):
            if (gone := self.has(storage, entry)).any():
                entries[place], is_hit = entry.with_counts(np.where(gone, REMOVED, entry.counts)), True
        return is_hit


@dataclass(frozen=True)
class Removed:
    """The files that lost a row.

    contents: the hashes of their media or records. digests: the size and the ledger's digest of each, by which one
    is recognised before a build, with few files read.
    names: the `name_hash` of those that the dataset still names. An edit of such a file is not built.
    rows: the lost rows themselves. An older dataset knows only those that it still stores.
    """

    contents: set[str] = field(default_factory=set)
    digests: set[tuple[int, str]] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    rows: RowIds = field(default_factory=RowIds)

    @classmethod
    def of(cls, storage: Storage, manifest: Manifest, names: Iterable[str]) -> "Removed":
        """From the names that the table has for the rows."""
        files = with_beginnings(names)
        removed = cls(names=set(map(name_hash, files)))
        keys = (json.dumps(file)[:-1] + end for file in files for end in '"#')
        found = search_ledger(storage, manifest, lambda name, _: name in files or without_number(name) in files, keys)
        for entry in (entry for entry in found.values() if entry.content):
            removed.contents.update(entry.contents_of(removed.names))
            removed.digests.add((entry.size, entry.content))
        return removed

    def __or__(self, other: "Removed") -> "Removed":
        files = self.contents | other.contents, self.digests | other.digests, self.names | other.names
        return Removed(*files, self.rows | other.rows)

    def __bool__(self) -> bool:
        return bool(self.contents or self.names or self.rows)

    @cached_property
    def by_size(self) -> dict[int, list[str]]:
        return {size: [digest for _, digest in own] for size, own in groupby(sorted(self.digests), itemgetter(0))}


def beginnings(name: str) -> Iterator[str]:
    """A name and its prefixes, one of which is its file's: "a.tar/b.jpg" and "a.tar"."""
    yield name
    yield from (name[: mark.start()] for mark in re.finditer("[/#:]", name))


def with_beginnings(names: Iterable[str]) -> set[str]:
    """The `beginnings` of many names. Those that they share are cut only once."""
    found, longer = set[str](), set(names)
    while longer:
        found |= longer
        longer = {match[1] for match in map(_BEFORE_LAST_MARK.match, longer) if match} - found
    return found


def without_number(name: str) -> str:
    """The name of a source in the ledger, without the "#2" of a corpus part or of a repeated table row."""
    return re.sub(r"#\d+$", "", name) if "#" in name else name


def is_beside(files: Iterable[str]) -> Callable[[str], bool]:
    """A test of whether a name is like that of a sidecar of one of these files, as "a.de.srt" is for "a.mp4"."""
    stems = {posixpath.splitext(without_number(file))[0] for file in files}
    return lambda name: any(name[: dot.start()] in stems for dot in re.finditer(r"\.", name))


def input_names(table: RowTable, shard: int) -> tuple[list[str], Array]:
    """The name of what each stored row of a shard came from, or "", with that row. A packed row has several."""
    wanted = [name for name in ("input", "source") if name in table.types]
    columns, stored = table.read_by_source(table.stored_lines(shard), wanted)
    found = zip(*(columns[name].to_pylist() for name in wanted), [""] * len(stored), strict=True)
    return [next(str(name) for name in own if name is not None) for own in found], stored


def read_removed(storage: Storage, manifest: Manifest) -> Removed:
    removed = Removed()
    if manifest.barred:
        file = compressed_file(manifest.barred)
        stored = decompress_json(next(storage.read_tables([file])), f"{storage.where}/{file}")
        digests = {(size, digest) for size, digest in stored["digests"]}
        rows = RowIds({key: int(bits, 16) for key, bits in stored.get("rows", {}).items()})
        removed = Removed(set(stored["contents"]), digests, set(stored["names"]), rows)
    if manifest.selection:
        removed |= Removed(rows=RowIds.removed_in(storage, storage.entries(manifest)))
    if manifest.removed:
        removed |= Removed.of(storage, manifest, _listed_names(storage, manifest))
    return removed


def _listed_names(storage: Storage, manifest: Manifest) -> list[str]:
    if not manifest.removed:
        return []
    file = TableFile(next(storage.read_tables([table_file(manifest.removed)])))
    return list(file.read(["source"])["source"].to_pylist())


def with_removed_names(storage: Storage, manifest: Manifest, names: set[str]) -> Manifest:
    """List more names. While their rows are stored that is enough, and spares a search of all the inputs."""
    listed = Columns({"source": sorted(names.union(_listed_names(storage, manifest)))})
    return replace(manifest, removed=storage.write_table(to_parquet(listed))) if names else manifest


def with_removed(storage: Storage, manifest: Manifest, removed: Removed) -> Manifest:
    """The manifest that has all this as hashes, and lists no name."""
    data = {"contents": sorted(removed.contents), "digests": sorted(removed.digests), "names": sorted(removed.names)}
    rows = {key: f"{bits:x}" for key, bits in sorted(removed.rows.bits.items())}
    barred = storage.write_table(compress_json(data | {"rows": rows}), compressed_file) if removed else ""
    return replace(manifest, removed="", barred=barred)
