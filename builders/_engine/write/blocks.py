"""Rows held as columns, which takes far less time and memory than a dict for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.conforming import conform
from shardkit._format.fields import Array, Field
from shardkit._format.hashing import stable_hash
from shardkit._format.origins import ORIGIN
from shardkit._format.schema import OWN_ARRAY_BYTES, Schema
from shardkit._format.shard import Values, conform_ragged, split_ragged
from shardkit.builders._prepared import KEY
from shardkit.builders._recipe import Row
from shardkit.builders._store.shards import row_bytes, stored_origin
from shardkit.builders._store.views import own_fields


@dataclass
class RowBlock:
    """Consecutive rows. A ragged field's values are joined, and have their `lengths`."""

    rows: int
    columns: dict[str, Array]
    lengths: dict[str, Array]

    def row_bytes(self, schema: Schema) -> Array:
        """About what each row adds to a shard. A ragged view is guessed to be as long as its row, within its limit."""
        lengths: dict[str, Any] = dict(self.lengths)
        longest = np.zeros(self.rows, np.int64)
        for name, counts in self.lengths.items():
            if name != ORIGIN.name:
                longest = np.maximum(longest, counts)
        for field in schema.padded:
            if field.per == "view":
                guess = np.minimum(longest, field.max_length or longest) if longest.any() else field.max_length or 1
                lengths[field.name] = guess * schema.views
        return np.full(self.rows, row_bytes(schema, lengths), np.int64)


def to_block(schema: Schema, rows: Sequence[Row], name: str, indices: Array) -> RowBlock:
    """Check rows against the schema, and make them columns. `indices` number them among all that `name` gave."""
    fields = own_fields(schema)
    names = {field.name for field in fields}
    for row in rows:
        if row.values.keys() != names:
            raise ShardkitError(f"a row has the fields {sorted(row.values)}, but {sorted(names)} were declared")
    block = RowBlock(len(rows), {}, {})
    for field in fields:
        values = [row.values[field.name] for row in rows]
        if field.ragged:
            block.columns[field.name], block.lengths[field.name] = conform_ragged(field, values)
        else:
            block.columns[field.name] = _conform_fixed(field, values)
    origins = [stored_origin(row.origin) for row in rows]
    block.columns[ORIGIN.name], block.lengths[ORIGIN.name] = conform_ragged(ORIGIN, origins)
    if KEY.name in schema.fields:
        block.columns[KEY.name] = indices.astype(np.uint64) + np.uint64(stable_hash("row", name))
    return block


def _conform_fixed(field: Field, values: Sequence[Any]) -> Array:
    try:
        return conform(field, values, (len(values),))
    except ShardkitError:
        return np.stack([conform(field, value) for value in values])  # slow, but it says what is wrong


def join_blocks(schema: Schema, slices: Sequence[tuple[RowBlock, slice]]) -> Values:
    """The chosen rows of each block. They are read-only, since a view that changed its row would change the shard."""
    for block, _ in slices:
        for column in block.columns.values():
            column.flags.writeable = False
    columns: dict[str, Sequence[Array] | Array] = {}
    for name in slices[0][0].columns:
        field = schema.fields[name]
        if field.ragged:
            columns[name] = [
                value
                for block, chosen in slices
                for value in split_ragged(block.columns[name], block.lengths[name])[chosen]
            ]
        elif field.item_bytes >= OWN_ARRAY_BYTES:  # not joined, which would double the memory
            columns[name] = [value for block, chosen in slices for value in block.columns[name][chosen]]
        else:
            columns[name] = joined = np.concatenate([block.columns[name][chosen] for block, chosen in slices])
            joined.flags.writeable = False
    return columns
