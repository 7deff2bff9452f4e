"""Adds the cells of tables that were found in a folder to the media files that were found with them."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from shardkit._errors import InputError, UsageError
from shardkit.builders._sources.columns import ALIASES, plain_name, roles_of
from shardkit.builders._sources.cuts import cut_columns, cut_of
from shardkit.builders._sources.finding.catalogue import Catalogue
from shardkit.builders._sources.finding.input_table import InputTable
from shardkit.builders._sources.finding.names import suffix_of
from shardkit.builders._sources.finding.remarks import is_split
from shardkit.builders._sources.finding.sources import MediaSource, Source
from shardkit.builders._sources.input import TRANSCRIPT_SUFFIXES, File

_SIDECARS = {"text": TRANSCRIPT_SUFFIXES, "label": {".cls", ".json"}}
_COLUMNS = {
    "text": re.compile("|".join([*ALIASES["text"], r"captions?_?\d+", "answer_text"])),
    "label": re.compile("|".join([*ALIASES["label"], "tag"])),
}


class _Cells(NamedTuple):
    """One row about a file."""

    header: tuple[str, ...]
    cells: tuple[Any, ...]
    transcript: File | None

    def value(self, role: str) -> Any:
        if role == "text" and self.transcript:
            return self.transcript.name
        cell = self.cells[self.header.index(role)] if role in self.header else None
        return None if isinstance(cell, str) and not cell else cell

    def without(self, role: str) -> "_Cells":
        """The row without the columns of a role. Removing the text removes the cut too."""
        header, places = _header_without(self.header, role)
        return _Cells(header, tuple(self.cells[i] for i in places), None if role == "text" else self.transcript)


@lru_cache(256)
def _header_without(header: tuple[str, ...], role: str) -> tuple[tuple[str, ...], list[int]]:
    cuts = [name for name, _ in cut_columns(header).values()] if role == "text" else []
    places = [i for i, name in enumerate(header) if name not in cuts and not _COLUMNS[role].fullmatch(plain_name(name))]
    return tuple(header[i] for i in places), places


class FoundTables:
    """A table that was found, and not named by the user, adds no inputs. It only gives cells to existing ones.

    A role is "text" or "label". A stray table is one without a usual name such as metadata.csv. It gives no text or
    label to a file that has its own. If two tables give a file the same role, they must agree.
    """

    def __init__(self, catalogue: Catalogue, sources: Sequence[Source]) -> None:
        self._catalogue, self._roles = catalogue, sorted(roles_of(catalogue.accepts))
        self._own = {id(source): source for source in sources if isinstance(source, MediaSource)}
        self._said: dict[tuple[int, str], tuple[str, list[_Cells]]] = {}  # (input, role) -> (first table, its rows)

    def describe(self, table: InputTable) -> bool:
        """Returns whether the table is about any of the inputs."""
        about: dict[int, list[_Cells]] = {}
        absent: Counter[str] = Counter()
        for place, header, cells, transcript in table.rows(lambda *_: absent.update([table.name])):
            source = self._catalogue.taken(place.folder).get(place.filename)
            if not isinstance(source, MediaSource):
                absent[table.name] += 1
            elif id(source) in self._own:
                about.setdefault(id(source), []).append(_Cells(header, cells, transcript))
        for key, rows in about.items():
            self._fill(table, self._own[key], self._usable(table, self._own[key], rows))
        table.report_faults()
        if about:
            self._catalogue.remarks.absent.update(absent)
        elif absent:
            error = InputError(table.name, "names no input under this folder", "name the table itself to use it")
            self._catalogue.skipped.append(error)
        return bool(about)

    def _usable(self, table: InputTable, source: MediaSource, rows: list[_Cells]) -> list[_Cells]:
        remarks = self._catalogue.remarks
        is_cut = any(cut_columns(row.header) for row in rows)
        stated = [role for role in self._roles if any(row.value(role) is not None for row in rows)]
        if is_cut and "text" in self._roles and "text" not in stated:
            if table.is_stray and not stated:
                remarks.outranked["cuts"][table.name] += 1
                return [rows[0].without("text")]
            self._agree(table, source, "text", rows)  # another table's text would be that of the whole file
        is_new = not stated
        for role in stated:
            if table.is_stray and self._has_own(source, role):
                remarks.outranked[role][table.name] += 1
                rows = [row.without(role) for row in rows]
            elif self._agree(table, source, role, rows):
                remarks.given[role][table.name] += len(rows)
                is_new = True
        return rows if is_new else rows[:1]

    def _has_own(self, source: MediaSource, role: str) -> bool:
        names = (name for name, _ in source.sidecars if not name.lower().endswith(".info.json"))
        return any(suffix_of(name) in _SIDECARS[role] for name in names) or (role == "label" and self._class_folders)

    @cached_property
    def _class_folders(self) -> bool:
        """Whether the recipe takes the names of the folders for labels. A recipe that reads a text column does not."""
        names = {folder.split("/")[-2] for folder in {source.folder for source in self._own.values()}}
        return "text" not in self._catalogue.accepts.columns and sum(not is_split(name) for name in names) > 1

    def _agree(self, table: InputTable, source: MediaSource, role: str, rows: list[_Cells]) -> bool:
        """Whether this is the first table to give an input this role. A later one must say the same."""
        first, earlier = self._said.setdefault((id(source), role), (table.name, rows))
        if earlier is not rows and _gist(earlier, role) != _gist(rows, role):
            raise UsageError(
                f"{first} and {table.name} disagree on the {role} of {source.name} "
                f"({_shown(earlier, role)} and {_shown(rows, role)}). "
                "Name the table to use in place of its folder, or move the other one away"
            )
        return earlier is rows

    def _fill(self, table: InputTable, source: MediaSource, rows: list[_Cells]) -> None:
        before = dataclasses.replace(source) if len(rows) > 1 else source
        for each in self._catalogue.rows_about(source):
            each.described(rows[0].header, rows[0].cells, each.transcript or rows[0].transcript)
        for row in rows[1:]:
            table.add_again(source, dataclasses.replace(before).described(*row))


def _gist(rows: list[_Cells], role: str) -> set[tuple[object, str]]:
    """The rows' values for comparing, without case, spacing or quotes. Common Voice's own tables differ in those."""
    gist = set[tuple[object, str]]()
    for row in rows:
        cut, value = cut_of(dict(zip(row.header, row.cells, strict=True))), row.value(role)
        texts = value if isinstance(value, list) else [value]
        gist |= {(cut, " ".join(str(text).replace('"', "").casefold().split())) for text in texts}
    return gist


def _shown(rows: list[_Cells], role: str) -> str:
    value = rows[0].value(role)
    shown = "none" if value is None else f"{value!r:.60}"
    return shown + (f" in {len(rows):,} rows" if len(rows) > 1 else " in a cut" * bool(cut_columns(rows[0].header)))
