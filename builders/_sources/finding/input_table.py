"""Sources from the rows of a table."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from shardkit._errors import InputError
from shardkit.builders._sources.finding.catalogue import Catalogue
from shardkit.builders._sources.finding.locating import Located, Locator
from shardkit.builders._sources.finding.names import clean, readable, suffix_of
from shardkit.builders._sources.finding.sources import MediaSource
from shardkit.builders._sources.finding.table_reader import TableReader, TableRow
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.input import TRANSCRIPT_SUFFIXES, File

MAX_BAD_ROWS = 10_000  # reported one by one; the rest are counted
_FILE_NAME = re.compile(r"[!-~]+\.[A-Za-z][A-Za-z0-9]{1,7}")
_Row = tuple[Located, tuple[str, ...], tuple[Any, ...], File | None]


class InputTable:
    """An input table that the user named or, if `root` is given, a table that was found under that folder."""

    def __init__(self, catalogue: Catalogue, home: Folder, file: File, root: Folder | None = None) -> None:
        self._catalogue, self._file, self._accepts = catalogue, file, catalogue.accepts
        table = file.name.rpartition("/")[2]
        self._locator = Locator(catalogue.tree, home, table, self._accepts.media, root.location if root else "")
        self._faults: list[InputError] = []
        self._fault_count = 0
        reader = TableReader(file, self._accepts, catalogue.encoding, self._locator.exists, self._reject)
        self._entries = reader.entries()
        self.names_media = self._entries is not None

    def add_inputs(self) -> None:
        """Make each row an input."""
        for place, header, cells, transcript in self._rows():
            taken = self._catalogue.taken(place.folder)
            first = taken.get(place.filename)
            if isinstance(first, MediaSource):
                again = self._catalogue.media(place.folder, place.filename, first.name, place.size)
                self._add_again(first, _fill(again, header, cells, transcript))
            else:
                source = self._catalogue.media(place.folder, place.filename, place.name, place.size)
                self._catalogue.add(place.folder, source)
                _fill(source, header, cells, transcript)
        self._catalogue.skipped += self._faults
        if self._fault_count > len(self._faults):
            more = f"{self._fault_count - len(self._faults):,} beyond those listed"
            self._catalogue.skipped.append(InputError(self._file.name, "has more rows that cannot be used", more))

    def describe_inputs(self, own: set[int]) -> None:
        """Give each row's cells to the input that it names, if that is among `own`, which holds their ids."""
        earlier: dict[int, tuple[tuple[str, ...], tuple[Any, ...]]] = {}  # what other tables said of each input
        for place, header, cells, transcript in self._rows():
            source = self._catalogue.taken(place.folder).get(place.filename)
            if not isinstance(source, MediaSource):
                self._fault(place.name, "not an input under this folder", "name the table itself to use it")
            elif id(source) in earlier:
                again = dataclasses.replace(source, header=earlier[id(source)][0], cells=earlier[id(source)][1])
                self._add_again(source, _fill(again, header, cells, transcript))
            elif id(source) in own:
                earlier[id(source)] = source.header, source.cells
                for each in self._catalogue.rows_about(source):
                    _fill(each, header, cells, each.transcript or transcript)
        if self._faults:
            detail = f"{self._fault_count:,} of them; the first: {self._faults[0]}"
            self._catalogue.skipped.append(InputError(self._file.name, "has rows that cannot be used", detail))

    def _add_again(self, first: MediaSource, again: MediaSource) -> None:
        if not self._catalogue.add_repeat(first, again):
            self._fault(first.name, "listed twice", f"{self._file.name} repeats a row, which is taken once")

    def _rows(self) -> Iterator[_Row]:
        entries: Iterator[TableRow] = self._entries or iter(())
        linked = {"transcript", *self._accepts.linked}
        for position, path, header, cells in entries:
            path = path.strip() if isinstance(path, str) else ""
            if not path:
                self._reject(position, "a row has no path")
            elif not (place := self._locator.locate(path)):
                self._fault(clean(readable(path)), "not found", f"{self._file.name} names it")
            elif linked.isdisjoint(header):
                yield place, header, cells, None
            elif row := self._with_links(place, header, cells):
                yield row

    def _with_links(self, place: Located, header: tuple[str, ...], cells: tuple[Any, ...]) -> _Row | None:
        columns = dict(zip(header, cells, strict=True))
        links = {key: columns.get(key) for key in self._accepts.linked}
        given = columns.pop("transcript", None)
        if isinstance(given, str) and (given := given.strip()):
            if suffix_of(readable(given)) in TRANSCRIPT_SUFFIXES or _FILE_NAME.fullmatch(given):
                links["transcript"] = given
            elif not columns.get("text"):  # many tables have the words themselves there
                columns["text"] = given
        for key, cell in links.items():
            if isinstance(cell, str) and cell.strip():
                link = self._locator.locate(cell.strip())
                if link is None:
                    self._fault(place.name, f"its {key} file is not found", f"{self._file.name} names {readable(cell)}")
                    return None
                columns[key] = File(link.name, link.folder.location + link.filename, link.size)
                self._catalogue.named.add(columns[key].location)
        transcript = columns.pop("transcript", None)
        return place, self._catalogue.shared(tuple(columns)), tuple(columns.values()), transcript

    def _reject(self, position: int, reason: str) -> None:
        self._fault(f"{self._file.name}:{position}", "bad row", reason)

    def _fault(self, name: str, reason: str, detail: str) -> None:
        self._fault_count += 1
        if len(self._faults) < MAX_BAD_ROWS:
            self._faults.append(InputError(name, reason, detail))


def _fill(source: MediaSource, header: tuple[str, ...], cells: tuple[Any, ...], transcript: File | None) -> MediaSource:
    """Where two tables have the same column, the first one's counts."""
    source.header, source.cells, source.transcript = header + source.header, cells + source.cells, transcript
    if transcript:
        source.sidecars = tuple(
            (name, size)
            for name, size in source.sidecars
            if suffix_of(name) not in TRANSCRIPT_SUFFIXES or name.lower().endswith(".info.json")
        )
    return source
