"""Draws the views of a shard's rows."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from shardkit._format.fields import Array, Field
from shardkit._format.hashing import U64, splitmix64, stable_hash
from shardkit._format.origins import ORIGIN
from shardkit._format.schema import Schema
from shardkit._format.shard import Values, flatten_views
from shardkit.builders._faults import blame_recipe
from shardkit.builders._prepared import KEY, PreparedRecipe
from shardkit.builders._recipe import Row


def own_fields(schema: Schema) -> list[Field]:
    """The fields that the recipe gives in `Row.values`."""
    return [field for field in schema.fields.values() if field.per != "view" and field not in (ORIGIN, KEY)]


def view_seeds(keys: U64, seed: int, views: int) -> U64:
    """[rows, views]. A view's seed does not depend on how many there are, so more views keep the first ones."""
    rows = splitmix64(keys ^ np.uint64(stable_hash("views", seed)))
    return splitmix64(np.add.outer(rows, np.arange(views, dtype=np.uint64)))


def draw_views(prepared: PreparedRecipe, rows: int, columns: Values) -> Values:
    """The value of each view field in each view, row after row."""
    schema = prepared.schema
    if "view" not in schema.levels:
        return {}
    seeds = view_seeds(np.asarray(columns[KEY.name], np.uint64), prepared.seed, prepared.views)
    with blame_recipe("drawing views"):
        drawn = prepared.recipe.views(_as_rows(rows, {f.name: columns[f.name] for f in own_fields(schema)}), seeds)
        return flatten_views(schema, drawn, rows)


def views_among_served(prepared: PreparedRecipe, columns: Values, counts: Array) -> Values:
    """The views of all rows. Those that are served are drawn as if there were no others."""
    schema, is_served = prepared.schema, counts > 0
    if is_served.all() or not is_served.any():
        return draw_views(prepared, len(counts), columns)
    groups, views = (np.flatnonzero(is_served), np.flatnonzero(~is_served)), dict[str, list[Array]]()
    for rows in groups:
        for name, drawn in draw_views(prepared, len(rows), chosen(columns, rows)).items():
            own = rows[np.asarray(drawn)].astype(schema.fields[name].dtype) if name in schema.vias else drawn
            views.setdefault(name, []).extend(own)
    return chosen(views, np.argsort(view_places(schema, np.concatenate(groups))))


def view_places(schema: Schema, rows: Array) -> Array:
    return np.ravel(rows[:, None] * schema.views + np.arange(schema.views))


def chosen(columns: Values, places: Array) -> dict[str, Sequence[Array] | Array]:
    return {name: [values[place] for place in places.tolist()] for name, values in columns.items()}


def _as_rows(count: int, columns: Values) -> list[Row]:
    if not columns:
        return [Row({}) for _ in range(count)]
    # `map` runs no Python for each row, which is measurable in a build of short texts.
    named_values = map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True))
    return list(map(Row, map(dict, named_values)))
