"""Sources from the rows of a table."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from shardkit._errors import InputError
from shardkit.builders._sources.columns import TableRow, roles_of
from shardkit.builders._sources.finding.catalogue import Catalogue
from shardkit.builders._sources.finding.kinetics import clip_names, time_fault, without_cut
from shardkit.builders._sources.finding.locating import Located, Locator
from shardkit.builders._sources.finding.names import clean, readable, suffix_of
from shardkit.builders._sources.finding.sources import MediaSource
from shardkit.builders._sources.finding.speech_layouts import KALDI, LIBRISPEECH, KaldiFolder, librispeech_rows
from shardkit.builders._sources.finding.table_reader import TableReader
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.input import TRANSCRIPT_SUFFIXES, File
from shardkit.builders._sources.numbers import is_null

MAX_BAD_ROWS = 10_000  # reported one by one; the rest are counted
# A table in a folder with one of these names describes that folder. Any other is a stray.
_USUAL_NAME = re.compile(
    r"^(metadata|labels|captions|manifest|annotations|validated|(train|val|valid|validation|dev|test)\d*\.)"
    r"|filelist|cuts|\.trans\.txt$",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(r"[!-~]+\.[A-Za-z][A-Za-z0-9]{1,7}")
LocatedRow = tuple[Located, tuple[str, ...], tuple[Any, ...], File | None]


class InputTable:
    """An input table that the user named or, if `root` is given, a table that was found under that folder."""

    def __init__(self, catalogue: Catalogue, home: Folder, file: File, root: Folder | None = None) -> None:
        self._catalogue, self._accepts, self.name = catalogue, catalogue.accepts, file.name
        prefix, slash, table = file.name.rpartition("/")
        self.is_stray = root is not None and not _USUAL_NAME.search(table)
        self._locator = Locator(catalogue.tree, home, table, self._accepts.media, root.location if root else "")
        self.faults: list[InputError] = []
        self._fault_count = 0
        self._entries: Iterator[TableRow] | None
        if table == KALDI:
            self._entries = KaldiFolder(home, prefix + slash, catalogue.encoding, self.fault).rows()
        elif table.lower().endswith(LIBRISPEECH):
            self._entries = librispeech_rows(file, catalogue.encoding, self._reject)
        else:
            numbers: Any = "any" if root is None else "none" if self.is_stray else "whole"
            reader = TableReader(file, self._accepts, catalogue.encoding, self._locator.exists, self._reject, numbers)
            self._entries = reader.entries()
        self.names_media = self._entries is not None

    def add_inputs(self) -> None:
        """Make each row an input."""
        headers: Counter[tuple[str, ...]] = Counter()
        for place, header, cells, transcript in self.rows(self._not_found):
            headers[header] += 1
            first = self._catalogue.taken(place.folder).get(place.filename)
            if isinstance(first, MediaSource):
                again = self._catalogue.media(place.folder, place.filename, first.name, place.size)
                self.add_again(first, again.described(header, cells, transcript))
            else:
                source = self._catalogue.media(place.folder, place.filename, place.name, place.size)
                self._catalogue.add(place.folder, source.described(header, cells, transcript))
        for header, count in headers.items():
            for role in roles_of(self._accepts).intersection(header):
                self._catalogue.remarks.given[role][self.name] += count
        self.report_faults()

    def _not_found(self, name: str, more: str) -> None:
        self.fault(name, "not found", f"{self.name} names it{more}")

    def report_faults(self) -> None:
        self._catalogue.skipped += self.faults
        if self._fault_count > len(self.faults):
            more = f"{self._fault_count - len(self.faults):,} beyond those listed"
            self._catalogue.skipped.append(InputError(self.name, "has more rows that cannot be used", more))

    def add_again(self, first: MediaSource, again: MediaSource) -> None:
        if not self._catalogue.add_repeat(first, again):
            self.fault(first.name, "listed twice", f"{self.name} repeats a row, which is taken once")

    def rows(self, missing: Callable[[str, str], None]) -> Iterator[LocatedRow]:
        """`missing` is told of each file that a row names, and that is not there, with any likely cause."""
        entries: Iterator[TableRow] = self._entries or iter(())
        linked = {"transcript", *self._accepts.linked}
        for position, path, header, cells in entries:
            path = path.strip() if isinstance(path, str) else ""
            if not path:
                self._reject(position, "a row has no path")
                continue
            place = self._locator.locate(path)
            if not place:
                place = next(filter(None, map(self._locator.locate, clip_names(path, header, cells))), None)
                if place:
                    header = self._catalogue.shared(without_cut(header))
            if not place:
                missing(clean(readable(path)), "" if "." in path else time_fault(header, cells))
            elif linked.isdisjoint(header):
                yield place, header, cells, None
            elif row := self._with_links(place, header, cells):
                yield row

    def _with_links(self, place: Located, header: tuple[str, ...], cells: tuple[Any, ...]) -> LocatedRow | None:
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
                columns[key] = File(link.name, link.folder.location + link.filename, link.size)
                self._catalogue.named.add(columns[key].location)
        transcript = columns.pop("transcript", None)
        return place, self._catalogue.shared(tuple(columns)), tuple(columns.values()), transcript

    def _reject(self, position: int, reason: str) -> None:
        self.fault(f"{self.name}:{position}", "bad row", reason)

    def fault(self, name: str, reason: str, detail: str) -> None:
        self._fault_count += 1
        if len(self.faults) < MAX_BAD_ROWS:
            self.faults.append(InputError(name, reason, detail))
