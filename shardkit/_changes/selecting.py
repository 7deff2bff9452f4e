"""`shardkit select`: a new dataset that serves some of another's rows, and shares its shards."""

from dataclasses import replace

import numpy as np

from shardkit._changes.merging import copy_entry, store_ledger
from shardkit._changes.removing import removed_sources
from shardkit._changes.versions import Say, Workers, commit_first, making, request_key
from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.selection import MAX_REPEATS, NOT_SELECTED
from shardkit._format.stored_shard import without_shards
from shardkit._storage import Storage
from shardkit._storage.base import BUILD_FOLDER
from shardkit._table.sql import matching, whole_numbers
from shardkit._table.table import RowTable, served_lines
from shardkit._terminal import counted
from shardkit.builders._engine.rewrite import Rewriter

MAX_ROWS = 2**32  # a reader keeps a number for each


def select(
    source: Storage,
    target: Storage,
    where: str | None,
    repeat: str | None,
    every_source: bool,
    workers: Workers,
    say: Say,
) -> None:
    old = source.manifest()
    request = request_key("select", old.id, old.version, *old.shards["digest"], where, repeat, every_source)
    with RowTable(source, old, source.entries(old), progress=True) as table:
        entries = _selected(table, where, repeat, every_source)
        with making(target, [source], request) as is_new:
            if not is_new:
                say(f"{target.where} is up to date.")
                return
            rewriter, can_link = Rewriter(source, target, without_shards(old)), _can_link(source, target, entries)
            borrows = not can_link and target.path_to(source) is not None
            if borrows:
                new = workers.run("Selecting", rewriter, Rewriter.borrowed, list(entries.values()))
            else:
                new = workers.run("Selecting", rewriter, copy_entry, [(e, e.name) for e in entries.values()])
            new = [
                e if e.table else replace(e, table=table.store(target, p)) for p, e in zip(entries, new, strict=True)
            ]
            like = replace(store_ledger(target, [(source, old)]), removed=removed_sources(target, [(source, old)]))
            rows, before = sum(entry.served for entry in new), sum(old.rows_by_split().values())
            change = f"selected {counted(rows, 'row')} from version {old.version} of dataset {old.id}"
            commit_first(target, like, new, source.assets(old), change, request)
    say(f"Made {target.where}: {counted(rows, 'row')}, from the {before:,} of {source.where}.")
    if borrows:
        say(f"It reads the shards of {source.where}, so keep both. `shardkit merge` makes a copy that stands alone.")
    elif not can_link:
        say("Its shards were copied, since the two are not in one bucket or on one machine.")
    if old.schema.vias:
        say("Rows that were not selected can still be shown as negatives. `shardkit remove` rules that out.")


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
        raise UsageError(f"that selects no row of {table.storage.where}; try the condition with `shardkit rows`")
    if (rows := sum(entry.served for entry in entries.values())) > MAX_ROWS:
        raise UsageError(f"that selects {rows:,} rows; the limit is {MAX_ROWS:,}. Weigh datasets with shardkit.mix")
    return entries


def _can_link(source: Storage, target: Storage, entries: dict[int, ShardEntry]) -> bool:
    probe, firsts = f"{BUILD_FOLDER}/link", {entry.home: entry.name for entry in entries.values()}
    linked = all(target.link(probe, source.at(home), f"shards/{name}/zarr.json") for home, name in firsts.items())
    target.remove([probe])
    return linked
