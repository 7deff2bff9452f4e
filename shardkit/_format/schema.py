"""Where each field lies in a shard. The layout follows from the fields alone, so a reader opens no metadata."""

import re
from collections.abc import Iterable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Declaration, Field, Per, Seed, Window
from shardkit._format.forms import check_form

LEVELS: tuple[Per, ...] = ("row", "view", "basis")
COMPRESSORS = ("auto", "none", "lz4", "zstd")
OWN_ARRAY_BYTES = 16384  # a fixed value of this size or more has an array to itself; smaller ones share a record
BLOCK_BYTES = 65536  # a windowed field has a checksum for each block of this size
SEEDED_BLOCK_BYTES = 4096  # or, if a seed places its windows, for the fewest whole items that have this many bytes
MAX_STRIDE = 65535
MAX_VIEWS = 65535
MAX_AXES = 60  # of one example's array; NumPy allows 64, and batches add some
MAX_WINDOW_BYTES = 2**31 - 1  # of one example; a window is padded with zeros, so no file bounds it
_MOST_COMPRESSION = 32768  # Zstd's: 4 bytes for a block of 128 KiB. LZ4's is lower.
_JSON = {
    "fields": [{"name": str, "dtype": str, "shape": [int | None], "per": str, "via": str | None, "shared?": bool}],
    "windows": [{"name": str, "source": str, "start": str, "length": int, "stride?": int, "segments?": int}],
    "seed?": str,
    "views": int,
    "compressor": str,
}


class ArraySpec(NamedTuple):
    """One Zarr array of a shard: items of one shape along its first axis."""

    name: str
    dtype: np.dtype[Any]
    item_shape: tuple[int, ...]
    item_bytes: int
    compressor: str | None
    chunk_items: int  # of a compressed array; a raw one is read by offset, whatever its chunks
    first_axis: str = ""  # its name, if other arrays have the same one

    @property
    def file(self) -> str:
        return f"{self.name}/c" + "/0" * (1 + len(self.item_shape))

    def capacity(self, file_bytes: int) -> int:
        """The most bytes that a file of this size can hold. Each chunk takes 16 bytes of the index."""
        if not self.compressor:
            return file_bytes
        return min(file_bytes // 16 * self.chunk_items * self.item_bytes, file_bytes * _MOST_COMPRESSION)


class Column(NamedTuple):
    """A field's bytes in its level's record: the value itself or, if `array` holds that, little-endian uint64s.

    Those are (checksum) for a fixed field, (checksum, item) for a shared one, (checksum, start, length) for a ragged
    one, and (checksum, start, length, first block) for a windowed one, whose block checksums are in `sums`.
    """

    field: Field
    offset: int
    size: int
    array: ArraySpec | None = None
    sums: ArraySpec | None = None
    block_bytes: int = 0  # that each of `sums` covers


class Level:
    """The fields that share a `per`: one record for each row (or view), closed by its checksum.

    windowed: the size of the checked blocks of each field that has windows.
    """

    def __init__(self, per: Per, fields: list[Field], windowed: Mapping[str, int], compressor: str) -> None:
        self.per = per
        self._compressor = "zstd" if per == "basis" else None if compressor in ("auto", "none") else compressor
        self.columns: dict[str, Column] = {}
        offset = 0
        for index, field in enumerate(fields):
            size, array, sums = field.item_bytes, None, None
            if field.ragged or field.shared or size >= OWN_ARRAY_BYTES:
                name = field.name if re.fullmatch(r"[a-z][a-z0-9_]{0,63}", field.name) else f"{per}-field-{index}"
                size = 24 if field.ragged else 16 if field.shared else 8
                array = self._spec(name, field.dtype, field.item_shape, not (field.ragged or field.shared))
                if field.name in windowed:
                    size, sums = 32, ArraySpec(f"{name}-sums", np.dtype("uint64"), (), 8, None, 1)
            self.columns[field.name] = Column(field, offset, size, array, sums, windowed.get(field.name, 0))
            offset += size
        self.records = self._spec(f"{per}-records", np.dtype("uint8"), (offset + 8,), True)
        self.arrays = [self.records, *(a for c in self.columns.values() for a in (c.array, c.sums) if a)]
        self.record_type = np.dtype(
            {
                "names": list(self.columns),
                "formats": [
                    ("<u8", (c.size // 8,)) if c.array else (c.field.dtype, c.field.item_shape)
                    for c in self.columns.values()
                ],
                "offsets": [column.offset for column in self.columns.values()],
                "itemsize": offset + 8,
            }
        )
        own = (c.field.item_bytes for c in self.columns.values() if c.array and not c.field.ragged)
        self.fixed_bytes = self.records.item_bytes + sum(own)

    def _spec(self, name: str, dtype: np.dtype[Any], item_shape: tuple[int, ...], by_record: bool) -> ArraySpec:
        item_bytes = prod(item_shape) * dtype.itemsize
        chunk_bytes = 65536 if self.per == "basis" else 8192
        axis = ("view" if self.per == "view" else "row") if by_record else ""
        return ArraySpec(name, dtype, item_shape, item_bytes, self._compressor, max(1, chunk_bytes // item_bytes), axis)


class Schema:
    """A dataset's fields, windows and seed, checked against each other. Without view fields, there is one view."""

    def __init__(self, declared: Iterable[Declaration], views: int = 1, compressor: str = "auto") -> None:
        declared = list(declared)
        if not all(isinstance(item, Declaration) for item in declared):
            raise UsageError("fields must be a list of shardkit.Field, shardkit.Window and shardkit.Seed")
        if compressor not in COMPRESSORS:
            raise UsageError(f"compressor is {compressor!r}; use one of {', '.join(COMPRESSORS)}")
        if not 1 <= views <= MAX_VIEWS:
            raise UsageError(f"views is {views}; use 1 to {MAX_VIEWS}")
        self.fields = {item.name: item for item in declared if isinstance(item, Field)}
        self.windows = [item for item in declared if isinstance(item, Window)]
        self.seed = next((item.name for item in declared if isinstance(item, Seed)), None)
        self.seeded_windows = [window for window in self.windows if window.start == self.seed]
        self.stored_windows = [window for window in self.windows if window.start != self.seed]
        self.compressor = compressor
        self._check(declared)
        self.windowed = windowed = {window.source: BLOCK_BYTES for window in self.windows}
        for window in self.seeded_windows:
            item_bytes = self.fields[window.source].item_bytes
            windowed[window.source] = -(-SEEDED_BLOCK_BYTES // item_bytes) * item_bytes
        by_level = {per: [field for field in self.fields.values() if field.per == per] for per in LEVELS}
        self.levels = {per: Level(per, fields, windowed, compressor) for per, fields in by_level.items() if fields}
        self.views = views if "view" in self.levels else 1
        self.padded = [f for f in self.fields.values() if f.ragged and f.per != "basis" and f.name not in windowed]
        self.sort_field = next((f for f in self.padded if f.per == "row" and not f.is_own_size_picture), None)
        self.shared = [field for field in self.fields.values() if field.shared]
        self.vias = {field.via for field in self.fields.values() if field.via}
        self.pointers = sorted(self.vias | {window.start for window in self.stored_windows})
        self.fixed_bytes = sum(t.fixed_bytes * (self.views if per == "view" else 1) for per, t in self.levels.items())

    @property
    def declared(self) -> list[Declaration]:
        return [*self.fields.values(), *self.windows, *([] if self.seed is None else [Seed(self.seed)])]

    def starts_shape(self, window: Window) -> tuple[int, ...]:
        """The shape of one example's starts of a window: () if it has one start."""
        seeded = (window.segments,) if window.segments > 1 else ()
        return seeded if window.start == self.seed else self._pointer(window.start).item_shape

    def _check(self, declared: list[Declaration]) -> None:
        fields = self.fields.values()
        names = [item.name for item in declared] + [f"{f.name}/length" for f in fields if f.ragged]
        names += [f"{window.name}/start" for window in self.seeded_windows]
        if sum(isinstance(item, Seed) for item in declared) > 1:
            raise UsageError("a dataset has one Seed at most; draw several things from it under different names")
        if any(isinstance(item, Seed) for item in declared):
            Field(self.seed or "", "int32")  # refuses what no key may be named
        if len(set(names)) < len(names):
            raise UsageError(f"the name {next(n for n in names if names.count(n) > 1)!r} is declared twice")
        if all(field.per == "basis" for field in fields):
            raise UsageError("a dataset needs at least one row or view field")
        for field in fields:
            if len(field.shape) > MAX_AXES:
                raise UsageError(f"field {field.name!r} has {len(field.shape)} axes; the limit is {MAX_AXES}")
            if field.via and (field.per != "row" or field.ragged or self._pointer(field.via).shape):
                raise UsageError(f"field {field.name!r}: via needs a fixed row field and a scalar view field")
        for window in self.windows:
            Field(window.name, "uint8", (window.length,))  # refuses what no key may be named, or shaped
            source = self.fields.get(window.source)
            if not (source and source.ragged and source.per == "row"):
                raise UsageError(f"window {window.name!r}: its source must be a ragged row field")
            for key, most in ("stride", MAX_STRIDE), ("segments", MAX_STRIDE if window.start == self.seed else 1):
                if type(value := getattr(window, key)) is not int or not 1 <= value <= most:
                    raise UsageError(f"window {window.name!r} has the {key} {value!r}; use 1 to {most}")
            shape = (*self.starts_shape(window), int(window.length), *source.item_shape)
            if len(shape) > MAX_AXES or prod(shape) * source.dtype.itemsize > MAX_WINDOW_BYTES:
                raise UsageError(f"window {window.name!r} has shape {shape}; the limits are 2 GiB and {MAX_AXES} axes")

    def _pointer(self, name: str) -> Field:
        field = self.fields.get(name)
        if not (field and field.per == "view" and field.dtype.kind in "iu" and not field.ragged):
            raise UsageError(f"{name!r} must be declared as a fixed view field of integers")
        return field

    @classmethod
    def from_json(cls, data: Mapping[str, Any], kinds: Mapping[str, Any] | None = None) -> "Schema":
        check_form(data, _JSON, "schema")
        fields = [Field(**field) for field in data["fields"]]
        for field in fields:  # unchecked, since a kind that only a later release knows must not stop a read
            vars(field)["kind"] = (kinds or {}).get(field.name)
        windows = [Window(**each) for each in data["windows"]]
        seed = [Seed(data["seed"])] if "seed" in data else []
        return cls([*fields, *windows, *seed], data["views"], data["compressor"])
