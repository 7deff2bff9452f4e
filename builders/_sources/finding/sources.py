"""What a plan holds for each file. There may be millions, so they share what they can and derive the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from shardkit._errors import InputError
from shardkit._format.hashing import stable_hash
from shardkit.builders._job import Job
from shardkit.builders._sources.cuts import cut_columns, cut_of
from shardkit.builders._sources.finding.embedded import embedded_inputs, media_column
from shardkit.builders._sources.finding.names import clean, suffix_of
from shardkit.builders._sources.finding.tars import tar_inputs
from shardkit.builders._sources.input import TRANSCRIPT_SUFFIXES, Accepts, File, Input

PART_BYTES = 4_000_000


@dataclass(slots=True)
class Source:
    """One file, or one part of a corpus. Its location is `folder` followed by `filename`."""

    name: str
    size: int
    folder: str
    filename: str

    @property
    def fingerprint(self) -> str:
        """A hash of its name, size, sidecars and cells. Moving or touching the file does not change it."""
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
        return dict(zip(self.header, self.cells, strict=True))

    def described(self, header: tuple[str, ...], cells: tuple[Any, ...], transcript: File | None) -> Self:
        """Take the cells of a row. Where two tables have the same column, the first one's counts."""
        self.header, self.cells, self.transcript = header + self.header, cells + self.cells, transcript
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
        yield Input(self.name, file, tuple(sidecars), columns)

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
            CorpusSource(
                f"{self.name}#{i:06d}", edges[i + 1] - edges[i], self.folder, self.filename, self.size, (i, count)
            )
            for i in range(count)
        ]

    def inputs(self, job: Job | None = None) -> Iterator[Input]:
        name = self.name.rpartition("#")[0] if self.part[1] > 1 else self.name
        yield Input(self.name, File(name, self.folder + self.filename, self.file_size), part=self.part)

    def _details(self) -> Iterable[object]:
        return self.file_size, self.part


@dataclass(slots=True)
class BundleSource(Source):
    """A file whose inputs, its members, are known only once it is read.

    only: if given, the names of the members to build. The others are in the dataset already, or `later`.
    later: the names of those that --limit leaves for an append.
    """

    accepts: Accepts
    only: frozenset[str] | None = None
    later: frozenset[str] = frozenset()

    def inputs(self, job: Job | None = None) -> Iterator[Input | InputError]:
        return (item for item in self._members(job) if self.wants(item.name))

    def wants(self, name: str) -> bool:
        return self.only is None or name in self.only or name == self.name

    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        raise NotImplementedError


@dataclass(slots=True)
class TarSource(BundleSource):
    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        return tar_inputs(self.file, self.accepts, job)


@dataclass(slots=True)
class EmbeddedSource(BundleSource):
    """A Parquet or Arrow file with media in its cells."""

    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        if column := media_column(self.file, self.accepts):
            yield from embedded_inputs(self.file, column, self.accepts)


@dataclass(slots=True)
class CompressedSource(BundleSource):
    """A large compressed corpus. `prepare` streams it as one input, and a build expands it and then cuts it."""

    def _members(self, job: Job | None) -> Iterator[Input | InputError]:
        yield Input(self.name, self.file, part=(0, 1))

    def parts(self, expanded: File) -> list[Input]:
        count = max(1, round(expanded.size / PART_BYTES))
        parts = (Input(f"{self.name}#{index:06d}", expanded, part=(index, count)) for index in range(count))
        return [part for part in parts if self.wants(part.name)]

    def _details(self) -> Iterable[object]:
        return self.size, (0, 1)  # as a CorpusSource's, which older datasets hold
