"""What a layout is, and what it is given to look at."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Protocol

from shardkit._failures import InputError
from shardkit.builders._sources import delimited
from shardkit.builders._sources.columnar import COLUMNAR
from shardkit.builders._sources.columns import plain_name
from shardkit.builders._sources.compression import open_expanded, split_suffix
from shardkit.builders._sources.files import File
from shardkit.builders._sources.json_records import JSON, is_one_document, json_lines, listed_records, read_document
from shardkit.builders._sources.text_lines import Line, Reject, numbered_lines

_START_BYTES = 1 << 16


class Entry(NamedTuple):
    """One input that a table lists.

    position: its line or record, for messages.
    path: its media file, from the table's folder. It may lack its suffix, or lie in a usual folder such as audio/.
    cells: its columns. `text`, `label`, `start`, `end`, `speaker` and `holdout_group` mean what they do in an input
        table, so give other names to columns that only look like them.
    split: "train", "validation" or "test", if the layout knows it.
    derived: further (column, value) pairs that follow from its name alone, and so do not count as its content.
    name: its name in the build, in place of the one that its path gives.
    member: with a `name`, the one input of a tar or a Parquet file that it stands for.
    """

    position: int
    path: str
    cells: dict[str, Any]
    split: str = ""
    derived: tuple[tuple[str, str], ...] = ()
    name: str = ""
    member: str = ""


class Surroundings(Protocol):
    """The folder of a table, as the search knows it."""

    @property
    def folders(self) -> Sequence[str]:
        """The names of that folder and of those above it, the innermost last."""

    def has_media(self, path: str) -> bool:
        """Whether an entry with this path would be found."""

    def media_file(self, path: str) -> File | None:
        """The file that such an entry would stand for."""

    def open(self, path: str) -> "Table | None":
        """Another file, by its path from the table's folder, or None if there is none."""

    def takes(self, filename: str) -> bool:
        """Whether the build is given this file of that folder too: by its name, or as part of a folder."""

    def fault(self, name: str, reason: str, detail: str) -> None:
        """Report something that is skipped."""


@dataclass
class Table:
    """A file that may be one of a layout's. `media` are the suffixes that the recipe reads."""

    file: File
    media: frozenset[str]
    encoding: str | None
    around: Surroundings
    is_quiet: bool = False

    @property
    def filename(self) -> str:
        return self.file.name.rpartition("/")[2]

    def is_named(self, pattern: str) -> bool:
        """Whether its whole name matches, in any letter case."""
        return re.fullmatch(pattern, self.filename, re.IGNORECASE) is not None

    def reads(self, *suffixes: str) -> bool:
        """Whether the recipe takes any of these kinds of media."""
        return not self.media.isdisjoint(suffixes)

    def is_media(self, path: str) -> bool:
        """Whether a path has the suffix of media that the recipe takes."""
        return path[path.rfind(".") :].lower() in self.media

    @cached_property
    def is_text(self) -> bool:
        """Whether it is neither JSON nor columnar, and its `head` can be read. Ask this before claiming by that."""
        with suppress(InputError):
            return split_suffix(self.filename)[0] not in JSON | COLUMNAR and bool(self.head)
        return False

    def shows(self, pattern: str) -> bool:
        """Whether it is JSON with this pattern near its start. Unlike `head`, this is quick for a file of one line."""
        return split_suffix(self.filename)[0] in JSON and re.search(pattern, self._start) is not None

    @cached_property
    def _start(self) -> str:
        with open_expanded(self.file) as stream:
            return stream.read(_START_BYTES).replace(b"\0", b"").decode("latin-1")  # ASCII, in any encoding

    def objects(self, reject: Reject) -> Iterator[tuple[int, dict[str, Any]]]:
        """(position, record) of each object of a JSON list, or of JSON Lines."""
        if is_one_document(self._start.lstrip("\xef\xbb\xbf\xfe\xff \r\n").partition("\n")[0]):
            return listed_records(self.document, reject)
        return json_lines(numbered_lines(self.file, self.encoding, reject), self.file.name, reject)

    def reject(self, position: int, reason: str) -> None:
        if not self.is_quiet:
            self.around.fault(f"{self.file.name}:{position}", "bad row", reason)

    def quiet(self) -> "Table":
        """The same, for a second reading that does not report its bad rows again."""
        return replace(self, is_quiet=True)

    def lines(self) -> Iterator[Line]:
        """(number, text) of each line that is not blank."""
        return (line for line in numbered_lines(self.file, self.encoding, self.reject) if line[1].strip(" \t\x1a"))

    @cached_property
    def head(self) -> list[Line]:
        """The first lines that are not blank."""
        lines = numbered_lines(self.file, self.encoding, lambda *_: None)
        return list(islice((line for line in lines if line[1].strip(" \t,;")), delimited.HEAD_LINES))

    @cached_property
    def document(self) -> Any:
        """The whole file, as JSON."""
        return read_document(self.file, self.encoding)

    def has_columns(self, *names: str) -> bool:
        """Whether it is a CSV file or the like with all these columns. Give them as `plain_name` spells them."""
        return self.is_text and self.header(*names) is not None

    def records(self, *names: str, literal: bool = False) -> Iterator[tuple[int, dict[str, str]]]:
        """(line number, cells by plain name) of each row below the header that has these columns.

        literal: the publisher writes tabs and never quotes a cell. In a file of that form, quotes are then text.
        """
        keys: list[str] = []
        for position, header, row in self._rows(names, literal):
            keys = keys or delimited.column_names(list(map(plain_name, header)))
            yield position, dict(zip(keys, map(str.strip, row), strict=False))

    def has_any_column(self, *names: str, among: Iterable[str]) -> bool:
        """Whether the header with these columns also has one of some others."""
        header = self.header(*names)
        return header is not None and not set(map(plain_name, header[2])).isdisjoint(among)

    def rows(self, path: str, *others: str, literal: bool = False) -> Iterator[tuple[int, str, dict[str, Any]]]:
        """As `records`, but (line number, the `path` cell as it stands, other cells).

        Only the columns asked for have their plain names. The rest are the user's own, and keep their spelling.
        """
        for position, names, row in self._rows((path, *others), literal):
            yield position, row[names.index(path)], {n: c.strip() for n, c in zip(names, row, strict=True) if n != path}

    def _rows(self, names: tuple[str, ...], literal: bool) -> Iterator[tuple[int, list[str], list[str]]]:
        if (header := self.header(*names)) is None:
            self.reject(1, f"it has no header with the columns {', '.join(names)}")
            return
        start, delimiter, cells = header
        keys = delimited.column_names([plain_name(cell) if plain_name(cell) in names else cell for cell in cells])
        literal = literal and delimiter == "\t" and '"' not in dict(self.head)[start]
        lines = (line for line in numbered_lines(self.file, self.encoding, self.reject) if line[0] > start)
        for position, row in delimited.read_rows(lines, delimited.Dialect(delimiter, len(keys), literal)):
            if len(row) > len(keys):
                self.reject(position, delimited.TOO_MANY_CELLS)
            elif [cell.strip() for cell in row] != cells:  # tables joined with `cat` repeat their header
                yield position, keys, row + [""] * (len(keys) - len(row))

    def header(self, *names: str) -> tuple[int, str, list[str]] | None:
        """(line number, delimiter, cells) of the row that has these columns."""
        if not any(names[0] in plain_name(line) for _, line in self.head):
            return None
        for delimiter in delimited.delimiters(split_suffix(self.filename)[0]):
            for position, cells in delimited.head_rows(self.head, delimiter):
                if set(names) <= set(map(plain_name, cells)):
                    return position, delimiter, cells
        return None


@dataclass(frozen=True)
class Layout:
    """How to recognise one convention, and how to list its inputs. A layout gives only the parts that it has.

    files: a pattern for the names of its tables, in any letter case. Only those are opened when a folder is searched.
    claims: whether a table is one of its files, by signs that only it has. A table that the user names is offered
        whatever it is called.
    entries: the inputs that such a table lists. A file that only accompanies another lists none.
    classes: the names of the classes that go with a table, in the order of their numbers.
    is_complete: in a folder with its tables, media that they do not list are left out.
    reaches_out: its media lie anywhere, so a table that is found in a folder adds them.
    folder_class: the class of a file by the parts of its path, "" for none, or None if the path is not this layout's.
    describes: the cells, such as `text`, that a JSON sidecar stands for, or None if it is not this layout's.
    group: what `--holdout` keeps a file with, by its name alone, or "" if the name is not this layout's.
    """

    files: str = ""
    claims: Callable[[Table], bool] = lambda _: False
    entries: Callable[[Table], Iterable[Entry]] = lambda _: ()
    classes: Callable[[Table], tuple[str, ...]] = lambda _: ()
    is_complete: bool = False
    reaches_out: bool = False
    folder_class: Callable[[Sequence[str]], str | None] = lambda _: None
    describes: Callable[[Mapping[str, Any]], dict[str, Any] | None] = lambda _: None
    group: Callable[[str], str] = lambda _: ""
