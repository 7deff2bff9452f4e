"""Evaluates a user's SQL expression for lines of the table. DuckDB is shown the table, and no file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from shardkit._errors import MachineError, UsageError
from shardkit._extras import require
from shardkit._format.fields import Array
from shardkit._table.columns import ROW_ID
from shardkit._table.parquet import Arrow, arrow
from shardkit._table.table import Lines, RowTable, in_groups, served_lines, unserved_lines

MAX_SQL_CHARACTERS = 10_000_000
_PLACE = "#place"
_CONDITION = "CASE WHEN ({}\n) THEN 1 ELSE 0 END"
_ACROSS_ROWS = re.compile(r"\b(select|from|over)\b", re.IGNORECASE)
_EVERY_COLUMN = re.compile(r"\bcolumns\s*\(|(\bselect\b|\.)\s*\*", re.IGNORECASE)
_BY_PLACE_OR_CHANCE = re.compile(r"\brow\b|#\d|random|uuid|now|today|current_|localtime|\bage\b", re.IGNORECASE)
_INPUT_ID = "id is the id that shardkit gives a row; your inputs' own is called input_id"
_LOCKED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "lock_configuration": True,
}


def matching(
    table: RowTable,
    lines: Iterable[Lines],
    where: str | None,
    every_source: bool = False,
    sources: list[Arrow] | None = None,
) -> Iterator[Lines]:
    """The lines that meet a condition. A row with several sources does if any source does, or if `every_source` does.

    sources: gets the names of the sources that met it.
    """
    if where is None:
        yield from lines
        return
    query = _Query(table, where, _CONDITION)
    outcomes = set[bool]()
    for own, values in query.run(lines, np.minimum if every_source else np.maximum, sources):
        outcomes.update(np.unique(values > 0).tolist())
        yield own.chosen(values > 0)
    if len(outcomes) == 1 and query.mistakes_id and "'" in where:
        raise UsageError(f"{'every' if True in outcomes else 'no'} row meets {where!r:.200}. {_INPUT_ID}")


def matching_unserved(table: RowTable, where: str, sources: list[Arrow]) -> Iterator[Lines]:
    """As `matching`, for the rows that are stored but not served.

    They are not in the table, so a subquery does not see them, and they meet no condition on a window of it.
    """
    query = _Query(table, where, _CONDITION, of_table=False)
    yield from (own.chosen(values > 0) for own, values in query.run(unserved_lines(table.entries), np.maximum, sources))


def is_about_cells(where: str) -> bool:
    """Whether a row's own cells decide a condition, whichever other rows there are and whenever it is asked."""
    code = where if re.search(r'["$\\]|--|/\*', where) else _without_texts(where)  # there, a ' may open no text
    return not any(sign.search(code) for sign in (_ACROSS_ROWS, _EVERY_COLUMN, _BY_PLACE_OR_CHANCE))


def _without_texts(sql: str) -> str:
    return re.sub(r"'[^']*'", "", sql)


def whole_numbers(table: RowTable, lines: Iterable[Lines], expression: str) -> Iterator[tuple[Lines, Array]]:
    """Each line's whole number: the largest among its sources, and 0 for null."""
    return _Query(table, expression, "coalesce(CAST(({}\n) AS BIGINT), 0)").run(lines, np.maximum, None)


class _Query:
    def __init__(self, table: RowTable, text: str, template: str, of_table: bool = True) -> None:
        """of_table: the lines that it is run on are the table which a subquery sees. If not, the served ones are."""
        if not (isinstance(text, str) and text.strip() and len(text) <= MAX_SQL_CHARACTERS):
            raise UsageError(f"the SQL is {text!r:.80}; give an expression such as score > 0.3, of at most 10 MB")
        self._table, self._text, self._duckdb = table, text, require("duckdb", "table")
        self._of_table, self._tested = of_table, "rows" if of_table else "unserved"
        self._sql = f'SELECT "{_PLACE}" AS place, {template.format(text)} AS value FROM {self._tested} AS rows'
        # Reading a column too many costs only time, so its name anywhere in the text is enough.
        lower = text.lower().replace('""', '"')
        self._names = [
            name
            for name in table.types
            if _EVERY_COLUMN.search(text) or re.search(rf"(?<!\w){re.escape(name.lower())}(?!\w)", lower)
        ]
        self._code = _without_texts(lower)
        self.mistakes_id = (
            "input_id" in table.types and bool(re.search(r"\bid\b", self._code)) and not ROW_ID.search(text)
        )
        # A packed row has no input. The same condition must work when all the rows are packed, and no shard stores one.
        self._adds_input = "input" in lower and table.knows_inputs and "input" not in table.types

    def run(
        self, lines: Iterable[Lines], combine: np.ufunc, sources: list[Arrow] | None
    ) -> Iterator[tuple[Lines, Array]]:
        groups: Iterable[Sequence[Lines]] = in_groups(lines)
        if is_across := _ACROSS_ROWS.search(self._code):
            groups = filter(None, [[own for group in groups for own in group]])
        with self._duckdb.connect(config=_LOCKED) as connection:
            for group in groups:
                if is_across and not self._of_table:
                    served = (own for own in served_lines(self._table.entries) if len(own.stored))
                    connection.register("rows", self._rows(served, self._names)[0])
                    if self._has_window(connection):
                        return
                yield from self._evaluate(
                    connection, group, combine, sources if "source" in self._table.types else None
                )

    def _has_window(self, connection: Any) -> bool:
        """Outside a subquery. That is all that SQL allows in a column, and not after WHERE."""
        try:
            connection.sql(f"SELECT 1 FROM rows WHERE ({self._text}\n)")
        except self._duckdb.BinderException:
            return True
        return False

    def _rows(self, group: Iterable[Lines], names: Sequence[str]) -> tuple[Arrow, list[Array | None], list[int]]:
        """A row for each source of these lines. For each shard: where its lines start, if they differ, and its end."""
        pa, parts, starts, ends, count = arrow(), [], [], [], 0
        for own in group:
            columns, owners = self._table.read_by_source(own, names)
            parts.append(pa.table(columns | {_PLACE: np.arange(count, count + len(owners))}))
            starts.append(np.flatnonzero(np.diff(owners, prepend=-1)) if len(owners) > len(own.stored) else None)
            ends.append(count := count + len(owners))
        rows = pa.concat_tables(parts)
        return rows.append_column("input", pa.nulls(count, pa.string())) if self._adds_input else rows, starts, ends

    def _evaluate(
        self, connection: Any, group: Sequence[Lines], combine: np.ufunc, sources: list[Arrow] | None
    ) -> Iterator[tuple[Lines, Array]]:
        names = list(dict.fromkeys([*self._names, *([] if sources is None else ["source"])]))
        rows, starts, ends = self._rows(group, names)
        values = self._values(connection, rows)
        if sources is not None:
            sources.append(rows["source"].filter(values > 0).unique())
        for own, first, some in zip(group, starts, np.split(values, ends[:-1]), strict=True):
            yield own, some if first is None else combine.reduceat(some, first)

    def _values(self, connection: Any, rows: Arrow) -> Array:
        try:
            if len(connection.extract_statements(self._sql)) > 1:
                raise UsageError(f"the SQL {self._text!r:.200} holds several statements; give one expression")
            found = connection.register(self._tested, rows).execute(self._sql).fetchnumpy()
        except self._duckdb.OutOfMemoryException:
            raise MachineError("there is not enough memory for this query; leave out subqueries and windows") from None
        except self._duckdb.Error as error:
            raise UsageError(self._explained(error)) from None
        if list(found) != ["place", "value"] or len(found["place"]) != len(rows):
            raise UsageError(f"the SQL {self._text!r:.200} does not give one value for each row; give one expression")
        values = np.zeros(len(rows), found["value"].dtype)
        values[found["place"]] = found["value"]
        return values

    def _explained(self, error: Exception) -> str:
        cause = str(error).partition("\n")[0].rstrip("!.")
        advice = "Give one expression, as it would follow WHERE, with text in 'single quotes'"
        if isinstance(error, self._duckdb.PermissionException):
            advice = "A query reads no file; join one with `shardkit add --table` first"
        elif "not found" in cause:
            advice = f"Put text in 'single quotes'. The columns are: {self._table.listed()}"
        elif self.mistakes_id:
            advice = _INPUT_ID
        elif "label" in self._names and "label_name" in self._table.types and "'" in self._text:
            several = arrow().types.is_list(self._table.types["label"])
            example = "list_contains(label_name, 'cat')" if several else "label_name = 'cat'"
            advice = f"label has the numbers of the classes, and label_name their names, as in {example}"
        elif "VARCHAR" in cause or "convert string" in cause:
            advice = "A column is text if any of its cells is no number; TRY_CAST(NAME AS DOUBLE) takes those that are"
        return f"the SQL {self._text!r:.200} cannot be used on {self._table.storage.where}: {cause:.300}. {advice}"
