"""Reads a dataset's table, a few shards and columns at a time."""

import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.entries import ShardEntry, first_rows
from shardkit._format.fields import Array
from shardkit._format.inventory import table_file
from shardkit._format.manifest import Manifest
from shardkit._progress import Progress
from shardkit._storage import Storage, is_url
from shardkit._table.columns import OWN_COLUMNS
from shardkit._table.fields import Column, FieldColumns
from shardkit._table.making import table_of_shard
from shardkit._table.parquet import Arrow, TableFile, arrow, to_arrow
from shardkit._table.types import common_type, compute, converted

_LINES_AT_ONCE = 500_000
_SHARDS_AT_ONCE = 256


class Lines(NamedTuple):
    """Lines of the table that lie in one shard: each one's stored row there, and its number in its split.

    `shard` is a place among the table's entries. A row that is not served has the number -1.
    """

    shard: int
    stored: Array
    rows: Array

    def chosen(self, which: Array | slice) -> "Lines":
        return Lines(self.shard, self.stored[which], self.rows[which])


def served_lines(entries: Sequence[ShardEntry]) -> Iterator[Lines]:
    for place, (entry, first) in enumerate(zip(entries, first_rows(entries), strict=True)):
        stored = np.arange(entry.rows)
        if len(entry.selection.rows):
            stored = np.repeat(stored, np.maximum(entry.counts, 0))
        yield Lines(place, stored, first + np.arange(len(stored)))


def unserved_lines(entries: Sequence[ShardEntry]) -> Iterator[Lines]:
    for place, entry in enumerate(entries):
        stored = entry.selection.rows[entry.selection.counts < 1]
        yield Lines(place, stored, np.full(len(stored), -1))


def in_groups(lines: Iterable[Lines]) -> Iterator[list[Lines]]:
    """As many as may be in memory at once. None is empty."""
    group, count = list[Lines](), 0
    for own in lines:
        if len(own.stored):
            group.append(own)
            count += len(own.stored)
        if count >= _LINES_AT_ONCE or len(group) >= _SHARDS_AT_ONCE:
            yield group
            group, count = [], 0
    if group:
        yield group


def _is_per_source(file: TableFile, column: Column) -> bool:
    return column.name in file.per_source and not column.is_field


class RowTable:
    """The table of some of a dataset's shards, by default all. Use it in a `with` block.

    types: each column's. per_source: the columns with a value for each of a row's sources, of which `types` has the
    type of one value. fields: those that show stored fields. added: for each column that `add` made, the key of its
    addition and its name there. knows_inputs: a build wrote its files, so they lack `input` only if every row was
    packed. What had to be fetched, or made from the origins, waits in a temporary file.
    """

    def __init__(
        self, storage: Storage, manifest: Manifest, entries: Sequence[ShardEntry] | None = None, progress: bool = False
    ) -> None:
        entries = storage.entries(manifest) if entries is None else entries
        pa, self.storage, self.manifest, self.entries = arrow(), storage, manifest, entries
        self.types = {"row": pa.int64(), "split": pa.string(), "id": pa.string(), "source": pa.null()}
        self.per_source, self.fields = set[str](), set[str]()
        self.knows_inputs = manifest.recipe is not None and all(entry.table for entry in entries)
        self._own = FieldColumns(storage, manifest)
        self._taken = {"id", *OWN_COLUMNS}
        self._names = {Column(name, is_field): name for name in ("source", "input") for is_field in (False, True)}
        self.added: dict[str, tuple[str, str]] = {}
        for key, name in ((each.key, name) for each in manifest.added for name in each.names):
            self.added[self._claim(name, ())] = key, name
        self._spool = tempfile.TemporaryFile(prefix="shardkit-")  # noqa: SIM115
        self._spooled: dict[tuple[int, str], tuple[int, int]] = {}
        try:
            self._survey(progress)
        except BaseException:
            self._spool.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def _survey(self, progress: bool) -> None:
        """Find the columns and their types. A file's key is its shard, and the key of its addition or ""."""
        keys = [(place, "") for place in range(len(self.entries))]
        keys += [(place, key) for place, e in enumerate(self.entries) for key, part in e.added.items() if part.table]
        stored = self.storage.read_tables([table_file(digest) for digest in map(self._digest, keys) if digest])
        is_slow = is_url(self.storage.where) or not all(entry.table for entry in self.entries)
        with Progress("Reading the table", len(keys), progress and is_slow and len(keys) > 50) as bar:
            for key in keys:
                entry = self.entries[key[0]]
                data = next(stored) if self._digest(key) else table_of_shard(self.storage, self.manifest, entry)
                if is_url(self.storage.where) or not self._digest(key):
                    self._spooled[key] = self._spool.tell(), len(data)
                    self._spool.write(data)
                self._note_columns(TableFile(data), key[1], entry)
                bar.advance(1)
        if arrow().types.is_null(self.types["source"]):
            del self.types["source"]

    def _note_columns(self, file: TableFile, key: str, entry: ShardEntry) -> None:
        if file.schema.names and file.rows != entry.rows:
            raise ShardkitError(f"the table of {self.storage.where}/shards/{entry.name} is another shard's")
        for name, (column, kind) in self._columns_of(file, key).items():
            self.types[name] = common_type(self.types.get(name, kind), kind)
            self.per_source |= {name} if _is_per_source(file, column) else set()
            self.fields |= {name} if column.is_field else set()

    def _columns_of(self, file: TableFile, key: str) -> dict[str, tuple[Column, Arrow]]:
        """A file's columns and their types, by their names in the table. An added column hides one of its name."""
        if key:
            own = {name: stored for name, (of, stored) in self.added.items() if of == key and stored in file.types}
            return {name: (Column(stored), file.types[stored]) for name, stored in own.items()}
        types = self._own.types(file)
        # Fields choose first. Then longer names do, so that a column which is called input_x keeps that name.
        for column in sorted(types, key=lambda column: (not column.is_field, -len(column.name))):
            if column not in self._names:
                self._names[column] = self._claim(column.name, self.added.keys() - self._names.values())
        return {self._names[c]: (c, kind) for c, kind in types.items() if self._names[c] not in self.added}

    def _claim(self, name: str, replaced: Collection[str]) -> str:
        """SQL does not tell letter cases apart, so a name that is taken in any case gets `input_` before it."""
        while name.lower() in self._taken and name not in replaced:
            name = f"input_{name}"
        self._taken.add(name.lower())
        return name

    def _digest(self, key: tuple[int, str]) -> str:
        entry = self.entries[key[0]]
        return entry.added[key[1]].table if key[1] else entry.table

    def _data(self, key: tuple[int, str]) -> bytes:
        if key not in self._spooled:
            return self.storage.read(table_file(self._digest(key)))
        self._spool.seek(self._spooled[key][0])
        return self._spool.read(self._spooled[key][1])

    @property
    def classes(self) -> dict[str, int]:
        """The number of each class, by its name. It is empty if labels are plain numbers."""
        return self._own.classes

    def stored_name(self, name: str) -> str:
        """A column's name in its files, where it has no `input_` that keeps it apart from another."""
        own = (column.name for column, shown in self._names.items() if shown == name)
        return self.added[name][1] if name in self.added else next(own, name)

    def stored_lines(self, shard: int) -> Lines:
        """A line for each stored row of a shard, served or not."""
        every = np.arange(self.entries[shard].rows)
        return Lines(shard, every, every)

    def stored_entries(self) -> list[ShardEntry]:
        """The entries, once the tables that were made from origins are stored in the dataset."""
        write = self.storage.write_table
        return [e if e.table else replace(e, table=write(self._data((p, "")))) for p, e in enumerate(self.entries)]

    def checked_names(self, names: Sequence[str] | None) -> list[str]:
        if isinstance(names, str):
            raise UsageError(f"columns is {names!r}; give a list of names")
        if unknown := [name for name in names or () if name not in self.types]:
            raise UsageError(f"the table of {self.storage.where} has no column {unknown[0]!r}; it has {self.listed()}")
        return list(dict.fromkeys(names or self.types))

    def listed(self) -> str:
        return ", ".join(self.types)

    def schema(self, names: Sequence[str]) -> Arrow:
        pa = arrow()
        return pa.schema((n, pa.list_(self.types[n]) if n in self.per_source else self.types[n]) for n in names)

    def read(self, lines: Lines, names: Sequence[str]) -> Arrow:
        """A pyarrow.Table with these lines. A column that is per source holds lists."""
        columns, owners = self._columns(lines, names, bool(self.per_source.intersection(names)))
        offsets = to_arrow(np.searchsorted(owners, np.arange(len(lines.stored) + 1)).astype(np.int32))
        for name in self.per_source.intersection(names):
            columns[name] = arrow().ListArray.from_arrays(offsets, columns[name])
        return arrow().Table.from_arrays([columns[name] for name in names], schema=self.schema(names))

    def read_by_source(self, lines: Lines, names: Sequence[str]) -> tuple[dict[str, Arrow], Array]:
        """Columns of single values, and the line that each belongs to. If a column is per source, a line comes once
        for each of its sources."""
        is_spread = bool(self.per_source.intersection(names))
        columns, owners = self._columns(lines, names, is_spread)
        if is_spread:
            columns |= {name: columns[name].take(owners) for name in names if name not in self.per_source}
        return columns, owners

    def _columns(self, lines: Lines, names: Sequence[str], is_spread: bool) -> tuple[dict[str, Arrow], Array]:
        """Each with a value for each line or, if it is per source, for each source; and each source's line."""
        pa, count = arrow(), len(lines.stored)
        found, lists = self._stored(lines, {*names, *(["source"] if is_spread else [])} - {"row", "split", "id"})
        owners = np.arange(count)
        if is_spread and "source" in lists:
            owners = compute().list_parent_indices(found["source"]).to_numpy()
        columns = {}
        for name in names:
            if name == "row":
                values = pa.array(lines.rows, mask=lines.rows < 0)
            elif name == "split":
                values = pa.repeat(self.entries[lines.shard].listing["split"], count)
            elif name == "id":
                values = to_arrow(self.storage.row_ids(self.entries[lines.shard], lines.stored))
            else:
                values = found.get(name, pa.nulls(count))
            if name in self.per_source:
                values = values.flatten() if name in lists else values.take(owners)
            columns[name] = converted(values, self.types[name])
        return columns, owners

    def _stored(self, lines: Lines, names: set[str]) -> tuple[dict[str, Arrow], set[str]]:
        """The columns that the shard has, as they are stored, and which of them it has per source."""
        entry, found, lists = self.entries[lines.shard], dict[str, Arrow](), set[str]()
        for key in {self.added[name][0] if name in self.added else "" for name in names}:
            if not key or (key in entry.added and entry.added[key].table):
                file = TableFile(self._data((lines.shard, key)))
                for name, (column, _) in self._columns_of(file, key).items():
                    if name in names:
                        found[name] = self._own.read(file, entry, column)
                        lists |= {name} if _is_per_source(file, column) else set()
        if not np.array_equal(lines.stored, np.arange(entry.rows)):
            found = {name: values.take(lines.stored) for name, values in found.items()}
        return found, lists
