"""Adds the cells of tables that were found in a folder to the media files that were found with them."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit.builders._sources.columns import Header
from shardkit.builders._sources.cuts import cut_columns, cut_of
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES, File
from shardkit.builders._sources.finding.catalogue import Catalogue
from shardkit.builders._sources.finding.input_table import InputTable
from shardkit.builders._sources.finding.names import suffix_of
from shardkit.builders._sources.finding.remarks import roles_of
from shardkit.builders._sources.finding.sources import MediaSource, Source
from shardkit.builders._sources.input import Context

NO_TABLES = "files"  # the --layout under which the tables in a folder are not read
USUAL_NAME = re.compile(r"metadata|labels|captions|manifest|annotations|filelist", re.IGNORECASE)
_SIDECARS = {"text": TRANSCRIPT_SUFFIXES, "label": {".cls", ".json"}}


class _Cells(NamedTuple):
    """One row about a file."""

    header: Header
    cells: tuple[Any, ...]
    transcript: File | None
    context: Context

    def value(self, role: str) -> Any:
        if role == "text" and self.transcript:
            return self.transcript.name
        cell = self.cells[self.header.index(role)] if role in self.header else None
        return None if isinstance(cell, str) and not cell else cell


class FoundTables:
    """A table that was found, and not named by the user, adds no inputs. It only gives cells to existing ones.

    A role is "text" or "label". If two tables give a file the same role in one split, they must agree.

    complete: the names of the tables beside which unlisted media are left out.
    """

    def __init__(self, catalogue: Catalogue, sources: Sequence[Source]) -> None:
        self._catalogue, self._roles = catalogue, sorted(roles_of(catalogue.accepts))
        self._own = {id(source): source for source in sources if isinstance(source, MediaSource)}
        self._said: dict[tuple[int, str], tuple[str, list[_Cells]]] = {}  # (input, role) -> (first table, its rows)
        self._listed: set[int] = set()
        self.complete: list[str] = []

    def describe(self, table: InputTable) -> bool:
        """Returns whether the table is about any of the inputs."""
        about: dict[int, list[_Cells]] = {}
        absent = 0

        def missing(_: str) -> None:
            nonlocal absent
            absent += 1

        for place, *row in table.rows(missing):
            source = self._catalogue.taken[place.folder].get(place.filename)
            if not isinstance(source, MediaSource):
                absent += 1
            elif id(source) in self._own:
                about.setdefault(id(source), []).append(_Cells(*row))  # type: ignore[arg-type]
        is_stray = not (table.layout or table.split or USUAL_NAME.search(table.name.rpartition("/")[2]))
        for key, rows in about.items():
            self._apply(table, self._own[key], rows, is_stray)
        self._listed.update(about)
        table.report_faults()
        if about and absent:
            self._catalogue.remarks.absent[table.name] += absent
        elif absent:
            error = InputError(table.name, "names no input under this folder", "name the table itself to use it")
            self._catalogue.skipped.append(error)
        return bool(about)

    def without_unlisted(self, sources: list[Source]) -> list[Source]:
        """Media in other folders than the listed ones' are not the layout's, and stay."""
        folders = {self._own[key].folder for key in self._listed}
        kept = [source for source in sources if id(source) in self._listed or source.folder not in folders]
        if len(kept) < len(sources):
            self._catalogue.remarks.unlisted[self.complete[0]] += len(sources) - len(kept)
        return kept

    def _apply(self, table: InputTable, source: MediaSource, rows: list[_Cells], is_stray: bool) -> None:
        stated = [role for role in self._roles if any(row.value(role) is not None for row in rows)]
        is_cut = any(cut_columns(row.header) for row in rows)
        if is_stray and not rows[0].transcript and (rival := _rival(source, stated, is_cut)):
            raise UsageError(
                f"{table.name} {rival}, and nothing says that it describes this folder. Name the table in place of its "
                f"folder to use it, or pass --layout {NO_TABLES} to read no table"
            )
        for role in stated:
            if role == "label" and not table.layout and str(rows[0].value(role)) != source.folder.split("/")[-2]:
                self._catalogue.reading.class_folders = False  # the folders are something else, such as dates
        if "" != rows[0].context.split != source.context.split != "":  # it was published in two splits
            for row in rows:
                table.add_again(source, dataclasses.replace(source).described(*row))
            return
        if is_cut and "text" in self._roles and "text" not in stated:
            self._agree(table, source, "text", rows)  # another table's text would be that of the whole file
        new = [role for role in stated if self._agree(table, source, role, rows)]
        for role in new:
            self._catalogue.remarks.given[role][table.name] += len(rows)
        before = dataclasses.replace(source) if len(rows) > 1 else source
        for each in self._catalogue.rows_about(source):
            each.described(rows[0].header, rows[0].cells, each.transcript or rows[0].transcript, rows[0].context)
        for row in rows[1:] if new or not stated else ():
            table.add_again(source, dataclasses.replace(before).described(*row))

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


def _rival(source: MediaSource, roles: Sequence[str], is_cut: bool) -> str:
    """How a table would override a file's own sidecars, or cut it for no stated purpose."""
    for role in roles:
        for name, _ in source.sidecars:
            if suffix_of(name) in _SIDECARS[role] and not name.lower().endswith(".info.json"):
                return f"gives {source.name} a {role}, as {name} may"
    return f"would cut {source.name}" if is_cut and not roles else ""


def _gist(rows: list[_Cells], role: str) -> set[tuple[object, str]]:
    """The rows' values for comparing, without case, spacing or quotes."""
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
