"""A shard's columns of the table, as lists: from its rows' origins, its small fields and its inputs' cells."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from shardkit._format.fields import Array, Field
from shardkit._format.schema import Schema
from shardkit._privacy import public_data

Cells = Mapping[str, Any]  # an input's row of its input table, or a record's other columns, as JSON data
FindCells = Callable[[set[str]], Mapping[str, Cells]]  # those that there are for these names
OWN_COLUMNS = ("row", "split", "source", "input")
ROW_ID = re.compile(r"[0-9a-f]{16}:[0-9]*")
_READ_BY_RECIPES = ("text", "label")  # an origin has these cells as the recipe took them
_MOST_LISTED = 64  # a longer list of numbers is data, and not a fact about a row
SCALARS = {str, int, float, bool, type(None)}
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?|(?i:nan|-?inf)")
_WITH_COMMA = re.compile(r"-?(0|[1-9][0-9]{0,14})(,[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}|-?[0-9]+")


@dataclass
class Columns:
    """values: a list or an array for each column. per_source: those that hold a list with an item for each of the
    row's sources. numbers: "int64" or "float64" for those whose texts are all numbers."""

    values: dict[str, Any] = field(default_factory=dict)
    per_source: list[str] = field(default_factory=list)
    numbers: dict[str, str] = field(default_factory=dict)


def number_type(cells: Sequence[Any]) -> str | None:
    """The type of the numbers that these texts spell: "int64", "float64", or None if any is not a number.

    "007" is taken as a name. "1,234" with no other evidence is not a number, since its comma could mean two things.
    """
    if not set(map(type, cells)) <= {str, type(None)} or not (texts := set(cells) - {None}):
        return None
    if all(map(_WHOLE.fullmatch, texts)):
        return "int64"
    has_commas = all(map(_WITH_COMMA.fullmatch, texts)) and not all(map(_MAYBE_THOUSANDS.fullmatch, texts))
    return "float64" if has_commas or all(map(_DECIMAL.fullmatch, texts)) else None


def listed_fields(schema: Schema) -> list[Field]:
    """The row fields of which the table has the value or, if they are ragged, the length."""
    own = (each for each in schema.fields.values() if each.per == "row")
    return [each for each in own if each.ragged or (not each.shape and each.dtype.kind != "c")]


def field_column(listed: Field) -> str:
    return f"{listed.name}_length" if listed.ragged else listed.name


def shard_columns(
    origins: Sequence[Any],
    fields: Mapping[str, Array],
    inputs: Sequence[str | None] = (),
    cells: FindCells | None = None,
) -> Columns:
    """origins: each row's, as bytes of JSON. inputs: the input that gave each row, or None if the row was packed.
    cells: by the name of an input, or by a record's "FILE:POSITION"."""
    described = json.loads(b"[" + b",".join(origins) + b"]")
    columns, with_parts = Columns(), []
    for key in dict.fromkeys(chain.from_iterable(described)):
        values = [origin.get(key) for origin in described]
        if not set(map(type, values)) <= SCALARS and any(map(_parts_in, values)):
            with_parts.append(key)
        else:
            columns.values |= _flat(key, values)
    if with_parts:
        _spread_over_sources(columns, [_parts(origin, with_parts) for origin in described])
    columns.values |= {name: values for name, values in fields.items() if name not in columns.values}
    for name in ("row", "split", "input"):
        if name in columns.values:
            columns.values[f"origin_{name}"] = columns.values.pop(name)
            columns.per_source = [f"origin_{name}" if each == name else each for each in columns.per_source]
    if any(inputs):
        columns.values["input"] = list(inputs)
        columns.values.setdefault("source", list(inputs))
    if cells:
        _add_cells(columns, inputs, cells)
    return columns


def _flat(key: str, values: list[Any]) -> dict[str, list[Any]]:
    """The columns that one key of the origins gives. Deeper data, such as timed words, is left to `describe`."""
    kinds = set(map(type, values))
    if kinds <= SCALARS:
        return {key: values}
    if key == "cut_s":
        cuts = [cut if isinstance(cut, list) and len(cut) == 2 else (None, None) for cut in values]
        return {"start_s": [cut[0] for cut in cuts], "end_s": [cut[1] for cut in cuts]}
    if dict in kinds:
        inner = [value if isinstance(value, dict) else {} for value in values]
        found = {f"{key}_{name}": [each.get(name) for each in inner] for name in dict.fromkeys(chain(*inner))}
        return {name: own for name, own in found.items() if set(map(type, own)) <= SCALARS}
    items = chain.from_iterable(value for value in values if isinstance(value, list))
    return {key: values} if set(map(type, items)) <= SCALARS and key != "words" else {}


def _parts_in(value: Any) -> list[dict[str, Any]]:
    """The descriptions of further sources in one value of an origin, such as reserve's segments."""
    return [each for each in (value if type(value) is list else [value]) if type(each) is dict and "source" in each]


def _parts(origin: dict[str, Any], keys: Sequence[str]) -> list[dict[str, Any]]:
    """A description for each source of a row. Timed stretches of one source that follow each other are joined."""
    parts = [origin] if "source" in origin else []
    for part in chain.from_iterable(_parts_in(origin.get(key)) for key in keys):
        last = parts[-1] if parts else {}
        if last.get("source") == part["source"] and "end_s" in last and "end_s" in part:
            agreed = {key: value for key, value in last.items() if key == "start_s" or part.get(key) == value}
            parts[-1] = agreed | {"end_s": part["end_s"]}
        else:
            parts.append(part)
    return parts or [{}]


def _spread_over_sources(columns: Columns, rows: list[list[dict[str, Any]]]) -> None:
    parts = list(chain.from_iterable(rows))
    for key in dict.fromkeys(chain.from_iterable(parts)):
        if all(type(part.get(key)) in SCALARS for part in parts):
            columns.values[key] = [[part.get(key) for part in row] for row in rows]
            columns.per_source.append(key)


def _names(columns: Columns, inputs: Sequence[str | None]) -> list[list[tuple[str, ...]]]:
    """For each source of each row, the names under which it may have cells."""
    sources, positions = (columns.values.get(name, [None] * len(inputs)) for name in ("source", "position"))
    if "source" not in columns.per_source:
        sources = [[source] for source in sources]
    if "position" not in columns.per_source:
        positions = [[position] * len(own) for position, own in zip(positions, sources, strict=True)]
    return [
        [(name or "", f"{source}:{place}", str(source)) for source, place in zip(own, places, strict=True)]
        for name, own, places in zip(inputs, sources, positions, strict=True)
    ]


def _add_cells(columns: Columns, inputs: Sequence[str | None], find_cells: FindCells) -> None:
    is_spread, names = "source" in columns.per_source, _names(columns, inputs)
    cells = find_cells({name for row in names for own in row for name in own})
    found = [next((cells[name] for name in own if name in cells), {}) for own in chain.from_iterable(names)]
    ends = np.cumsum([len(own) for own in names]).tolist()
    for key in dict.fromkeys(chain.from_iterable(found)):
        flat = public_data([each.get(key) for each in found], key)
        values = [flat[end - len(own) : end] for own, end in zip(names, ends, strict=True)] if is_spread else flat
        had, name = columns.values.get(key), key
        if had is not None and key in _READ_BY_RECIPES:
            continue
        if key in OWN_COLUMNS or not (had is None or (isinstance(had, list) and had == values)):
            name = f"input_{key}"
        columns.values[name] = values
        if is_spread and name not in columns.per_source:
            columns.per_source.append(name)
        if key not in _READ_BY_RECIPES and (kind := number_type(flat)):
            columns.numbers[name] = kind


def plain_cell(cell: Any) -> Any:
    """A cell of a user's table as JSON data, or None if it is empty or holds media or an array."""
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist() if cell.size <= _MOST_LISTED else None
    if type(cell) in SCALARS:
        return (cell.strip() or None) if isinstance(cell, str) else cell
    if isinstance(cell, list) and set(map(type, cell)) <= SCALARS:
        return cell if len(cell) <= _MOST_LISTED or isinstance(cell[0], str) else None
    if isinstance(cell, dict | list):
        try:
            return json.dumps(cell, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError):
            return None
    return None if isinstance(cell, bytes | tuple) else str(cell)
