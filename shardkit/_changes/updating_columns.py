"""Stores new cells of plain columns: those of the input table, and added ones, which batches may hold too."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardkit._changes.updating_cells import whole_columns
from shardkit._changes.updating_shards import ShardEditor, with_columns
from shardkit._errors import ShardkitError
from shardkit._failures import InputError
from shardkit._format.additions import Addition
from shardkit._format.entries import AddedPart, ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._privacy import public_data
from shardkit._table.columns import Columns
from shardkit._table.parquet import arrow
from shardkit._table.table import RowTable

NewCells = Mapping[str, Mapping[int, tuple[str, Any]]]  # by column and stored row: what errors call it, and its value


def with_cells(table: RowTable, shard: int, entry: ShardEntry, cells: NewCells) -> tuple[ShardEntry, set[int]]:
    """The shard's new entry, and the rows that differ in it."""
    rows = {row for name, own in cells.items() if name in table.types for row in own}
    if own := {name: new for name, new in cells.items() if name not in table.added}:
        entry = replace(entry, table=_with_listed(table, shard, entry.table, own))
    for addition in table.manifest.added:
        if own := {name: new for name, new in cells.items() if table.added.get(name, ("",))[0] == addition.key}:
            if addition.key not in entry.added and (addition.schema or not addition.source.startswith("--table")):
                name, where = next((name, where) for name, new in own.items() for where, _ in new.values())
                advice = f"its row was appended or updated later; fill that in with `shardkit add {addition.source}`"
                raise InputError(where, f"has a {name} for a row without that column", advice)
            part = entry.added.get(addition.key, AddedPart(None, ""))
            part, differing = _with_arrays(table, addition, part, own)
            part, rows = part._replace(table=_with_listed(table, shard, part.table, own)), rows | differing
            entry = replace(entry, added=entry.added | {addition.key: part})
    return entry, rows


def _with_listed(table: RowTable, shard: int, file: str, cells: NewCells) -> str:
    """The digest of a file of the table with these cells."""
    columns = Columns()
    for name, values in whole_columns(table, shard, cells).items():
        for row, (_, value) in cells[name].items():
            values[row] = public_data(value, name)
        kind, stored = table.types[name], table.stored_name(name)
        may_widen = arrow().types.is_integer(kind) or arrow().types.is_null(kind)
        columns.values[stored] = values if may_widen else arrow().array(values, table.schema([name]).types[0])
        columns.per_source += [stored] if name in table.per_source else []
    return with_columns(table.storage, file, columns) if columns.values else file


def _with_arrays(table: RowTable, addition: Addition, part: AddedPart, cells: NewCells) -> tuple[AddedPart, set[int]]:
    """An addition's part with those of the cells that batches hold, and the rows in which they differ."""
    held = {field.name: field for field in addition.fields}
    fields = {name: held[stored] for name in cells if (stored := table.stored_name(name)) in held}
    if not (fields and addition.schema and part.listing):
        return part, set()
    names, rows = [field.name for field in fields.values()], set[int]()
    shard = ShardEditor(table.storage, Manifest(addition.schema), part.listing, part.home, names)
    for name, field in fields.items():
        values = shard.values[field.name]
        for row, (where, value) in cells[name].items():
            try:
                new = field.conform(np.full(field.item_shape, np.nan) if value is None else value)
            except ShardkitError:
                detail = f"batches hold it as {field.dtype} {list(field.item_shape)}, and it is {value!r:.60}"
                raise InputError(where, f"has a wrong {name}", detail) from None
            rows |= set() if new.tobytes() == values[row].tobytes() else {row}
            values[row] = new
    if not rows:
        return part, rows
    return part._replace(listing=shard.write(addition.schema, shard.values, table.manifest.version), home=""), rows
