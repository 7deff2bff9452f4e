"""`shardkit remove`: a version that never serves some rows and, with a purge, no longer stores them."""

from collections.abc import Iterator
from dataclasses import replace

from shardkit._changes.purging import purge_rows, purge_warnings, traces
from shardkit._errors import UsageError
from shardkit._format.manifest import Manifest
from shardkit._format.selection import REMOVED
from shardkit._storage import Storage
from shardkit._table.parquet import Arrow
from shardkit._table.sql import is_about_cells, matching
from shardkit._table.table import Lines, RowTable, served_lines, unserved_lines
from shardkit._terminal import WARNING, Say, counted, first_few
from shardkit._workers.executors import Workers
from shardkit.builders._store.ledger import LedgerEntry, name_hash, search_ledger
from shardkit.builders._store.removed import Removed, read_removed, with_removed_names, without_number
from shardkit.builders._store.rewrite import with_fresh_views
from shardkit.builders._store.transaction import Transaction, request_key

_MOST_COMPARED = 10_000  # inputs; more are taken out by a filter, to which copies are no concern


class Removal:
    """Works out which rows a condition removes from a version. Nothing is written.

    entries: with those rows marked as removed. names: of the sources and inputs that met the condition.
    changed: the shards with a row that is newly removed. rows: how many fewer rows are served. others: the other
    sources that have parts in those.
    """

    def __init__(self, table: RowTable, where: str | None) -> None:
        before, sources, hit = table.entries, list[Arrow](), list[Lines]()
        self.entries, self.changed, self.is_met = list(before), set[int](), where is None
        for lines in (served_lines, unserved_lines) if where is not None else ():
            for found in matching(table, lines(before), where, sources=sources):
                if len(found.stored):
                    entry, counts, self.is_met = self.entries[found.shard], self.entries[found.shard].counts, True
                    self.changed |= {found.shard} if (counts[found.stored] != REMOVED).any() else set()
                    hit.append(found.chosen(counts[found.stored] > 0))
                    counts[found.stored] = REMOVED
                    self.entries[found.shard] = entry.with_counts(counts)
                    sources += table.read_by_source(found, ["input"])[0].values() if "input" in table.types else ()
        self.names = {str(name) for column in sources for name in column.drop_null().to_pylist()}
        self.others = set[str]()
        for found in hit if "source" in table.per_source else ():
            self.others.update(map(str, table.read_by_source(found, ["source"])[0]["source"].drop_null().to_pylist()))
        self.others -= self.names
        self.left = sum(entry.served for entry in self.entries)
        self.rows = sum(entry.served for entry in before) - self.left
        if not self.left:
            raise UsageError(f"that would remove every row of {table.storage.where}; to do that, delete its folder")


def preview(storage: Storage, where: str | None, purge: bool, say: Say) -> None:
    manifest = storage.manifest()
    with storage.reading(manifest.version), RowTable(storage, manifest, storage.entries(manifest), True) as table:
        removal = Removal(table, where)
    say(f"Would remove {counted(removal.rows, 'row')} of {storage.where}, and leave {removal.left:,}.")
    for line in purge_warnings(storage, removal.entries) if purge and removal.is_met else ():
        say(line)
    say("Nothing was written.")


def remove(
    storage: Storage, where: str | None, purge: bool, recipe: str | None, workers: Workers, say: Say, confirm: Say
) -> None:
    """A purge takes the rows that were removed before too. `confirm` may raise, to stop it."""
    # A key would let anyone confirm a guess of the purged name, and such a condition meets no row a second time.
    request = "" if purge and where and is_about_cells(where) else request_key("remove", where, purge)
    with Transaction(storage, request) as transaction:
        old = transaction.old
        if transaction.is_done:
            say(
                f"This command made version {old.version} of {storage.where}, so nothing more has changed. "
                "To remove further rows, name them by id."
            )
            return
        with RowTable(storage, old, storage.entries(old), progress=True) as table:
            removal = Removal(table, where)
            is_stored = any(entry.selection.has_removed for entry in removal.entries)
            if not ((is_stored or old.removed) and removal.is_met if purge else removal.changed):
                say(f"{storage.where} has no such row to {'purge' if purge else 'remove'}, so nothing has changed.")
                return
            if purge:
                for line in purge_warnings(storage, removal.entries):
                    say(line)
                confirm("Purge?")
            entries = [
                replace(e, table=own.table) for e, own in zip(removal.entries, table.stored_entries(), strict=True)
            ]
        is_compared = 0 < len(removal.names) <= _MOST_COMPARED
        now = Removed.of(storage, old, removal.names) if removal.names and (purge or is_compared) else Removed()
        change, copies = f"removed {counted(removal.rows, 'row')}", _copies(storage, old, now) if is_compared else []
        if purge:
            removed = read_removed(storage, old) | now
            new = purge_rows(transaction, entries, removed, change if removal.rows else "", recipe, workers)
        else:
            base, entries = with_fresh_views(storage, old, entries, removal.changed, recipe, workers)
            base = with_removed_names(storage, base, removal.names)
            new = transaction.commit(transaction.next_version(base, entries, change))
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
