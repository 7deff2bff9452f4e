"""Writes lines of the table to a file of the user's."""

import csv
import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._format.disk import temporary_name
from shardkit._table.parquet import Arrow

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")  # how a cell begins that a spreadsheet would run, after any guards
_LOST = re.compile(r"\A\s|\s\Z|[\r\0\ufeff]")  # what readers of CSV files drop or change


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"cannot write {path}; give -o a name that ends in .parquet, .csv or .jsonl")


def save(path: Path, schema: Arrow, parts: Iterable[Arrow]) -> int:
    """The file appears whole or not at all. Returns the number of its rows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary, sizes = temporary_name(path), list[int]()

    def measured() -> Iterable[Arrow]:
        for part in parts:
            sizes.append(len(part))
            yield part

    try:
        _WRITERS[path.suffix.lower()](temporary, schema, measured())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return sum(sizes)


def _write_parquet(path: Path, schema: Arrow, parts: Iterable[Arrow]) -> None:
    with require("pyarrow.parquet", "table").ParquetWriter(path, schema, compression="zstd") as writer:
        for part in parts:
            writer.write_table(part)


def _records(parts: Iterable[Arrow]) -> Iterable[dict[str, Any]]:
    return (record for part in parts for batch in part.to_batches(4096) for record in batch.to_pylist())


def _write_csv(path: Path, schema: Arrow, parts: Iterable[Arrow]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_csv_cell, schema.names))
        writer.writerows(map(_csv_cell, record.values()) for record in _records(parts))


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return _json(value)
    if isinstance(value, str) and _needs_quoting(value):
        return json.dumps(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _needs_quoting(text: str) -> bool:
    return bool(_LOST.search(text)) or (text[:1] == '"' and without_guard(text) != text)


def without_guard(cell: str) -> str:
    """The text that `save` wrote as this cell of a CSV file."""
    if cell[:1] == '"':
        with suppress(ValueError):
            if _needs_quoting(text := json.loads(cell)) and json.dumps(text) == cell:
                return str(text)
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell


def _write_jsonl(path: Path, _: Arrow, parts: Iterable[Arrow]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(_json(_finite(record)) + "\n" for record in _records(parts))


def _json(value: Any) -> str:
    """Readers drop a byte order mark wherever it stands."""
    return json.dumps(value, ensure_ascii=False, default=str).replace("\ufeff", "\\ufeff")


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


_WRITERS = {".parquet": _write_parquet, ".csv": _write_csv, ".jsonl": _write_jsonl}
