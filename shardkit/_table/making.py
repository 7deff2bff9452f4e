"""Makes a shard's table: from the rows that are being written, or later from a shard that has none."""

from collections.abc import Sequence

import numpy as np

from shardkit._format.entries import ShardEntry
from shardkit._format.forms import reporting_damage
from shardkit._format.manifest import Manifest
from shardkit._format.schema import ORIGIN, Schema
from shardkit._format.shard import Values
from shardkit._format.stored_shard import StoredShard
from shardkit._storage import Storage
from shardkit._table.columns import FindCells, field_column, listed_fields, shard_columns
from shardkit._table.parquet import to_parquet


def table_of_rows(
    schema: Schema, values: Values, inputs: Sequence[str | None] = (), cells: FindCells | None = None
) -> bytes:
    fields = {
        field_column(field): np.array(list(map(len, values[field.name])) if field.ragged else values[field.name])
        for field in listed_fields(schema)
    }
    return to_parquet(shard_columns(list(values.get(ORIGIN.name, ())), fields, inputs, cells))


def table_of_shard(storage: Storage, manifest: Manifest, entry: ShardEntry) -> bytes:
    """It reads, and fetches, only the shard's origins and row records."""
    schema, listed = manifest.schema, listed_fields(manifest.schema)
    specs = (
        [schema.tables["row"].records, *(schema.tables["row"].columns[f.name].array for f in listed if f.shared)]
        if listed
        else []
    )
    if ORIGIN.name in schema.fields:
        specs += schema.tables["basis"].records, schema.tables["basis"].columns[ORIGIN.name].array
    with storage.at(entry.home).local_shard(entry.name, [spec.file for spec in specs if spec]) as folder:
        shard, fields, origins = StoredShard(manifest, entry.listing, folder), {}, []
        if listed:
            records = shard.records(schema.tables["row"], range(entry.rows))
            for field in listed:
                column = records.table.columns[field.name]
                if field.ragged:
                    fields[field_column(field)] = records.numbers(column)[:, 2].astype(np.int64)
                else:
                    fields[field.name] = np.concatenate([values for _, values in shard.padded(records, column)])
        if ORIGIN.name in schema.fields:
            records = shard.records(schema.tables["basis"], range(entry.rows))
            origins = shard.values(records, records.table.columns[ORIGIN.name])
    with reporting_damage(f"the rows of {storage.where}/shards/{entry.name} cannot be described"):
        return to_parquet(shard_columns(origins, fields))
