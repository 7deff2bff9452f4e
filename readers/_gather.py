"""Turns rows and views into a stored batch: the one copy of a training step."""

import weakref
from collections.abc import Callable, Container, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from shardkit._errors import MachineError
from shardkit._format import length_bins
from shardkit._format.fields import Array, Window
from shardkit._format.manifest import Manifest
from shardkit._format.reading import Records, ShardReader
from shardkit._format.schema import ArraySpec, Column, Schema
from shardkit._format.seeds import window_starts

Batch = dict[str, Array]
BatchBuffers = Mapping[str, Any]  # a batch to fill, whose padded fields may be RaggedBuffers
Layout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]  # each key's shape for one example, and its type
Allocate = Callable[[int], Array]  # that many uninitialised bytes
_RECYCLE_BYTES = 65536


def padded_widths(manifests: list[Manifest], bins: range = range(len(length_bins.MAX_LENGTHS))) -> dict[str, int]:
    """The width of each padded field for the rows in these bins: its longest value, rounded up to a bin's end."""
    widths = {}
    for field in manifests[0].schema.padded:
        found = [
            width for m in manifests for length_bin, width in m.widths[field.name].items() if int(length_bin) in bins
        ]
        width = int(length_bins.MAX_LENGTHS[length_bins.bin_of(max([1, *found]))])
        widths[field.name] = min(width, field.max_length or width)
    return widths


def layout_of(schema: Schema, widths: Mapping[str, int]) -> Layout:
    layout: Layout = {}
    for name, field in schema.fields.items():
        if field.per != "basis":
            if name in widths or not field.ragged:
                layout[name] = (widths[name], *field.item_shape) if field.ragged else field.item_shape, field.dtype
            if field.ragged:
                layout[f"{name}/length"] = (), np.dtype("int32")
    for window in schema.windows:
        source = schema.fields[window.source]
        layout[window.name] = (*schema.starts_shape(window), window.length, *source.item_shape), source.dtype
    for key in filter(None, [schema.seed, *(f"{window.name}/start" for window in schema.seeded_windows)]):
        layout[key] = (), np.dtype("int32")
    return layout


def example_bytes(layout: Layout) -> int:
    return sum(prod(shape) * dtype.itemsize for shape, dtype in layout.values())


def aligned_bytes(size: int) -> Array:
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


class Buffers:
    """Memory for batches. Fresh pages cost more than the copy, so a buffer is reused, but only once every array,
    tensor and device buffer that shares it is gone."""

    def __init__(self, spares: int = 0, allocate: Allocate = aligned_bytes) -> None:
        self._spares, self._allocate = spares, allocate
        self._free: dict[int, list[Array]] = {}
        self._leases: dict[int, object] = {}  # a weak reference calls back only while it is kept

    def batch(self, layout: Layout, count: int) -> Batch:
        return {key: self.array((count, *shape), dtype) for key, (shape, dtype) in layout.items()}

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        try:
            return self._array(shape, dtype)
        except MemoryError:
            raise MachineError(f"there is no memory for {dtype} {shape}; lower the batch size or prefetch") from None

    def _array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = prod(shape) * dtype.itemsize
        if size < _RECYCLE_BYTES or not self._spares:
            return np.empty(shape, dtype)
        capacity = 1 << (size - 1).bit_length()  # few sizes, however shapes vary; pages that are not used cost nothing
        free = self._free.setdefault(capacity, [])
        try:
            memory = free.pop()
        except IndexError:
            memory = self._allocate(capacity)
        # Through a memoryview, `lease` becomes the base of every view of the batch, so it dies last.
        lease = np.frombuffer(memory.data, np.uint8, size)
        # Not weakref.finalize, whose exit handler fails if a loader's thread makes one while it runs.
        give_back = partial(_give_back, self._leases, free, memory, self._spares)
        self._leases[id(memory)] = weakref.ref(lease, give_back)
        return lease.view(dtype).reshape(shape)


def _give_back(leases: dict[int, object], free: list[Array], memory: Array, spares: int, _: object) -> None:
    del leases[id(memory)]
    if len(free) < spares:
        free.append(memory)


def is_read(column: Column, keys: Container[str]) -> bool:
    """Whether a batch with these keys needs the field's records."""
    return column.field.name in keys or (column.field.ragged and f"{column.field.name}/length" in keys)


def gather(
    reader: ShardReader,
    shards: Array,
    rows: Array,
    views: Array,
    out: BatchBuffers,
    slots: Array | None = None,
    own_rows: bool = False,
) -> None:
    """Fill the keys of `out`, or its `slots`, with views of rows. `rows` count within their `shards`.

    The key of the schema's seed is not filled, but read: see `seed_batch`.

    own_rows: a field with a `via` comes from the row itself, and not from the one that the view points at.
    """
    schema = reader.schema
    where = ... if slots is None else slots
    tables = {per for per, table in schema.tables.items() if any(is_read(c, out) for c in table.columns.values())}
    if "view" in tables:
        records = reader.records("view", shards, rows * schema.views + views, slots)
        _fill(reader, records, out)
        for name in schema.pointers:
            if name in out:
                reader.check_pointers(records, name, out[name][where])
    if "row" in tables:
        records = reader.records("row", shards, rows, slots)
        _fill(reader, records, out)
        for via in schema.vias:
            if via in out:
                if own_rows:
                    out[via][where] = rows
                _fill(reader, reader.records("row", shards, out[via][where].astype(np.int64), slots), out, via)
        for window in schema.windows:
            if window.name in out:
                starts = out[window.start][where]
                if window.start == schema.seed:
                    starts = window_starts(window, starts, out[f"{window.source}/length"][where])
                    out[f"{window.name}/start"][where] = starts
                reader.copy_windows(
                    records, records.table.columns[window.source], runs_of(window, starts), out[window.name]
                )


def runs_of(window: Window, starts: Array) -> Array:
    """Where each run of consecutive items starts. With a stride, every item is one."""
    if window.stride == 1:
        return starts
    return (
        np.minimum(starts.astype(np.uint64), 2**62).astype(np.int64)[..., None]
        + np.arange(window.length) * window.stride
    )


def seed_batch(schema: Schema, out: BatchBuffers, seeds: Array) -> None:
    """Fill in a batch's seeds, if it has that key. Call it before `gather`, which places windows by them."""
    if schema.seed and schema.seed in out:
        out[schema.seed][...] = seeds


def _fill(reader: ShardReader, records: Records, out: BatchBuffers, via: str | None = None) -> None:
    for name, column in records.table.columns.items():
        if (column.field.via or None) == via and is_read(column, out):
            if column.field.ragged:
                out[f"{name}/length"][... if records.slots is None else records.slots] = records.numbers(column)[:, 2]
            if not column.sums:
                reader.copy(records, column, out[name])


def arrays_read(schema: Schema, keys: Container[str] | None) -> list[ArraySpec]:
    """The arrays that `gather` reads for a batch with these keys. None stands for all keys."""
    windowed = {window.source for window in schema.windows if keys is None or window.name in keys}
    specs = []
    for table in schema.tables.values():
        columns = [column for column in table.columns.values() if keys is None or is_read(column, keys)]
        if columns and table.per != "basis":
            own = (c for c in columns if not c.sums or c.field.name in windowed)
            specs += [table.records, *(spec for column in own for spec in (column.array, column.sums) if spec)]
    return specs
