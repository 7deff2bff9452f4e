"""The interface between a recipe and the build. Ours and users' recipes use the same one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from shardkit._format.fields import Array, Field, Seed, Window
from shardkit._format.hashing import U64
from shardkit.builders._job import Job
from shardkit.builders._settings import Settings
from shardkit.builders._sources.input import Accepts, Input

S = TypeVar("S", bound=Settings)


@dataclass(slots=True)
class Row:
    """One stored example.

    values: an array for each row field and basis field.
    origin: JSON data that `Dataset.describe` returns: the source, times and strings.
    group: names what `--holdout` keeps together, if that is not the whole input.
    """

    values: Mapping[str, Any]
    origin: Mapping[str, Any] = field(default_factory=dict)
    group: str | None = None


@dataclass(slots=True)
class Piece:
    """Picklable material that `Recipe.pack` turns into rows, such as a document. `group` is as for a Row."""

    value: Any
    group: str | None = None


class Recipe(Generic[S]):
    """Turns inputs into rows, and rows into views. It knows nothing of processes, shards on disk or Zarr.

    A build calls `prepare` once. Each worker then makes the recipe from the result, calls `load` on each input, `pack`
    on each split of each unit, and `views` on each shard. All randomness must come from the generators and seeds given.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    accepts: ClassVar[Accepts]
    default_views: ClassVar[int] = 10  # a recipe without view fields has one view, whatever this says
    compact_settings: ClassVar[Mapping[str, Any]] = {}  # what `--compact` sets, for smaller rows

    def __init__(self, settings: S, assets: Mapping[str, bytes]) -> None:
        """Keep this cheap, and load models on first use: `verify` and `views` make recipes too."""
        self.settings = settings
        self.assets = assets

    @classmethod
    def prepare(cls, settings: S, inputs: Iterable[Input], job: Job) -> tuple[S, dict[str, bytes]]:
        """Fix what all rows share: the settings, with any that the inputs decide, and files to keep in the dataset,
        such as "tokenizer.json". `inputs` can be iterated more than once."""
        return settings, {}

    @property
    def inputs_at_once(self) -> int:
        """How many inputs a worker with a GPU loads in turns, so that their calls of `models.batched` share batches."""
        return 1

    def fields(self) -> Sequence[Field | Window | Seed]:
        raise NotImplementedError(f"{type(self).__name__} must define fields()")

    def load(self, item: Input, job: Job) -> Iterable[Row | Piece]:
        """Read one input. Raising a ShardkitError discards all that it gave, and the build goes on."""
        raise NotImplementedError(f"{type(self).__name__} must define load()")

    def pack(self, pieces: Iterator[Any], job: Job) -> Iterable[Row]:
        """Make rows from the values of a unit's pieces, which come in input order and all belong to one split."""
        raise NotImplementedError(f"{type(self).__name__}.load() gave a Piece, so it must define pack()")

    def view(self, row: Row, rng: np.random.Generator) -> Mapping[str, Any]:
        """Draw one view: an array for each view field. `row.values` already has the declared types."""
        raise NotImplementedError(f"{type(self).__name__} declares view fields, so it must define view()")

    def views(self, rows: Sequence[Row], seeds: U64) -> Mapping[str, Any]:
        """Draw all the views of a shard, given a seed for each, shaped [rows, views].

        Returns, for each view field, values indexed [row][view]. Override this to draw many views at once, or to
        point at other rows.
        """
        drawn = [
            [self.view(row, np.random.default_rng(seed)) for seed in row_seeds]
            for row, row_seeds in zip(rows, seeds.tolist(), strict=True)
        ]
        return {key: [[view[key] for view in views] for views in drawn] for key in drawn[0][0]}

    def finish_settings(self) -> Mapping[str, Any]:
        """JSON data that the reader hands to `finish`. Datasets mix only if theirs are equal."""
        return {}

    def finish_kinds(self) -> Mapping[str, str | Mapping[str, Any]]:
        """For `shardkit preview`: what the keys of a finished example are, each as in `Field(kind=...)`.

        A nested key is "outer/inner". Keys that an example lacks are passed over, and those left out are guessed.
        """
        return {}

    def check(self, stored: Mapping[str, Array]) -> Iterable[tuple[str, str, Array]]:
        """The invariants that `verify` checks on each stored batch: yields (field, fault, a bool for each row that
        is True where the row has the fault)."""
        return ()

    def survey(self, item: Input) -> tuple[float, str]:
        """For `--dry-run`, cheaply: about how many rows an input gives, and what it would be paired with.

        Raises the ShardkitError that `load` would, where that is quick to know.
        """
        return 1.0, ", ".join(sidecar.name for sidecar in item.sidecars)

    def advise(self, dropped: Mapping[str, int]) -> str:
        """What to set when a build gives no row, given the counts of what was dropped."""
        return ""
