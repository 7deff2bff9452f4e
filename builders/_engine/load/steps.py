"""What a worker does to load a unit: list a source, load an input, pack a split."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._failures import InputError
from shardkit._format.hashing import stable_hash
from shardkit._storage import is_url
from shardkit._workers import flows
from shardkit.builders._engine.context import BuildContext
from shardkit.builders._engine.load.spool import Chunk, spool, unspool
from shardkit.builders._engine.plan.contents import read_contents, stamp_of
from shardkit.builders._engine.plan.sources import inputs_of
from shardkit.builders._engine.write.blocks import to_block
from shardkit.builders._faults import blame_input, blame_recipe
from shardkit.builders._features.batching import together
from shardkit.builders._features.revisions import pinned
from shardkit.builders._job import Job
from shardkit.builders._recipe import Piece, Row
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.compression import open_expanded
from shardkit.builders._sources.content import Content, content_of
from shardkit.builders._sources.files import File
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import CompressedSource, EmbeddedSource
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.other_cells import CellJob
from shardkit.builders._sources.sharing import sharing
from shardkit.builders._sources.splits import TRAIN
from shardkit.builders._store.tally import Tally

_CHUNK_BYTES = 4 << 20
_MAX_CHUNK_ITEMS = 4096
_CONTROL_INPUTS, _CONTROL_ROWS = 8, 100


@dataclass
class Spooled:
    """The result of loading one input, or of packing one split. `cells` locates its records' cells for the table."""

    chunks: list[Chunk]
    tally: Tally
    rows: int
    pieces: int
    warnings: Sequence[str] = ()
    cells: tuple[Chunk, ...] = ()

    @property
    def split(self) -> str:
        """That of all its rows and pieces, or "" if they have none or several."""
        splits = {chunk.split for chunk in self.chunks}
        return splits.pop() if len(splits) == 1 else ""


@dataclass
class Listed:
    """The result of listing a source: its inputs, its digest and stamp, and counts of the files that it skips."""

    items: list[Input | InputError]
    digest: str = ""
    stamp: str = ""
    tally: Tally = field(default_factory=Tally)
    cells: tuple[Chunk, ...] = ()
    contents: dict[str, Content] = field(default_factory=dict)  # by the name of a file
    is_removed: bool = False  # all its content was removed from the dataset


def list_source(_: BuildContext, argument: tuple[Path, Source]) -> Listed:
    folder, source = argument
    held = folder / f"held-{stable_hash(source.name):016x}"
    held.unlink(missing_ok=True)
    with watch_accesses():
        listed = Listed([], stamp=stamp_of(source))
        job = CellJob(source.name)
        with _fetched(source, held.with_suffix(".whole")) as local:
            if isinstance(local, CompressedSource):
                listed.items += _expanded_parts(local, held)
            else:
                listed.items += (_held(item, held) for item in inputs_of(local, job))
            members = [item.file for item in listed.items if isinstance(item, Input) and item._content is None]
            with suppress(InputError):  # loading reports it, if the recipe needs that file
                listed.digest, listed.contents = read_contents(local, listed.stamp, [f for f in members if f.in_tar])
    listed.tally.add(job)
    listed.cells = _spooled_cells(folder, job)
    return listed


@contextmanager
def _fetched(source: Source, path: Path) -> Iterator[Source]:
    """A remote table of media is read once for its digest and again by column, so it is copied first."""
    try:
        if isinstance(source, EmbeddedSource) and is_url(source.folder):
            with suppress(InputError):  # listing it reports that
                with source.file.open() as stream, open(path, "wb") as copy:
                    shutil.copyfileobj(stream, copy, _CHUNK_BYTES)
                source = replace(source, folder=f"{path.parent}/", filename=path.name)
        yield source
    finally:
        path.unlink(missing_ok=True)


def _spooled_cells(folder: Path, job: CellJob) -> tuple[Chunk, ...]:
    cells, job.cells = job.cells, {}
    return (spool(folder, cells, ""),) if cells else ()


def _held(item: Input | InputError, path: Path) -> Input | InputError:
    """Write an input that is in memory, as from a compressed tar or a table's cell, to disk for any worker to read."""
    try:
        if isinstance(item, InputError) or (data := item.file.data) is None:
            return item
    except InputError as error:
        return error
    file, *sidecars = (_on_disk(file, path) for file in (item.file, *item.sidecars))
    return replace(item, file=file, sidecars=tuple(sidecars), _content=content_of(data))


def _on_disk(file: File, path: Path) -> File:
    with open(path, "ab") as held:
        offset = held.tell()
        held.write(file.read(file.size))
    return File(file.name, str(path), file.size, offset, cut=file.cut)


def _expanded_parts(source: CompressedSource, path: Path) -> Sequence[Input | InputError]:
    """Decompress a corpus to disk, so that workers can read its parts. That is far quicker than tokenizing it."""
    try:
        with open_expanded(source.file) as stream, open(path, "wb") as held:
            shutil.copyfileobj(stream, held)
            size = held.tell()
    except InputError as error:
        return [error]
    return source.parts(File(source.name, str(path), size))


def load_together(context: BuildContext, argument: tuple[Path, list[Input], int]) -> list[Spooled | InputError]:
    """Load inputs in one call: a few at once, which share a model's batches, or the cuts of one recording, which is
    fetched and decoded once for all."""
    folder, items, at_once = argument
    outcomes: list[Spooled | InputError] = []

    def watch(some: list[Input], place: int) -> None:
        flows.now_reading(some[place].name, sum(map(context.timeouts.for_input, some)))

    with sharing(items[0].file) if items[0].file.cut else nullcontext():
        for start in range(0, len(items), at_once):
            some = items[start : start + at_once]
            works = [partial(load_input, context, (folder, item)) for item in some]
            watch(some, 0)
            outcomes += together(works, partial(watch, some)) if len(works) > 1 else [works[0]()]
    return outcomes


def load_input(context: BuildContext, argument: tuple[Path, Input]) -> Spooled | InputError:
    folder, item = argument
    job = context.job(item.name, item.split)
    recipe, sink = context.prepared.recipe, _Sink(context, folder, job, item)
    try:
        with watch_accesses(), pinned(context.prepared.revisions):
            return sink.take(recipe.load(item, job))
    except Exception as error:
        return blame_input(item.name, error)


def load_control(context: BuildContext, argument: tuple[Source | Input, set[str]]) -> bool | InputError:
    """Test the machine: True if the first rows of some input load. Inputs with the given names are skipped."""
    control, passed_over = argument
    items = [control] if isinstance(control, Input) else inputs_of(control)
    outcome: bool | InputError = False
    for item in islice((item for item in items if item.name not in passed_over), _CONTROL_INPUTS):
        try:
            if isinstance(item, InputError):
                raise item
            with watch_accesses(), pinned(context.prepared.revisions):
                list(islice(context.prepared.recipe.load(item, Job(item.name)), _CONTROL_ROWS))
            return True
        except Exception as error:
            outcome = blame_input(item.name, error)
    return outcome


def pack_split(context: BuildContext, argument: tuple[Path, str, str, list[Chunk]]) -> Spooled:
    folder, unit, split, chunks = argument
    job = context.job(f"{unit}#{split}", TRAIN)
    pieces = (piece for chunk in chunks for piece in unspool(folder, chunk))
    with blame_recipe(f"packing rows from {unit} and later inputs"), pinned(context.prepared.revisions):
        packed = _Sink(context, folder, job, split).take(context.prepared.recipe.pack(pieces, job))
        if packed.pieces:
            raise ShardkitError("pack() must give Rows, not Pieces")
    return packed


class _Sink:
    """Spools rows and pieces by split, in chunks of a few megabytes.

    `of` is the input that gives them, or the split that they are packed for.
    """

    def __init__(self, context: BuildContext, folder: Path, job: CellJob, of: Input | str) -> None:
        self._schema, self._folder, self._job, self._of = context.prepared.schema, folder, job, of
        self._spooled = Spooled([], Tally(), 0, 0)
        self._items: list[Any] = []

    def take(self, given: Iterable[Row | Piece]) -> Spooled:
        limit = 1
        for item in given:
            self._items.append(item)
            if len(self._items) >= limit:
                limit = max(1, min(8 * limit, limit * _CHUNK_BYTES // self._flush(), _MAX_CHUNK_ITEMS))
        self._flush()
        self._spooled.tally.add(self._job)
        self._spooled.warnings = self._job.warnings
        return self._spooled

    def _flush(self) -> int:
        """Returns the bytes spooled."""
        items, self._items = self._items, []
        rows = [item for item in items if isinstance(item, Row)]
        pieces = [item for item in items if isinstance(item, Piece)]
        if len(rows) + len(pieces) < len(items):
            raise ShardkitError("load() must give Rows or Pieces, and pack() Rows")
        spooled, first = self._spooled, len(self._spooled.chunks)
        for split, places in self._by_split(rows).items():
            block = to_block(self._schema, [rows[i] for i in places], self._job.name, np.add(places, spooled.rows))
            spooled.chunks.append(spool(self._folder, block, split, block.row_bytes(self._schema)))
        for split, places in self._by_split(pieces).items():
            spooled.chunks.append(spool(self._folder, [pieces[i].value for i in places], split))
        spooled.cells += _spooled_cells(self._folder, self._job)
        spooled.rows += len(rows)
        spooled.pieces += len(pieces)
        return sum(chunk.size for chunk in spooled.chunks[first:])

    def _by_split(self, items: Sequence[Row | Piece]) -> dict[str, list[int]]:
        of, job = self._of, self._job
        if isinstance(of, str) or not job.divides:
            return {of if isinstance(of, str) else of.split: list(range(len(items)))} if items else {}
        groups = [self._group(item, of) for item in items]
        splits = {group: job.split(group) for group in set(groups)}
        places: dict[str, list[int]] = {}
        for place, group in enumerate(groups):
            places.setdefault(splits[group], []).append(place)
        return places

    def _group(self, item: Row | Piece, of: Input) -> str:
        """What the user's columns say comes before the recipe's own groups."""
        if self._job._splits and isinstance(item, Row):
            record = f"{item.origin.get('source')}:{item.origin.get('position')}"
            if self._job.is_placed(record):
                return record
        return of.group_or(item.group)
