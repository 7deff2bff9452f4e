"""Makes shards from stored ones, without the inputs: under another name, with other views, or with fewer rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numcodecs import zstd

from shardkit._errors import UsageError
from shardkit._format.entries import AddedPart, ShardEntry, listing_of
from shardkit._format.fields import Array
from shardkit._format.inventory import compressed_file, table_file
from shardkit._format.length_counts import row_bins
from shardkit._format.manifest import Manifest
from shardkit._format.origins import ORIGIN
from shardkit._format.provenance import shows_other_rows
from shardkit._format.schema_json import schema_json
from shardkit._format.shard import parse_shard_info, shard_json
from shardkit._format.stored_shard import ShardListing, StoredShard, without_shards
from shardkit._storage import Storage
from shardkit._table.parquet import TableFile
from shardkit._workers.executors import Workers
from shardkit.builders._prepared import PreparedRecipe, stored_recipe
from shardkit.builders._registry import RecipeType, recipe_of
from shardkit.builders._store.shards import renamed, write_changed_shard, write_shard
from shardkit.builders._store.views import chosen, view_places, views_among_served

_POOL = "random_text.bin"


def has_common_pool(manifest: Manifest) -> bool:
    """In format 1 and 2, reserve drew `random_text` from an asset with the words of all rows."""
    return manifest.recipe == "reserve" and not manifest.settings.get("text") and _POOL in manifest.assets


def without_common_pool(manifest: Manifest) -> Manifest:
    """For a version whose views have all been drawn again."""
    left_out = _POOL if has_common_pool(manifest) else ""
    return replace(manifest, assets={name: digest for name, digest in manifest.assets.items() if name != left_out})


def with_stale_views(manifest: Manifest, changed: Iterable[int]) -> set[int]:
    """The places of the shards whose views may show a row that the `changed` ones no longer serve."""
    places = set(changed) if shows_other_rows(manifest) else set()
    return set(range(len(manifest.shards["name"]))) if places and has_common_pool(manifest) else places


@dataclass
class Rewriter:
    """Reads from `source`, whose `manifest` needs no shards, and writes to `target`, which may be the same.

    prepared: the recipe, if its views show other rows and must therefore be drawn again.
    """

    source: Storage
    target: Storage
    manifest: Manifest
    prepared: PreparedRecipe | None = None

    @classmethod
    def of(
        cls, source: Storage, target: Storage, manifest: Manifest, draws: object, recipe: str | RecipeType | None,
        assets: Mapping[str, bytes] | None = None,
    ) -> "Rewriter":  # fmt: skip
        """draws: true if views will be drawn. recipe: a custom one. assets: if they are not stored yet."""
        prepared = None
        if draws:
            prepared = stored_recipe(
                recipe_of(source.where, manifest, recipe), manifest, assets or source.assets(manifest)
            )
            if schema_json(prepared.schema) != schema_json(manifest.schema):
                raise UsageError(f"the recipe no longer has the fields of {source.where}, so it cannot draw its views")
        return cls(source, target, without_shards(manifest), prepared)

    def rewritten(self, task: tuple[ShardEntry, str, Array | None, bool]) -> ShardEntry:
        """The task has an entry, the new shard's name, the rows to keep or None for all, and whether to draw views."""
        entry, name, rows, draws = task
        self.target.check_is_shared()
        if rows is not None and len(rows) < entry.rows:
            return self.beside(entry, self._with_rows(self.manifest, entry, name, rows), rows)
        listing = self._with_new_views(entry, name) if draws else self._copy(entry.home, entry.listing, name)
        return entry.rewritten(listing) if self.source is self.target else self.beside(entry, listing, None)

    def borrowed(self, entry: ShardEntry) -> ShardEntry:
        """An entry that reads the shard where it is. Only its tables are copied."""

        def path(home: str) -> str:
            return str(self.target.path_to(self.source.at(home)))

        added = {key: AddedPart(p.listing, self._table(p.table, None), path(p.home)) for key, p in entry.added.items()}
        table, born = self._table(entry.table, None), self._born(entry, None)
        return replace(entry, home=path(entry.home), table=table, added=added, born=born)

    def beside(self, entry: ShardEntry, listing: ShardListing, rows: Array | None) -> ShardEntry:
        """The entry of a new shard that holds `rows` of an old one, or all. Copies its table and additions to match."""
        added = {}
        for addition in self.manifest.added:
            if part := entry.added.get(addition.key):
                own = None
                if part.listing and addition.schema:
                    name = renamed(part.listing["name"], listing["name"])
                    if rows is None:
                        own = self._copy(part.home, part.listing, name)
                    else:
                        own = self._with_rows(
                            Manifest(addition.schema), ShardEntry(part.listing, part.home), name, rows
                        )
                added[addition.key] = AddedPart(own, self._table(part.table, rows))
        new = replace(entry, table=self._table(entry.table, rows), added=added, born=self._born(entry, rows))
        return (new if rows is None else new.with_counts(entry.counts[rows])).rewritten(listing)

    def _born(self, entry: ShardEntry, rows: Array | None) -> tuple[str, str] | None:
        key, digest = entry.birth
        if rows is not None:
            steps = np.diff(self.source.birth_places(entry)[rows], prepend=0).astype("<i4")
            return key, self.target.write_table(bytes(zstd.compress(steps.tobytes(), 1)), compressed_file)
        if digest:
            self.target.copy(compressed_file(digest), self.source, compressed_file(digest))
        return entry.born

    def _table(self, digest: str, rows: Array | None) -> str:
        if digest and rows is None:
            self.target.copy(table_file(digest), self.source, table_file(digest))
        elif digest and rows is not None:
            table = TableFile(next(self.source.read_tables([table_file(digest)])))
            return self.target.write_table(table.with_rows(rows))
        return digest

    def _copy(self, home: str, listing: ShardListing, name: str) -> ShardListing:
        """By hard links or on the server, where that is possible."""
        source = self.source.at(home)
        info = source.shard_info(listing)
        data = shard_json(replace(info, name=name))
        if self.target.find(f"shards/{name}/zarr.json") != data:  # it comes last, so it marks a finished copy
            self.target.remove([f"shards/{name}"])
            for file in info.files:
                self.target.copy(f"shards/{name}/{file}", source, f"shards/{info.name}/{file}")
            self.target.write(f"shards/{name}/zarr.json", data)
        return listing_of(parse_shard_info(data, name))

    def _with_new_views(self, entry: ShardEntry, name: str) -> ShardListing:
        assert self.prepared
        home = self.source.at(entry.home)
        info = home.shard_info(entry.listing)
        with home.local_shard(info.name, info.files) as folder:
            columns = read_rows(StoredShard(self.manifest, entry.listing, folder), range(entry.rows), False)
            views = views_among_served(self.prepared, columns, entry.counts)
            return listing_of(
                write_changed_shard(self.target, name, home, info, self.manifest.schema, views, fetched=folder)
            )

    def _with_rows(self, manifest: Manifest, entry: ShardEntry, name: str, rows: Array) -> ShardListing:
        source, schema = self.source.at(entry.home), manifest.schema
        info = source.shard_info(entry.listing)
        with source.local_shard(info.name, info.files) as folder:
            shard = StoredShard(manifest, entry.listing, folder)
            values = chosen(read_rows(shard, range(shard.rows), True), rows)
            if "view" in schema.levels and self.prepared:
                values |= views_among_served(self.prepared, values, entry.counts[rows])
            elif "view" in schema.levels:
                level = schema.levels["view"]
                records = shard.records(level, shard.indices(level))
                views = {field: shard.values(records, column) for field, column in level.columns.items()}
                values |= chosen(views, view_places(schema, rows))
        bins = row_bins(info.lengths)[rows]
        return listing_of(write_shard(self.target, name, info.split, schema, len(rows), values, bins=bins))


def with_fresh_views(
    storage: Storage, manifest: Manifest, entries: Sequence[ShardEntry], changed: Iterable[int],
    recipe: str | RecipeType | None, workers: Workers, assets: Mapping[str, bytes] | None = None,
) -> tuple[Manifest, list[ShardEntry]]:  # fmt: skip
    """Draw again all views that may show a row which the `changed` shards no longer serve."""
    places = sorted(with_stale_views(manifest, changed))
    if not places:
        return manifest, list(entries)
    rewriter, stale = Rewriter.of(storage, storage, manifest, True, recipe, assets), (entries[p] for p in places)
    tasks = [(e, renamed(e.name, manifest.version, e.selection.to_bytes()), None, True) for e in stale]
    new = dict(zip(places, workers.run("Drawing views", rewriter, Rewriter.rewritten, tasks), strict=True))
    return without_common_pool(manifest), [new.get(place, entry) for place, entry in enumerate(entries)]


def read_rows(shard: StoredShard, rows: range, with_origins: bool) -> dict[str, list[Array]]:
    columns: dict[str, list[Array]] = {}
    for level in shard.schema.levels.values():
        if level.per != "view":
            records = shard.records(level, rows)
            wanted = (column for name, column in level.columns.items() if with_origins or name != ORIGIN.name)
            columns |= {column.field.name: shard.values(records, column) for column in wanted}
    return columns
