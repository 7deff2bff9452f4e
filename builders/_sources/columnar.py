"""Records of Parquet and Arrow files."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit._units import format_size
from shardkit.builders._sources.access import open_location
from shardkit.builders._sources.compression import MAX_EXPANSION, split_suffix
from shardkit.builders._sources.files import File
from shardkit.builders._sources.machine import raise_if_not_the_input

ARROW = frozenset({".arrow", ".feather"})
COLUMNAR = ARROW | {".parquet"}
_FREE_GROUP_BYTES = 256_000_000
_BATCH_BYTES = 8_000_000
_AHEAD_BYTES = 1 << 14
_FAILED_ALLOCATION = re.compile(r"(?:m|re)alloc of size (\d+) failed")
_TEXT_TYPE = re.compile(r"(dictionary<values=)?(large_)?string")

Record = tuple[int, dict[str, Any]]
_Choose = Callable[[list[str]], list[str]]  # from a file's columns to those to read


def row_groups(file: File) -> int:
    with _explained(file, "Parquet"), _open_for_parts(file) as stream:
        return int(_open_parquet(stream).num_row_groups)


def schema_of(file: File) -> Any:
    """The pyarrow.Schema of a Parquet or Arrow file."""
    with _explained(file, _kind(file)), _open_for_parts(file) as stream:
        if _kind(file) == "Parquet":
            return _open_parquet(stream).schema_arrow
        return _open_arrow(require("pyarrow", "build").PythonFile(stream, "r")).schema


def stored_bytes(file: File, column: str) -> int:
    """The size of a column in the first row group of a Parquet file, from its footer. 0 for an Arrow file."""
    if _kind(file) != "Parquet":
        return 0
    with _explained(file, "Parquet"), _open_for_parts(file) as stream:
        metadata = _open_parquet(stream).metadata
        chunks = map(metadata.row_group(0).column, range(metadata.num_columns)) if metadata.num_row_groups else ()
        return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema == column)


def read_table(file: File) -> Any:
    """A whole Parquet or Arrow file, as a pyarrow.Table."""
    with _explained(file, _kind(file)):
        batches = [batch for _, batch in _batches(file, (0, 1), lambda names: names)]
    return require("pyarrow", "build").Table.from_batches(batches, None if batches else schema_of(file))


def text_columns(schema: Any) -> list[str]:
    return [field.name for field in schema if _TEXT_TYPE.match(str(field.type))]


def small_columns(schema: Any) -> list[str]:
    """The columns that hold scalars, or structs of scalars."""
    types = require("pyarrow", "build").types

    def is_single(kind: Any) -> bool:
        return bool(_TEXT_TYPE.match(str(kind)) or types.is_integer(kind) or types.is_floating(kind) or kind == "bool")

    members = {each.name: [own.type for own in each.type] for each in schema if types.is_struct(each.type)}
    return [each.name for each in schema if all(map(is_single, members.get(each.name, [each.type])))]


def columnar_records(
    file: File, part: tuple[int, int] = (0, 1), columns: Collection[str] | None = None, arrays: bool = True
) -> Iterator[Record]:
    """(row number, record) for one part of a file. With `arrays`, lists of numbers are NumPy arrays."""
    with _explained(file, _kind(file)):
        for position, batch in _batches(file, part, lambda names: _chosen(names, columns)):
            yield from _records(batch, batch.schema.names, position, arrays)


def column_values(file: File, column: str, member: str | None = None) -> Iterator[Any]:
    """The cells of one column or, without reading the rest of them, one member of each."""
    name = f"{column}.{member}" if member and _kind(file) == "Parquet" else column
    with _explained(file, _kind(file)):
        for _, batch in _batches(file, (0, 1), lambda _: [name]):
            cells = batch.column(0)
            cells = cells.flatten()[cells.type.get_field_index(member)] if member else cells
            yield from (cell.as_py() for cell in cells)


def _open_for_parts(file: File) -> BinaryIO:
    """pyarrow asks for just the footer and the columns that it needs, so reading far ahead would only waste."""
    if _kind(file) == "Parquet" and is_url(file.location) and not file.in_tar:
        return open_location(file.name, file.location, file.size, _AHEAD_BYTES)
    return file.open()


def _kind(file: File) -> str:
    return "Arrow" if split_suffix(file.name)[0] in ARROW else "Parquet"


def _batches(file: File, part: tuple[int, int], choose: _Choose) -> Iterator[tuple[int, Any]]:
    """(number of its first row, record batch) for batches of a bounded size."""
    return (_arrow_part if _kind(file) == "Arrow" else _parquet_part)(file, part, choose)


def _parquet_part(file: File, part: tuple[int, int], choose: _Choose) -> Iterator[tuple[int, Any]]:
    with _open_for_parts(file) as stream:
        table = _open_parquet(stream)
        names = choose(table.schema_arrow.names)
        first, end = (edge * table.num_row_groups // part[1] for edge in (part[0], part[0] + 1))
        position = sum(table.metadata.row_group(index).num_rows for index in range(first))
        for index in range(first, end):
            group = table.metadata.row_group(index)
            if group.total_byte_size > max(_FREE_GROUP_BYTES, MAX_EXPANSION * file.size):
                raise InputError(file.name, "expands too much", f"a row group has {format_size(group.total_byte_size)}")
            rows = min(max(1, _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)), 1024)
            for batch in table.iter_batches(rows, [index], names, use_threads=False):
                yield position, batch
                position += batch.num_rows


def _arrow_part(file: File, part: tuple[int, int], choose: _Choose) -> Iterator[tuple[int, Any]]:
    """For Arrow's file and stream formats. Mapping a local file makes skipping batches free."""
    pyarrow = require("pyarrow", "build")
    local = file.data is None and file.offset is None and not is_url(file.location)
    with file.open() as stream:
        # By descriptor, because pyarrow takes only paths that are valid UTF-8.
        source = pyarrow.memory_map(f"/dev/fd/{stream.fileno()}") if local else pyarrow.PythonFile(stream, "r")
        position = 0
        for share, batch in _arrow_batches(source, file.size):
            owner = min(int(share * part[1]), part[1] - 1)
            if owner > part[0]:
                return
            if owner == part[0]:
                batch = batch.select(choose(batch.schema.names))
                batch.validate(full=True)
                yield from ((position + row, batch.slice(row, 1024)) for row in range(0, batch.num_rows, 1024))
            position += batch.num_rows


def _open_arrow(source: Any) -> Any:
    ipc = require("pyarrow.ipc", "build")
    indexed = source.read(6) == b"ARROW1"
    source.seek(0)
    return (ipc.open_file if indexed else ipc.open_stream)(source, options=ipc.IpcReadOptions(use_threads=False))


def _arrow_batches(source: Any, size: int) -> Iterator[tuple[float, Any]]:
    """(share of the file that comes before it, record batch) for each batch."""
    reader = _open_arrow(source)
    if hasattr(reader, "num_record_batches"):
        for index in range(reader.num_record_batches):
            yield index / reader.num_record_batches, reader.get_batch(index)
    else:
        offset = 0
        for batch in reader:
            yield offset / size, batch
            offset = source.tell()


def _open_parquet(stream: Any) -> Any:
    return require("pyarrow.parquet", "build").ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)


@contextmanager
def _explained(file: File, kind: str) -> Iterator[None]:
    pyarrow = require("pyarrow", "build")
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, KeyError, MemoryError) as error:
        asked = _FAILED_ALLOCATION.match(str(error))
        if asked and int(asked[1]) > max(_FREE_GROUP_BYTES, MAX_EXPANSION * file.size):  # a damaged length
            detail = f"it states a size of {format_size(int(asked[1]))}"
            raise InputError(file.name, f"not a valid {kind} file", detail) from ValueError()  # hides `error`
        raise_if_not_the_input(error, file.name)
        raise InputError(file.name, f"not a valid {kind} file", str(error).partition("\n")[0][:200]) from None


def _chosen(names: list[str], columns: Collection[str] | None) -> list[str]:
    """The columns to read. If the file has none of those wanted, all are read, so that an error can list them."""
    return [name for name in names if columns is not None and name in columns] or names


def _records(batch: Any, names: list[str], position: int, arrays: bool) -> Iterator[Record]:
    columns = [_cells(batch.column(name)) if arrays else batch.column(name).to_pylist() for name in names]
    return enumerate((dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)), position)


def _cells(column: Any) -> list[Any]:
    pyarrow = require("pyarrow", "build")
    if isinstance(column, pyarrow.ExtensionArray):  # Hugging Face's Array2D and the like
        column = column.storage
    if isinstance(column, pyarrow.StructArray) and column.type.num_fields and not column.null_count:
        keys, rows = [field.name for field in column.type], zip(*map(_cells, column.flatten()), strict=True)
        return [dict(zip(keys, row, strict=True)) for row in rows]
    levels: list[Any] = []
    values = column
    while isinstance(values, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        if isinstance(values, pyarrow.MapArray) or (levels and values.null_count):
            break
        lengths = values.value_lengths().fill_null(0).to_numpy()
        levels.append(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))
        values = values.flatten()
    numeric = pyarrow.types.is_integer(values.type) or pyarrow.types.is_floating(values.type)
    if not levels or not numeric or values.null_count:
        return list(column.to_pylist())
    flat, present = values.to_numpy(), column.is_valid().to_pylist()
    return [_array(flat, levels, row) if present[row] else None for row in range(len(column))]


def _array(flat: Any, levels: list[Any], row: int) -> Any:
    """One row's nested lists as an array or, if their lengths differ, as a list of arrays."""
    first, end = low, high = levels[0][row : row + 2].tolist()
    shape = [high - low]
    for offsets in levels[1:]:
        lengths = np.diff(offsets[low : high + 1])
        if (lengths != lengths[:1]).any():
            return [_array(flat, levels[1:], inner) for inner in range(first, end)]
        shape.append(int(lengths.max(initial=0)))
        low, high = offsets[low], offsets[high]
    return flat[low:high].reshape(shape).copy()  # a view would keep the whole batch alive, and be read-only
