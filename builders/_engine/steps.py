"""What a worker does for a build: list a source, load an input, pack a split, write a shard."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from shardkit._errors import InputError, ShardkitError
from shardkit._format.hashing import name_hash
from shardkit._format.shard import ShardInfo, write_columns
from shardkit.builders._engine.contents import digest_of, stamp_of
from shardkit.builders._engine.faults import blame_input, blame_recipe, own_files
from shardkit.builders._engine.output import Output
from shardkit.builders._engine.recipes import Blueprint
from shardkit.builders._engine.rows import Block, draw_views, sorted_columns, to_block
from shardkit.builders._engine.spool import Chunk, spool, unspool
from shardkit.builders._recipe import Job, Piece, Row
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.input import File, Input

_CHUNK_BYTES = 4 << 20
_MAX_CHUNK_ITEMS = 4096
_CONTROL_INPUTS, _CONTROL_ROWS = 8, 100


@dataclass(frozen=True)
class Patience:
    """How many seconds an input may take. Unless the user chose: ten minutes, and one more for each megabyte."""

    chosen_s: float | None
    factor: float

    @classmethod
    def of(cls, chosen_s: float | None, settings: Mapping[str, Any]) -> Self:
        """A speech model on one core can take longer than the recording lasts."""
        return cls(chosen_s, 20 if settings.get("align") or settings.get("transcribe") else 1)

    def with_size(self, size: int) -> float:
        return self.chosen_s or self.factor * (600 + size * 60e-6)

    def with_input(self, item: Input) -> float:
        return self.with_size(item.file.size)

    def with_source(self, source: Source) -> float:
        """For listing it, which for a tar is a far larger job than one input."""
        return max(self.chosen_s or 0, 600 + source.size * 60e-6)


@dataclass
class Context:
    """What every unit of a build shares. Without a `scratch` folder, each unit makes a temporary one.

    generation: part of each shard's name, which sets those of an append apart.
    controls: a few sources from all over the build, whose loading shows whether the machine works.
    """

    blueprint: Blueprint
    output: Output
    scratch: Path | None
    generation: int
    holdout: float
    shard_size: int
    strict: bool
    patience: Patience
    controls: Sequence[Source]


@dataclass
class Tally:
    """What jobs dropped, counted and noted."""

    dropped: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Tally | Job", with_notes: bool = True) -> Self:
        self.dropped.update(other.dropped)
        self.counts.update(other.counts)
        if with_notes:
            self.notes = list(dict.fromkeys([*self.notes, *map(str, other.notes)]))
        return self

    def to_json(self) -> dict[str, Any]:
        return {"dropped": dict(self.dropped), "counts": dict(self.counts), "notes": self.notes}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(Counter(data["dropped"]), Counter(data["counts"]), list(data["notes"]))


@dataclass
class Spooled:
    """What came of loading an input, or of packing."""

    chunks: list[Chunk]
    tally: Tally
    rows: int
    pieces: int


@dataclass
class Listed:
    """A source's inputs, with its digest and stamp."""

    items: list[Input | InputError]
    digest: str = ""
    stamp: str = ""


def inputs_of(source: Source) -> Iterator[Input | InputError]:
    try:
        yield from source.inputs()
    except Exception as error:
        yield blame_input(source.name, error)


def list_source(_: Context, argument: tuple[Path, Source]) -> Listed:
    folder, source = argument
    held = folder / f"held-{name_hash(source.name):016x}"
    held.unlink(missing_ok=True)
    with watch_accesses():
        listed = Listed([], stamp=stamp_of(source))
        with suppress(InputError):  # loading reports it, if the recipe needs that file
            listed.digest = digest_of(source, listed.stamp)
        for item in inputs_of(source):
            if isinstance(item, Input) and item.file.data is not None:
                sidecars = tuple(_on_disk(file, held) for file in item.sidecars)
                item = replace(item, file=_on_disk(item.file, held), sidecars=sidecars)
            listed.items.append(item)
    return listed


def _on_disk(file: File, path: Path) -> File:
    """The members of a compressed tar go to disk, where they take no memory and every worker can reach them."""
    with open(path, "ab") as held:
        offset = held.tell()
        held.write(file.read(file.size))
    return File(file.name, str(path), file.size, offset)


def load_input(context: Context, argument: tuple[Path, Input]) -> Spooled | InputError:
    folder, item = argument
    job = Job(item.name, context.blueprint.seed, context.holdout)
    group = item.name if item.part else item.file.name  # a manifest's rows about one file stay together
    recipe, sink = context.blueprint.recipe, _Sink(context, folder, job, group=group)
    try:
        with watch_accesses():
            return sink.take(recipe.load(item, job))
    except Exception as error:
        return blame_input(item.name, error)


def load_control(context: Context, argument: tuple[Source | Input, set[str]]) -> bool | InputError:
    """True if the start of some input loads. Those with the given names are passed over."""
    control, passed_over = argument
    items = [control] if isinstance(control, Input) else inputs_of(control)
    outcome: bool | InputError = False
    for item in islice((item for item in items if item.name not in passed_over), _CONTROL_INPUTS):
        try:
            if isinstance(item, InputError):
                raise item
            with watch_accesses():
                list(islice(context.blueprint.recipe.load(item, Job(item.name)), _CONTROL_ROWS))
            return True
        except Exception as error:
            outcome = blame_input(item.name, error)
    return outcome


def pack_split(context: Context, argument: tuple[Path, str, str, list[Chunk]]) -> Spooled:
    folder, unit, split, chunks = argument
    job = Job(f"{unit}#{split}", context.blueprint.seed, context.holdout)
    pieces = (piece for chunk in chunks for piece in unspool(folder, chunk))
    with blame_recipe(f"packing the inputs from {unit} on"):
        packed = _Sink(context, folder, job, split).take(context.blueprint.recipe.pack(pieces, job))
        if packed.pieces:
            raise ShardkitError("pack() must give Rows, not Pieces")
    return packed


def write_shard(context: Context, argument: tuple[Path, str, list[tuple[Chunk, slice]]]) -> ShardInfo:
    folder, name, slices = argument
    schema, split = context.blueprint.schema, slices[0][0].split
    blocks: list[tuple[Block, slice]] = [(unspool(folder, chunk), chosen) for chunk, chosen in slices]
    columns = sorted_columns(schema, blocks)
    rows = sum(chosen.stop - chosen.start for _, chosen in slices)
    with context.output.new_shard(name, folder) as target, blame_recipe("drawing views"):
        views = draw_views(context.blueprint, columns)
        with own_files():
            return write_columns(target, split, schema, rows, columns, views)


class _Sink:
    """Spools rows and pieces by split, in chunks of a few megabytes.

    Without a `split`, each goes by its own group or else by `group`.
    """

    def __init__(self, context: Context, folder: Path, job: Job, split: str | None = None, group: str = "") -> None:
        self._schema, self._folder, self._job, self._group = context.blueprint.schema, folder, job, group
        self._split = split or (None if context.holdout else "train")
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
        spooled.rows += len(rows)
        spooled.pieces += len(pieces)
        return sum(chunk.size for chunk in spooled.chunks[first:])

    def _by_split(self, items: Sequence[Row | Piece]) -> dict[str, list[int]]:
        if self._split and items:
            return {self._split: list(range(len(items)))}
        splits = {group: self._job.split(group or self._group) for group in {item.group for item in items}}
        places: dict[str, list[int]] = {}
        for place, item in enumerate(items):
            places.setdefault(splits[item.group], []).append(place)
        return places
