"""The Parquet file that holds one shard's lines of the table."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from shardkit._extras import require
from shardkit._format.fields import Array
from shardkit._table.columns import Columns

_KEY = b"shardkit"
Arrow = Any  # an array, a table or a type of pyarrow's


def arrow() -> Any:
    return require("pyarrow", "table")


def to_parquet(columns: Columns) -> bytes:
    arrays = [to_arrow(values) for values in columns.values.values()]
    notes = json.dumps({"per_source": columns.per_source, "numbers": columns.numbers})
    names = [name.encode(errors="backslashreplace").decode() for name in columns.values]
    return _written(arrow().Table.from_arrays(arrays, names, metadata={_KEY: notes}))


def _written(table: Arrow) -> bytes:
    sink = arrow().BufferOutputStream()
    require("pyarrow.parquet", "table").write_table(table, sink, compression="zstd", write_statistics=False)
    return bytes(sink.getvalue())


class TableFile:
    """types: of each column, or of one of its values if it is in per_source."""

    def __init__(self, data: bytes) -> None:
        self._file = require("pyarrow.parquet", "table").ParquetFile(arrow().BufferReader(data))
        self.schema, self.rows = self._file.schema_arrow, int(self._file.metadata.num_rows)
        notes = json.loads(self.schema.metadata[_KEY])
        self.per_source, self.numbers = set(notes["per_source"]), dict(notes["numbers"])
        self.types = {f.name: f.type.value_type if f.name in self.per_source else f.type for f in self.schema}
        self.types |= {name: arrow().type_for_alias(self.numbers[name]) for name in self.types if name in self.numbers}

    def read(self, names: Sequence[str]) -> dict[str, Arrow]:
        """Those of the columns that it has."""
        return {name: self.column(name) for name in names if name in self.types}

    def column(self, name: str) -> Arrow:
        return self._file.read([name], use_threads=False)[name].combine_chunks()

    def with_rows(self, rows: Array) -> bytes:
        """A file of only these rows."""
        return _written(self._file.read(use_threads=False).take(to_arrow(rows)))


def to_arrow(values: Any, known: Array | None = None) -> Arrow:
    """An array of JSON data, or of NumPy's numbers of which only some may be `known`.

    `pyarrow.array` would import pandas, which takes half a second in each worker.
    """
    pa = arrow()
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, np.ndarray):
        wide = values.astype(np.float32) if values.dtype.name.endswith("float16") else values
        return _numbers(wide, None if known is None else _bits(known))
    kinds = set(map(type, values))
    valid = _bits(np.array([value is not None for value in values])) if type(None) in kinds else None
    kinds.discard(type(None))
    if not kinds:
        return pa.nulls(len(values))
    if kinds == {list}:
        lists = [value or () for value in values]
        items = to_arrow(list(chain.from_iterable(lists)))
        return pa.Array.from_buffers(pa.list_(items.type), len(lists), [valid, _offsets(lists)], children=[items])
    if kinds in ({bool}, {int}, {float}, {int, float}):
        dtype = bool if bool in kinds else np.float64 if float in kinds else np.int64
        try:
            return _numbers(np.array([value or 0 for value in values] if valid else values, dtype), valid)
        except OverflowError:
            pass
    texts = values if kinds == {str} and not valid else [_as_text(value) for value in values]
    data = [text.encode(errors="backslashreplace") for text in texts]
    return pa.Array.from_buffers(pa.string(), len(data), [valid, _offsets(data), pa.py_buffer(b"".join(data))])


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _numbers(values: Array, valid: Arrow) -> Arrow:
    pa = arrow()
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def _bits(flags: Array) -> Arrow:
    return arrow().py_buffer(np.packbits(flags, bitorder="little"))


def _offsets(values: Sequence[Any]) -> Arrow:
    return arrow().py_buffer(np.cumsum([0, *map(len, values)]).astype(np.int32))
