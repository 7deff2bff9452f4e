"""`shardkit merge`: a new dataset with the rows of several, whose shards are linked or copied on the server."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from shardkit._changes.change import making
from shardkit._changes.forgetting import GoneInputs
from shardkit._changes.merge_checks import check_mergeable
from shardkit._changes.merge_removals import Merged
from shardkit._errors import ShardkitError
from shardkit._format.additions import Addition
from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._storage import Storage
from shardkit._terminal import WARNING, Say, counted, first_few
from shardkit._workers.executors import Workers
from shardkit.builders._store.ledger import Ledger
from shardkit.builders._store.removed import Removed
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
    unmatched: str | None = None,
) -> None:
    datasets = [(source, source.manifest()) for source in sources]
    first, notes = datasets[0][1], check_mergeable(datasets, ignored)
    versions = (part for _, m in datasets for part in (m.id, m.version, *m.shards["digest"]))
    with making(target, sources, "merge", *versions, *filter(None, [unmatched])) as transaction, ExitStack() as reading:
        for source, manifest in datasets:
            reading.enter_context(source.reading(manifest.version))
        added, entries = _joined_additions([manifest for _, manifest in datasets]), list[ShardEntry]()
        merged, taken = [Merged(*opened) for opened in datasets], set[str]()
        removed = _leave_out_removed(merged, unmatched, say)
        for source, manifest, served in ((each.storage, each.manifest, each.entries) for each in merged):
            keys = {own.key: next(a.key for a in added if a.names == own.names) for own in manifest.added}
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
        new, files = GoneInputs(target, new, removed, _joined_ledgers(merged, say)).forgotten(new)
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


def _leave_out_removed(merged: Sequence[Merged], unmatched: str | None, say: Say) -> Removed:
    """Returns all that the new dataset must know as removed."""
    removed, names = reduce(or_, (each.removed for each in merged)), set[str]()
    for each in merged:
        removed.rows.mark_removed(each.storage, each.entries)
        for other in merged:
            if other is not each:
                names |= each.leave_out_files_of(other, unmatched)
    for each in merged:
        if rows := sum(each.manifest.rows_by_split().values()) - sum(entry.served for entry in each.entries):
            say(f"Left out {counted(rows, 'row')} of {each.storage.where}, because of removals in another dataset.")
    return removed | Removed(names=names)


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


def _joined_ledgers(merged: Sequence[Merged], say: Say) -> Ledger:
    ledger, repeated = Ledger(), set[str]()
    for each in merged:
        for name, entry in each.ledger.items():
            if name in ledger and not (entry.failures or ledger[name].failures):
                repeated |= {name} if entry.content == ledger[name].content else set()
                # Another file of the same name must still be known by its content.
                ledger |= {} if name in repeated else {f"{name}#0{len(ledger)}": ledger[name]}
            ledger |= {name: entry} if name not in ledger or not entry.failures else {}
    warning = f"{WARNING}these inputs are in several of the datasets, so rows may repeat"
    serving = Counter(name for each in merged if repeated for name in each.served_inputs(repeated & each.ledger.keys()))
    for line in first_few(sorted(name for name, count in serving.items() if count > 1), warning):
        say(line)
    return ledger
