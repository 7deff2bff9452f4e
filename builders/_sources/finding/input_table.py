"""A table that names media files: read by the layout that claims it, or by the general rules."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit.builders._sources.columns import SPLIT, Header, find_column, with_roles
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES, File
from shardkit.builders._sources.finding.catalogue import Catalogue
from shardkit.builders._sources.finding.folders import parts_of
from shardkit.builders._sources.finding.locating import Located, Locator
from shardkit.builders._sources.finding.names import clean, readable, suffix_of
from shardkit.builders._sources.finding.remarks import roles_of
from shardkit.builders._sources.finding.sources import MediaSource
from shardkit.builders._sources.finding.table_reader import MAYBE_TABLES, TABLES, TableReader
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.input import Context
from shardkit.builders._sources.layouts import all_layouts
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts.shardkit import LAYOUT
from shardkit.builders._sources.numbers import is_null
from shardkit.builders._sources.splits import stated_split

MAX_BAD_ROWS = 10_000  # reported one by one; the rest are counted
OWN = LAYOUT  # that of `shardkit inputs`
GENERAL = "table"  # the --layout under which no layout claims a table
_FILE_NAME = re.compile(r"[!-~]+\.[A-Za-z][A-Za-z0-9]{1,7}")
LocatedRow = tuple[Located, Header, tuple[Any, ...], File | None, Context]


def layouts_for(filename: str) -> list[Layout]:
    """Those that have a table of this name."""
    return [layout for layout in all_layouts().values() if re.fullmatch(layout.files, filename, re.IGNORECASE)]


class InputTable:
    """An input table that the user named or, if `root` is given, a table that was found under that folder.

    is_general: the general rules read it, if no layout claims it.
    layout: the one that claims it, if any.
    names_media: False if it is no table of media at all.
    """

    def __init__(
        self, catalogue: Catalogue, home: Folder, file: File, root: Folder | None = None, is_general: bool = True
    ) -> None:
        self._catalogue, self._accepts, self._home, self.name = catalogue, catalogue.accepts, home, file.name
        self._table = Table(file, self._accepts.media, catalogue.reading.encoding, self)
        self._locator = Locator(catalogue.tree, home, self._table.filename, self._accepts.media, root)
        self._faults: list[InputError] = []
        self._fault_count = 0
        self._is_found, self.layout = root is not None, self._claimant(root is not None)
        self.split = catalogue.file_splits.get(self._table.filename, "")
        self._rows: Iterator[tuple[int, Any, Header, tuple[Any, ...]]] | None = None
        self._entry = Entry(0, "", {})  # the layout's for the latest row
        if self.layout:
            self._rows = self._of_entries(self.layout)
        elif is_general and self._accepts.media and split_suffix(file.name)[0] in TABLES | MAYBE_TABLES:
            reader = TableReader(self._table, self._accepts, catalogue.reading.columns, self._is_found)
            self._rows = reader.rows()
        self.names_media = self._rows is not None

    def _claimant(self, is_found: bool) -> Layout | None:
        layouts, reading = all_layouts(), self._catalogue.reading
        offered = layouts_for(self._table.filename) if is_found else layouts.values()
        if OWN in offered and OWN.claims(self._table):  # it may have kept the columns of any other
            return OWN
        if reading.layout in layouts:
            return layouts[reading.layout] if layouts[reading.layout] in offered else None
        if reading.layout == GENERAL or any(role == "path" or name.isdecimal() for role, name in reading.columns):
            return None
        return next((each for each in offered if each is not OWN and each.claims(self._table)), None)

    def _of_entries(self, layout: Layout) -> Iterator[tuple[int, Any, Header, tuple[Any, ...]]]:
        for entry in layout.entries(self._table):
            self._entry = entry
            yield entry.position, entry.path, *with_roles(entry.cells, self._catalogue.reading.columns)

    # What a layout may ask of a table's surroundings.

    @property
    def folders(self) -> Sequence[str]:
        return parts_of(self._home.location)

    def has_media(self, path: str) -> bool:
        return self._locator.exists(path)

    def media_file(self, path: str) -> File | None:
        return place.file if (place := self._locator.locate(path)) else None

    def open(self, path: str) -> Table | None:
        folders, _, filename = path.rpartition("/")
        folder = self._home.descend(folders)
        if (size := folder.size(filename)) is None:
            return None
        file = File(self.name[: self.name.rfind("/") + 1] + path, folder.location + filename, size)
        self._catalogue.named.add(file.location)
        return Table(file, self._table.media, self._table.encoding, self)

    def takes(self, filename: str) -> bool:
        is_given = self._is_found or self._home.location + filename in self._catalogue.arguments
        return is_given and self._home.size(filename) is not None

    def fault(self, name: str, reason: str, detail: str) -> None:
        self._fault_count += 1
        if len(self._faults) < MAX_BAD_ROWS:
            self._faults.append(InputError(name, reason, detail))

    # Its rows.

    def add_inputs(self) -> None:
        """Make each row an input."""
        catalogue, headers = self._catalogue, defaultdict[Header, int](int)
        for place, header, cells, transcript, context in self.rows(self._not_found):
            headers[header] += 1
            if self._entry.name and not catalogue.add_listed(place, self._entry, header, cells, context):
                continue
            first = catalogue.taken[place.folder].get(place.filename)
            if isinstance(first, MediaSource):
                again = catalogue.media(place.folder, place.filename, first.name, place.size)
                self.add_again(first, again.described(header, cells, transcript, context))
            else:
                source = catalogue.media(place.folder, place.filename, self._entry.name or place.name, place.size)
                catalogue.add(place.folder, source.described(header, cells, transcript, context))
        for header, count in headers.items():
            for role in roles_of(self._accepts).intersection(header):
                catalogue.remarks.given[role][self.name] += count
        self._check_chosen(set(chain(*headers)))
        self.report_faults()

    def _check_chosen(self, columns: set[str]) -> None:
        for role, column in self._catalogue.reading.columns if columns and self.layout is not OWN else ():
            if column and role != "path" and not find_column(tuple(columns), (column, f"unused_{column}")):
                known = ", ".join(sorted(columns))
                raise UsageError(f"--column {role}={column} names no column of {self.name}, which has {known:.300}")

    def _not_found(self, name: str) -> None:
        self.fault(name, "not found", f"{self.name} names it")

    def report_faults(self) -> None:
        self._catalogue.skipped += self._faults
        if self._fault_count > len(self._faults):
            more = f"{self._fault_count - len(self._faults):,} beyond those listed"
            self._catalogue.skipped.append(InputError(self.name, "has more rows that cannot be used", more))

    def add_again(self, first: MediaSource, again: MediaSource) -> None:
        if not self._catalogue.add_repeat(first, again):
            self.fault(first.name, "listed twice", f"{self.name} repeats a row, which is taken once")

    def rows(self, missing: Callable[[str], None]) -> Iterator[LocatedRow]:
        """`missing` is told of each file that a row names, and that is not there."""
        linked, locate = {"transcript", *self._accepts.linked}, self._locator.locate
        classes = self.layout.classes(self._table) if self.layout else ()
        last: Header | None = None
        context, has_split, has_links = Context(), False, False
        for position, path, header, cells in self._rows or ():
            if not isinstance(path, str) or not (stripped := path.strip()):
                self._table.reject(position, "a row has no path")
                continue
            place = (self.layout and path != stripped and locate(path)) or locate(stripped)
            if not place:
                missing(clean(readable(stripped)))
                continue
            if header is not last or has_split or self.layout:
                last, has_split, has_links = header, bool(find_column(header, SPLIT)), not linked.isdisjoint(header)
                split = has_split and stated_split(dict(zip(header, cells, strict=True)), f"{self.name}:{position}")
                context = self._catalogue.context(
                    split or self._entry.split or self.split, classes, self._entry.derived
                )
            if not has_links:
                yield place, header, cells, None, context
            elif row := self._with_links(place, header, cells):
                yield place, *row, context

    def _with_links(
        self, place: Located, header: Header, cells: tuple[Any, ...]
    ) -> tuple[Header, tuple[Any, ...], File | None] | None:
        columns = dict(zip(header, cells, strict=True))
        links = {key: columns.get(key) for key in self._accepts.linked}
        given = columns.pop("transcript", None)
        if isinstance(given, str) and (given := given.strip()):
            if suffix_of(readable(given)) in TRANSCRIPT_SUFFIXES or _FILE_NAME.fullmatch(given):
                links["transcript"] = given
            elif is_null(text := columns.get("text")) or not text:  # many tables have the words themselves there
                columns["text"] = given
        for key, cell in links.items():
            if isinstance(cell, str) and cell.strip():
                link = self._locator.locate(cell.strip())
                if link is None:
                    self.fault(place.name, f"its {key} file is not found", f"{self.name} names {readable(cell)}")
                    return None
                columns[key] = link.file
                self._catalogue.named.add(columns[key].location)
        transcript = columns.pop("transcript", None)
        return self._catalogue.shared(tuple(columns)), tuple(columns.values()), transcript
