"""What a layout is, and what it is given to look at."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Protocol

from shardkit.builders._sources import delimited
from shardkit.builders._sources.columns import plain_name
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.files import File
from shardkit.builders._sources.json_records import read_document
from shardkit.builders._sources.text_lines import Line, numbered_lines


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

    @property
    def filename(self) -> str:
        return self.file.name.rpartition("/")[2]

    def reject(self, position: int, reason: str) -> None:
        self.around.fault(f"{self.file.name}:{position}", "bad row", reason)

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
        return self.header(*names) is not None

    def records(self, *names: str) -> Iterator[tuple[int, dict[str, str]]]:
        """(line number, cells by plain name) of each row below the header that has these columns."""
        if (header := self.header(*names)) is None:
            self.reject(1, f"it has no header with the columns {', '.join(names)}")
            return
        start, delimiter, cells = header
        keys = delimited.column_names(list(map(plain_name, cells)))
        lines = (line for line in self.lines() if line[0] > start)
        for position, row in delimited.read_rows(lines, delimited.Dialect(delimiter, len(keys))):
            if len(row) > len(keys):
                self.reject(position, delimited.TOO_MANY_CELLS)
            elif (row := [cell.strip() for cell in row]) != cells:  # tables joined with `cat` repeat their header
                yield position, dict(zip(keys, row + [""] * len(keys), strict=False))

    def header(self, *names: str) -> tuple[int, str, list[str]] | None:
        """(line number, delimiter, cells) of the row that has these columns."""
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
    """

    files: str = ""
    claims: Callable[[Table], bool] = lambda _: False
    entries: Callable[[Table], Iterable[Entry]] = lambda _: ()
    classes: Callable[[Table], tuple[str, ...]] = lambda _: ()
    is_complete: bool = False
    reaches_out: bool = False
    folder_class: Callable[[Sequence[str]], str | None] = lambda _: None
    describes: Callable[[Mapping[str, Any]], dict[str, Any] | None] = lambda _: None
