"""Makes a shard's table: from the rows that are being written, or later from a shard that has none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardkit._format.damage import reporting_damage
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array, Field
from shardkit._format.manifest import Manifest
from shardkit._format.origins import ORIGIN
from shardkit._format.schema import Schema
from shardkit._format.shard import Values
from shardkit._format.stored_shard import StoredShard
from shardkit._storage import Storage
from shardkit._table.columns import Columns, FindCells, field_column, listed_fields, shard_columns
from shardkit._table.parquet import to_parquet


def table_of_rows(
    schema: Schema, values: Values, inputs: Sequence[str | None] = (), cells: FindCells | None = None
) -> bytes:
    return to_parquet(columns_of_rows(schema, values, inputs, cells))


def columns_of_rows(
    schema: Schema, values: Values, inputs: Sequence[str | None] = (), cells: FindCells | None = None
) -> Columns:
    """`values` need not have all the fields."""
    fields = {
        field_column(field): np.array(list(map(len, values[field.name])) if field.ragged else values[field.name])
        for field in listed_fields(schema)
        if field.name in values
    }
    return shard_columns(list(values.get(ORIGIN.name, ())), fields, inputs, cells)


def table_of_shard(storage: Storage, manifest: Manifest, entry: ShardEntry) -> bytes:
    """It reads, and fetches, only the shard's origins and row records."""
    schema, origins = manifest.schema, []
    fields = field_values(storage, manifest, entry, listed_fields(schema))
    if ORIGIN.name in schema.fields:
        level = schema.levels["basis"]
        column = level.columns[ORIGIN.name]
        with _opened(storage, manifest, entry, [level.records, column.array]) as shard:
            origins = shard.values(shard.records(level, range(entry.rows)), column)
    with reporting_damage(f"the rows of {storage.where}/shards/{entry.name} cannot be described"):
        return to_parquet(shard_columns(origins, fields))


def field_values(storage: Storage, manifest: Manifest, entry: ShardEntry, fields: Sequence[Field]) -> dict[str, Array]:
    """The columns of these row fields, from the shard itself."""
    if not fields:
        return {}
    level, values = manifest.schema.levels["row"], {}
    arrays = [level.columns[field.name].array for field in fields if not field.ragged]
    with _opened(storage, manifest, entry, [level.records, *arrays]) as shard:
        records = shard.records(level, range(entry.rows))
        for field in fields:
            column = level.columns[field.name]
            if field.ragged:
                values[field_column(field)] = records.numbers(column)[:, 2].astype(np.int64)
            else:
                values[field.name] = np.concatenate([own for _, own in shard.padded(records, column)])
    return values


@contextmanager
def _opened(storage: Storage, manifest: Manifest, entry: ShardEntry, arrays: Sequence[Any]) -> Iterator[StoredShard]:
    with storage.at(entry.home).local_shard(entry.name, [spec.file for spec in arrays if spec]) as folder:
        yield StoredShard(manifest, entry.listing, folder)
