"""What a plan holds for each file. There may be millions, so they share what they can and derive the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

from shardkit._failures import InputError
from shardkit._format.hashing import stable_hash
from shardkit.builders._job import Job
from shardkit.builders._sources.corpus import record_splits
from shardkit.builders._sources.cuts import cut_columns, cut_of
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES, Accepts, File
from shardkit.builders._sources.finding.embedded import embedded_inputs, media_column
from shardkit.builders._sources.finding.names import clean, suffix_of
from shardkit.builders._sources.finding.tars import tar_inputs, tar_splits
from shardkit.builders._sources.input import Context, Input
from shardkit.builders._sources.splits import TRAIN, stated_split

PART_BYTES = 4_000_000
_NO_CONTEXT = Context()


@dataclass(slots=True)
class Source:
    """One file, or one part of a corpus. Its location is `folder` followed by `filename`."""

    name: str
    size: int
    folder: str
    filename: str
    context: Context = field(default=_NO_CONTEXT, kw_only=True)

    @property
    def fingerprint(self) -> str:
        """A hash of its name, size, sidecars, cells and split. Moving or touching the file does not change it."""
        if self.context.split and (split := self.context.reading.split(self.context.split)) != TRAIN:
            return f"{stable_hash(self.name, self.size, *self._details(), split):016x}"
        return f"{stable_hash(self.name, self.size, *self._details()):016x}"

    @property
    def file(self) -> File:
        return File(self.name, self.folder + self.filename, self.size)

    @property
    def follows(self) -> bool:
        """Whether it is a further cut of a recording, which is read once for all of them."""
        return False

    @property
    def weight(self) -> int:
        """The bytes that it adds to a unit."""
        return 0 if self.follows else self.size

    def inputs(self, job: Job | None = None) -> Iterator[Input | InputError]:
        """`job` counts the files inside it that the recipe does not read."""
        raise NotImplementedError

    def splits(self) -> Iterable[str]:
        """The splits that its inputs or records are named after, or "". It reads only as far as it is iterated."""
        return (self.context.split,)

    def _details(self) -> Iterable[object]:
        return ()


@dataclass(slots=True)
class MediaSource(Source):
    """A media file, with its row of an input table if it has one.

    sidecars: (file name, size) of each sidecar in its folder.
    transcript: the file that an input table names as its transcript.
    repeat: which of an input table's rows about this file it is, from 1.
    """

    sidecars: tuple[tuple[str, int], ...] = ()
    header: tuple[str, ...] = ()
    cells: tuple[Any, ...] = ()
    transcript: File | None = None
    repeat: int = 1

    @property
    def follows(self) -> bool:
        return self.repeat > 1 and bool(cut_columns(self.header))

    @property
    def columns(self) -> dict[str, Any]:
        return dict(chain(self.context.derived, zip(self.header, self.cells, strict=True)))

    def described(
        self, header: tuple[str, ...], cells: tuple[Any, ...], transcript: File | None, context: Context
    ) -> Self:
        """Take the cells of a row. Where two tables have the same column, the first one's counts."""
        self.header, self.cells, self.transcript = header + self.header, cells + self.cells, transcript
        if context.split or context.classes or context.derived:
            self.context = context
        if transcript:
            self.sidecars = tuple(
                (name, size)
                for name, size in self.sidecars
                if suffix_of(name) not in TRANSCRIPT_SUFFIXES or name.lower().endswith(".info.json")
            )
        return self

    def inputs(self, job: Job | None = None) -> Iterator[Input]:
        name = self.name.removesuffix(f"#{self.repeat}") if self.repeat > 1 else self.name
        prefix = name[: name.rfind("/") + 1]
        sidecars = [File(prefix + clean(filename), self.folder + filename, size) for filename, size in self.sidecars]
        if self.transcript:
            sidecars.insert(0, self.transcript)
        columns = self.columns
        file = File(name, self.folder + self.filename, self.size, cut=cut_of(columns))
        yield Input(self.name, file, tuple(sidecars), columns, None, self.context)

    def _details(self) -> Iterable[object]:
        details: list[object] = [*self.header]
        for filename, size in self.sidecars:
            details += clean(filename), size
        for cell in (*self.cells, self.transcript):
            details.append((cell.name, cell.size) if isinstance(cell, File) else cell)
        return details


@dataclass(slots=True)
class CorpusSource(Source):
    """`size` is this part's share of `file_size`."""

    file_size: int
    part: tuple[int, int] = (0, 1)

    def cut(self, count: int) -> list["CorpusSource"]:
        if count == 1:
            return [self]
        edges = [index * self.size // count for index in range(count + 1)]
        return [
            replace(self, name=f"{self.name}#{i:06d}", size=edges[i + 1] - edges[i], part=(i, count))
            for i in range(count)
        ]

    def inputs(self, job: Job | None = None) -> Iterator[Input]:
        name = self.name.rpartition("#")[0] if self.part[1] > 1 else self.name
        yield Input(self.name, File(name, self.folder + self.filename, self.file_size), (), {}, self.part, self.context)

    def splits(self) -> Iterable[str]:
        return chain.from_iterable(map(record_splits, self.inputs()))

    def _details(self) -> Iterable[object]:
        return self.file_size, self.part


@dataclass(slots=True)
class BundleSource(Source):
    """A file whose inputs, its members, are known only once it is read.

    only: if given, the names of the members to build. The others are in the dataset already, or `later`.
    later: the names of those that --limit leaves for an append.
    listed: if an input table chose among its members, their cells, by their names inside it.
    """

    accepts: Accepts
    only: frozenset[str] | None = None
    later: frozenset[str] = frozenset()
    listed: dict[str, dict[str, Any]] | None = None

    def inputs(self, job: Job | None = None) -> Iterator[Input | InputError]:
        members = self._members(job) if self.listed is None else self._listed_members(self.listed, job)
        return (item for item in members if self.wants(item.name))

    def _listed_members(self, listed: dict[str, dict[str, Any]], job: Job | None) -> Iterator[Input | InputError]:
        waiting = {f"{self.name}/{member}": cells for member, cells in listed.items()}
        for item in self._members(job):
            cells = waiting.pop(item.name, None)
            if isinstance(item, InputError):
                yield from [item] if cells is not None or item.name == self.name else ()
            elif cells is not None:
                columns = cells | {key: cell for key, cell in item.columns.items() if key not in cells}
                file = item.file if cut_of(columns) == item.file.cut else item.file.cut_by(columns)
                context = replace(item._context, split=stated_split(cells, item.name))
                yield replace(item, file=file, columns=columns, _context=context)
        yield from (InputError(name, "not found", "an input table names it") for name in waiting)

    def splits(self) -> Iterable[str]:
        return (item._context.split for item in self.inputs() if isinstance(item, Input))

    def _details(self) -> Iterable[object]:
        return () if self.listed is None else self.listed.items()

    def wants(self, name: str) -> bool:
        return self.only is None or name in self.only or name == self.name

    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        raise NotImplementedError


@dataclass(slots=True)
class TarSource(BundleSource):
    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        return tar_inputs(self.file, self.accepts, job, self.context)

    def splits(self) -> Iterable[str]:
        return BundleSource.splits(self) if self.listed else tar_splits(self.file, self.accepts, self.context)


@dataclass(slots=True)
class EmbeddedSource(BundleSource):
    """A Parquet or Arrow file with media in its cells."""

    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        if column := media_column(self.file, self.accepts, self.context.reading.columns):
            yield from embedded_inputs(self.file, column, self.accepts, self.context)


@dataclass(slots=True)
class CompressedSource(BundleSource):
    """A large compressed corpus. `prepare` streams it as one input, and a build expands it and then cuts it."""

    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        yield Input(self.name, self.file, (), {}, (0, 1), self.context)

    def splits(self) -> Iterable[str]:
        return record_splits(Input(self.name, self.file, (), {}, (0, 1), self.context))

    def parts(self, expanded: File) -> list[Input]:
        count = max(1, round(expanded.size / PART_BYTES))
        whole = Input(self.name, expanded, _context=self.context, _location=self.file.location)
        parts = (replace(whole, name=f"{self.name}#{i:06d}", part=(i, count)) for i in range(count))
        return [part for part in parts if self.wants(part.name)]

    def _details(self) -> Iterable[object]:
        return self.size, (0, 1)  # as a CorpusSource's, which older datasets hold
