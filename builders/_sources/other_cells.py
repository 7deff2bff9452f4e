"""Collects the extra columns of records and tar samples, such as a score or a licence, for the dataset's table."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from shardkit._table.columns import SCALARS, Cells, plain_cell
from shardkit.builders._job import Job

MAX_CHARACTERS = 4000  # above any URL or title
MAX_COLUMNS = 256
_NEVER = ("text", "exif")  # the recipe stores the text itself, and exif is kilobytes of camera settings


class CellJob(Job):
    """A Job that also collects cells for the table.

    cells: keyed by the name of a tar's member, or by a record's "FILE:POSITION".
    """

    def __init__(self, name: str, seed: int = 0, holdout: float = 0.0) -> None:
        super().__init__(name, seed, holdout)
        self.cells: dict[str, Cells] = {}
        self._columns: set[str] = set()

    def keep(self, name: str, record: Mapping[str, Any], used: Collection[str] = ()) -> None:
        """`used` are the columns that the recipe stores itself."""
        cells = {}
        for column, cell in single_values(record, used).items():
            if isinstance(cell, str) and len(cell) > MAX_CHARACTERS:
                self.count(f"cells of over {MAX_CHARACTERS:,} characters, which the table leaves out")
            elif column not in self._columns and len(self._columns) >= MAX_COLUMNS:
                self.count(f"cells past a file's first {MAX_COLUMNS} columns, which the table leaves out")
            else:
                self._columns.add(column)
                cells[column] = cell
        if cells:
            self.cells[name] = cells


def single_values(record: Mapping[str, Any], used: Collection[str] = ()) -> dict[str, Any]:
    cells = {column: _as_cell(value) for column, value in record.items() if column not in used and column not in _NEVER}
    return {column: cell for column, cell in cells.items() if cell is not None}


def _as_cell(value: Any) -> Any:
    """A scalar as it is, and a dict's scalars as JSON. None for lists and bytes, which are a recipe's data."""
    if type(value) is dict:
        inner = {key: each for key, each in value.items() if type(each) in SCALARS}
        return json.dumps(inner, ensure_ascii=False) if inner else None
    return plain_cell(value) if type(value) in SCALARS else None
