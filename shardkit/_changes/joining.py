"""Finds, for each of a dataset's rows, its line in a user's file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from shardkit._changes.table_files import GivenTable
from shardkit._errors import EndedError, UsageError
from shardkit._failures import InputError
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._privacy import without_credentials
from shardkit._storage import Storage
from shardkit._table.columns import OWN_COLUMNS, ROW_ID
from shardkit._table.parquet import Arrow, arrow
from shardkit._table.table import Lines, RowTable, served_lines
from shardkit._table.types import common_type, compute, converted
from shardkit._terminal import counted

_SEPARATOR = "\x1f"  # between the parts of a key
_MISTAKEN = {"id": "input_id", "label": "label_name"}  # our column, and the one with the inputs' own values
_BY_ID = "Join with --on id, which `shardkit rows` writes and no change alters"


class Matches(NamedTuple):
    """lines: the file's line, or -1, for each stored row of a shard. In a join that is per source, it has one for each
    source of each row instead, and `rows` says whose those are. A row that is not served has no line."""

    shard: int
    lines: Array
    rows: Array


class Join:
    """on: the table's columns to join on, each with "=NAME" if the file calls it otherwise. version: the one that the
    file's row numbers come from. Lines with the same key may differ, until `check_agreement` has refused that.

    keys: the file's name for each of those columns. columns: the file's others, but for those that only name a row.
    is_per_source: a line names one source of a row. shards: those that serve rows. matched: how many of `rows` have a
    line.
    """

    def __init__(self, table: RowTable, given: GivenTable, on: Sequence[str], version: int | None = None) -> None:
        self.table, self.given = table, given
        self.keys = keys = {ours: given.column_for(theirs) for ours, theirs in key_names(on).items()}
        table.checked_names(list(keys))
        if (
            "row" in keys
            and "split" not in keys
            and ("split" in given.columns or len(table.manifest.rows_by_split()) > 1)
        ):
            if "split" not in given.columns:
                raise UsageError(
                    f"each split numbers its rows from 0, so {given.name} needs a column `split` beside `row`. {_BY_ID}"
                )
            keys["split"] = "split"
        if version is not None and "row" not in keys:
            raise UsageError("--version says where row numbers come from, so it belongs to --on row")
        self._naming = [name for name in given.columns if name in OWN_COLUMNS or (name == "id" and _has_ids(given))]
        self.columns = [name for name in given.columns if name not in (*keys.values(), *self._naming)]
        self.is_per_source = any(key in table.per_source and given.lists(name) is None for key, name in keys.items())
        self._served = [lines for lines in served_lines(table.entries) if len(lines.rows)]
        self._twins: list[Array] = []  # pairs of lines that name one row
        self._match()
        if "row" in keys:
            self._check_numbers(version)

    def _match(self) -> None:
        pa, pc, keys = arrow(), compute(), self.keys
        theirs = [self.given.like(name, self.type_of(key)) for key, name in keys.items()]
        types = [common_type(self.type_of(key), column.type) for key, column in zip(keys, theirs, strict=True)]
        read = (self.read(lines, list(keys)) for lines in self._served)
        texts, owners = zip(*((_texts(columns, types), own) for columns, own in read), strict=True)
        stored, wanted = pa.chunked_array(texts), _texts(theirs, types)
        # The file may have an address whole, which the dataset has without its credentials, or accents in another form.
        for respelled in (without_credentials, partial(normalize, "NFC"), partial(normalize, "NFD")):
            if not pc.all(is_known := pc.is_in(wanted, value_set=stored)).as_py():
                other = pa.array([text and respelled(text) for text in wanted.to_pylist()], wanted.type)
                wanted = pc.if_else(is_known, wanted, other)
        self._wanted = wanted
        self._found = found = _places(stored, wanted)
        by_shard = np.split(found, np.cumsum([len(own) for own in texts])[:-1])
        self.shards = list(map(self._by_stored_row, self._served, owners, by_shard))
        self.rows = sum(len(lines.rows) for lines in self._served)
        self._has_line = np.concatenate([np.bincount(o, f >= 0) > 0 for o, f in zip(owners, by_shard, strict=True)])
        self.matched = int(self._has_line.sum())
        if not self.matched:
            ours, its = (own[0].as_py() for own in (texts[0], wanted))
            detail = f"it has {its!r:.80} where the dataset has values such as {ours!r:.80}"
            for key, other in _MISTAKEN.items():
                if key in keys and other in self.table.types:
                    detail += f"; the dataset also has {other}, so try --on {other}={keys[key]}"
            raise InputError(self.given.name, "matches no row", detail)

    def _by_stored_row(self, served: Lines, owners: Array, found: Array) -> Matches:
        every = self.table.stored_lines(served.shard)
        rows = self.read(every, [])[1] if self.is_per_source else every.stored
        places = np.searchsorted(rows, served.stored[owners]) + np.arange(len(owners)) - np.searchsorted(owners, owners)
        lines = np.full(len(rows), -1)
        np.maximum.at(lines, places, found)
        is_repeat = (found >= 0) & (found != lines[places])  # a repeated row has several numbers
        self._twins.append(np.stack([found[is_repeat], lines[places][is_repeat]]))
        return Matches(served.shard, lines, rows)

    def read(self, lines: Lines, names: Sequence[str]) -> tuple[list[Arrow], Array]:
        """Columns with a value for each line or, if the join is per source, each source; and each value's line."""
        if self.is_per_source:
            columns, owners = self.table.read_by_source(lines, [*{*names, "source"}])
            return [columns[name] for name in names], owners
        return [each.combine_chunks() for each in self.table.read(lines, names).columns], np.arange(len(lines.rows))

    def type_of(self, name: str) -> Arrow:
        return self.table.types[name] if self.is_per_source else self.table.schema([name]).types[0]

    def summary(self) -> str:
        unused = len(self._wanted.unique()) - len(np.unique(self._found[self._found >= 0]))
        found = f"{self.matched:,} of {counted(self.rows, 'row')} found a line of {self.given.name}"
        return f"{found}. Lines without a row: {unused:,}."

    def check_agreement(self, names: Sequence[str]) -> None:
        """Refuse lines that name the same row, and differ in one of these columns of the file."""
        firsts = _places(self._wanted, self._wanted)
        again = np.flatnonzero((firsts >= 0) & (firsts != np.arange(len(firsts))))
        twins = np.concatenate([np.stack([again, firsts[again]]), *self._twins], axis=1)
        for name in names if twins.size else ():
            cells = (self.given.columns[name].take(lines).to_pylist() for lines in twins)
            for line, later, first in zip(twins[0].tolist(), *cells, strict=True):
                if repr(later) != repr(first):
                    key = self._wanted[line].as_py().replace(_SEPARATOR, ", ")
                    advice = "leave one out" if {"id", "row"} & self.keys.keys() else "join on more columns, or --on id"
                    detail = f"{key!r:.100} has {name} {first!r:.40} and {later!r:.40}; {advice}"
                    raise InputError(self.given.name, "has lines that contradict each other", detail)

    def compared(self, name: str, theirs: Arrow) -> tuple[Arrow, Arrow]:
        """As texts, or null if empty: what the table's column has, and what the file's has, wherever a line matched."""
        kind, matched = [common_type(self.type_of(name), theirs.type)], self._found >= 0
        ours = arrow().chunked_array(_texts(self.read(lines, [name])[0], kind) for lines in self._served)
        return ours.filter(matched), _texts([theirs], kind).take(self._found[matched])

    def _check_numbers(self, version: int | None) -> None:
        """A number does not say which version it is from, so something else must show that it means the same row."""
        table, given, agreeing = self.table, self.given, []
        for name in (name for name in given.columns if name in table.types and name not in ("row", "split")):
            ours, theirs = (own.to_pylist() for own in self.compared(name, given.like(name, self.type_of(name))))
            pairs = ((our, its) for our, its in zip(ours, theirs, strict=True) if our != its)
            if (odd := next(pairs, None)) is None:
                agreeing.append(name)
            elif name in self._naming and odd[1] is not None:
                raise UsageError(
                    f"{given.name} has the {name} {odd[1]!r:.80} for a row that has {odd[0]!r:.80}, so its row numbers "
                    f"are of another version or dataset. {_BY_ID}"
                )
        if version is None and ("id" in agreeing or (agreeing and self._tell_rows_apart(agreeing))):
            return
        now = table.manifest.version
        advice = f"; or, if the numbers are those of version {now}, add --version {now}" if version is None else ""
        for other in table.storage.versions()[::-1] if version is None else [version]:
            if not self._numbers_alike(other):
                where = table.storage.where
                raise UsageError(f"version {other} of {where} may number these rows differently. {_BY_ID}{advice}")

    def _tell_rows_apart(self, names: Sequence[str]) -> bool:
        """Whether no other row, even a removed one, has the values that a matched row has."""
        pa, types = arrow(), list(map(self.type_of, names))
        every = (self.read(self.table.stored_lines(shard), names)[0] for shard in range(len(self.table.entries)))
        texts = [_texts(columns, types) for columns in every]
        counts = pa.chunked_array(texts).value_counts()
        shared = counts.field("values").filter(compute().greater(counts.field("counts"), 1))
        matched = pa.chunked_array(texts[own.shard].filter(own.lines >= 0) for own in self.shards)
        return not (matched.null_count or compute().any(compute().is_in(matched, value_set=shared)).as_py())

    def _numbers_alike(self, version: int) -> bool:
        """Whether that version gave the matched numbers to the same rows, if to any."""
        storage, now = self.table.storage, self.table.manifest
        with suppress(EndedError):
            then = storage.manifest(version)
            digests = [then.selection.get("digest"), *then.shards["digest"]]
            if digests == [now.selection.get("digest"), *now.shards["digest"]][: len(digests)]:
                return True
            before = dict(_numbered_ids(storage, storage.entries(then)))
            pairs = zip(_numbered_ids(storage, self.table.entries), self._has_line, strict=True)
            return all(before.get(number, id) == id for (number, id), is_matched in pairs if is_matched)
        return False


def key_names(on: Sequence[str]) -> dict[str, str]:
    """The file's name for each column of --on."""
    return {ours: theirs or ours for ours, _, theirs in (key.partition("=") for key in on)}


def _has_ids(given: GivenTable) -> bool:
    """Whether the file's `id` is the one that `rows` writes, and not one of the user's."""
    return any(ROW_ID.fullmatch(str(cell)) for cell in given.columns["id"].drop_null()[:100].to_pylist())


def _numbered_ids(storage: Storage, entries: Sequence[ShardEntry]) -> Iterator[tuple[tuple[str, int], str]]:
    for lines in served_lines(entries):
        entry = entries[lines.shard]
        numbers = ((entry.listing["split"], row) for row in lines.rows.tolist())
        yield from zip(numbers, storage.row_ids(entry, lines.stored), strict=True)


def _texts(columns: Sequence[Arrow], types: Sequence[Arrow]) -> Arrow:
    """One text for each line of these columns. It is null if all its cells are empty."""
    pc, text = compute(), arrow().string()
    parts = [
        converted(converted(column, kind), text).fill_null("") for column, kind in zip(columns, types, strict=True)
    ]
    joined = pc.binary_join_element_wise(*parts, _SEPARATOR)
    return pc.if_else(pc.equal(joined, _SEPARATOR * (len(parts) - 1)), None, joined)


def _places(values: Arrow, among: Arrow) -> Array:
    return np.asarray(compute().index_in(values, value_set=among, skip_nulls=True).fill_null(-1).to_numpy())
