"""`shardkit merge`: a new dataset with the rows of several, whose shards are linked or copied on the server."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from shardkit._changes.change import making
from shardkit._changes.forgetting import GoneInputs
from shardkit._changes.merge_checks import check_mergeable
from shardkit._errors import ShardkitError
from shardkit._format.additions import Addition
from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._format.selection import REMOVED
from shardkit._storage import Storage
from shardkit._table.table import RowTable
from shardkit._terminal import WARNING, Say, counted, first_few
from shardkit._workers.executors import Workers
from shardkit.builders._store.ledger import Ledger, name_hash, read_ledger
from shardkit.builders._store.removed import (
    Removed,
    beginnings,
    input_names,
    mark_removals_of,
    read_removed,
    without_number,
)
from shardkit.builders._store.rewrite import Rewriter, with_stale_views, without_common_pool
from shardkit.builders._store.shards import renamed
from shardkit.builders._store.tally import Tally
from shardkit.builders._store.transaction import request_key


def merge(
    sources: Sequence[Storage],
    target: Storage,
    recipe: str | None,
    workers: Workers,
    say: Say,
    ignored: Collection[str] = (),
) -> None:
    datasets = [(source, source.manifest()) for source in sources]
    first, notes = datasets[0][1], check_mergeable(datasets, ignored)
    versions = (part for _, m in datasets for part in (m.id, m.version, *m.shards["digest"]))
    with making(target, sources, "merge", *versions) as transaction, ExitStack() as reading:
        for source, manifest in datasets:
            reading.enter_context(source.reading(manifest.version))
        added, entries = _joined_additions([manifest for _, manifest in datasets]), list[ShardEntry]()
        barred, ledgers = [read_removed(*opened) for opened in datasets], [read_ledger(*opened) for opened in datasets]
        taken, removed = set[str](), reduce(or_, barred)
        listed = [(source, source.entries(manifest)) for source, manifest in datasets]
        for (source, manifest), own_barred, ledger in zip(datasets, barred, ledgers, strict=True):
            keys = {own.key: next(a.key for a in added if a.names == own.names) for own in manifest.added}
            names = _names_of(removed.contents - own_barred.contents, ledger)
            served, removed = _without_removed(source, manifest, names, listed, say), removed | Removed(names=names)
            stale = with_stale_views(manifest, (p for p, entry in enumerate(served) if entry.counts.min() < 1))
            tasks = [
                (entry, _free_name(entry.name, taken), rows, place in stale)
                for place, entry in enumerate(served)
                if len(rows := np.flatnonzero(entry.counts > 0))
            ]
            rewriter = Rewriter.of(source, target, manifest, any(draws for *_, draws in tasks), recipe)
            for entry in workers.run("Merging", rewriter, Rewriter.rewritten, tasks):
                entries.append(replace(entry, added={keys[key]: part for key, part in entry.added.items()}))
            first = without_common_pool(first) if stale else first
        if not entries:
            raise ShardkitError("every row of these datasets has been removed from one of them")
        change = "merged " + ", ".join(f"version {m.version} of dataset {m.id}" for _, m in datasets)
        new = transaction.next_version(replace(first, added=added), entries, change)
        if "request" in new.summary:
            tally = reduce(Tally.add, (Tally.from_json(manifest.summary) for _, manifest in datasets), Tally())
            new = replace(new, summary=new.summary | tally.to_json())
        new, files = GoneInputs(target, new, removed, _joined_ledgers(ledgers, say)).forgotten(new)
        new = transaction.commit(new, sources[0].assets(first), files)
    total = sum(new.rows_by_split().values())
    say(f"Made {target.where}: {counted(total, 'row')} from {counted(len(datasets), 'dataset')}.")
    for note in notes:
        say(f"Note: {note}. The new dataset records the first.")


def _free_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name = renamed(name)
    taken.add(name)
    return name


def _names_of(contents: set[str], ledger: Ledger) -> set[str]:
    """The name hashes of the inputs that have one of these contents."""
    names = set[str]()
    for name, source in ledger.items() if contents else ():
        if source.has_any(contents):
            members = [member for _, content, member in source.each_member() if member and content in contents]
            names.update(members or [name_hash(without_number(name))])
    return names


def _without_removed(
    storage: Storage, manifest: Manifest, names: set[str], listed: Sequence[tuple[Storage, list[ShardEntry]]], say: Say
) -> list[ShardEntry]:
    """The entries, without the rows that another dataset lists as removed, or whose inputs have these name hashes."""
    entries = storage.entries(manifest)
    before = sum(entry.served for entry in entries)
    for other, theirs in listed:
        if other is not storage:
            mark_removals_of(other, theirs, storage, entries)
    if names:
        with RowTable(storage, manifest, list(entries)) as table:
            for place, entry in enumerate(table.entries):
                own, stored = input_names(table, place)
                counts = entry.counts
                counts[stored[[not names.isdisjoint(map(name_hash, beginnings(name))) for name in own]]] = REMOVED
                entries[place] = entry.with_counts(counts)
    if rows := before - sum(entry.served for entry in entries):
        say(f"Left out {counted(rows, 'row')} of {storage.where}, from inputs that lost a row in another dataset.")
    return entries


def _joined_additions(manifests: Sequence[Manifest]) -> list[Addition]:
    """Columns that are only in the table may be missing from some datasets."""
    joined: list[Addition] = []
    for addition in (addition for manifest in manifests for addition in manifest.added):
        if len({other.weights for other in (addition, *joined) if other.names == addition.names} - {""}) > 1:
            raise ShardkitError(
                f"the column {addition.names[0]} comes from models with different weights; run one of them on all the "
                "datasets, with `shardkit add --replace`"
            )
        if not any(other.names == addition.names for other in joined):
            if shared := [name for other in joined for name in other.names if name in addition.names]:
                raise ShardkitError(
                    f"the column {shared[0]} was added together with other columns, which differ between the datasets; "
                    "add the same columns to each, in the same groups"
                )
            is_taken = any(addition.key == other.key for other in joined)
            joined.append(replace(addition, key=request_key(addition.key, len(joined))) if is_taken else addition)
    return joined


def _joined_ledgers(ledgers: Sequence[Ledger], say: Say) -> Ledger:
    ledger, repeated = Ledger(), set[str]()
    for own in ledgers:
        for name, entry in own.items():
            if name in ledger and not (entry.failures or ledger[name].failures):
                repeated |= {name} if entry.content == ledger[name].content else set()
                # Another file of the same name must still be known by its content.
                ledger |= {} if name in repeated else {f"{name}#0{len(ledger)}": ledger[name]}
            ledger |= {name: entry} if name not in ledger or not entry.failures else {}
    warning = f"{WARNING}these inputs are in several of the datasets, so rows may repeat"
    for line in first_few(sorted(repeated), warning):
        say(line)
    return ledger
