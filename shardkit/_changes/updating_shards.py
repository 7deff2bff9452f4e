"""Writes a shard again with corrected rows. Its media is neither read nor written: the new shard shares those files."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._failures import InputError
from shardkit._format.entries import ShardEntry, listing_of
from shardkit._format.fields import Array
from shardkit._format.inventory import table_file
from shardkit._format.manifest import Manifest
from shardkit._format.origins import ORIGIN
from shardkit._format.schema import Schema
from shardkit._format.shard import Values
from shardkit._format.stored_shard import ShardListing, StoredShard
from shardkit._storage import Storage
from shardkit._table.columns import Columns
from shardkit._table.making import columns_of_rows
from shardkit._table.parquet import TableFile, to_parquet
from shardkit.builders._faults import blame_input
from shardkit.builders._job import Job
from shardkit.builders._prepared import PreparedRecipe
from shardkit.builders._recipe import Row
from shardkit.builders._store.shards import renamed, stored_origin, write_changed_shard
from shardkit.builders._store.tally import Tally
from shardkit.builders._store.views import views_among_served

Edits = dict[int, tuple[str, dict[str, Any]]]  # by stored row: what errors call it, and its new cells


class ShardEditor:
    """Reads the records of a shard and some of its fields, and writes it with other values."""

    def __init__(self, storage: Storage, manifest: Manifest, listing: ShardListing, home: str, names: Iterable[str]):
        self._storage, self._home, self._schema = storage, storage.at(home), manifest.schema
        self._info, levels = self._home.shard_info(listing), manifest.schema.levels
        fields = [manifest.schema.fields[name] for name in names]
        pers = {field.per for field in fields}
        read = [level for per, level in levels.items() if per in pers or "view" in pers]
        columns = [levels[field.per].columns[field.name] for field in fields if field.per != "view"]
        specs = [*(level.records for level in read), *(column.array for column in columns if column.array)]
        with self._home.local_shard(listing["name"], [spec.file for spec in specs]) as folder:
            shard = StoredShard(manifest, listing, folder)
            self._records = {level.per: shard.records(level, shard.indices(level)) for level in read}
            self.values = {c.field.name: shard.values(self._records[c.field.per], c) for c in columns}
        self._held = {name: r.inline(c) for r in self._records.values() for name, c in r.level.columns.items()}

    def without_media(self) -> Values:
        """All the row and basis fields. One that has its own array, and was not read, holds zeros."""
        values = dict[str, Any](self.values)
        for name, field in self._schema.fields.items():
            if field.per != "view" and name not in values:
                values[name] = held = self._held[name]
                if self._schema.levels[field.per].columns[name].array:
                    leads = held[:, 2:3].tolist() if field.ragged else [[]] * len(held)
                    values[name] = [np.broadcast_to(field.dtype.type(0), (*n, *field.item_shape)) for n in leads]
        return values

    def write(self, schema: Schema, values: Values, version: int) -> ShardListing:
        self._storage.check_is_shared()
        name = renamed(self._info.name, "update", version)
        return listing_of(write_changed_shard(self._storage, name, self._home, self._info, schema, values, self._held))


def with_columns(storage: Storage, table: str, columns: Columns) -> str:
    """Store a table's file with these columns in place of its own, and give its digest. `table` may be empty."""
    if table:
        file = TableFile(next(storage.read_tables([table_file(table)])))
        columns = Columns(
            file.read(file.schema.names) | columns.values,
            [*sorted(file.per_source.difference(columns.values)), *columns.per_source],
            {name: kind for name, kind in file.numbers.items() if name not in columns.values},
        )
    return storage.write_table(to_parquet(columns))


@dataclass
class Updater:
    """manifest: the old version's, without shards. prepared: the new version's recipe, or None for a Writer's rows."""

    storage: Storage
    manifest: Manifest
    prepared: PreparedRecipe | None
    has_new_tokenizer: bool

    def updated(self, task: tuple[ShardEntry, Edits | None]) -> tuple[ShardEntry, list[int], set[str], Tally]:
        """Without edits, every row is encoded again. Gives the entry, the rows and fields that differ, and counts."""
        (entry, edits), prepared, job = task, self.prepared, Job("update")
        schema = prepared.schema if prepared else self.manifest.schema
        names = dict.fromkeys(n for own in prepared.recipe.updatable().values() for n in own) if prepared else {}
        shard = ShardEditor(self.storage, self.manifest, entry.listing, entry.home, [*names, ORIGIN.name])
        stored, rows = shard.values, list[int]()
        changed = {name for name in stored if schema.fields[name] != self.manifest.schema.fields[name]}
        for row in range(entry.rows) if edits is None else edits:
            origin = json.loads(stored[ORIGIN.name][row].tobytes())
            job.name, cells = edits[row] if edits else (f"the row of {origin.get('source')}", {})
            old = Row({name: own[row] for name, own in stored.items() if name != ORIGIN.name}, origin)
            try:
                values = self._values(old, cells, job)
            except InputError:
                if entry.counts[row] > 0:
                    raise
                values = self._values(old, {"text": ("removed",)}, job)  # it is not served, but must fit its fields
            differing = {name for name, value in values.items() if not np.array_equal(value, stored[name][row])}
            rows += [row] if differing else []
            changed |= differing
            for name, value in values.items():
                stored[name][row] = value
        if not (changed or self.has_new_tokenizer):
            return entry, rows, set(), Tally()
        new = dict[str, Any]({name: stored[name] for name in changed})
        table = with_columns(self.storage, entry.table, columns_of_rows(schema, stored))
        if prepared and (drawn := [name for name in names if schema.fields[name].per == "view"]):
            views = views_among_served(prepared, shard.without_media(), entry.counts)
            new |= {name: views[name] for name in drawn}
        listing = shard.write(schema, new, self.manifest.version)
        fields = {*(new if changed - {ORIGIN.name} else ())}
        if prepared and self.has_new_tokenizer:  # even the same ids have another meaning
            fields.update(prepared.recipe.updatable()["text"])
        return replace(entry.rewritten(listing), table=table), rows, fields, Tally().add(job)

    def _values(self, row: Row, cells: Mapping[str, Any], job: Job) -> dict[str, Array]:
        """The row's new values and origin, as they are stored."""
        try:
            new = self.prepared.recipe.update(row, cells, job) if self.prepared else Row({}, cells)
            if unknown := new.values.keys() - row.values.keys():
                raise ShardkitError(f"update() gave the field {min(unknown)!r}, which updatable() does not name")
            fields = (self.prepared or self.manifest).schema.fields
            values = {name: fields[name].conform(value) for name, value in {**row.values, **new.values}.items()}
            return values | {ORIGIN.name: stored_origin({**row.origin, **new.origin})}
        except Exception as error:
            raise blame_input(job.name, error) from error
