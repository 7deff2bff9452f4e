"""`shardkit add --table`: joins the columns of a file to a dataset's rows."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardkit._changes.adding import check_names, commit_addition, schema_of, shown_name, write_part
from shardkit._changes.change import UpToDate, changing
from shardkit._changes.examples import Examples
from shardkit._changes.exporting import as_lists
from shardkit._changes.joining import Join, key_names
from shardkit._changes.table_files import GivenTable, plain
from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._format.additions import Addition
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._privacy import public, public_data
from shardkit._storage import Storage
from shardkit._table.columns import Columns
from shardkit._table.parquet import Arrow, arrow
from shardkit._table.types import common_type, converted, is_number
from shardkit._terminal import Say, counted
from shardkit.builders._store.transaction import Transaction, request_key


@dataclass(frozen=True)
class TableArgs:
    """`shardkit add --help` explains each."""

    path: str
    on: Sequence[str]
    columns: Sequence[str] | None = None
    encoding: str | None = None
    version: int | None = None
    replace: bool = False

    def read(self) -> tuple[GivenTable, str]:
        """The file, and a key that changes with these arguments and with its cells."""
        given = GivenTable(self.path, list(key_names(self.on).values()), self.encoding)
        cells = (column.to_pylist() for column in given.columns.values())
        return given, request_key(repr(self), *given.columns, *cells)


class _Column(NamedTuple):
    """places: for each of the join's stored rows or sources, where `values` has its value, or -1. changed: how many of
    those had another value."""

    values: Arrow
    places: Array
    changed: int = 0


def add_table(storage: Storage, args: TableArgs, say: Say) -> None:
    given, cells = args.read()
    with changing(storage, "add", cells) as change:
        old, table = change.old, change.table
        join = Join(table, given, args.on, args.version)
        names = list(map(given.column_for, args.columns or join.columns))
        if not names:
            raise InputError(args.path, "has no column to add", "it has only those that name a row")
        join.check_agreement(names)
        columns = {name: column for name in names if (column := _column(join, name, args.replace))}
        if not columns:
            raise UpToDate(f"{storage.where} is up to date: it has the values of {args.path}. {join.summary()}")
        stored = {name: table.added.get(name, ("", name))[1] for name in columns}
        filled = [name for name in columns if stored[name] in _from_files(old) and not columns[name].changed]
        try:
            check_names(table, list(columns), columns if args.replace else filled)
        except UsageError as error:
            raise UsageError(f"{error}. To add only some of the file's columns, give --columns") from None
        notes = [f"{counted(c.changed, 'value')} of {name} changed." for name, c in columns.items() if c.changed]
        notes += filter(None, (given.why_text(name) for name in columns))
        notes += _write(change, join, {stored[name]: column for name, column in columns.items()})
    for line in (
        f"Added {', '.join(columns)} to {storage.where} as version {old.version + 1}.",
        join.summary(),
        *notes,
    ):
        say(line)


def _column(join: Join, name: str, replaces: bool) -> _Column | None:
    """The file's column, with the dataset's values for the rows that have no line. None if it changes nothing."""
    table, shown = join.table, shown_name(join.table, name)
    values, places = _public(join.given.typed(name), name), np.concatenate([own.lines for own in join.shards])
    key, stored = table.added.get(shown, ("", name))
    if shown in table.types:
        like = _public(join.given.like(name, join.type_of(shown)), name)
        pairs = zip(*(texts.to_pylist() for texts in join.compared(shown, like)), strict=True)
        had = [ours is not None for ours, theirs in pairs if ours != theirs]
        parts = [join.read(table.stored_lines(own.shard), [shown])[0][0] for own in join.shards]
    elif key and (parts := _stored_arrays(join, key, stored)):
        like = join.given.like(name, parts[0].type)
        had = _differences(arrow().concat_arrays(parts), like, places)
    else:
        return _Column(values, places)
    is_covered = all(key in table.entries[own.shard].added for own in join.shards)
    if not had and not (stored in _from_files(table.manifest) and (replaces or not is_covered)):
        return None
    if shown in table.per_source and not join.is_per_source:
        raise UsageError(
            f"{shown} has a value for each of a row's sources, and {join.given.name} has others. To replace them, give "
            "a line for each source, with --on source --replace; or leave the column out with --columns"
        )
    old = arrow().concat_arrays(parts)
    keeps = (places < 0) & old.is_valid().to_numpy(zero_copy_only=False)
    if not (keeps & _served(join)).any():
        return _Column(values, places, sum(had))
    kind = common_type(old.type, like.type)
    if kind == arrow().string() != old.type:
        raise UsageError(
            f"{shown} holds {old.type} values, and {join.given.name} has {like.type} values for some of the rows; "
            "write them as the dataset has them, or give a line for every row"
        )
    both = arrow().concat_arrays([converted(like, kind), converted(old.filter(keeps), kind)])
    return _Column(both, np.where(keeps, len(like) + np.cumsum(keeps) - 1, places), sum(had))


def _from_files(manifest: Manifest) -> set[str]:
    return {name for each in manifest.added if each.source.startswith("--table") for name in each.names}


def _stored_arrays(join: Join, key: str, name: str) -> list[Arrow]:
    """For each shard, an added column that only batches hold. NaN throughout stands for no value."""
    table, parts = join.table, dict[int, Arrow]()
    examples = Examples(table.storage, table.manifest, [name], (), None)
    for shard, _, rows in join.shards:
        if key in (entry := table.entries[shard]).added and name in examples.contents.added:
            array = next(examples.stored(entry, rows, rows, np.zeros_like(rows), len(rows)))[name]
            parts[shard] = plain(as_lists(array)).take(
                _or_null(np.arange(len(rows)), np.isnan(array).reshape(len(rows), -1).all(1))
            )
    kind = next((part.type for part in parts.values()), None)
    return [parts.get(own.shard, arrow().nulls(len(own.rows), kind)) for own in join.shards] if parts else []


def _differences(old: Arrow, new: Arrow, places: Array) -> list[bool]:
    """For each row that gets another array, whether it had one."""
    old, new = old.filter(places >= 0), new.take(places[places >= 0])
    had, has = (own.is_valid().to_numpy(zero_copy_only=False) for own in (old, new))
    ours, theirs, same = _as_array(old), _as_array(new), ~had & ~has
    if ours is not None and theirs is not None and ours.shape == theirs.shape:
        theirs = theirs.astype(ours.dtype) if ours.dtype.kind == "f" else theirs
        same = (had == has) & np.isclose(ours, theirs, 0, 0, equal_nan=True).reshape(len(ours), -1).all(1)
    return list(had[~same].tolist())


def _served(join: Join) -> Array:
    return np.concatenate([join.table.entries[own.shard].counts[own.rows] > 0 for own in join.shards])


def _write(transaction: Transaction, join: Join, columns: dict[str, _Column]) -> list[str]:
    """Commit the columns, and say which of them batches hold."""
    old, table, parts = transaction.old, join.table, {}
    key, (arrays, notes) = request_key("table", old.id, old.version + 1), _for_batches(columns, join)
    bounds = pairwise(np.cumsum([0, *(len(own.rows) for own in join.shards)]))
    for (shard, _, rows), (start, end) in zip(join.shards, bounds, strict=True):
        listed, stored = Columns(per_source=list(columns) if join.is_per_source else []), {}
        for name, (values, places, _) in columns.items():
            own = places[start:end]
            if name in arrays:
                stored[name] = arrays[name][own]
                stored[name][own < 0] = np.nan if arrays[name].dtype.kind == "f" else 0
            if arrays.get(name, own).ndim == 1:
                values = values.take(_or_null(own, own < 0))
                offsets = np.searchsorted(rows, np.arange(rows[-1] + 2)).astype(np.int32)
                listed.values[name] = arrow().ListArray.from_arrays(offsets, values) if join.is_per_source else values
        parts[shard] = write_part(table.storage, table.entries[shard], key, old.version, stored, listed)
    addition = Addition(key, f"--table {posixpath.basename(public(join.given.name))}", list(columns), schema_of(arrays))
    commit_addition(transaction, table.stored_entries(), addition, parts)
    return ([f"Batches now hold {', '.join(arrays)}."] if arrays else []) + notes


def _or_null(places: Array, is_null: Any) -> Arrow:
    return arrow().array(places, mask=is_null)


def _public(column: Arrow, name: str) -> Arrow:
    if "string" not in str(column.type):
        return column
    return arrow().array(public_data(column.to_pylist(), name), column.type)


def _for_batches(columns: dict[str, _Column], join: Join) -> tuple[dict[str, Array], list[str]]:
    """The values of the columns that batches can hold; and why others are left out."""
    arrays, notes, served = {}, [], _served(join)
    for name, (values, places, _) in columns.items():
        if (array := _as_array(values)) is None:
            continue
        is_whole = (places[served] >= 0).all() and not values.take(np.unique(places[served])).null_count
        with np.errstate(over="ignore"):  # JAX would refuse wider numbers
            narrow = array.astype({"f": np.float32, "b": bool}.get(array.dtype.kind, np.int32))
        fits = np.isfinite(narrow) == np.isfinite(array) if array.dtype.kind == "f" else narrow == array
        if join.is_per_source:
            notes.append(f"{name} is only in the table, since a row has a value for each of its sources.")
        elif not fits.all():
            notes.append(f"{name} is only in the table, since its numbers do not fit in 32 bits.")
        elif not is_whole and array.dtype.kind != "f":
            notes.append(f"{name} is only in the table, since some rows have no value.")
        else:
            arrays[name] = narrow if array.dtype.itemsize > 4 else array
            notes += [] if is_whole else [f"Batches hold NaN where a row has no {name}."]
    return arrays, notes


def _as_array(column: Arrow) -> Array | None:
    """None unless its values are numbers or flags, or lists of them that all have one shape."""
    pa, values, shape = arrow(), column.drop_null(), list[int]()
    while pa.types.is_list(values.type):
        lengths = values.value_lengths().unique().to_pylist()
        if len(lengths) != 1 or not lengths[0]:
            return None
        values, shape = values.flatten(), [*shape, lengths[0]]
    if not (is_number(values.type) or values.type == pa.bool_()):
        return None
    known = values.to_numpy(zero_copy_only=False).reshape(-1, *shape)
    if known.dtype == object:
        return None
    array = np.full((len(column), *shape), np.nan if known.dtype.kind == "f" else 0, known.dtype)
    array[column.is_valid().to_numpy(zero_copy_only=False)] = known
    return array
