"""`shardkit add --table`: joins the columns of a file to a dataset's rows."""

import posixpath
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from shardkit._changes.adding import check_names, commit_addition, schema_of, write_part
from shardkit._changes.table_files import GivenTable
from shardkit._errors import InputError, UsageError
from shardkit._format.additions import Addition
from shardkit._format.fields import Array
from shardkit._privacy import public, public_data, without_credentials
from shardkit._storage import Storage
from shardkit._table.columns import OWN_COLUMNS, Columns
from shardkit._table.parquet import Arrow, arrow
from shardkit._table.table import Lines, RowTable, served_lines
from shardkit._table.types import common_type, compute, converted, is_number
from shardkit._terminal import Say, counted
from shardkit.builders._store.transaction import Transaction, request_key

_SEPARATOR = "\x1f"  # between the parts of a key


def add_table(
    storage: Storage,
    path: str,
    on: Sequence[str],
    columns: Sequence[str] | None,
    replaces: bool,
    encoding: str | None,
    say: Say,
) -> None:
    """`on` has the dataset's columns to join on, each with "=NAME" if the file calls it otherwise."""
    wanted = {ours: theirs or ours for ours, _, theirs in (key.partition("=") for key in on)}
    given = GivenTable(path, list(wanted.values()), encoding)
    keys = {ours: given.column_for(theirs) for ours, theirs in wanted.items()}
    request = request_key("add", *keys.items(), columns, replaces, *(c.to_pylist() for c in given.columns.values()))
    with Transaction(storage, request) as transaction, ExitStack() as held:
        old = transaction.old
        if transaction.is_done:
            say(f"{storage.where} is up to date: this command made its version {old.version}.")
            return
        table = held.enter_context(RowTable(storage, old, storage.entries(old), progress=True))
        table.checked_names(list(keys))
        if "row" in keys and "split" not in keys and ("split" in given.columns or len(old.rows_by_split()) > 1):
            if "split" not in given.columns:
                raise UsageError(f"each split numbers its rows from 0, so {path} needs a column `split` beside `row`")
            keys["split"] = "split"
        names = (
            [given.column_for(name) for name in columns]
            if columns
            else [name for name in given.columns if name not in (*keys.values(), *OWN_COLUMNS)]
        )
        if not names:
            raise InputError(path, "has no column to add", "it has only those to join on")
        check_names(storage, old, names, table.types, replaces)
        join = _Join(table, given, keys, names)
        values = {name: _public_column(given.typed(name), name) for name in names}
        arrays, notes = _for_batches(values, join)
        notes += filter(None, map(given.why_text, names))
        key = request_key("table", old.id, old.version + 1)
        parts = {}
        for lines, found, lengths in join.by_shard():
            entry, own = table.entries[lines.shard], Columns(per_source=names if lengths is not None else [])
            places = arrow().array(found, mask=found < 0)
            for name, column in values.items():
                if arrays.get(name, found).ndim == 1:
                    own.values[name] = _as_lists(column.take(places), lengths)
            rows = {name: _taken(array, found) for name, array in arrays.items()}
            parts[lines.shard] = write_part(storage, entry, key, old.version, rows, own)
        addition = Addition(key, f"--table {posixpath.basename(public(path))}", names, schema_of(arrays))
        new = commit_addition(transaction, table.stored_entries(), addition, parts)
    say(f"Added {', '.join(names)} to {storage.where} as version {new.version}.")
    say(
        f"{join.matched:,} of {counted(join.rows, 'row')} found a line of {path}. Lines without a row: {join.unused:,}."
    )
    for line in ([f"Batches now hold {', '.join(arrays)}."] if arrays else []) + notes:
        say(line)


class _Join:
    """The line of the file for each served row or, on a column that is per source, for each of its sources."""

    def __init__(self, table: RowTable, given: GivenTable, keys: dict[str, str], names: Sequence[str]) -> None:
        pa, self._table, self._keys = arrow(), table, list(keys)
        self.is_per_source = bool(table.per_source.intersection(keys))
        # "007" in a CSV file is 7 only beside a column of numbers.
        theirs = [
            given.typed(name) if is_number(table.types[key]) else given.columns[name] for key, name in keys.items()
        ]
        types = [common_type(table.types[key], column.type) for key, column in zip(keys, theirs, strict=True)]
        wanted = _key_texts(theirs, types)
        self._lines = [lines for lines in served_lines(table.entries) if len(lines.rows)]
        read = (table.read_by_source(lines, self._keys) for lines in self._lines)
        texts, self._owners = zip(*((_key_texts(list(c.values()), types), owners) for c, owners in read), strict=True)
        stored = pa.chunked_array(texts)
        # The file may have an address whole, which the dataset has without its credentials.
        bare = pa.array([text and without_credentials(text) for text in wanted.to_pylist()], wanted.type)
        wanted = compute().if_else(compute().is_in(wanted, value_set=stored), wanted, bare)
        _refuse_contradictions(given, wanted, names)
        found = compute().index_in(stored, value_set=wanted, skip_nulls=True).fill_null(-1).to_numpy()
        self._found = np.split(found, np.cumsum([len(own) for own in texts])[:-1])
        self.rows = sum(len(lines.rows) for lines in self._lines)
        self.matched = sum(len(np.unique(o[f >= 0])) for o, f in zip(self._owners, self._found, strict=True))
        self.used = np.unique(found[found >= 0])
        self.unused = len(wanted.unique()) - len(self.used)
        if not self.matched:
            ours, its = (own[0].as_py() for own in (texts[0], wanted))
            raise InputError(
                given.name, "matches no row", f"it has {its!r:.80} where the dataset has values such as {ours!r:.80}"
            )

    def by_shard(self) -> list[tuple[Lines, Array, Array | None]]:
        """For each shard: the file's line or -1 for each stored row; or for each source, with each row's count."""
        shards = []
        for lines, owners, found in zip(self._lines, self._owners, self._found, strict=True):
            every = np.arange(self._table.entries[lines.shard].rows)
            sources = (
                self._table.read_by_source(Lines(lines.shard, every, every), self._keys)[1]
                if self.is_per_source
                else every
            )
            within = np.arange(len(owners)) - np.searchsorted(owners, owners)
            own = np.full(len(sources), -1)
            np.maximum.at(own, np.searchsorted(sources, lines.stored[owners]) + within, found)
            shards.append((lines, own, np.bincount(sources) if self.is_per_source else None))
        return shards


def _public_column(column: Arrow, name: str) -> Arrow:
    if "string" not in str(column.type):
        return column
    return arrow().array(public_data(column.to_pylist(), name), column.type)


def _key_texts(columns: Sequence[Arrow], types: Sequence[Arrow]) -> Arrow:
    text = arrow().string()
    parts = [converted(converted(column, kind), text) for column, kind in zip(columns, types, strict=True)]
    return parts[0] if len(parts) == 1 else compute().binary_join_element_wise(*parts, _SEPARATOR)


def _refuse_contradictions(given: GivenTable, keys: Arrow, names: Sequence[str]) -> None:
    firsts = compute().index_in(keys, value_set=keys, skip_nulls=True).fill_null(-1).to_numpy()
    again = np.flatnonzero((firsts >= 0) & (firsts != np.arange(len(keys))))
    for name in names if len(again) else ():
        pairs = zip(*(given.columns[name].take(lines).to_pylist() for lines in (again, firsts[again])), strict=True)
        for line, (later, first) in zip(again.tolist(), pairs, strict=True):
            if repr(later) != repr(first):
                key = keys[line].as_py().replace(_SEPARATOR, ", ")
                detail = (
                    f"{key!r:.100} has {name} {first!r:.40} and {later!r:.40}; give --on again to join on more columns"
                )
                raise InputError(given.name, "has lines that contradict each other", detail)


def _for_batches(values: dict[str, Arrow], join: _Join) -> tuple[dict[str, Array], list[str]]:
    """The columns that batches can hold, with a value for each line of the file; and why others are left out."""
    arrays, notes = {}, []
    for name, column in values.items():
        array, is_whole = _as_array(column), join.matched == join.rows and not column.take(join.used).null_count
        if array is None:
            continue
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


def _taken(array: Array, lines: Array) -> Array:
    taken = array[lines]
    taken[lines < 0] = np.nan if array.dtype.kind == "f" else 0
    return np.asarray(taken)


def _as_lists(values: Arrow, lengths: Array | None) -> Arrow:
    return (
        values if lengths is None else arrow().ListArray.from_arrays(np.cumsum([0, *lengths]).astype(np.int32), values)
    )
