"""`shardkit select`: a new dataset that serves some of another's rows, and shares its shards."""

from dataclasses import replace

import numpy as np

from shardkit._changes.change import making
from shardkit._changes.forgetting import GoneInputs
from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.folder import BUILD_FOLDER
from shardkit._format.selection import MAX_REPEATS, NOT_SELECTED
from shardkit._storage import Storage
from shardkit._table.making import table_of_shard
from shardkit._table.sql import matching, whole_numbers
from shardkit._table.table import RowTable, served_lines
from shardkit._terminal import Say, counted
from shardkit._workers.executors import Workers
from shardkit.builders._store.ledger import read_ledger, with_ledger_of
from shardkit.builders._store.removed import read_removed, with_removed
from shardkit.builders._store.rewrite import Rewriter, with_stale_views, without_common_pool

MAX_ROWS = 2**32  # a reader keeps a number for each


def select(
    source: Storage, target: Storage, where: str | None, repeat: str | None, every_source: bool, recipe: str | None,
    workers: Workers, say: Say,
) -> None:  # fmt: skip
    old = source.manifest()
    request = "select", old.id, old.version, *old.shards["digest"], where, repeat, every_source
    with source.reading(old.version), RowTable(source, old, progress=True) as table:
        entries = _selected(table, where, repeat, every_source)
        left_out = [p for p in range(len(table.entries)) if p not in entries or entries[p].counts.min() < 1]
        stale = with_stale_views(old, left_out)
        rewriter = Rewriter.of(source, target, old, stale & entries.keys(), recipe)
        with making(target, [source], *request) as transaction:
            shared = [entry for place, entry in entries.items() if place not in stale]
            can_link = _can_link(source, target, list(entries.values()))
            borrows = not can_link and _lends(source, target, shared)
            copies = not (can_link or borrows or (stale and target.path_to(source)))  # so it takes only its own rows
            tasks = {
                place: (e, e.name, np.flatnonzero(e.counts > 0) if copies else None, place in stale)
                for place, e in entries.items()
                if place in stale or not borrows
            }
            lent = {place: entry for place, entry in entries.items() if place not in tasks}
            made = workers.run("Selecting", rewriter, Rewriter.rewritten, list(tasks.values()))
            made += workers.run("Selecting", rewriter, Rewriter.borrowed, list(lent.values()))
            new = dict(zip([*tasks, *lent], made, strict=True))
            listed = [
                entry if entry.table else replace(entry, table=target.write_table(table_of_shard(target, old, entry)))
                for _, entry in sorted(new.items())
            ]
            like = without_common_pool(old) if stale else old
            rows, before = sum(entry.served for entry in listed), sum(old.rows_by_split().values())
            change = f"selected {counted(rows, 'row')} from version {old.version} of dataset {old.id}"
            manifest, assets = transaction.next_version(like, listed, change), source.assets(like)
            if (removed := read_removed(source, old)).names:
                manifest, files = GoneInputs(target, manifest, removed, read_ledger(source, old)).forgotten(manifest)
            else:
                manifest, files = with_ledger_of(with_removed(target, manifest, removed), source, old)
            source.manifest(old.version)  # a purge that has ended it meanwhile could not know of this selection
            transaction.commit(manifest, assets, files)
    say(f"Made {target.where}: {counted(rows, 'row')}, from the {before:,} of {source.where}.")
    if borrows:
        say(f"It reads the shards of {source.where}, so keep both. `shardkit merge` makes a copy that stands alone.")
    elif not can_link:
        say("Its rows were copied.")


def _selected(table: RowTable, where: str | None, repeat: str | None, every_source: bool) -> dict[int, ShardEntry]:
    """The shards that keep a row, by their place."""
    lines, entries = matching(table, served_lines(table.entries), where, every_source), {}
    for own, times in whole_numbers(table, lines, repeat) if repeat is not None else ((own, None) for own in lines):
        entry = table.entries[own.shard]
        if times is not None and times.min() < 0:
            raise UsageError(f"--repeat gives {times.min()} for row {own.rows[times.argmin()]}; it must be 0 or more")
        counts = np.bincount(own.stored, times, entry.rows)
        if counts.max() > MAX_REPEATS:
            raise UsageError(f"--repeat serves a row {counts.max():,.0f} times; the limit is {MAX_REPEATS:,}")
        if counts.any():
            unserved = np.where(entry.counts > 0, NOT_SELECTED, entry.counts)
            entries[own.shard] = entry.with_counts(np.where(counts > 0, counts, unserved).astype(np.int32))
    if not entries:
        more = ". All of a row's sources must meet it, unless you add --any-source" if table.per_source else ""
        raise UsageError(
            f"that selects no row of {table.storage.where}; try the condition with `shardkit rows`{more * every_source}"
        )
    if (rows := sum(entry.served for entry in entries.values())) > MAX_ROWS:
        raise UsageError(f"that selects {rows:,} rows; the limit is {MAX_ROWS:,}. Weigh datasets with shardkit.mix")
    return entries


def _can_link(source: Storage, target: Storage, entries: list[ShardEntry]) -> bool:
    probe, firsts = f"{BUILD_FOLDER}/link", {entry.home: entry.name for entry in entries}
    return all(target.link(probe, source.at(home), f"shards/{name}/zarr.json") for home, name in firsts.items())


def _lends(source: Storage, target: Storage, entries: list[ShardEntry]) -> bool:
    """Whether every dataset that holds these shards has noted that it must keep them."""
    homes = {home for entry in entries for home in (entry.home, *(p.home for p in entry.added.values() if p.listing))}
    return bool(homes) and target.path_to(source) is not None and all(source.at(h).lend_to(target) for h in homes)
