"""What a plan holds for each file. There may be millions, so they share what they can and derive the rest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardkit._errors import InputError
from shardkit._format.hashing import stable_hash
from shardkit.builders._sources.finding.names import clean
from shardkit.builders._sources.finding.tars import tar_inputs
from shardkit.builders._sources.input import Accepts, File, Input


@dataclass(slots=True)
class Source:
    """One file, or one part of a corpus. Its location is `folder` followed by `filename`."""

    name: str
    size: int
    folder: str
    filename: str

    @property
    def fingerprint(self) -> str:
        """Changes with the names, sizes or cells of all that belongs to it, and not when it is moved or touched."""
        return f"{stable_hash(self.name, self.size, *self._details()):016x}"

    def inputs(self) -> Iterator[Input | InputError]:
        raise NotImplementedError

    def _details(self) -> Iterable[object]:
        return ()


@dataclass(slots=True)
class MediaSource(Source):
    """sidecars: (file name, size) of those in its folder. transcript: the one that an input table names.
    repeat: which of an input table's rows about this file it is, from 1."""

    sidecars: tuple[tuple[str, int], ...] = ()
    header: tuple[str, ...] = ()
    cells: tuple[Any, ...] = ()
    transcript: File | None = None
    repeat: int = 1

    def inputs(self) -> Iterator[Input]:
        name = self.name.removesuffix(f"#{self.repeat}") if self.repeat > 1 else self.name
        prefix = name[: name.rfind("/") + 1]
        sidecars = [File(prefix + clean(filename), self.folder + filename, size) for filename, size in self.sidecars]
        if self.transcript:
            sidecars.insert(0, self.transcript)
        columns = dict(zip(self.header, self.cells, strict=True))
        yield Input(self.name, File(name, self.folder + self.filename, self.size), tuple(sidecars), columns)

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

    def inputs(self) -> Iterator[Input]:
        name = self.name.rpartition("#")[0] if self.part[1] > 1 else self.name
        yield Input(self.name, File(name, self.folder + self.filename, self.file_size), part=self.part)

    def _details(self) -> Iterable[object]:
        return self.file_size, self.part


@dataclass(slots=True)
class TarSource(Source):
    """only: if given, the names of the members to build. The others are in the dataset already, or `later`.
    later: the names of those that --limit leaves for an append.
    """

    accepts: Accepts
    only: frozenset[str] | None = None
    later: frozenset[str] = frozenset()

    def inputs(self) -> Iterator[Input | InputError]:
        items = tar_inputs(File(self.name, self.folder + self.filename, self.size), self.accepts)
        return (item for item in items if self.only is None or item.name in self.only or item.name == self.name)
