"""The sources found so far. Each file is taken once, and at the end each gets a name of its own."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

from shardkit._failures import InputError
from shardkit.builders._sources.cells import Joined
from shardkit.builders._sources.columnar import ARROW, COLUMNAR, row_groups
from shardkit.builders._sources.columns import Header
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.cuts import Cut, cut_of
from shardkit.builders._sources.files import Accepts
from shardkit.builders._sources.finding.locating import Located
from shardkit.builders._sources.finding.names import distinct
from shardkit.builders._sources.finding.remarks import Remarks
from shardkit.builders._sources.finding.sidecars import pair
from shardkit.builders._sources.finding.sources import (
    PART_BYTES,
    BundleSource,
    CompressedSource,
    CorpusSource,
    EmbeddedSource,
    MediaSource,
    Source,
    TarSource,
)
from shardkit.builders._sources.finding.tree import Folder, Tree
from shardkit.builders._sources.input import Context, Reading
from shardkit.builders._sources.layouts._layout import Entry

_LINES = frozenset({".txt", ".text", ".md", ".jsonl", ".ndjson", ".json", ".csv", ".tsv"})


class Catalogue:
    def __init__(self, accepts: Accepts, reading: Reading) -> None:
        self.accepts, self.reading, self.tree = accepts, reading, Tree()
        self.arguments: set[str] = set()  # the locations of the files, other than media, that the user names
        self.file_splits: dict[str, str] = {}  # the splits that tables, tars and corpora are named after
        self._contexts: dict[tuple[str, int, object], Context] = {}
        self._plain = self.context()
        self.skipped: list[InputError] = []
        self.remarks = Remarks()
        self.named: set[str] = set()  # the locations of folders that the user names, and of files that cells name
        self.current: list[Source] = []  # the sources of the argument that is being searched
        self.taken = defaultdict[Folder, dict[str, Source | None]](dict)  # the files dealt with, and their sources
        self._pairs: dict[Folder, dict[str, list[str]]] = {}
        self._repeats: dict[int, tuple[MediaSource, dict[str, MediaSource]]] = {}
        self._headers: dict[tuple[str, ...], tuple[str, ...]] = {}

    def pairs(self, folder: Folder) -> dict[str, list[str]]:
        """The names of the sidecars of each media file in a folder."""
        if folder not in self._pairs:
            self._pairs[folder] = pair(folder.files(), self.accepts) if self.accepts.sidecars else {}
        return self._pairs[folder]

    def shared(self, header: tuple[str, ...]) -> tuple[str, ...]:
        """One tuple for all equal headers, to save memory."""
        return self._headers.setdefault(header, header)

    def context(
        self, split: str = "", classes: tuple[str, ...] = (), derived: tuple[tuple[str, str], ...] = ()
    ) -> Context:
        """One object for all equal contexts. Classes may be thousands, so they are compared by identity."""
        key = split, id(classes), derived
        if key not in self._contexts:
            self._contexts[key] = Context(self.reading, split, classes=classes, derived=derived)
        return self._contexts[key]

    def add_whole(self, place: Located, is_corpus: bool, context: Context | None = None) -> Source:
        """Add a corpus, a tar, or a table with media in its cells."""
        own = place.name, place.size, place.folder.location, place.filename
        context = context or self.context(self.file_splits.get(place.filename, ""))
        kind = EmbeddedSource if split_suffix(place.filename)[0] in COLUMNAR else TarSource
        source = (
            CorpusSource(*own, place.size, context=context) if is_corpus else kind(*own, self.accepts, context=context)
        )
        self.add(place.folder, source)
        return source

    def add_listed(
        self, place: Located, entry: Entry, header: Header, cells: tuple[Any, ...], context: Context
    ) -> bool:
        """Add a row that names a corpus or a member. Returns True, and adds nothing, if it names a media file."""
        is_corpus = split_suffix(place.filename)[0] in self.accepts.corpora or not self.accepts.media
        if not (entry.member or is_corpus):
            return True
        source = self.taken[place.folder].get(place.filename)
        source = source or self.add_whole(place._replace(name=entry.name), not entry.member, context)
        if isinstance(source, BundleSource):
            source.context, source.listed = self._plain, source.listed or {}
            if source.listed.setdefault(entry.member, row := dict(zip(header, cells, strict=True))) is not row:
                self.skipped.append(InputError(f"{entry.name}/{entry.member}#2", "listed twice", "the first is taken"))
        return False

    def add(self, folder: Folder, source: Source) -> None:
        self.taken[folder][source.filename] = source
        self.current.append(source)

    def media(self, folder: Folder, filename: str, name: str, size: int) -> MediaSource:
        source = MediaSource(name, size, folder.location, filename, context=self._plain)
        if sidecars := self.pairs(folder).get(filename):
            source.sidecars = tuple([(sidecar, folder.size(sidecar) or 0) for sidecar in sidecars])
        return source

    def add_repeat(self, first: MediaSource, again: MediaSource) -> bool:
        """Add another row about the same file, unless it says the same as an earlier one."""
        _, rows = self._repeats.setdefault(id(first), (first, {_content(first): first}))
        return rows.setdefault(_content(again), again) is again

    def rows_about(self, first: MediaSource) -> Iterable[MediaSource]:
        return self._repeats[id(first)][1].values() if id(first) in self._repeats else (first,)

    def with_repeats(self, group: list[Source]) -> list[Source]:
        if not self._repeats:
            return group
        return [row for each in group for row in (self.rows_about(each) if isinstance(each, MediaSource) else (each,))]

    def finish(self, groups: list[list[Source]]) -> list[Source]:
        """All sources, sorted. If names clash, the earlier argument keeps its name, so adding one renames nothing."""
        sources = sorted(chain(*groups), key=attrgetter("name"))
        if any(first.name == second.name for first, second in pairwise(sources)):
            used: set[str] = set()
            for source in chain(*groups):
                if source.name in used:
                    source.name = distinct(source.name, source.folder + source.filename, used)
                used.add(source.name)
        if self.accepts.corpora or not self.accepts.media:
            sources = [part for s in sources for part in (self._parts(s) if isinstance(s, CorpusSource) else (s,))]
        for first, rows in self._repeats.values():
            inputs = _joined(rows.values()) if self.accepts.join_rows else list(rows.values())
            for number, again in enumerate(inputs[1:], 2):
                again.name, again.repeat = f"{first.name}#{number}", number
                sources.append(again)
        sources.sort(key=attrgetter("name"))
        return sources

    def _parts(self, source: CorpusSource) -> Sequence[Source]:
        suffix, compressed = split_suffix(source.name)
        count = max(1, round(source.size / PART_BYTES))
        is_lines = suffix in _LINES or suffix not in self.accepts.corpora
        if compressed and is_lines and self.accepts.by_part and source.size > PART_BYTES:
            return [
                CompressedSource(
                    source.name, source.size, source.folder, source.filename, self.accepts, context=source.context
                )
            ]
        if compressed or count == 1 or not self.accepts.by_part:
            return [source]
        if suffix == ".parquet":
            try:
                groups = row_groups(source.file)
            except InputError:  # the build reports it
                groups = 1
            return source.cut(max(1, min(count, groups)))
        if suffix in ARROW:  # a stream is entered in the middle by skipping, which is free only on disk
            return source.cut(count if source.folder.startswith("/") else 1)
        return source.cut(count if is_lines else 1)


def _joined(rows: Iterable[MediaSource]) -> list[MediaSource]:
    """The first row about each cut in each split, which takes the texts and labels of the others."""
    by_cut: dict[tuple[Cut | None, str], list[MediaSource]] = {}
    for row in rows:
        by_cut.setdefault((cut_of(row.columns), row.context.split), []).append(row)
    for group in by_cut.values():
        for role in ("text", "label"):
            cells = [row.columns.get(role) for row in group]
            if any(cell != cells[0] for cell in cells):
                values = Joined(value for cell in cells for value in (cell if isinstance(cell, list) else [cell]))
                group[0].header, group[0].cells = (*group[0].header, role), (*group[0].cells, values)
    return [group[0] for group in by_cut.values()]


def _content(source: MediaSource) -> str:
    return repr((source.columns, source.transcript, source.context.split))
