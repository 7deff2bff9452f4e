"""The rows of a table that names media files."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode
from typing import Any, Literal

from shardkit._errors import InputError
from shardkit.builders._sources import delimited
from shardkit.builders._sources.columnar import COLUMNAR, column_values, columnar_records, schema_of, text_columns
from shardkit.builders._sources.columns import ALIASES, PATH, TableRow, canonical, plain_name, table_row
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.finding.embedded import media_column
from shardkit.builders._sources.finding.kinetics import id_column
from shardkit.builders._sources.finding.names import readable, suffix_of
from shardkit.builders._sources.finding.speech_layouts import is_lhotse_cut, lhotse_rows
from shardkit.builders._sources.input import TRANSCRIPT_SUFFIXES, Accepts, File
from shardkit.builders._sources.json_records import JSON, is_one_document, json_lines, listed_records, read_document
from shardkit.builders._sources.text_lines import Line, Reject, numbered_lines

TABLES = frozenset({".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".arrow"})
MAYBE_TABLES = frozenset({".txt", ".json", ".list", ".lst"})

_KNOWN = frozenset(chain(PATH, *ALIASES.values()))
_HEADING = re.compile(r"[^\W\d][\w ()\[\]/%#-]{0,40}|")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class TableReader:
    """Works out a table's format, header and column of paths, and reads its rows.

    exists: tells whether a cell names a file that is there.
    reject: is called for each row that cannot be read.
    numbers: what a table without a header may have as its text or label. "any" allows all numbers, "whole" only
        whole ones, and "none" only whole ones as labels.
    """

    file: File
    accepts: Accepts
    encoding: str | None
    exists: Callable[[str], bool]
    reject: Reject
    numbers: Literal["any", "whole", "none"] = "any"

    def entries(self) -> Iterator[TableRow] | None:
        """None if the table names no media."""
        suffix = split_suffix(self.file.name)[0]
        if suffix in COLUMNAR:
            return self._from_columns(suffix)
        lines = numbered_lines(self.file, self.encoding, lambda *_: None)
        head = list(islice((line for line in lines if line[1].strip(" \t,;")), delimited.HEAD_LINES))
        if suffix in JSON and head and (is_one_document(head[0][1]) or (suffix, len(head)) == (".json", 1)):
            document = _from_coco(read_document(self.file, self.encoding))
            return self._from_records(lambda reject: listed_records(document, reject))
        if suffix in JSON:
            return self._from_records(
                lambda reject: json_lines(numbered_lines(self.file, self.encoding, reject), self.file.name, reject)
            )
        return self._from_text(head, suffix)

    def _from_columns(self, suffix: str) -> Iterator[TableRow] | None:
        is_corpus = suffix in self.accepts.corpora  # the recipe reads its records itself
        if is_corpus and suffix != ".parquet":
            return None
        has_paths = any(plain_name(name) in PATH for name in text_columns(schema_of(self.file)))
        rows = self._from_records(lambda _: columnar_records(self.file, arrays=False)) if has_paths else None
        if rows is not None or is_corpus:
            return rows
        # Hugging Face's `to_parquet` keeps only the paths of files that were on disk.
        column = media_column(self.file, self.accepts)
        if not (column and column.has_paths):
            return None
        if any(islice(column_values(self.file, column.name, "bytes"), delimited.HEAD_LINES)):
            return None
        records = columnar_records(self.file, columns=(column.name, *column.others), arrays=False)
        return (
            table_row(position, (record.pop(column.name) or {}).get("path"), column.cells(record))
            for position, record in records
        )

    def _is_media(self, cell: Any) -> bool:
        return isinstance(cell, str) and suffix_of(readable(cell.strip())) in self.accepts.media

    def _from_records(
        self, read: Callable[[Reject], Iterator[tuple[int, dict[str, Any]]]]
    ) -> Iterator[TableRow] | None:
        head = [record for _, record in islice(read(lambda *_: None), delimited.HEAD_LINES)]
        if any(map(is_lhotse_cut, head)):
            return lhotse_rows(read(self.reject), self.reject)
        keys = list(dict.fromkeys(key for record in head for key in record))
        for key in sorted(keys, key=lambda key: (*PATH, plain_name(key)).index(plain_name(key))):
            cells = [cell for record in head if isinstance(cell := record.get(key), str)]
            named = any(map(self._is_media, cells))
            if not named and not (plain_name(key) in (*PATH, "id") and any(map(self.exists, cells))):
                continue
            # Features are often saved with the path of the file that they came from.
            if named and any(map(_holds_data, head[0].values())) and not any(map(self.exists, cells[:5])):
                return None
            return (table_row(position, record.pop(key, None), record) for position, record in read(self.reject))
        return None

    def _from_text(self, head: list[Line], suffix: str) -> Iterator[TableRow] | None:
        texts = "".join(text for _, text in head)
        usable = [each for each in delimited.delimiters(suffix) if each in texts] + ["\0"]  # the last: one cell a row
        layouts = [layout for each in usable if (layout := self._layout(head, each))]
        if not layouts and (layout := self._layout(head, " ")):  # as in ImageNet's lists
            layouts = [layout]
        if not layouts:
            return None
        layout = max(layouts, key=lambda layout: layout.score)
        if None in layout.names:
            advice = f"add a first line that names its columns, such as {', '.join(self.accepts.columns)}"
            raise InputError(self.file.name, "has no header, and more columns than this recipe expects", advice)
        if layout.headerless and self.numbers != "any":
            self._refuse_numbers(head, layout)
        return self._text_entries(layout)

    def _refuse_numbers(self, head: list[Line], layout: "_Layout") -> None:
        """Scores and durations must not pass for captions."""
        rows = [
            cells for position, cells in delimited.head_rows(head, layout.dialect.delimiter) if position >= layout.start
        ]
        for role in sorted({"text", "label"}.intersection(layout.names)):
            place = layout.names.index(role)
            numbers = [_NUMBER.fullmatch(cells[place]) for cells in rows if cells[place:]]
            has_fractions = any(number and (number[1] or "").strip(".,0") for number in numbers)
            if numbers and all(numbers) and (has_fractions or (role, self.numbers) == ("text", "none")):
                advice = f"if they are the {role}, add a first line that names the columns, or name the table itself"
                raise InputError(self.file.name, f"has no header, and numbers where the {role} would be", advice)

    def _layout(self, head: list[Line], delimiter: str) -> "_Layout | None":
        """How the table would be laid out with this delimiter, found from the first cell that names a file."""
        rows = delimited.head_rows(head, delimiter)
        if (spot := self._first_file([cells for _, cells in rows])) is None:
            return None
        first, column = spot
        cells = rows[first][1]
        header = _find_header([cells for _, cells in rows[:first]], cells, column)
        names: list[str | None]
        if header is None:
            names = self._unnamed_columns([cells for _, cells in rows[first:]], column, delimiter)
            start = next(position for position, above in rows if len(above) == len(cells) and all(above[column:][:1]))
            start = start if len(names) > 1 else rows[first][0]
        else:
            keys = delimited.column_names(rows[header][1])
            paths = [i for name in PATH for i, key in enumerate(keys) if plain_name(key) == name]
            column = next((i for i in paths if self._names_files(rows[first:], i)), column)
            keys += [f"column_{i + 1}" for i in range(len(keys), column + 1)]
            names, start = [*keys], rows[header][0] + 1
        found = sum(self.exists(cells[column]) for _, cells in rows[first : first + 5] if column < len(cells))
        is_list = header is None or (len(names), names[0]) == (2, "text")  # as TencentPretrain's, which know no quoting
        literal = is_list and delimiter in "\t|" and f'"{cells[column]}"' not in dict(head)[rows[first][0]]
        dialect = delimited.Dialect(delimiter, len(names), literal)
        return _Layout((found, len(names) > 1), dialect, start, column, names, header is None)

    def _first_file(self, rows: list[list[str]]) -> tuple[int, int] | None:
        """(row, column) of the first cell that names a file: by its suffix or, as in LJSpeech and Kinetics, without."""
        for index, cells in enumerate(rows):
            named = [column for column, cell in enumerate(cells) if self._is_media(cell)]
            if named:  # a caption may be a file name too
                return index, max(named, key=lambda column: len(named) > 1 and self.exists(cells[column]))
        column = next((i for cells in rows for i, cell in enumerate(cells) if plain_name(cell) in PATH), 0)
        found = (index for index, cells in enumerate(rows) if any(map(self.exists, cells[column:][:1])))
        ids = ((index, place) for index, above in enumerate(rows[:-1], 1) if (place := id_column(above)) is not None)
        return next(chain(((index, column) for index in found), ids), None)

    def _names_files(self, rows: list[tuple[int, list[str]]], column: int) -> bool:
        return any(self._is_media(cell) or self.exists(cell) for _, cells in rows for cell in cells[column:][:1])

    def _unnamed_columns(self, rows: list[list[str]], column: int, delimiter: str) -> list[str | None]:
        widths = [len(delimited.column_names(cells)) for cells in rows]
        width = max(mode(widths), column + 1, *(each for each in widths if each <= len(self.accepts.columns)))
        sample = rows[widths.index(width)] if width in widths else rows[0]
        others = [name for name in self.accepts.columns if name != "path"]
        if delimiter == "|" and not (others[:1] == ["text"] and len(others) >= width - 1):  # LJSpeech
            others = ["text", "normalized_text"]
        names: list[str | None] = []
        for index, cell in enumerate(sample[:width]):
            if index == column:
                names.append("path")
            elif suffix_of(cell) in TRANSCRIPT_SUFFIXES & self.accepts.sidecars and "transcript" not in names:
                names.append("transcript")
            else:
                names.append(next((name for name in others if name not in names), None))
        return names

    def _text_entries(self, layout: "_Layout") -> Iterator[TableRow]:
        names = [str(name) for name in layout.names]
        column, width = layout.column, len(names)
        header, copies = canonical(tuple(names[:column] + names[column + 1 :]))
        lines = (line for line in numbered_lines(self.file, self.encoding, self.reject) if line[0] >= layout.start)
        for position, cells in delimited.read_rows(lines, layout.dialect):
            if len(cells) > width:
                self.reject(position, "a row has more cells than the table has columns; quote those with separators")
            elif len(cells) <= column:
                self.reject(position, "a row has too few cells")
            elif layout.headerless or cells != names:  # tables joined with `cat` repeat their header
                path = cells.pop(column)
                if len(cells) < width - 1:
                    cells += [""] * (width - 1 - len(cells))
                for index in copies:
                    cells.append(cells[index])
                yield position, path, header, tuple(map(str.strip, cells))


@dataclass(frozen=True)
class _Layout:
    score: tuple[int, bool]
    dialect: delimited.Dialect
    start: int  # the position of the first row
    column: int  # of the path
    names: Sequence[str | None]
    headerless: bool


def _find_header(above: list[list[str]], first: list[str], column: int) -> int | None:
    """The index of the header among the rows above the first that names a file. The rest are titles or bad rows."""
    for index in reversed(range(len(above))):
        known = [plain_name(cell) in _KNOWN for cell in above[index]]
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


def _from_coco(document: Any) -> Any:
    """COCO's captions as a record for each image. Any other document is left as it is."""
    try:
        captions: dict[Any, list[str]] = {image["id"]: [] for image in document["images"]}
        for annotation in document["annotations"]:
            captions.get(annotation["image_id"], []).append(annotation["caption"].strip())
        return [{"path": image["file_name"], "text": captions[image["id"]]} for image in document["images"]]
    except (TypeError, KeyError, AttributeError):
        return document
