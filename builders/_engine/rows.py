"""Rows as columns, which cost far less a row than dicts do, and the drawing of their views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.fields import Array, Field, conform
from shardkit._format.hashing import U64, name_hash, scramble
from shardkit._format.schema import ORIGIN, OWN_ARRAY_BYTES, Schema, encode_origin
from shardkit._format.shard import Values, conform_ragged, split_ragged
from shardkit.builders._engine.recipes import KEY, Blueprint
from shardkit.builders._recipe import Row


@dataclass
class Block:
    """Consecutive rows. A ragged field's values are joined, and have their `lengths`."""

    rows: int
    columns: dict[str, Array]
    lengths: dict[str, Array]

    def row_bytes(self, schema: Schema) -> Array:
        """About what each row adds to a shard. A ragged view is guessed to be as long as its row, within its limit."""
        sizes = np.full(self.rows, schema.fixed_bytes, np.int64)
        longest = np.zeros(self.rows, np.int64)
        for name, lengths in self.lengths.items():
            sizes += lengths * schema.fields[name].item_bytes
            if name != ORIGIN.name:
                longest = np.maximum(longest, lengths)
        for field in schema.padded:
            if field.per == "view":
                guess = np.minimum(longest, field.max_length or longest) if longest.any() else field.max_length or 1
                sizes += guess * field.item_bytes * schema.views
        return sizes


def own_fields(schema: Schema) -> list[Field]:
    """The fields that the recipe gives in `Row.values`."""
    return [field for field in schema.fields.values() if field.per != "view" and field not in (ORIGIN, KEY)]


def to_block(schema: Schema, rows: Sequence[Row], name: str, indices: Array) -> Block:
    """Conform rows, which have these indices among all that the input or unit `name` gave."""
    fields = own_fields(schema)
    names = {field.name for field in fields}
    for row in rows:
        if row.values.keys() != names:
            raise ShardkitError(f"a row has the fields {sorted(row.values)}, but {sorted(names)} were declared")
    block = Block(len(rows), {}, {})
    for field in fields:
        values = [row.values[field.name] for row in rows]
        if field.ragged:
            block.columns[field.name], block.lengths[field.name] = conform_ragged(field, values)
        else:
            block.columns[field.name] = _conform_fixed(field, values)
    try:
        origins = [encode_origin(row.origin) for row in rows]
    except (TypeError, ValueError, AttributeError) as error:
        raise ShardkitError(f"a row's origin is not JSON data: {error}") from None
    block.columns[ORIGIN.name], block.lengths[ORIGIN.name] = conform_ragged(ORIGIN, origins)
    if KEY.name in schema.fields:
        block.columns[KEY.name] = indices.astype(np.uint64) + np.uint64(name_hash("row", name))
    return block


def _conform_fixed(field: Field, values: Sequence[Any]) -> Array:
    try:
        return conform(field, values, (len(values),))
    except ShardkitError:
        return np.stack([conform(field, value) for value in values])  # slow, but it says what is wrong


def sorted_columns(schema: Schema, slices: Sequence[tuple[Block, slice]]) -> Values:
    """The chosen rows of each block, in the order that a shard holds them.

    They are read-only, because a view that changed its row would change what is stored.
    """
    for block, _ in slices:
        for column in block.columns.values():
            column.flags.writeable = False
    if schema.sort_field:
        lengths = np.concatenate([block.lengths[schema.sort_field.name][chosen] for block, chosen in slices])
        order = np.argsort(lengths, kind="stable")
    else:
        order = np.arange(sum(chosen.stop - chosen.start for _, chosen in slices))
    places = order.tolist()
    columns: dict[str, Sequence[Array] | Array] = {}
    for name in slices[0][0].columns:
        field = schema.fields[name]
        if field.ragged:
            values = [v for b, chosen in slices for v in split_ragged(b.columns[name], b.lengths[name])[chosen]]
        elif field.item_bytes >= OWN_ARRAY_BYTES:  # not joined, which would double the memory
            values = [value for block, chosen in slices for value in block.columns[name][chosen]]
        else:
            columns[name] = joined = np.concatenate([block.columns[name][chosen] for block, chosen in slices])[order]
            joined.flags.writeable = False
            continue
        columns[name] = [values[place] for place in places]
    return columns


def view_seeds(keys: U64, seed: int, views: int) -> U64:
    """[rows, views]. A view's seed does not depend on how many there are, so more views keep the first ones."""
    rows = scramble(keys ^ np.uint64(name_hash("views", seed)))
    return scramble(np.add.outer(rows, np.arange(views, dtype=np.uint64)))


def draw_views(blueprint: Blueprint, columns: Values) -> Mapping[str, Any]:
    if "view" not in blueprint.schema.tables:
        return {}
    keys = np.asarray(columns[KEY.name], np.uint64)
    names = [field.name for field in own_fields(blueprint.schema)]
    each = zip(*(columns[name] for name in names), strict=True) if names else repeat((), len(keys))
    rows = list(map(Row, map(dict, map(zip, repeat(names), each))))  # several times quicker than a comprehension
    return blueprint.recipe.views(rows, view_seeds(keys, blueprint.seed, blueprint.views))
