"""`shardkit remove --purge`: deletes removed rows, and their names, from every file of a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from shardkit._changes.forgetting import GoneInputs, without_classes
from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry, content_key, entries_of
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe
from shardkit._format.selection import REMOVED, Selection
from shardkit._storage import Storage
from shardkit._terminal import counted
from shardkit._units import format_size
from shardkit._workers.executors import Workers
from shardkit.builders._store.ledger import read_ledger, report_file
from shardkit.builders._store.removed import Removed, RowIds, read_removed
from shardkit.builders._store.rewrite import Rewriter, with_stale_views, without_common_pool
from shardkit.builders._store.shards import renamed
from shardkit.builders._store.transaction import Transaction

_TOKENIZERS = {"tokenizer.json": "tokenizer", "tgt_tokenizer.json": "tgt_tokenizer"}  # each asset's setting


def _with_removed_rows(entries: Sequence[ShardEntry]) -> dict[int, ShardEntry]:
    return {place: entry for place, entry in enumerate(entries) if entry.selection.has_removed}


def _first_holding(storage: Storage, shards: Sequence[ShardEntry]) -> int:
    """The first open version with rows of these shards, or of one that a cut-off purge of format 2 has left."""
    versions, births = list(storage.open_versions()), {entry.birth[0] for entry in shards}
    for manifest in reversed(versions):
        for entry in entries_of(manifest, Selection.of(())):
            if entry.birth[0] in births or content_key(entry.listing) in versions[0].purged:
                return manifest.version
    return versions[0].version


def purge_warnings(storage: Storage, entries: Sequence[ShardEntry]) -> Iterator[str]:
    shards = list(_with_removed_rows(entries).values())
    size = format_size(sum(entry.listing["bytes"] for entry in shards))
    yield f"The purge rewrites {counted(len(shards), 'shard')} ({size}) and deletes the old files."
    yield (
        f"That ends version {_first_holding(storage, shards)} of {storage.where}, and any later one up to now. "
        "A job that reads one of them will fail, and can then resume from its loader's state."
    )
    for other in storage.borrowers():
        yield f"{other.where} reads shards from here. It is purged of these rows too, and keeps its others."


def purge_rows(
    transaction: Transaction, entries: Sequence[ShardEntry], removed: Removed, change: str, recipe: str | None,
    workers: Workers,
) -> Manifest:  # fmt: skip
    """Commit a version without the rows that these entries mark as removed."""
    storage, old, hit = transaction.storage, transaction.old, _with_removed_rows(entries)
    purged = RowIds.removed_in(storage, entries)
    removed |= Removed(rows=purged)
    for borrower in storage.borrowers():
        _purge_selection(borrower, purged, removed, recipe, workers)
    stale = with_stale_views(old, hit)
    rewriter, kept = Rewriter.of(storage, storage, old, stale, recipe), dict(enumerate(entries))
    tasks = {}
    for place in sorted(hit.keys() | stale):
        entry = kept.pop(place)
        if len(rows := np.flatnonzero(entry.counts != REMOVED)):
            tasks[place] = entry, renamed(entry.name, old.version, entry.selection.to_bytes()), rows, True
    kept |= zip(tasks, workers.run("Rewriting", rewriter, Rewriter.rewritten, list(tasks.values())), strict=True)
    base, assets = without_classes(storage, old, entries)
    base = replace(without_common_pool(base), purged=[])
    change = ", and ".join(filter(None, [change, f"purged {counted(len(hit), 'shard')}"]))
    new = transaction.next_version(base, [kept[place] for place in sorted(kept)], change)
    gone = GoneInputs(storage, new, removed, read_ledger(storage, old))
    (new, files), first = gone.forgotten(new), _first_holding(storage, list(hit.values()))
    if "request" in old.summary:
        reports = {version: storage.find(report_file(version)) or b"" for version in range(1, new.version + 1)}
        cleaned = {version: gone.without_lines(report) for version, report in reports.items()}
        earlier = (manifest for manifest in storage.open_versions() if manifest.version < first)
        naming = takewhile(lambda manifest: any(name in gone for name in read_ledger(storage, manifest)), earlier)
        first = min(first, *(m.version for m in naming), old.version)
        files |= {report_file(v): cleaned[v] for v in range(1, first) if cleaned[v] != reports[v]}
        files[report_file(new.version)] = b"".join(cleaned[version] for version in range(first, new.version))
    return transaction.commit(new, assets, files, ends=first)


def _purge_selection(
    selection: Storage, purged: RowIds, removed: Removed, recipe: str | None, workers: Workers
) -> None:
    """A selection that reads the shards of these rows gets its own, without them."""
    with Transaction(selection) as transaction:
        entries = selection.entries(transaction.old)
        is_hit = purged.mark_removed(selection, entries)
        if not any(entry.served for entry in entries):
            raise UsageError(f"{selection.where} selects nothing but rows to purge. Delete it, and run this again")
        old = transaction.old
        if is_hit or GoneInputs(selection, old, removed, read_ledger(selection, old)).listed:
            purge_rows(transaction, entries, removed | read_removed(selection, old), "", recipe, workers)


def traces(manifest: Manifest) -> Iterator[str]:
    yield "The rows' bytes, text and names are gone from this dataset. What may still hold traces of them:"
    yield "  the hash and size of each of their files, which keep an append or a merge from bringing it back"
    asked = manifest.summary.get("request", {}).get("settings", {})
    for name in manifest.assets:
        if name in _TOKENIZERS and not asked.get(_TOKENIZERS[name]):
            yield f"  assets/{name}: the tokenizer, if it was trained on their text"
        elif not built_in_recipe(manifest):
            yield f"  assets/{name}, if it was made from them"
    yield "  datasets that `select`, `merge` or `views` linked or copied from this one, or the reverse: purge those too"
    yield "  exports, backups, a bucket's older object versions, and the caches of machines that have read it"
