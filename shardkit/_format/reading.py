"""Copies checked records and values out of a dataset's shards."""

import resource
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
from xxhash import xxh3_64_intdigest

from shardkit._errors import raise_if_machine_fault
from shardkit._format.array_file import TOO_SHORT, Io, Recent, as_bytes, gather_bytes, views_of
from shardkit._format.fields import Array, Per
from shardkit._format.hashing import record_hashes
from shardkit._format.manifest import Manifest
from shardkit._format.open_files import OpenFiles
from shardkit._format.schema import LEVELS, OWN_ARRAY_BYTES, ArraySpec, Column, Level

_SHORT_BYTES = 16384
_WRONG_SUM = "its checksum is wrong, so it is damaged or misplaced"


class RaggedBuffer(NamedTuple):
    """Memory for a ragged field whose slots differ in width: slot i has items[edges[i] : edges[i + 1]].

    used: if it is known, how many of each slot's items may be other than zero. It is kept up to date.
    """

    items: Array
    edges: Array
    used: Array | None = None


class Records:
    """Records of one level. An index is a row's number in its shard or, in the view level, row x views + view.

    `slots` says where in a batch each belongs, if they do not fill it in order.
    """

    def __init__(self, level: Level, shards: Array, indices: Array, data: Array, slots: Array | None = None) -> None:
        self.level, self.shards, self.indices, self.data, self.slots = level, shards, indices, data, slots
        self._typed: Array = data.view(level.record_type)[:, 0]

    def inline(self, column: Column) -> Array:
        """The values of a field that lies in the records, uncopied."""
        return self._typed[column.field.name]

    def slot_numbers(self) -> Array:
        return np.arange(len(self.indices)) if self.slots is None else self.slots

    def extents(self, column: Column) -> tuple[Array, Array, Array]:
        """The checksum, offset and size in bytes of each value of a field that has its own array."""
        numbers, item = self.numbers(column), column.field.item_bytes
        if not (column.field.ragged or column.field.shared):
            return numbers[:, 0], self.indices * item, np.full(len(numbers), item)
        # Unchecked records may hold anything, and these must not overflow.
        spans = np.minimum(numbers[:, 1:3], 2**60 // item).astype(np.int64) * item
        return numbers[:, 0], spans[:, 0], spans[:, 1] if column.field.ragged else np.full(len(numbers), item)

    def numbers(self, column: Column) -> Array:
        """The uint64s of a field that has its own array: [records, 1 to 4]."""
        return self.inline(column).copy()


def assign_slices(target: Any, starts: list[int], stops: list[int], values: Iterable[Any]) -> None:
    """`target[start:stop] = value` for each, looping in C. For short values, a loop costs more than the copies."""
    deque(map(target.__setitem__, map(slice, starts, stops), values), maxlen=0)


def _window_ranges(
    shards: Array, offsets: Array, sizes: Array, starts: list[list[int]], item_bytes: int, window_bytes: int
) -> Iterator[tuple[int, int, int]]:
    """The shard, offset and size of what each window holds."""
    for shard, offset, size, own in zip(shards.tolist(), offsets.tolist(), sizes.tolist(), starts, strict=True):
        for begin in (start * item_bytes for start in own):
            yield shard, offset + begin, max(min(window_bytes, size - begin), 0)


class ShardReader:
    """Reads from any of a manifest's shards, opening files as it needs them. Dropping it closes them all.

    Shards are named by their place in the manifest; `folder` gives the local folder of one. Threads may share a reader.
    """

    def __init__(self, manifest: Manifest, folder: Callable[[int], str], check: bool = True, io: Io = "auto") -> None:
        self.schema, self._folder, self._check = manifest.schema, folder, check
        self._salts = np.frombuffer(bytes.fromhex("".join(manifest.shards["salts"])), ">u8").reshape(-1, len(LEVELS))
        self._rows = np.array(manifest.shards["rows"], np.int64)
        recent: Recent = {}
        specs = [spec for level in self.schema.levels.values() for spec in level.arrays]
        self.files = {spec.name: OpenFiles(spec, folder, len(self._rows), recent, io) for spec in specs}
        self._disk_reads: dict[str, int] = {}

    def close(self) -> None:
        for files in self.files.values():
            files.release()

    def fail(self, records: Records, index: int, fields: Iterable[str], error: Exception) -> NoReturn:
        from shardkit._format.damage import DamageError

        folder = self._folder(int(records.shards[index]))
        raise_if_machine_fault(error, folder)
        row = int(records.indices[index]) // (self.schema.views if records.level.per == "view" else 1)
        cause = f"its file cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
        raise DamageError(folder, ", ".join(fields), row, cause) from None

    def refuse(self, records: Records, name: str, wrong: Array, cause: str) -> None:
        """Raise a DamageError for the first record in which a field is `wrong`, if there is one."""
        if wrong.any():
            self.fail(records, int(wrong.reshape(len(wrong), -1).any(1).argmax()), [name], ValueError(cause))

    def check_pointers(self, views: Records, name: str, values: Array) -> None:
        """Refuse values of a view field, which is a `via` or starts a window, that lead outside the data."""
        if name in self.schema.vias:
            self.refuse(views, name, (values < 0) | (values >= self._rows[views.shards]), "it points outside its shard")
        elif values.dtype.kind == "i":
            self.refuse(views, name, values < 0, "it starts a window below 0")

    def records(self, per: Per, shards: Array, indices: Array, slots: Array | None = None) -> Records:
        level = self.schema.levels[per]
        files, size, index = self.files[level.records.name], level.records.item_bytes, 0
        found = files.locate(shards, indices * size, size) if size <= OWN_ARRAY_BYTES else None
        data = np.empty((len(indices), size), np.uint8) if found is None else gather_bytes(found[0], size)
        records, one_by_one = Records(level, shards, indices, data, slots), found is None
        del found  # or an error's traceback would keep every map
        try:
            if one_by_one:
                for index, (shard, record) in enumerate(zip(shards.tolist(), indices.tolist(), strict=True)):
                    files.get(shard).copy(data[index], record * size)
            if self._check:
                salts = self._salts[shards, LEVELS.index(per)] + indices.astype(np.uint64)
                wrong = record_hashes(data) ^ salts != data[:, -8:].view("<u8")[:, 0]
                if wrong.any():
                    index = int(wrong.argmax())
                    raise ValueError(_WRONG_SUM)
        except (OSError, ValueError) as error:
            self.fail(records, index, level.columns, error)
        return records

    def copy(self, records: Records, column: Column, out: Array | RaggedBuffer) -> None:
        """Fill `out`, which is contiguous, with a field. Ragged values are padded with zeros."""
        if not column.array:
            assert not isinstance(out, RaggedBuffer)
            out[... if records.slots is None else records.slots] = records.inline(column)
            return
        if isinstance(out, RaggedBuffer):
            flat, edges = as_bytes(out.items), out.edges * column.field.item_bytes
        else:
            flat, edges = as_bytes(out), np.arange(len(out) + 1) * out[:1].nbytes
        slots = records.slot_numbers()
        begins, ends = edges[slots], edges[slots + 1]
        used = out.used if isinstance(out, RaggedBuffer) else None
        dirty = ends if used is None else begins + used[slots] * column.field.item_bytes
        if edges[-1] >= len(edges) * _SHORT_BYTES or not self._copy_short(records, column, flat, begins, ends, dirty):
            self._copy_each(records, column, flat, begins, ends, dirty)
        if used is not None:
            used[slots] = records.numbers(column)[:, 2]

    def _copy_short(self, records: Records, column: Column, flat: Array, *spans: Array) -> bool:
        """Copy many short values at once. False if anything is unusual."""
        assert column.array
        (checksums, offsets, sizes), (begins, ends, dirty) = records.extents(column), spans
        found = self.files[column.array.name].locate(records.shards, offsets, sizes)
        if found is None or (begins + sizes > ends).any():
            return False
        values, stops = views_of(found[0], sizes), begins + sizes
        if records.slots is None and (dirty == ends).all():
            flat.fill(0)
        elif (dirty > stops).any():
            assign_slices(flat, stops.tolist(), dirty.tolist(), [0] * len(stops))
        assign_slices(flat.data, begins.tolist(), stops.tolist(), values)
        return not self._check or list(map(xxh3_64_intdigest, values)) == checksums.tolist()

    def _copy_each(self, records: Records, column: Column, flat: Array, *spans: Array) -> None:
        """spans: where each slot begins, where it ends, and up to where it may hold bytes other than zero."""
        assert column.array
        files, memory, extents = self.files[column.array.name], flat.data, records.extents(column)
        self._read_ahead(column.array, zip(records.shards, *extents[1:], strict=True))
        places = (array.tolist() for array in (records.shards, *extents, *spans))
        for index, (shard, checksum, offset, size, begin, end, dirty) in enumerate(zip(*places, strict=True)):
            try:
                if begin + size > end:
                    raise ValueError("it is longer than the manifest says")
                files.get(shard).copy(flat[begin : (stop := begin + size)], offset)
                if self._check and xxh3_64_intdigest(memory[begin:stop]) != checksum:  # while the copy is in the cache
                    raise ValueError(_WRONG_SUM)
            except (OSError, ValueError) as error:
                self.fail(records, index, [column.field.name], error)
            if stop < dirty:
                flat[stop:dirty] = 0

    def copy_windows(self, records: Records, column: Column, starts: Array, out: Array) -> None:
        """Fill `out`, [batch, *starts' other axes, length, ...], reading only the blocks that the windows touch."""
        assert column.array and column.sums
        files, sum_files, item = self.files[column.array.name], self.files[column.sums.name], column.field.item_bytes
        begins = starts.reshape(len(starts), -1).tolist()  # Python's integers cannot overflow
        windows = as_bytes(out).reshape(len(out), len(begins[0]), -1)
        extents, block = records.extents(column), column.block_bytes
        places = (array.tolist() for array in (records.slot_numbers(), records.shards, *extents))
        firsts, index = records.numbers(column)[:, 3].tolist(), 0
        self._read_ahead(column.array, _window_ranges(records.shards, *extents[1:], begins, item, windows.shape[2]))
        try:
            for index, (slot, shard, checksum, offset, size) in enumerate(zip(*places, strict=True)):
                file = files.get(shard)
                if offset + size > file.size:
                    raise ValueError(TOO_SHORT)
                sums = sum_files.get(shard).span(8 * firsts[index], 8 * -(-size // block)).cast("Q")
                for window, start in zip(windows[slot], begins[index], strict=True):
                    begin = start * item
                    end = max(begin, min(begin + len(window), size))
                    window[end - begin :] = 0
                    if begin == end:
                        continue
                    low, high = begin - begin % block, min(end + -end % block, size)
                    blocks = file.span(offset + low, high - low)
                    window[: end - begin] = blocks[begin - low : end - low]
                    if not self._check:
                        continue
                    for at in range(low, high, block):
                        found = xxh3_64_intdigest(blocks[at - low : at - low + block])
                        if found ^ checksum ^ at != sums[at // block]:
                            raise ValueError(_WRONG_SUM)
        except (OSError, ValueError) as error:
            self.fail(records, index, [column.field.name], error)

    def _read_ahead(self, spec: ArraySpec, ranges: Iterable[tuple[int, int, int]]) -> None:
        """While reads wait for the disk, ask it for all of a batch's values at once. Warm, asking would only cost."""
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        if blocks != self._disk_reads.get(spec.name):
            with suppress(OSError, ValueError):  # the copy reports them
                for shard, offset, size in ranges:
                    self.files[spec.name].get(int(shard)).will_need(int(offset), int(size))
        self._disk_reads[spec.name] = blocks
