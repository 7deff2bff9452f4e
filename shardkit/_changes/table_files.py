"""Reads a user's file of columns, which a command joins to a dataset's rows."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit._storage.objects import ObjectStore
from shardkit._table.columns import number_type
from shardkit._table.parquet import Arrow, arrow, to_arrow
from shardkit._table.saving import without_guard
from shardkit._table.types import converted, is_number
from shardkit.builders._job import Job
from shardkit.builders._sources import delimited
from shardkit.builders._sources.columnar import COLUMNAR, read_table
from shardkit.builders._sources.columns import PATH, plain_name
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.corpus import read_records
from shardkit.builders._sources.files import File
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.json_records import JSON
from shardkit.builders._sources.text_lines import numbered_lines

_MAYBE_THOUSANDS = re.compile(r"-?([1-9][0-9]{0,2}\.)?[0-9]{3}|-?[0-9]{1,2}")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_LIKE_A_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?")


class GivenTable:
    """columns: as the file has them. is_text: it has no types of its own, as a CSV file has none."""

    def __init__(self, path: str, keys: Sequence[str], encoding: str | None) -> None:
        self.name, suffix = path, split_suffix(path)[0]
        file, self.is_text = _file(path), suffix not in (*COLUMNAR, *JSON)
        if suffix in COLUMNAR:
            table = read_table(file)
            self.columns = {name: plain(column) for name, column in zip(table.column_names, table.columns, strict=True)}
        elif suffix in JSON:
            self.columns = _from_records(file, encoding)
        else:
            self.columns = _from_text(file, keys, suffix, encoding)
        if not len(next(iter(self.columns.values()), ())):
            raise InputError(path, "has no rows")

    def column_for(self, key: str) -> str:
        """The one of that name, in any letter case. A column of paths can stand for `source`."""
        if key in self.columns:
            return key
        found = (name for wanted in _spellings(key) for name in self.columns if plain_name(name) == wanted)
        if (name := next(found, None)) is None:
            raise UsageError(
                f"{self.name} has no column {key!r}, only {', '.join(self.columns):.300}. "
                "If a column to join on has another name there, give both, as in --on source=file"
            )
        return str(name)

    def respell(self, names: Mapping[str, str]) -> None:
        """Give a column the name of the one that it differs from only in spelling, as "Label Name" does.

        names: the table's columns, each with the name that its own file gave it.
        """
        alike = defaultdict[str, list[str]](list)
        for name, given in names.items():
            alike[plain_name(given)].append(name)
        for name in [name for name in self.columns if name not in names]:
            if len(own := alike[plain_name(name)]) == 1 and own[0] not in self.columns:
                self.columns[own[0]] = self.columns.pop(name)

    def cells_for(self, name: str, kind: Arrow | None) -> list[Any]:
        """A column that corrects one of this type. All its cells decide what a point or a comma means."""
        cells = self.columns[name].to_pylist()
        if not (self.is_text and kind is not None and is_number(kind)):
            return list(cells)
        typed, filled = self.typed(name), [cell for cell in cells if cell is not None]
        if is_number(typed.type):
            is_doubtful = arrow().types.is_integer(kind) and all(map(_MAYBE_THOUSANDS.fullmatch, filled))
        else:
            is_doubtful = all(map(_LIKE_A_NUMBER.fullmatch, filled))
        if cell := next(filter(_GROUPED.fullmatch, filled), None) if is_doubtful else None:
            advice = "write thousands with no separator, and a fraction with a fourth decimal"
            where = f"{self.name}, row {cells.index(cell) + 1:,}"
            raise InputError(where, f"has the {name} {cell}, which may be a fraction or thousands", advice)
        return list(typed.to_pylist() if is_number(typed.type) else cells)

    def typed(self, name: str) -> Arrow:
        """A column, as numbers if it is text that spells only numbers."""
        values = self.columns[name]
        kind = self._number_type(name) if self.is_text else None
        return converted(values, arrow().type_for_alias(kind) if kind else values.type)

    def _number_type(self, name: str) -> str | None:
        """In a file with decimal commas, 1.200 may mean 1200."""
        cells = self.columns[name].drop_null().to_pylist()
        if (kind := number_type(cells)) == "float64" and all(map(_MAYBE_THOUSANDS.fullmatch, cells)):
            others = (column.drop_null().to_pylist() for column in self.columns.values())
            return None if any(number_type(own) and "," in "".join(own) for own in others) else kind
        return kind

    def like(self, name: str, kind: Arrow) -> Arrow:
        """A column, read as one of the table's types if it can be. So "007" stays as it is beside a column of text."""
        pa, values = arrow(), self.columns[name]
        if pa.types.is_list(kind):
            if (lists := self.lists(name)) is not None:
                return lists
            return to_arrow([None if cell is None else [cell] for cell in self.like(name, kind.value_type).to_pylist()])
        if kind == pa.bool_() and self.is_text:
            with suppress(pa.ArrowException):
                return values.cast(kind)
        return self.typed(name) if is_number(kind) else values

    def lists(self, name: str) -> Arrow | None:
        """A column, if it holds lists. A CSV file has those as JSON."""
        values = self.columns[name]
        if self.is_text:
            with suppress(ValueError, RecursionError):
                values = to_arrow([cell and json.loads(cell) for cell in values.to_pylist()])
        return values if arrow().types.is_list(values.type) else None

    def why_text(self, name: str) -> str | None:
        """A note on a column that stays text although most of its cells are numbers."""
        cells = self.columns[name].drop_null().to_pylist() if self.is_text else []
        if not cells or self._number_type(name):
            return None
        is_like = {cell: bool(_LIKE_A_NUMBER.fullmatch(cell)) for cell in dict.fromkeys(cells)}
        if 2 * sum(is_like[cell] for cell in cells) <= len(cells):
            return None
        odd = next((cell for cell in is_like if not number_type([cell])), None)
        cause = f"{odd!r:.40} is not read as a number" if odd else "the file's numbers are not all written alike"
        advice = "Correct that, leave a cell empty where it has no number, and add it again with --replace"
        return f"{name} is text, and so only in the table, since {cause}. {advice}."


def _spellings(key: str) -> tuple[str, ...]:
    return (plain_name(key), *PATH) if key == "source" else (plain_name(key),)


def _file(path: str) -> File:
    if is_url(path):
        return File(path, path, ObjectStore(path).size(""))
    if not os.path.isfile(path):
        raise UsageError(f"--table {path} is not a file")
    return File(path, os.path.abspath(path), os.path.getsize(path))


def plain(column: Arrow) -> Arrow:
    """As one array, of a type that the table knows: numbers, flags, text, or lists of those."""
    pa, values = arrow(), column.combine_chunks() if isinstance(column, arrow().ChunkedArray) else column
    kind = values.type
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType):
        return plain(values.storage)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        offsets = np.cumsum([0, *values.value_lengths().fill_null(0).to_numpy()]).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, plain(values.flatten()), mask=values.is_null())
    if pa.types.is_float16(kind) or pa.types.is_decimal(kind):
        return values.cast(pa.float32() if pa.types.is_float16(kind) else pa.float64())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.bool_(), pa.null(), pa.string()):
        return values
    return to_arrow([None if value is None else str(value) for value in values.to_pylist()])


def _from_records(file: File, encoding: str | None) -> dict[str, Arrow]:
    job = Job(file.name)
    records = [record for _, record in read_records(Input(file.name, file), job, encoding, columns=())]
    for reason, count in job.dropped.items():
        raise InputError(file.name, "cannot be read whole", f"{reason}: {count:,}")
    names = dict.fromkeys(name for record in records for name in record)
    return {name: to_arrow([_as_json(record.get(name)) for record in records]) for name in names}


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _from_text(file: File, keys: Sequence[str], suffix: str, encoding: str | None) -> dict[str, Arrow]:
    def refuse(line: int, reason: str) -> NoReturn:
        raise InputError(file.name, "cannot be read whole", f"line {line}: {reason}")

    def lines() -> Iterator[tuple[int, str]]:
        return numbered_lines(file, encoding, refuse)

    head = list(islice((line for line in lines() if line[1].strip(" \t,;")), delimited.HEAD_LINES))
    headers = [
        (len(cells), position, cells, delimiter)
        for delimiter in delimited.delimiters(suffix)
        for position, cells in islice(
            filter(lambda row: _is_header(row[1], keys), delimited.head_rows(head, delimiter)), 1
        )
    ]
    if not headers:
        advice = f"its header must name {' and '.join(keys)}, and the columns to add; or give --on COLUMN=ITS_NAME"
        raise InputError(file.name, "has no header with the column to join on", advice)
    _, start, header, delimiter = max(headers, key=lambda found: found[0])
    names = delimited.column_names(list(map(without_guard, header)))
    columns: list[list[str | None]] = [[] for _ in names]
    dialect = delimited.Dialect(delimiter, len(names))
    for position, cells in delimited.read_rows((line for line in lines() if line[0] > start), dialect):
        if len(cells) > len(names):
            refuse(position, "it has more cells than the header; quote those with separators")
        if cells != header[: len(names)]:  # tables joined with `cat` repeat their header
            for column, cell in zip(columns, [*cells, *[""] * (len(names) - len(cells))], strict=True):
                column.append(without_guard(cell.strip()) or None)
    is_named = [bool(cell) for cell in header]  # pandas writes its index under no name
    return {name: to_arrow(column) for name, column, named in zip(names, columns, is_named, strict=False) if named}


def _is_header(cells: Sequence[str], keys: Sequence[str]) -> bool:
    names = {plain_name(without_guard(cell)) for cell in cells} - {""}
    return len(names) > 1 and all(names.intersection(_spellings(key)) for key in keys)
