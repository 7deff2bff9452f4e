"""The file that `shardkit inputs` writes. Its rows also keep their inputs' names, and may name members and corpora."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._table.saving import without_guard
from shardkit.builders._sources import delimited
from shardkit.builders._sources.cells import is_empty, written_list
from shardkit.builders._sources.columnar import columnar_records, schema_of
from shardkit.builders._sources.columns import CLASSES, find_column, plain_name
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.json_records import json_lines
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

NAME, MEMBER = "input_name", "input_member"
_OURS = ("path", NAME, MEMBER, "text", "label", "split", "start", "end")
_KEY = re.compile(rf'"{NAME}"\s*:')


def _claims(table: Table) -> bool:
    suffix, is_compressed = split_suffix(table.filename)
    if is_compressed or suffix not in (".parquet", ".jsonl", ".csv", ".tsv"):
        return False
    if suffix == ".parquet":
        with suppress(InputError):
            return NAME in schema_of(table.file).names
        return False
    return (
        any(_KEY.search(line) for _, line in table.head[:1]) if suffix == ".jsonl" else table.has_columns("path", NAME)
    )


def _records(table: Table) -> Iterator[tuple[int, dict[str, Any]]]:
    if table.file.suffix == ".parquet":
        yield from columnar_records(table.file, arrays=False)
    elif table.file.suffix == ".jsonl":
        yield from json_lines(table.lines(), table.file.name, table.reject)
    else:
        header = table.header("path", NAME)
        names = delimited.column_names(header[2]) if header else []
        as_typed = {plain_name(name): without_guard(name) for name in names if plain_name(name) not in _OURS}
        for position, record in table.records("path", NAME):
            yield position, {as_typed.get(key, key): without_guard(cell) for key, cell in record.items()}


def spelled(name: str) -> str:
    """A name as a cell. One that would not survive a CSV file is quoted as in JSON."""
    return name if name.isprintable() and name == name.strip() and name[0] != '"' else json.dumps(name)


def _name(cell: Any) -> str:
    with suppress(ValueError):
        return str(json.loads(cell) if str(cell).startswith('"') else cell or "")
    return str(cell)


def _entries(table: Table) -> Iterator[Entry]:
    for position, record in _records(table):
        path, name, member = (_name(record.pop(key, None)) for key in _OURS[:3])
        cells = {key: cell for key, cell in record.items() if key == "label" or not is_empty(cell)}
        listed = cells.get(find_column(tuple(cells), (CLASSES,)) or "")
        if isinstance(listed, str) and not written_list(listed):
            raise UsageError(f'{table.file.name}:{position}: {CLASSES} must be a list, such as ["cat", "dog"]')
        yield Entry(position, path, cells, name=name or path.rpartition("/")[2], member=member)


LAYOUT = Layout(files=r".*inputs.*", claims=_claims, entries=_entries)
