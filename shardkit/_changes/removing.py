"""`shardkit remove`: a version that never serves some rows and, with a purge, no longer stores them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from shardkit._changes.change import Change, UpToDate, changing
from shardkit._changes.purging import purge_rows, purge_warnings, traces
from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._format.selection import REMOVED
from shardkit._storage import Storage
from shardkit._table.parquet import Arrow
from shardkit._table.sql import is_about_cells, matching, matching_unserved
from shardkit._table.table import Lines, RowTable, served_lines
from shardkit._terminal import WARNING, Say, counted, first_few
from shardkit._workers.executors import Workers
from shardkit.builders._store.ledger import LedgerEntry, name_hash, search_ledger
from shardkit.builders._store.removed import Removed, read_removed, with_removed_names, without_number
from shardkit.builders._store.rewrite import with_fresh_views

_MOST_COMPARED = 10_000  # inputs; more are taken out by a filter, to which copies are no concern


class Removal:
    """A version without the rows that were `found`. Nothing is written before `commit`.

    sources: those that the rows are removed for, once `found` has been read. By default, all that the rows have.
    entries: with those rows marked as removed. names: of those sources, and the rows' inputs. is_met: a row was found.
    changed: the shards with a row that is newly removed. rows: how many fewer rows are served. others: the other
    sources that have parts in those.
    """

    def __init__(self, table: RowTable, found: Iterable[Lines], sources: Sequence[Arrow] | None = None) -> None:
        before, named, hit = table.entries, list[Arrow](), list[Lines]()
        self.entries, self.changed, self.is_met = list(before), set[int](), False
        naming = table.types.keys() & ({"input", "source"} if sources is None else {"input"})
        for own in (own for own in found if len(own.stored)):
            entry, counts, self.is_met = self.entries[own.shard], self.entries[own.shard].counts, True
            self.changed |= {own.shard} if (counts[own.stored] != REMOVED).any() else set()
            hit.append(own.chosen(counts[own.stored] > 0))
            counts[own.stored] = REMOVED
            self.entries[own.shard] = entry.with_counts(counts)
            named += table.read_by_source(own, list(naming))[0].values()
        self.names = {str(name) for column in (*named, *(sources or ())) for name in column.drop_null().to_pylist()}
        self.others = set[str]()
        for own in hit if "source" in table.per_source else ():
            self.others.update(map(str, table.read_by_source(own, ["source"])[0]["source"].drop_null().to_pylist()))
        self.others -= self.names
        self.left = sum(entry.served for entry in self.entries)
        self.rows = sum(entry.served for entry in before) - self.left
        if not self.left:
            raise UsageError(f"that would remove every row of {table.storage.where}; to do that, delete its folder")

    def stored_entries(self, table: RowTable) -> list[ShardEntry]:
        return [replace(e, table=own.table) for e, own in zip(self.entries, table.stored_entries(), strict=True)]

    def commit(self, change: Change, recipe: str | None, workers: Workers) -> Manifest:
        """No view of the new version shows the rows, and no append or merge brings them back."""
        if not self.changed:
            raise UpToDate(f"{change.storage.where} has no such row to remove, so nothing has changed.")
        storage, entries = change.storage, self.stored_entries(change.table)
        base, entries = with_fresh_views(storage, change.old, entries, self.changed, recipe, workers)
        base = with_removed_names(storage, base, self.names)
        return change.commit_entries(entries, f"removed {counted(self.rows, 'row')}", base)


def _meeting(table: RowTable, where: str | None) -> Removal:
    """A condition is tested on the rows that are not served too, since a purge must find those."""
    if where is None:
        return Removal(table, (), ())
    sources = list[Arrow]()
    served = matching(table, served_lines(table.entries), where, sources=sources)
    return Removal(table, chain(served, matching_unserved(table, where, sources)), sources)


def preview(storage: Storage, where: str | None, purge: bool, say: Say) -> None:
    manifest = storage.manifest()
    with storage.reading(manifest.version), RowTable(storage, manifest, progress=True) as table:
        removal = _meeting(table, where)
    say(f"Would remove {counted(removal.rows, 'row')} of {storage.where}, and leave {removal.left:,}.")
    for line in purge_warnings(storage, removal.entries) if purge and (removal.is_met or where is None) else ():
        say(line)
    say("Nothing was written.")


def remove(
    storage: Storage, where: str | None, purge: bool, recipe: str | None, workers: Workers, say: Say, confirm: Say
) -> None:
    """A purge takes the rows that were removed before too. `confirm` may raise, to stop it."""
    # A key would let anyone confirm a guess of the purged name, and such a condition meets no row a second time.
    request = () if purge and where and is_about_cells(where) else ("remove", where, purge)
    with changing(storage, *request, advice="To remove further rows, name them by id.") as change:
        old, removal = change.old, _meeting(change.table, where)
        if purge:
            is_stored = any(entry.selection.has_removed for entry in removal.entries)
            if not ((is_stored or old.removed) and (removal.is_met or where is None)):
                advice = " To purge the rows that were removed before, leave out --where." if is_stored else ""
                raise UpToDate(f"{storage.where} has no such row to purge, so nothing has changed.{advice}")
            for line in purge_warnings(storage, removal.entries):
                say(line)
            confirm("Purge?")
        is_compared = 0 < len(removal.names) <= _MOST_COMPARED
        now = Removed.of(storage, old, removal.names) if removal.names and (purge or is_compared) else Removed()
        copies = _copies(storage, old, now) if is_compared else []
        if purge:
            entries, removed = removal.stored_entries(change.table), read_removed(storage, old) | now
            note = f"removed {counted(removal.rows, 'row')}" if removal.rows else ""
            new = purge_rows(change, entries, removed, note, recipe, workers)
        else:
            new = removal.commit(change, recipe, workers)
    done = f"Removed {counted(removal.rows, 'row')}" if removal.rows or not purge else "Purged the removed rows"
    say(f"{done} from {storage.where} as version {new.version}, leaving {removal.left:,}.")
    also = first_few(sorted(removal.others), "Those rows also held parts of other sources, which go with them")
    for line in (*also, *copies, *_afterwards(new, purge)):
        say(line)


def _copies(storage: Storage, manifest: Manifest, now: Removed) -> list[str]:
    """They stay, since removing a duplicate must not remove its original."""
    if not now.contents:
        return []
    same = search_ledger(storage, manifest, lambda _, own: LedgerEntry(*own).has_any(now.contents), now.contents)
    others = {file for file in map(without_number, same) if name_hash(file) not in now.names}
    earlier = read_removed(storage, manifest).names if others else set()
    others = {file for file in others if name_hash(file) not in earlier}
    return first_few(sorted(others), f"{WARNING}these inputs have the same content under another name, and stay")


def _afterwards(new: Manifest, purge: bool) -> Iterator[str]:
    if purge:
        yield from traces(new)
    else:
        yield "Removed rows are still stored, and `version=N` still shows them. To delete them, use --purge."
