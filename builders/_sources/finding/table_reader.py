"""The rows of a table that names media files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count, islice
from statistics import mode
from typing import Any

from shardkit._errors import InputError
from shardkit.builders._sources import delimited
from shardkit.builders._sources.columnar import parquet_records, parquet_text_columns
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.finding.names import readable, suffix_of
from shardkit.builders._sources.input import TRANSCRIPT_SUFFIXES, Accepts, File
from shardkit.builders._sources.json_records import JSON, is_one_document, json_lines, listed_records, read_document
from shardkit.builders._sources.text_lines import Line, Reject, file_lines

TABLES = frozenset({".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"})
MAYBE_TABLES = frozenset({".txt", ".json", ".list", ".lst"})

# Each column's names in common use, the surest first.
_PATH = ("path", "file_name", "filename", "file", "filepath", "file_path", "audio_filepath", "audio_path", "audio_file",
         "video_path", "image_path", "wav_filename", "wav_path", "fname", "wav", "audio", "video", "image")  # fmt: skip
_ALIASES = {
    "text": ("text", "caption", "captions", "sentence", "transcription", "normalized_text"),
    "label": ("label", "labels", "category", "class"),
    "transcript": ("transcript", "transcript_path", "subtitles"),
}
_KNOWN = frozenset(chain(_PATH, *_ALIASES.values()))
_HEADING = re.compile(r"[^\W\d][\w ()-]{0,40}|")

TableRow = tuple[int, Any, tuple[str, ...], tuple[Any, ...]]  # position, path, names of the other cells, those cells


@dataclass(frozen=True)
class TableReader:
    """exists: whether a cell names a file that is there. reject: is told of rows that cannot be read."""

    file: File
    accepts: Accepts
    encoding: str | None
    exists: Callable[[str], bool]
    reject: Reject

    def entries(self) -> Iterator[TableRow] | None:
        """None if the table names no media."""
        suffix = split_suffix(self.file.name)[0]
        if suffix == ".parquet":
            if not any(_key(name) in _PATH for name in parquet_text_columns(self.file)):
                return None
            return self._from_records(lambda _: parquet_records(self.file, arrays=False))
        lines = self._lines(lambda *_: None)
        head = list(islice((line for line in lines if line[1].strip(" \t,;")), delimited.HEAD_LINES))
        if suffix in JSON and head and (is_one_document(head[0][1]) or (suffix, len(head)) == (".json", 1)):
            document = _from_coco(read_document(self.file, self.encoding))
            return self._from_records(lambda reject: listed_records(document, reject))
        if suffix in JSON:
            return self._from_records(lambda reject: json_lines(self._lines(reject), self.file.name, reject))
        return self._from_text(head, suffix)

    def _lines(self, reject: Reject) -> Iterator[Line]:
        """An input table is read from its start, so its positions can be line numbers."""
        numbers = count(1)
        lines = file_lines(self.file, self.encoding, lambda _, reason: reject(next(numbers), reason))
        return ((next(numbers), text) for _, text in lines)

    def _is_media(self, cell: Any) -> bool:
        return isinstance(cell, str) and suffix_of(readable(cell.strip())) in self.accepts.media

    def _from_records(
        self, read: Callable[[Reject], Iterator[tuple[int, dict[str, Any]]]]
    ) -> Iterator[TableRow] | None:
        head = [record for _, record in islice(read(lambda *_: None), delimited.HEAD_LINES)]
        keys = list(dict.fromkeys(key for record in head for key in record))
        for key in sorted(keys, key=lambda key: (*_PATH, _key(key)).index(_key(key))):
            cells = [cell for record in head if isinstance(cell := record.get(key), str)]
            named = any(map(self._is_media, cells))
            if not named and not (_key(key) in (*_PATH, "id") and any(map(self.exists, cells))):
                continue
            # Features are often saved with the path of the file that they came from.
            if named and any(map(_holds_data, head[0].values())) and not any(map(self.exists, cells[:5])):
                return None
            return _record_entries(read(self.reject), key)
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
        return self._text_entries(layout)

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
            paths = [i for name in _PATH for i, key in enumerate(keys) if _key(key) == name]
            column = next((i for i in paths if self._names_files(rows[first:], i)), column)
            keys += [f"column_{i + 1}" for i in range(len(keys), column + 1)]
            names, start = [*keys], rows[header][0] + 1
        found = sum(self.exists(cells[column]) for _, cells in rows[first : first + 5] if column < len(cells))
        is_list = header is None or (len(names), names[0]) == (2, "text")  # as TencentPretrain's, which know no quoting
        literal = is_list and delimiter in "\t|" and f'"{cells[column]}"' not in dict(head)[rows[first][0]]
        dialect = delimited.Dialect(delimiter, len(names), literal)
        return _Layout((found, len(names) > 1), dialect, start, column, names, header is None)

    def _first_file(self, rows: list[list[str]]) -> tuple[int, int] | None:
        """(row, column) of the first cell that names a file: by its suffix or, as in LJSpeech, without one."""
        for index, cells in enumerate(rows):
            named = [column for column, cell in enumerate(cells) if self._is_media(cell)]
            if named:  # a caption may be a file name too
                return index, max(named, key=lambda column: len(named) > 1 and self.exists(cells[column]))
        column = next((i for cells in rows for i, cell in enumerate(cells) if _key(cell) in _PATH), 0)
        found = (index for index, cells in enumerate(rows) if any(map(self.exists, cells[column:][:1])))
        return next(((index, column) for index in found), None)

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
        header, copies = _canonical(tuple(names[:column] + names[column + 1 :]))
        lines = (line for line in self._lines(self.reject) if line[0] >= layout.start)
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


def _key(name: str) -> str:
    return re.sub("[ -]", "_", name.strip(" #").lower())


def _find_header(above: list[list[str]], first: list[str], column: int) -> int | None:
    """The index of the header among the rows above the first that names a file. The rest are titles or bad rows."""
    for index in reversed(range(len(above))):
        known = [_key(cell) in _KNOWN for cell in above[index]]
        if any(known) and (sum(map(bool, above[index])) > 1 or sum(map(bool, first)) == 1):
            return index
    if above and len(above[-1]) == len(first) > 1 and sum(map(bool, above[-1])) > 1:
        cells = above[-1]
        if all(map(_HEADING.fullmatch, cells)) and cells[column] and not re.search(r"\d", cells[column]):
            return len(above) - 1
    return None


@lru_cache(maxsize=256)
def _canonical(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """Column names with ours added, and the columns that those copy: `caption` is given as `text` too."""
    keys = [_key(name) for name in names]
    header = [key if key in _ALIASES and key not in names else name for name, key in zip(names, keys, strict=True)]
    copies = []
    for ours, aliases in _ALIASES.items():
        index = next((keys.index(alias) for alias in aliases if alias in keys), None)
        if index is not None and ours not in header:
            header.append(ours)
            copies.append(index)
    return tuple(header), tuple(copies)


def _record_entries(records: Iterable[tuple[int, dict[str, Any]]], key: str) -> Iterator[TableRow]:
    for position, record in records:
        path = record.pop(key, None)
        header, copies = _canonical(tuple(record))
        cells = tuple(record.values())
        yield position, path, header, cells + tuple(cells[index] for index in copies) if copies else cells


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
