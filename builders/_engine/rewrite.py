"""Makes shards from stored ones, without the inputs: under another name, with other views, or with fewer rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardkit._format.entries import AddedPart, ShardEntry, listing_of
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest, table_file
from shardkit._format.schema import ORIGIN, Schema
from shardkit._format.selection import REMOVED
from shardkit._format.shard import Values, parse_shard_info, shard_json, write_views
from shardkit._format.stored_shard import ShardListing, StoredShard
from shardkit._storage import Storage
from shardkit._table.parquet import TableFile
from shardkit.builders._engine.plan.units import renamed
from shardkit.builders._engine.write.shards import write_shard
from shardkit.builders._engine.write.views import draw_views
from shardkit.builders._prepared import PreparedRecipe


@dataclass
class Rewriter:
    """Reads from `source`, whose `manifest` needs no shards, and writes to `target`, which may be the same.

    prepared: the recipe, if its views point at other rows and must therefore be drawn again.
    """

    source: Storage
    target: Storage
    manifest: Manifest
    prepared: PreparedRecipe | None = None

    def copied(self, entry: ShardEntry, name: str) -> ShardEntry:
        """Copy a shard under another name, by hard links or on the server where that is possible."""
        return self.beside(entry, self._copy(entry.home, entry.listing, name), None)

    def borrowed(self, entry: ShardEntry) -> ShardEntry:
        """An entry that reads the shard where it is. Only its tables are copied."""

        def path(home: str) -> str:
            return str(self.target.path_to(self.source.at(home)))

        added = {key: AddedPart(p.listing, self._table(p.table, None), path(p.home)) for key, p in entry.added.items()}
        return replace(entry, home=path(entry.home), table=self._table(entry.table, None), added=added)

    def with_new_negatives(self, entry: ShardEntry) -> ShardEntry:
        """Write a shard again, with views that point at no removed row."""
        assert self.prepared
        home, name = self.source.at(entry.home), renamed(entry.name, self.manifest.version, entry.selection.to_bytes())
        info = home.shard_info(entry.listing)
        self.target.check_is_shared()
        with home.local_shard(info.name, info.files) as folder, self.target.new_shard(name, None) as new:
            columns = read_rows(StoredShard(self.manifest, entry.listing, folder), range(entry.rows), False)
            views = views_avoiding_removed(self.prepared, columns, entry.counts)
            written = write_views(new, folder, info, self.manifest.schema, views)
        return replace(entry, listing=listing_of(written), home="")

    def purged(self, entry: ShardEntry) -> ShardEntry | None:
        """Write a shard again without its removed rows. Returns None if no row is left."""
        kept = np.flatnonzero(entry.counts != REMOVED)
        if not len(kept):
            return None
        self.target.check_is_shared()
        name = renamed(entry.name, self.manifest.version, entry.selection.to_bytes())
        return self.beside(entry, self._with_rows(self.manifest, entry.home, entry.listing, name, kept), kept)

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
                        own = self._with_rows(Manifest(addition.schema), part.home, part.listing, name, rows)
                added[addition.key] = AddedPart(own, self._table(part.table, rows))
        new = ShardEntry(listing, "", self._table(entry.table, rows), added, entry.selection)
        return new if rows is None else new.with_counts(entry.counts[rows])

    def _table(self, digest: str, rows: Array | None) -> str:
        if digest and rows is None:
            self.target.copy(table_file(digest), self.source, table_file(digest))
        elif digest and rows is not None:
            return self.target.write_table(
                TableFile(next(self.source.read_tables([table_file(digest)]))).with_rows(rows)
            )
        return digest

    def _copy(self, home: str, listing: ShardListing, name: str) -> ShardListing:
        source = self.source.at(home)
        info = source.shard_info(listing)
        data = shard_json(replace(info, name=name))
        if self.target.find(f"shards/{name}/zarr.json") != data:  # it comes last, so it marks a finished copy
            for file in info.files:
                self.target.copy(f"shards/{name}/{file}", source, f"shards/{info.name}/{file}")
            self.target.write(f"shards/{name}/zarr.json", data)
        return listing_of(parse_shard_info(data, name))

    def _with_rows(self, manifest: Manifest, home: str, listing: ShardListing, name: str, rows: Array) -> ShardListing:
        source, schema = self.source.at(home), manifest.schema
        info = source.shard_info(listing)
        with source.local_shard(info.name, info.files) as folder:
            shard = StoredShard(manifest, listing, folder)
            values = _chosen(read_rows(shard, range(shard.rows), True), rows)
            if schema.vias:
                assert self.prepared
                values |= draw_views(self.prepared, len(rows), values)
            elif "view" in schema.tables:
                table = schema.tables["view"]
                records = shard.records(table, shard.indices(table))
                views = {field: shard.values(records, column) for field, column in table.columns.items()}
                values |= _chosen(views, _view_places(schema, rows))
        return listing_of(write_shard(self.target, name, info.split, schema, len(rows), values))


def read_rows(shard: StoredShard, rows: range, with_origins: bool) -> dict[str, list[Array]]:
    columns: dict[str, list[Array]] = {}
    for table in shard.schema.tables.values():
        if table.per != "view":
            records = shard.records(table, rows)
            wanted = (column for name, column in table.columns.items() if with_origins or name != ORIGIN.name)
            columns |= {column.field.name: shard.values(records, column) for column in wanted}
    return columns


def views_avoiding_removed(prepared: PreparedRecipe, columns: Values, counts: Array) -> Values:
    """The views of all rows. Those that are not removed are drawn as if there were no others."""
    schema, kept = prepared.schema, np.flatnonzero(counts != REMOVED)
    views = draw_views(prepared, len(counts), columns)
    if not schema.vias or len(kept) in (0, len(counts)):
        return views
    merged: dict[str, Sequence[Array] | Array] = {}
    for name, drawn in draw_views(prepared, len(kept), _chosen(columns, kept)).items():
        own = kept[np.asarray(drawn)].astype(schema.fields[name].dtype) if name in schema.vias else drawn
        merged[name] = values = list(views[name])
        for place, value in zip(_view_places(schema, kept).tolist(), own, strict=True):
            values[place] = value
    return merged


def _view_places(schema: Schema, rows: Array) -> Array:
    return np.ravel(rows[:, None] * schema.views + np.arange(schema.views))


def _chosen(columns: Values, places: Array) -> dict[str, Sequence[Array] | Array]:
    return {name: [values[place] for place in places.tolist()] for name, values in columns.items()}
