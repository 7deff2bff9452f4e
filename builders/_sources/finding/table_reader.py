"""The rows of a table of media that no layout claims."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode
from typing import Any

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit.builders._sources import delimited
from shardkit.builders._sources.columnar import (
    COLUMNAR,
    column_values,
    columnar_records,
    schema_of,
    stored_bytes,
    text_columns,
)
from shardkit.builders._sources.columns import ALIASES, PATH, Chosen, Header, canonical, plain_name, with_roles
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.cuts import cut_role, has_decimal_comma, with_decimal_point
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES, Accepts
from shardkit.builders._sources.finding.embedded import media_column
from shardkit.builders._sources.finding.names import readable, suffix_of
from shardkit.builders._sources.json_records import JSON, is_one_document, json_lines, listed_records
from shardkit.builders._sources.layouts._layout import Table
from shardkit.builders._sources.text_lines import Reject, numbered_lines

TableRow = tuple[int, Any, Header, tuple[Any, ...]]  # position, path, names of the other cells, those cells

TABLES = frozenset({".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".arrow"})
MAYBE_TABLES = frozenset({".txt", ".json", ".list", ".lst"})

_KNOWN = frozenset(chain(PATH, *ALIASES.values()))
_NOT_PATHS = _KNOWN.difference(PATH)
_NULLS_BYTES = 100_000  # more than a column of empty cells takes, so it holds media and need not be fetched
_HEADING = re.compile(r"[^\W\d][\w ()\[\]/%#-]{0,40}|")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class TableReader:
    """Works out a table's format, header and column of paths, and reads its rows.

    is_found: it lies in a folder, so if it cannot be understood it is skipped, and does not stop the build.
    """

    table: Table
    accepts: Accepts
    chosen: Chosen
    is_found: bool

    def rows(self) -> Iterator[TableRow] | None:
        """None if the table names no media."""
        table, suffix = self.table, split_suffix(self.table.filename)[0]
        if suffix in COLUMNAR:
            return self._from_columns(suffix)
        head = table.head
        if suffix in JSON and head and (is_one_document(head[0][1]) or (suffix, len(head)) == (".json", 1)):
            return self._from_records(lambda reject: listed_records(table.document, reject))
        if suffix in JSON:
            return self._from_records(
                lambda reject: json_lines(numbered_lines(table.file, table.encoding, reject), table.file.name, reject)
            )
        return self._from_text(suffix)

    @property
    def _path_names(self) -> tuple[str, ...]:
        return tuple(plain_name(column) for role, column in self.chosen if role == "path") or PATH

    def _is_here(self, cell: Any) -> bool:
        """Whether a cell names a file that is there. An address is not asked, since it may be just a side column's."""
        return isinstance(cell, str) and "://" not in cell and self.table.around.has_media(cell.strip())

    def _from_columns(self, suffix: str) -> Iterator[TableRow] | None:
        file, is_corpus = self.table.file, suffix in self.accepts.corpora  # the recipe reads its records itself
        if is_corpus and suffix != ".parquet":
            return None
        has_paths = any(plain_name(name) in self._path_names for name in text_columns(schema_of(file)))
        rows = self._from_records(lambda _: columnar_records(file, arrays=False)) if has_paths else None
        if rows is not None or is_corpus:
            return rows
        # Hugging Face's `to_parquet` keeps only the paths of files that were on disk.
        column = media_column(file, self.accepts, self.chosen)
        if not (column and column.has_paths):
            return None
        if stored_bytes(file, f"{column.name}.bytes") > _NULLS_BYTES:
            return None
        if any(islice(column_values(file, column.name, "bytes"), delimited.HEAD_LINES)):
            return None
        records = columnar_records(file, columns=(column.name, *column.others), arrays=False)
        return (
            (position, (record.pop(column.name) or {}).get("path"), *with_roles(column.cells(record), self.chosen))
            for position, record in records
        )

    def _is_media(self, cell: Any) -> bool:
        return isinstance(cell, str) and suffix_of(readable(cell.strip())) in self.accepts.media

    def _from_records(
        self, read: Callable[[Reject], Iterator[tuple[int, dict[str, Any]]]]
    ) -> Iterator[TableRow] | None:
        head = [record for _, record in islice(read(lambda *_: None), delimited.HEAD_LINES)]
        columns = {key: [record.get(key) for record in head] for key in dict.fromkeys(chain(*head))}
        if (key := self._path_column(columns)) is None:
            return None
        # Features are often saved with the path of the file that they came from.
        if any(map(_holds_data, head[0].values())) and not any(
            isinstance(cell, str) and self.table.around.has_media(cell) for cell in columns[key][:5]
        ):
            return None
        return ((at, record.pop(key, None), *with_roles(record, self.chosen)) for at, record in read(self.table.reject))

    def _path_column(self, columns: dict[str, list[Any]]) -> str | None:
        """Of the columns that name media, the one with the surest name. Files that are here win over addresses."""
        names = self._path_names
        keys = sorted(columns, key=lambda key: (*names, plain_name(key)).index(plain_name(key)))
        keys = keys if names is PATH else [key for key in keys if plain_name(key) in names]
        found = (
            key
            for key in keys
            if any(map(self._is_media, columns[key]))
            or (plain_name(key) in (*names, "id") and any(map(self._is_here, columns[key])))
        )
        best = next(found, None)
        if best is None:  # addresses need no suffix, if their column says what they are
            return next((key for key in keys if plain_name(key) in names and any(map(_is_address, columns[key]))), None)
        is_named = plain_name(best) in names and not any(map(_is_address, columns[best]))
        if is_named or any(map(self._is_here, columns[best][:5])):
            return best
        others = (key for key in keys if plain_name(key) not in _NOT_PATHS)
        return next((key for key in others if any(map(self._is_here, columns[key][:5]))), best)

    def _from_text(self, suffix: str) -> Iterator[TableRow] | None:
        texts = "".join(text for _, text in self.table.head)
        usable = [each for each in delimited.delimiters(suffix) if each in texts] + ["\0"]  # the last: one cell a row
        shapes = [shape for each in usable if (shape := self._shape(each))]
        if not any(shape.score[0] for shape in shapes) and (shape := self._shape(" ")):  # as in ImageNet's lists
            shapes += [shape] if shape.score[0] or not shapes else []
        if not shapes:
            return None
        shape = max(shapes, key=lambda shape: shape.score)
        if None in shape.names:
            advice = f"add a first line that names its columns, such as {', '.join(self.accepts.columns)}"
            advice += ", or number them, as in --column text=2"
            raise InputError(self.table.file.name, "has no header, and more columns than this recipe expects", advice)
        if shape.headerless:
            self._refuse_doubtful(shape)
        return self._text_rows(shape)

    def _refuse_doubtful(self, shape: "_Shape") -> None:
        """Scores and sample counts must not pass for captions, nor captions for classes."""
        rows = [
            cells for at, cells in delimited.head_rows(self.table.head, shape.dialect.delimiter) if at >= shape.start
        ]
        for role in sorted({"text", "label"}.intersection(shape.names) - dict(self.chosen).keys()):
            place = shape.names.index(role)
            cells = [row[place] for row in rows if row[place:]]
            numbers = list(map(_NUMBER.fullmatch, cells))
            has_fractions = any(number and (number[1] or "").strip(".,0") for number in numbers)
            if cells and all(numbers) and (has_fractions or role == "text"):
                what = "numbers"
            elif role == "label" and len(cells) == len(set(cells)) > 1 and all(cell.split()[1:] for cell in cells):
                what = "phrases"
            else:
                continue
            advice = f"say what they are, as in --column text={place + 1}, or add a first line that names the columns"
            error = InputError(self.table.file.name, f"has no header, and {what} where the {role} would be", advice)
            raise error if self.is_found else UsageError(str(error))

    def _shape(self, delimiter: str) -> "_Shape | None":
        """How the table would be read with this delimiter, found from the first cell that names a file."""
        rows = delimited.head_rows(self.table.head, delimiter)
        if (spot := self._first_file([cells for _, cells in rows])) is None:
            return None
        first, column = spot
        cells, body = rows[first][1], [cells for _, cells in rows[first:]]
        known = _KNOWN.union(plain_name(name) for _, name in self.chosen if name and not name.isdecimal())
        header = _find_header([cells for _, cells in rows[:first]], cells, column, known)
        keys = delimited.column_names(rows[header][1]) if header is not None else []
        keys += [
            f"column_{i + 1}" if keys else str(i + 1) for i in range(len(keys), column + 1 if keys else len(cells))
        ]
        key = self._path_column({key: [row[i] for row in body if row[i:]] for i, key in enumerate(keys)})
        column = column if key is None else keys.index(key)
        names: list[str | None]
        if header is None:
            names = self._unnamed_columns(body, column)
            start = next(position for position, above in rows if len(above) == len(cells) and all(above[column:][:1]))
            start = start if len(names) > 1 else rows[first][0]
        else:
            names, start = [*keys], rows[header][0] + 1
        paths = [row[column] for row in body[:5] if row[column:]]
        is_list = header is None or (len(names), names[0]) == (2, "text")  # as TencentPretrain's, which know no quoting
        literal = is_list and delimiter in "\t|" and f'"{cells[column]}"' not in dict(self.table.head)[rows[first][0]]
        dialect = delimited.Dialect(delimiter, len(names), literal)
        found = sum(self._is_here(path) or (_is_address(path) and self._is_media(path)) for path in paths)
        return _Shape((found, len(names) > 1), dialect, start, column, names, header is None)

    def _first_file(self, rows: list[list[str]]) -> tuple[int, int] | None:
        """(row, column) of the first cell that names a file: by its suffix or, failing that, by being there."""
        for index, cells in enumerate(rows):
            if named := [column for column, cell in enumerate(cells) if self._is_media(cell)]:
                return index, named[0]
        column = next(
            (i for cells in rows for i, cell in enumerate(cells) if plain_name(cell) in self._path_names), None
        )
        for index, cells in enumerate(rows):
            if any(self._is_here(c) or (column is not None and _is_address(c)) for c in cells[column or 0 :][:1]):
                return index, column or 0
        return None

    def _unnamed_columns(self, rows: list[list[str]], column: int) -> list[str | None]:
        """Columns are the recipe's own, in their order, unless `--column` numbers them."""
        widths = [len(delimited.column_names(cells)) for cells in rows]
        width = max(mode(widths), column + 1, *(each for each in widths if each <= len(self.accepts.columns)))
        sample = rows[widths.index(width)] if width in widths else rows[0]
        others = [name for name in self.accepts.columns if name != "path"]
        names: list[str | None] = []
        for index, cell in enumerate(sample[:width]):
            if index == column:
                names.append("path")
            elif any(name.isdecimal() for role, name in self.chosen if role != "path"):
                names.append(str(index + 1))
            elif suffix_of(cell) in TRANSCRIPT_SUFFIXES & self.accepts.sidecars and "transcript" not in names:
                names.append("transcript")
            else:
                names.append(next((name for name in others if name not in names), None))
        return names

    def _cells(self, shape: "_Shape", reject: Reject) -> Iterator[tuple[int, list[str]]]:
        lines = numbered_lines(self.table.file, self.table.encoding, reject)
        return delimited.read_rows((line for line in lines if line[0] >= shape.start), shape.dialect)

    def _text_rows(self, shape: "_Shape") -> Iterator[TableRow]:
        names = [str(name) for name in shape.names]
        column, width, reject = shape.column, len(names), self.table.reject
        header, copies = canonical(tuple(names[:column] + names[column + 1 :]), self.chosen)
        times = [place for place, name in enumerate(header) if cut_role(name)]
        if times and not self._has_decimal_commas(shape, copies, times):
            times = []
        for position, cells in self._cells(shape, reject):
            if len(cells) > width:
                reject(position, delimited.TOO_MANY_CELLS)
            elif len(cells) <= column:
                reject(position, "a row has too few cells")
            elif shape.headerless or cells != names:  # tables joined with `cat` repeat their header
                path = cells.pop(column)
                if len(cells) < width - 1:
                    cells += [""] * (width - 1 - len(cells))
                for index in copies:
                    cells.append(cells[index])
                for index in times:
                    cells[index] = with_decimal_point(cells[index].strip())
                yield position, path, header, tuple(map(str.strip, cells))

    def _has_decimal_commas(self, shape: "_Shape", copies: tuple[int, ...], times: list[int]) -> bool:
        others = [place for place in range(len(shape.names)) if place != shape.column]
        places = [[*others, *(others[index] for index in copies)][time] for time in times]
        rows = self._cells(shape, lambda *_: None)
        return any("," in c[i] and has_decimal_comma(c[i].strip()) for _, c in rows for i in places if i < len(c))


@dataclass(frozen=True)
class _Shape:
    score: tuple[int, bool]
    dialect: delimited.Dialect
    start: int  # the position of the first row
    column: int  # of the path
    names: Sequence[str | None]
    headerless: bool


def _find_header(above: list[list[str]], first: list[str], column: int, names: frozenset[str]) -> int | None:
    """The index of the header among the rows above the first that names a file. The rest are titles or bad rows."""
    for index in reversed(range(len(above))):
        known = [plain_name(cell) in names for cell in above[index]]
        if any(known) and (sum(map(bool, above[index])) > 1 or sum(map(bool, first)) == 1):
            return index
    if above and len(above[-1]) == len(first) > 1 and sum(map(bool, above[-1])) > 1:
        cells = above[-1]
        if all(map(_HEADING.fullmatch, cells)) and cells[column] and not re.search(r"\d", cells[column]):
            return len(above) - 1
    return None


def _holds_data(cell: Any) -> bool:
    if isinstance(cell, dict):
        return any(map(_holds_data, cell.values()))
    return isinstance(cell, bytes) or (isinstance(cell, list) and bool(cell) and not isinstance(cell[0], str))


def _is_address(cell: Any) -> bool:
    return isinstance(cell, str) and is_url(cell.strip())
