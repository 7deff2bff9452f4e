"""Draws the views of a shard's rows."""

from itertools import repeat

import numpy as np

from shardkit._format.hashing import U64, splitmix64, stable_hash
from shardkit._format.shard import Values, flatten_views
from shardkit.builders._engine.write.blocks import own_fields
from shardkit.builders._faults import blame_recipe
from shardkit.builders._prepared import KEY, PreparedRecipe
from shardkit.builders._recipe import Row


def view_seeds(keys: U64, seed: int, views: int) -> U64:
    """[rows, views]. A view's seed does not depend on how many there are, so more views keep the first ones."""
    rows = splitmix64(keys ^ np.uint64(stable_hash("views", seed)))
    return splitmix64(np.add.outer(rows, np.arange(views, dtype=np.uint64)))


def draw_views(prepared: PreparedRecipe, rows: int, columns: Values) -> Values:
    """The value of each view field in each view, row after row."""
    schema = prepared.schema
    if "view" not in schema.tables:
        return {}
    seeds = view_seeds(np.asarray(columns[KEY.name], np.uint64), prepared.seed, prepared.views)
    with blame_recipe("drawing views"):
        drawn = prepared.recipe.views(_as_rows(rows, {f.name: columns[f.name] for f in own_fields(schema)}), seeds)
        return flatten_views(schema, drawn, rows)


def _as_rows(count: int, columns: Values) -> list[Row]:
    if not columns:
        return [Row({}) for _ in range(count)]
    # `map` runs no Python for each row, which is measurable in a build of short texts.
    named_values = map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True))
    return list(map(Row, map(dict, named_values)))
