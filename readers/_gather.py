"""Turns rows and views into a stored batch: the one copy of a training step."""

import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from shardkit._errors import MachineError
from shardkit._format import length_bins
from shardkit._format.array_file import aligned_bytes
from shardkit._format.fields import Array, Field, Window
from shardkit._format.manifest import Manifest
from shardkit._format.reading import RaggedBuffer, Records, ShardReader
from shardkit._format.schema import Column, Schema
from shardkit._format.seeds import window_starts

if TYPE_CHECKING:
    from shardkit._format.additions import Addition

Batch = dict[str, Array]
Out = TypeVar("Out", bound=Mapping[str, Any])  # a batch to fill, whose padded fields may be RaggedBuffers
Layout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]  # each key's shape for one example, and its type
Allocate = Callable[[int], Array]  # that many uninitialised bytes
_RECYCLE_BYTES = 65536


class Store(NamedTuple):
    """Shards that a batch reads from: an addition's, or else the dataset's own. `keys` is None for all of them."""

    addition: "Addition | None" = None
    keys: frozenset[str] | None = None


class Contents(NamedTuple):
    """Which keys a dataset's batches hold, and where each is stored. By default, all of its own fields."""

    schema: Schema
    stores: Sequence[Store] = (Store(),)
    own_keys: frozenset[str] | None = None
    added: Mapping[str, Field] = {}

    def layout(self, widths: Mapping[str, int]) -> Layout:
        own = layout_of(self.schema, widths)
        own = own if self.own_keys is None else {key: value for key, value in own.items() if key in self.own_keys}
        return own | {name: (field.item_shape, field.dtype) for name, field in self.added.items()}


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
    layout |= {schema.seed: ((), np.dtype("int32"))} if schema.seed else {}
    return layout | {f"{w.name}/start": (schema.starts_shape(w), np.dtype("int32")) for w in schema.seeded_windows}


def example_bytes(layout: Layout) -> int:
    return sum(prod(shape) * dtype.itemsize for shape, dtype in layout.values())


class Buffers:
    """Memory for batches. Fresh pages cost more than the copy, so a buffer is reused, but only once every array,
    tensor and device buffer that shares it is gone."""

    def __init__(self, spares: int = 0, allocate: Allocate = aligned_bytes) -> None:
        self._spares, self._allocate = spares, allocate
        self._free: dict[tuple[int, str], list[Array]] = {}
        self._leases: dict[int, object] = {}  # a weak reference calls back only while it is kept
        self._used: dict[int, tuple[Array, Array]] = {}  # by address: a RaggedBuffer's edges, and what it has used

    def batch(self, layout: Layout, count: int) -> Batch:
        return {key: self.array((count, *shape), dtype) for key, (shape, dtype) in layout.items()}

    def ragged(self, field: Field, edges: Array) -> RaggedBuffer:
        """Most of a slot for dense pixels is padding, so only what the last value left is cleared. Other fields are
        cleared in full, since a program may have written to their padding."""
        shape = int(edges[-1]), *field.item_shape
        if not ("dense" in (field.encoding or "") and self._spares and shape[0] >= _RECYCLE_BYTES):
            return RaggedBuffer(self.array(shape, field.dtype), edges)
        items = self.array(shape, field.dtype, field.name)
        known = self._used.get(items.ctypes.data)
        if known is None or not np.array_equal(known[0], edges):
            self._used[items.ctypes.data] = known = edges, np.diff(edges)
        return RaggedBuffer(items, *known)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any], owner: str = "") -> Array:
        """Memory that has an `owner` is reused only for that one."""
        size = prod(shape) * dtype.itemsize
        capacity = 1 << (size - 1).bit_length()  # few sizes, however shapes vary; pages that are not used cost nothing
        try:
            if size < _RECYCLE_BYTES or not self._spares:
                return np.empty(shape, dtype)
            free = self._free.setdefault((capacity, owner), [])
            try:
                memory = free.pop()
            except IndexError:
                memory = self._allocate(capacity)
                self._used.pop(memory.ctypes.data, None)
        except MemoryError:
            raise MachineError(f"there is no memory for {dtype} {shape}; lower the batch size or prefetch") from None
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


class Places(NamedTuple):
    """Examples to read. Shards are named by their place in the manifest, and `rows` count within them.

    slots: where in the batch each belongs, if they do not fill it in order. step: the first that a loader reads them
    for. own_rows: a field with a `via` comes from the row itself, and not from the one that the view points at.
    """

    shards: Array
    rows: Array
    views: Array
    seeds: Array
    slots: Array | None = None
    step: int | None = None
    own_rows: bool = False


class OpenShards:
    """The shards of one store, which fill its `keys` of a batch. shardkit.readers._remote puts a cache behind this."""

    def __init__(self, reader: ShardReader, keys: frozenset[str] | None = None) -> None:
        self.reader, self.keys = reader, keys

    def running(self, prefetcher: Any) -> AbstractContextManager[object]:
        """A context that lasts while a Prefetcher reads. Leaving it ends any wait for a download."""
        return nullcontext()

    def hold(self, shards: Array, basis: bool = False) -> AbstractContextManager[object]:
        """Keep shards readable: their rows and views or, with `basis`, their basis."""
        return nullcontext()

    def close(self) -> None:
        """Release everything, even while an error's traceback keeps this object alive."""
        self.reader.close()

    def fill(self, places: Places, out: Mapping[str, Any]) -> None:
        reader, schema, (shards, rows, views, seeds, slots, *_) = self.reader, self.reader.schema, places
        where = ... if slots is None else slots
        if schema.seed and schema.seed in out:
            out[schema.seed][where] = seeds
        levels = {per for per, level in schema.levels.items() if any(is_read(c, out) for c in level.columns.values())}
        if "view" in levels:
            records = reader.records("view", shards, rows * schema.views + views, slots)
            _fill(reader, records, out)
            for name in schema.pointers:
                if name in out:
                    reader.check_pointers(records, name, out[name][where])
        if "row" not in levels:
            return
        records = reader.records("row", shards, rows, slots)
        _fill(reader, records, out)
        for via in schema.vias:
            if via in out:
                if places.own_rows:
                    out[via][where] = rows
                _fill(reader, reader.records("row", shards, out[via][where].astype(np.int64), slots), out, via)
        for window in schema.windows:
            if window.name in out:
                starts, source = out[window.start][where], records.level.columns[window.source]
                if window.start == schema.seed:
                    starts = window_starts(window, starts, out[f"{window.source}/length"][where])
                    out[f"{window.name}/start"][where] = starts
                reader.copy_windows(records, source, runs_of(window, starts), out[window.name])


# Picklable. It is told whether to test checksums, and the keys that batches will have, or None for all.
ShardOpener = Callable[[Manifest, bool, frozenset[str] | None], OpenShards]


def gather(stores: Iterable[OpenShards], places: Places, out: Out, neutral: Mapping[str, Any] | None = None) -> Out:
    """Fill a batch. Each store is shown only its own keys, since an addition may also hold a replaced column.

    neutral: values to give in place of the stored ones, which switch augmentation off.
    """
    for store in stores:
        store.fill(places, out if store.keys is None else {key: out[key] for key in store.keys if key in out})
    for key, value in (neutral or {}).items():
        if key in out:
            out[key][... if places.slots is None else places.slots] = value
    return out


def runs_of(window: Window, starts: Array) -> Array:
    """Where each run of consecutive items starts. With a stride, every item is one."""
    if window.stride == 1:
        return starts
    firsts = np.minimum(starts.astype(np.uint64), 2**62).astype(np.int64)
    return firsts[..., None] + np.arange(window.length) * window.stride


def _fill(reader: ShardReader, records: Records, out: Mapping[str, Any], via: str | None = None) -> None:
    for name, column in records.level.columns.items():
        if (column.field.via or None) == via and is_read(column, out):
            if column.field.ragged and f"{name}/length" in out:
                out[f"{name}/length"][... if records.slots is None else records.slots] = records.numbers(column)[:, 2]
            if name in out:
                reader.copy(records, column, out[name])
