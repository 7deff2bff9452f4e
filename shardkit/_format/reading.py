"""Copies checked records and values out of a dataset's shards."""

import resource
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

import numpy as np
from xxhash import xxh3_64_intdigest

from shardkit._errors import ShardkitError
from shardkit._format.array_file import ArrayFile, copy_bytes, gather_bytes
from shardkit._format.fields import Array, Per
from shardkit._format.hashing import record_hashes
from shardkit._format.manifest import Manifest
from shardkit._format.schema import BLOCK_BYTES, OWN_ARRAY_BYTES, TABLES, ArraySpec, Column, Table
from shardkit._format.zarr_array import as_bytes

_WRONG_SUM = "its checksum is wrong, so it is damaged or misplaced"


class DamageError(ShardkitError):
    """Stored bytes are missing or wrong. `row` counts within the shard."""

    def __init__(self, folder: str, fields: str, row: int, cause: str) -> None:
        super().__init__(folder, fields, row, cause)
        self.folder, self.fields, self.row, self.cause = folder, fields, row, cause

    def __str__(self) -> str:
        return (
            f"{self.folder}, field {self.fields}, row {self.row} of the shard: {self.cause}. "
            "`shardkit verify` lists all damage; copy or build those shards again"
        )


class Records:
    """Records of one table. A unit is a row's index in its shard or, in the view table, row x views + view.

    `slots` says where in a batch each belongs, if they do not fill it in order.
    """

    def __init__(self, table: Table, shards: Array, units: Array, data: Array, slots: Array | None = None) -> None:
        self.table, self.shards, self.units, self.data, self.slots = table, shards, units, data, slots

    def bytes_of(self, column: Column) -> Array:
        return self.data[:, column.offset : column.offset + column.size]

    def numbers(self, column: Column) -> Array:
        """The uint64s of a field that has its own array: [records, 1, 3 or 4]."""
        return self.bytes_of(column).copy().view("<u8")


class ShardReader:
    """Reads from any of a manifest's shards, opening files as it needs them. Dropping it closes them all.

    Shards are named by their place in the manifest; `folder` gives the local folder of one. Threads may share a reader.
    """

    def __init__(self, manifest: Manifest, folder: Callable[[int], str], check: bool = True) -> None:
        self.schema, self._folder, self._check = manifest.schema, folder, check
        self._rows = manifest.shards["rows"]
        self._salts = np.frombuffer(bytes.fromhex("".join(manifest.shards["salts"])), ">u8").reshape(-1, len(TABLES))
        tables = self.schema.tables.values()
        self._files: dict[str, dict[int, ArrayFile]] = {spec.name: {} for table in tables for spec in table.arrays}
        self._addresses = {table.per: np.zeros(len(self._rows), np.int64) for table in tables}
        self._recent: dict[str, tuple[str, int, Array]] = {}
        self._disk_reads: dict[str, int] = {}

    def release(self, shards: Iterable[int]) -> None:
        """Unmap shards. No thread may be reading them."""
        for shard in shards:
            for addresses in self._addresses.values():
                addresses[shard] = 0
            for files in self._files.values():
                files.pop(shard, None)

    def close(self) -> None:
        self.release({shard for files in self._files.values() for shard in files})

    def _file(self, spec: ArraySpec, shard: int) -> ArrayFile:
        files = self._files[spec.name]
        return files.get(shard) or files.setdefault(
            shard, ArrayFile(f"{self._folder(shard)}/{spec.file}", spec, self._recent)
        )

    def _fail(self, records: Records, index: int, fields: Iterable[str], error: Exception) -> NoReturn:
        row = int(records.units[index]) // (self.schema.views if records.table.per == "view" else 1)
        cause = f"its file cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
        raise DamageError(self._folder(int(records.shards[index])), ", ".join(fields), row, cause) from None

    def records(self, per: Per, shards: Array, units: Array, slots: Array | None = None) -> Records:
        table, addresses = self.schema.tables[per], self._addresses[per]
        size = table.records.item_bytes
        starts = addresses[shards]
        records = Records(table, shards, units, np.empty((0, size), np.uint8), slots)
        index = 0
        try:
            if not starts.all():
                for index in np.flatnonzero(starts == 0).tolist():
                    shard = int(shards[index])
                    if not addresses[shard]:
                        addresses[shard] = self._open_records(table, shard).address
                starts = addresses[shards]
            if size <= OWN_ARRAY_BYTES and starts.all():
                records.data = gather_bytes(starts + units * size, size)
            else:
                records.data = np.empty((len(units), size), np.uint8)
                out = as_bytes(records.data).data
                for index, (shard, unit) in enumerate(zip(shards.tolist(), units.tolist(), strict=True)):
                    self._file(table.records, shard).copy(out[index * size : (index + 1) * size], unit * size)
            if self._check:
                salts = self._salts[shards, TABLES.index(per)] + units.astype(np.uint64)
                wrong = record_hashes(records.data) ^ salts != records.data[:, -8:].view("<u8")[:, 0]
                if wrong.any():
                    index = int(wrong.argmax())
                    raise ValueError(_WRONG_SUM)
        except (OSError, ValueError) as error:
            self._fail(records, index, table.columns, error)
        return records

    def _open_records(self, table: Table, shard: int) -> ArrayFile:
        file = self._file(table.records, shard)
        if file.size < self._rows[shard] * (self.schema.views if table.per == "view" else 1) * table.records.item_bytes:
            raise ValueError("its file is too short for the shard's rows")
        return file

    def _places(self, records: Records, column: Column) -> Iterable[tuple[int, int, int, int, int]]:
        """For each record: slot, shard, checksum, and the value's offset and size in bytes."""
        numbers, item = records.numbers(column), column.field.item_bytes
        if column.field.ragged:
            offsets, sizes = (numbers[:, 1:3] * np.uint64(item)).T.tolist()
        else:
            offsets, sizes = (records.units * item).tolist(), [item] * len(numbers)
        slots = range(len(numbers)) if records.slots is None else records.slots.tolist()
        return zip(slots, records.shards.tolist(), numbers[:, 0].tolist(), offsets, sizes, strict=True)

    def copy(self, records: Records, column: Column, out: Array) -> None:
        """Fill `out`, a contiguous batch, with a field. Ragged values are padded with zeros."""
        places = as_bytes(out).reshape(len(out), -1)
        slots = ... if records.slots is None else records.slots
        if column.array is None:
            places[slots] = records.bytes_of(column)
            return
        width, flat, index = places.shape[1], places.reshape(-1).data, 0
        clear_tails = column.field.ragged and width >= OWN_ARRAY_BYTES
        if column.field.ragged and not clear_tails:
            places[slots] = 0
        if width >= OWN_ARRAY_BYTES:
            self._read_ahead(records, column, column.array)
        files = self._files[column.array.name]
        try:
            for index, (slot, shard, checksum, offset, size) in enumerate(self._places(records, column)):  # noqa: B007
                if size > width:
                    raise ValueError("it is longer than the manifest says")
                value = flat[slot * width : slot * width + size]
                (files.get(shard) or self._file(column.array, shard)).copy(value, offset)
                if self._check and xxh3_64_intdigest(value) != checksum:  # now, while the copy is in the cache
                    raise ValueError(_WRONG_SUM)
                if clear_tails:
                    places[slot, size:] = 0
        except (OSError, ValueError) as error:
            self._fail(records, index, [column.field.name], error)

    def copy_windows(self, records: Records, column: Column, starts: Array, out: Array) -> None:
        """Fill `out`, [batch, *starts' other axes, length, ...], reading only the blocks that the windows touch."""
        assert column.array and column.sums
        begins = (starts.reshape(len(starts), -1).astype(np.int64) * column.field.item_bytes).tolist()
        windows = as_bytes(out).reshape(len(out), len(begins[0]), -1)
        firsts, index = records.numbers(column)[:, 3].tolist(), 0
        try:
            for index, (slot, shard, checksum, offset, size) in enumerate(self._places(records, column)):
                file = self._file(column.array, shard)
                sums = self._file(column.sums, shard).span(8 * firsts[index], 8 * -(-size // BLOCK_BYTES)).cast("Q")
                for window, begin in zip(windows[slot], begins[index], strict=True):
                    end = max(begin, min(begin + len(window), size))
                    window[end - begin :] = 0
                    if begin == end:
                        continue
                    low, high = begin - begin % BLOCK_BYTES, min(end + -end % BLOCK_BYTES, size)
                    blocks = file.span(offset + low, high - low)
                    copy_bytes(window.data[: end - begin], blocks[begin - low : end - low])
                    for at in range(low, high, BLOCK_BYTES) if self._check else ():
                        found = xxh3_64_intdigest(blocks[at - low : at - low + BLOCK_BYTES])
                        if found ^ checksum ^ at != sums[at // BLOCK_BYTES]:
                            raise ValueError(_WRONG_SUM)
        except (OSError, ValueError) as error:
            self._fail(records, index, [column.field.name], error)

    def _read_ahead(self, records: Records, column: Column, spec: ArraySpec) -> None:
        """While reads wait for the disk, ask it for all of a batch's values at once. Warm, asking would only cost."""
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        if blocks != self._disk_reads.get(spec.name):
            with suppress(OSError, ValueError):  # the copy reports them
                for _, shard, _, offset, size in self._places(records, column):
                    self._file(spec, shard).will_need(offset, size)
        self._disk_reads[spec.name] = blocks

    def values(self, records: Records, name: str) -> list[Array]:
        """A field's value in each record, at its true length. For tools: batches use `copy`."""
        column = records.table.columns[name]
        field = column.field
        if not field.ragged:
            out = np.empty((len(records.units), *field.item_shape), field.dtype)
            self.copy(records, column, out)
            return [out[i, ...] for i in range(len(out))]
        values = []
        for i, length in enumerate(records.numbers(column)[:, 2].tolist()):
            out = np.empty((1, max(length, 1), *field.item_shape), field.dtype)
            one = Records(records.table, records.shards[i : i + 1], records.units[i : i + 1], records.data[i : i + 1])
            self.copy(one, column, out)
            values.append(out[0, :length])
        return values
