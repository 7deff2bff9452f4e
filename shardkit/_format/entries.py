"""A manifest taken apart into all that it says of each shard, and put together again after a change."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import SHARD_COLUMNS, Manifest
from shardkit._format.selection import Selection
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import ShardListing, listings


class AddedPart(NamedTuple):
    """An addition's part of one shard. Either may be absent: the shard with its arrays, or its table's digest."""

    listing: ShardListing | None
    table: str
    home: str = ""


@dataclass(frozen=True)
class ShardEntry:
    """home: the dataset that holds its files, if another. table: its table's digest, if that is stored.
    added: by each addition's key. selection: numbered within the shard. born: see `birth`.
    """

    listing: ShardListing
    home: str = ""
    table: str = ""
    added: dict[str, AddedPart] = field(default_factory=dict)
    selection: Selection = field(default_factory=lambda: Selection.of(()))
    born: tuple[str, str] | None = None

    @property
    def name(self) -> str:
        return str(self.listing["name"])

    @property
    def rows(self) -> int:
        """How many rows the shard stores, served or not."""
        return int(self.listing["rows"])

    @property
    def served(self) -> int:
        return self.selection.served(self.rows)

    @property
    def counts(self) -> Array:
        return self.selection.all_counts(self.rows)

    @property
    def birth(self) -> tuple[str, str]:
        """A key for the shard in which its rows were first stored and, unless it has all of those, the digest of a
        file with each row's place there. A row's id is that key and place."""
        return self.born or (f"{stable_hash(content_key(self.listing)):016x}", "")

    def rewritten(self, listing: ShardListing) -> "ShardEntry":
        """The entry of a new shard with the same rows, which keep their ids."""
        is_same = content_key(listing) == content_key(self.listing)
        return replace(self, listing=listing, home="", born=self.born if is_same else self.birth)

    def with_counts(self, counts: Array) -> "ShardEntry":
        return replace(self, selection=Selection.of([(len(counts), counts)]))


def listing_of(info: ShardInfo) -> ShardListing:
    return {column: getattr(info, column) for column in SHARD_COLUMNS}


def content_key(listing: ShardListing) -> str:
    """Identifies a shard by its rows. It stays the same when their views are drawn again, or the shard is renamed."""
    salts: str = listing["salts"]
    of_rows = salts[:16] + salts[32:]
    return of_rows if of_rows.strip("0") else salts  # a Writer may store nothing but views


def entries_of(manifest: Manifest, selection: Selection) -> list[ShardEntry]:
    entries, homes, start = [], manifest.homes(), 0
    for listing in listings(manifest):
        name, added = listing["name"], {}
        for addition in manifest.added:
            if addition.covers(name):
                own = addition.listing(listing) if name in addition.shards else None
                home = homes.get(own["name"], "") if own else ""
                added[addition.key] = AddedPart(own, addition.tables.get(name, ""), home)
        own_rows = selection.between(start, start := start + listing["rows"])
        born = _born(manifest, name)
        entries.append(ShardEntry(listing, homes.get(name, ""), manifest.tables.get(name, ""), added, own_rows, born))
    return entries


def entry_at(manifest: Manifest, place: int) -> ShardEntry:
    """Only its listing and birth."""
    listing = {column: values[place] for column, values in manifest.shards.items()}
    return ShardEntry(listing, born=_born(manifest, listing["name"]))


def _born(manifest: Manifest, shard: str) -> tuple[str, str] | None:
    born = manifest.born.get(shard)
    return (born[0], born[1]) if born else None


def selection_of(entries: Sequence[ShardEntry]) -> Selection:
    starts = np.cumsum([0, *(entry.rows for entry in entries)])
    rows = [entry.selection.rows + start for entry, start in zip(entries, starts, strict=False)]
    return Selection(np.concatenate(rows), np.concatenate([entry.selection.counts for entry in entries]))


def served_by_split(entries: Iterable[ShardEntry]) -> dict[str, int]:
    rows: Counter[str] = Counter()
    for entry in entries:
        rows[entry.listing["split"]] += entry.served
    return dict(rows)


def first_rows(entries: Iterable[ShardEntry]) -> list[int]:
    """For each shard, the number in its split of the first row that it serves."""
    firsts, before = [], Counter[str]()
    for entry in entries:
        firsts.append(before[entry.listing["split"]])
        before[entry.listing["split"]] += entry.served
    return firsts


def with_entries(manifest: Manifest, entries: Sequence[ShardEntry], selection_digest: str) -> Manifest:
    """The manifest with these entries' tables, selection, additions and homes. Its list of shards is unchanged."""
    borrowed: dict[str, list[str]] = {}
    additions = {each.key: replace(each, shards={}, tables={}) for each in manifest.added}
    for entry in entries:
        if entry.home:
            borrowed.setdefault(entry.home, []).append(entry.name)
        for key, (listing, table, home) in entry.added.items():
            if key not in additions:
                continue
            if listing:
                additions[key].shards[entry.name] = [listing[each] for each in ("name", "bytes", "digest", "salts")]
            if listing and home:
                borrowed.setdefault(home, []).append(listing["name"])
            if table:
                additions[key].tables[entry.name] = table
    return replace(
        manifest,
        tables={entry.name: entry.table for entry in entries if entry.table},
        selection={"digest": selection_digest, "rows": served_by_split(entries)} if selection_digest else {},
        added=list(additions.values()),
        borrowed=borrowed,
        born={entry.name: list(entry.born) for entry in entries if entry.born},
    )
