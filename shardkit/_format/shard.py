"""Writes one shard: under a temporary name, synced, then renamed."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest, xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format import length_bins
from shardkit._format.array_file import as_bytes
from shardkit._format.conforming import conform, may_be_rounded
from shardkit._format.disk import move, sync, temporary_name
from shardkit._format.fields import Array, Field
from shardkit._format.hashing import record_hashes, stable_hash
from shardkit._format.length_counts import encode_counts, row_bins
from shardkit._format.schema import LEVELS, ArraySpec, Column, Level, Schema
from shardkit._format.zarr_array import FileList, group_json, write_array
from shardkit._terminal import counted

Values = Mapping[str, Sequence[Array] | Array]  # for each field, its value in each record
_SMALL_BYTES = 2048  # values shorter than this are cheaper to copy than to view


@dataclass(frozen=True)
class ShardInfo:
    """A shard's own account of itself: the attributes of its zarr.json, and the digest and size of that file.

    salts: 16 hex digits for each of LEVELS. lengths: the rows in each length bin. widths: for each padded field, its
    longest value among the rows of each bin in use. table: the digest of its table, while a build still has to list it.
    """

    name: str
    split: str
    rows: int
    salts: str
    lengths: str
    widths: dict[str, dict[str, int]]
    files: FileList
    digest: str = ""
    bytes: int = 0
    table: str = ""


def parse_shard_info(data: bytes, where: str, digest: str | None = None) -> ShardInfo:
    """Read a shard's zarr.json, which must have the manifest's `digest` if that is given."""
    found = xxh3_128_hexdigest(data)
    try:
        if digest not in (None, found):
            raise ValueError
        info = ShardInfo(**json.loads(data)["attributes"])
        files = {name: (size, hashed) for name, (size, hashed) in info.files.items()}
        if any(name.startswith("/") or ".." in name.split("/") for name in files):
            raise ValueError
        return replace(info, files=files, digest=found, bytes=len(data) + sum(size for size, _ in files.values()))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ShardkitError(f"{where}/zarr.json is damaged, or belongs to another shard; copy it again") from None


def write_columns(
    folder: Path, split: str, schema: Schema, rows: int, values: Values, bins: Array | None = None
) -> ShardInfo:
    """Write a new shard. `values` hold the sorted rows' columns, and their views as `flatten_views` gives them.

    bins: each row's length bin, if it has been stored before.
    """
    if bins is None:
        bins = length_bins.bin_of(list(map(len, values[schema.sort_field.name])) if schema.sort_field else [0] * rows)
    widths = {field.name: _widths(values[field.name], bins) for field in schema.padded}
    files: FileList = {}
    with _staged(folder) as staging:
        salts = [_write_level(staging, folder.name, schema.levels.get(per), values, files, {}) for per in LEVELS]
        info = ShardInfo(folder.name, split, rows, "".join(salts), encode_counts(bins), widths, files)
        return _write_info(staging, info)


def write_changed(folder: Path, old: ShardInfo, schema: Schema, values: Values, held: Mapping[str, Array]) -> ShardInfo:
    """Write what differs from an old shard. The rows keep their places and length bins.

    values: the fields that change. held: what the old records hold for the other fields of their levels.
    The result also lists the files of those other fields, which the caller must copy from the old shard.
    """
    bins = row_bins(old.lengths)
    widths = {f.name: _widths(values[f.name], bins) if f.name in values else old.widths[f.name] for f in schema.padded}
    files: FileList = {}
    salts = []
    with _staged(folder) as staging:
        for index, level in enumerate(map(schema.levels.get, LEVELS)):
            if level and values.keys().isdisjoint(level.columns):
                salts.append(old.salts[16 * index : 16 * index + 16])
            else:
                salts.append(_write_level(staging, folder.name, level, values, files, held))
        for spec in (spec for level in schema.levels.values() for spec in level.arrays if spec.file not in files):
            files |= {name: old.files[name] for name in (spec.file, f"{spec.name}/zarr.json")}
        return _write_info(staging, replace(old, name=folder.name, salts="".join(salts), widths=widths, files=files))


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    staging = temporary_name(folder)
    staging.mkdir(parents=True)
    try:
        yield staging
        for path in (*staging.rglob("*"), staging):
            sync(path)
        move(staging, folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _write_info(folder: Path, info: ShardInfo) -> ShardInfo:
    data = shard_json(info)
    (folder / "zarr.json").write_bytes(data)
    return parse_shard_info(data, info.name)


def shard_json(info: ShardInfo) -> bytes:
    attributes = {key: value for key, value in vars(info).items() if key not in ("digest", "bytes", "table")}
    return group_json(attributes | {"files": dict(sorted(info.files.items()))})


def _widths(values: Sequence[Array] | Array, bins: Array) -> dict[str, int]:
    longest = np.array([len(value) for value in values]).reshape(len(bins), -1).max(axis=1)
    return {str(length_bin): int(longest[bins == length_bin].max()) for length_bin in np.unique(bins)}


def flatten_views(schema: Schema, views: Mapping[str, Any], rows: int) -> Values:
    """Check values that are indexed [row][view], and give them row after row."""
    fields = [field for field in schema.fields.values() if field.per == "view"]
    if set(views) != {field.name for field in fields}:
        raise ShardkitError(f"views have the fields {sorted(views)}, but {[f.name for f in fields]} were declared")
    flat = {field.name: _flatten(field, views[field.name], rows, schema.views) for field in fields}
    for name in schema.vias:
        if not 0 <= np.min(flat[name]) <= np.max(flat[name]) < rows:
            raise ShardkitError(f"view field {name!r} points outside its shard of {counted(rows, 'row')}")
    for window in schema.stored_windows:
        if np.min(flat[window.start]) < 0:
            raise ShardkitError(f"view field {window.start!r} starts a window below 0")
    return flat


def _flatten(field: Field, values: Any, rows: int, views: int) -> Sequence[Array] | Array:
    if not field.ragged:
        return conform(field, values, (rows, views)).reshape(rows * views, *field.item_shape)
    if len(values) != rows or any(len(row) != views for row in values):
        raise ShardkitError(
            f"view field {field.name!r} needs {counted(views, 'value')} in each row, for {counted(rows, 'row')}"
        )
    return split_ragged(*conform_ragged(field, [value for row in values for value in row]))


def conform_ragged(field: Field, values: Sequence[Any]) -> tuple[Array, Array]:
    """Conform many values of a ragged field at once. Returns them joined, and their lengths."""
    with suppress(ShardkitError, ValueError, TypeError, RuntimeError):
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        joined = np.concatenate([value for value in values if len(value)])
        if (field.max_length is None or lengths.max() <= field.max_length) and not may_be_rounded(joined):
            return conform(Field(field.name, field.dtype, field.shape), joined), lengths
    each = [conform(field, value) for value in values]  # slow, but it says what is wrong
    return np.concatenate(each), np.array([len(value) for value in each])


def split_ragged(joined: Array, lengths: Array) -> list[Array]:
    return [joined[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()])]


def _write_level(
    folder: Path, shard: str, level: Level | None, values: Values, files: FileList, kept: Mapping[str, Array]
) -> str:
    """Write a level's arrays, add them to `files` and return its salt. For a field without `values`, the records hold
    what is `kept`."""
    if level is None:
        return "0" * 16
    count = len(next(values[name] for name in level.columns if name in values))
    records = np.zeros((count, level.records.item_bytes), np.uint8)
    for name, column in level.columns.items():
        if name not in values:
            held = kept[name]
        else:
            held = _write_column(folder, column, values[name], files) if column.array else np.asarray(values[name])
        records[:, column.offset : column.offset + column.size] = as_bytes(held).reshape(count, -1)
    # A salt that depends on the content tells this shard even from its namesake in another dataset.
    salt = xxh3_64_intdigest(records.data, stable_hash(shard, level.per))
    sums = record_hashes(records) ^ (np.arange(count, dtype=np.uint64) + np.uint64(salt))
    records[:, -8:] = as_bytes(sums).reshape(count, 8)
    layout = {name: [column.offset, column.size] for name, column in level.columns.items()}
    files |= write_array(folder, level.records, [as_bytes(records)], count, {"offset_and_size": layout})
    return f"{salt:016x}"


def _write_column(folder: Path, column: Column, values: Sequence[Array] | Array, files: FileList) -> Array:
    """Write a field that has its own array, and return what its records hold."""
    assert column.array
    if column.field.shared:
        return _write_shared(folder, column.array, column.field, values, files)
    lengths = list(map(len, values)) if column.field.ragged else [1] * len(values)
    if not column.sums and sum(lengths) * column.field.item_bytes < len(values) * _SMALL_BYTES:
        small = [value.tobytes() for value in values]
        parts, held = [np.frombuffer(b"".join(small), np.uint8)], [list(map(xxh3_64_intdigest, small))]
    else:
        parts = [as_bytes(value) for value in values]
        held = [[xxh3_64_intdigest(part.data) for part in parts]]
    if column.field.ragged:
        held += [(np.cumsum(lengths) - lengths).tolist(), lengths]
    if column.sums:
        sums: list[int] = []
        held.append([])
        for part, whole in zip(parts, held[0], strict=True):
            held[-1].append(len(sums))
            starts = range(0, len(part), column.block_bytes)
            sums += [xxh3_64_intdigest(part[at : at + column.block_bytes].data) ^ whole ^ at for at in starts]
        files |= write_array(folder, column.sums, [as_bytes(np.array(sums, "<u8"))], len(sums), {})
    files |= write_array(folder, column.array, parts, sum(lengths), {"field": column.field.name})
    return np.array(held, "<u8").T


def _write_shared(
    folder: Path, spec: ArraySpec, field: Field, values: Sequence[Array] | Array, files: FileList
) -> Array:
    items: dict[bytes, int] = {}  # by a 128-bit digest, which two values never share by accident
    parts: list[Array] = []
    held = []
    for part in map(as_bytes, values):
        item = items.setdefault(xxh3_128_digest(part.data), len(items))
        if item == len(parts):
            parts.append(part)
        held.append((xxh3_64_intdigest(part.data), item))
    files |= write_array(folder, spec, parts, len(parts), {"field": field.name})
    return np.array(held, "<u8")
