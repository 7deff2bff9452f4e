"""`shardkit remove`: a version that never serves some rows and, with a purge, no longer stores them."""

from collections.abc import Sequence
from dataclasses import replace

from shardkit._changes.purging import end_purged_versions, purge_warnings, traces
from shardkit._changes.versions import Say, Workers, changing, next_version, request_key, sweep
from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry, content_key
from shardkit._format.manifest import Manifest, table_file
from shardkit._format.selection import REMOVED
from shardkit._format.stored_shard import without_shards
from shardkit._storage import Storage
from shardkit._storage.base import CHANGES_FOLDER
from shardkit._table.columns import Columns
from shardkit._table.parquet import Arrow, TableFile, arrow, to_parquet
from shardkit._table.sql import matching
from shardkit._table.table import RowTable, served_lines, unserved_lines
from shardkit._terminal import counted
from shardkit.builders._engine.rewrite import Rewriter
from shardkit.builders._prepared import stored_recipe
from shardkit.builders._registry import recipe_of

_PURGING = f"{CHANGES_FOLDER}/purging"  # the version and the request of a purge that has yet to end
_PURGED = "purged"  # in the change of a version that a purge made


class Removal:
    """Works out which rows a condition removes from a version. Nothing is written.

    entries: with those rows marked as removed. hit: the shards with a row that meets the condition, even one that was
    removed before. changed: the shards with a row that is newly removed. rows: how many fewer rows are served.
    """

    def __init__(self, table: RowTable, where: str | None) -> None:
        before = table.entries
        self.entries, self.sources = list(before), list[Arrow]()
        self.hit, self.changed = set[int](), set[int]()
        for lines in (served_lines, unserved_lines) if where is not None else ():
            for found in matching(table, lines(before), where, sources=self.sources):
                if len(found.stored):
                    entry, counts = self.entries[found.shard], self.entries[found.shard].counts
                    self.hit.add(found.shard)
                    self.changed |= {found.shard} if (counts[found.stored] != REMOVED).any() else set()
                    counts[found.stored] = REMOVED
                    self.entries[found.shard] = entry.with_counts(counts)
        if where is None:
            self.hit = {place for place, entry in enumerate(before) if (entry.selection.counts == REMOVED).any()}
        self.left = sum(entry.served for entry in self.entries)
        self.rows = sum(entry.served for entry in before) - self.left
        if not self.left:
            raise UsageError(f"that would remove every row of {table.storage.where}; to do that, delete its folder")


def preview(storage: Storage, where: str | None, purge: bool, say: Say) -> None:
    manifest = storage.manifest()
    with RowTable(storage, manifest, storage.entries(manifest), progress=True) as table:
        removal = Removal(table, where)
    say(f"Would remove {counted(removal.rows, 'row')} of {storage.where}, and leave {removal.left:,}.")
    if purge and removal.hit:
        for line in purge_warnings(storage, [removal.entries[place] for place in removal.hit]):
            say(line)
    say("Nothing was written.")


def remove(
    storage: Storage, where: str | None, purge: bool, recipe: str | None, workers: Workers, say: Say, confirm: Say
) -> None:
    """Without a condition, purge the rows that were removed before. `confirm` may raise, to stop a purge."""
    with changing(storage) as old:
        # A purge that was killed after its commit is only finished: by now `row = 5` would mean another row.
        is_purge = _PURGED in old.summary.get("changes", {}).get(str(old.version), "").split()
        has_purged = purge and is_purge and storage.find(_PURGING) == _purge_mark(old.version, where)
        if not has_purged:
            has_purged = _remove_rows(storage, old, where, purge, recipe, workers, say, confirm) and purge
        newest, is_marked = storage.manifest(), storage.find(_PURGING) is not None
        if purge or is_marked:
            end_purged_versions(storage, newest)
        sweep(storage, newest)
        if is_marked:
            storage.remove([_PURGING if len(storage.names(CHANGES_FOLDER)) > 1 else CHANGES_FOLDER])
        for line in traces(newest) if has_purged else ():
            say(line)


def _purge_mark(version: int, where: str | None) -> bytes:
    return f"{version} {request_key(where)}".encode()


def _remove_rows(
    storage: Storage, old: Manifest, where: str | None, purge: bool, recipe: str | None, workers: Workers, say: Say,
    confirm: Say,
) -> bool:  # fmt: skip
    """Remove or purge the rows. Returns whether that made a version."""
    with RowTable(storage, old, storage.entries(old), progress=True) as table:
        removal = Removal(table, where)
        if not (removal.hit if purge else removal.changed):
            say(f"{storage.where} has no such row to {'purge' if purge else 'remove'}, so nothing has changed.")
            return False
        rewriter = _rewriter(storage, old, recipe)
        if purge:
            for line in purge_warnings(storage, [removal.entries[place] for place in removal.hit]):
                say(line)
            confirm("Purge?")
            storage.write(_PURGING, _purge_mark(old.version + 1, where))
        version = _commit(rewriter, old, removal, table.stored_entries(), purge, workers).version
    done = f"Removed {counted(removal.rows, 'row')}" if removal.rows or not purge else "Purged the removed rows"
    say(f"{done} from {storage.where} as version {version}, leaving {removal.left:,}.")
    if not purge:
        say("Removed rows are still stored, and earlier versions still serve them. To delete them, use --purge.")
    return True


def _rewriter(storage: Storage, manifest: Manifest, recipe: str | None) -> Rewriter:
    """Only views that point at other rows need the recipe."""
    rewriter = Rewriter(storage, storage, without_shards(manifest))
    if manifest.schema.vias:
        rewriter.prepared = stored_recipe(
            recipe_of(storage.where, manifest, recipe), manifest, storage.assets(manifest)
        )
        if rewriter.prepared.schema.to_json() != manifest.schema.to_json():
            raise UsageError(f"the recipe no longer has the fields of {storage.where}, so it cannot draw its views")
    return rewriter


def _commit(
    rewriter: Rewriter, old: Manifest, removal: Removal, stored: Sequence[ShardEntry], purge: bool, workers: Workers
) -> Manifest:
    storage = rewriter.target
    entries = [replace(entry, table=own.table) for entry, own in zip(removal.entries, stored, strict=True)]
    places = sorted(removal.hit if purge else removal.changed if rewriter.prepared else ())
    rewrite = Rewriter.purged if purge else Rewriter.with_new_negatives
    rewritten = dict(
        zip(places, workers.run("Rewriting", rewriter, rewrite, [entries[p] for p in places]), strict=True)
    )
    purged = sorted({*old.purged, *(content_key(entries[place].listing) for place in places if purge)})
    kept = [new for place, entry in enumerate(entries) if (new := rewritten.get(place, entry))]
    base = replace(old, removed=removed_sources(storage, [(storage, old)], removal.sources), purged=purged)
    changes = [f"removed {counted(removal.rows, 'row')}"] if removal.rows or not purge else []
    change = ", and ".join(changes + ([f"{_PURGED} {counted(len(places), 'shard')}"] if purge else []))
    new = next_version(storage, base, kept, change)
    storage.commit(new, {})
    return new


def removed_sources(target: Storage, datasets: Sequence[tuple[Storage, Manifest]], more: Sequence[Arrow] = ()) -> str:
    """Store the names of the sources that have lost rows, in these datasets or now. Returns the list's digest."""
    pa, names = arrow(), [each.cast(arrow().string()).drop_null() for each in more]
    for storage, manifest in datasets:
        if manifest.removed:
            names.append(
                TableFile(next(storage.read_tables([table_file(manifest.removed)]))).read(["source"])["source"]
            )
    if not sum(map(len, names)):
        return ""
    return target.write_table(to_parquet(Columns({"source": pa.chunked_array(names).unique()})))
