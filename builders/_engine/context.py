"""What every unit of a build is given."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shardkit._storage import Storage
from shardkit.builders._engine.plan.splitting import Splitting
from shardkit.builders._engine.request.request import Request
from shardkit.builders._prepared import PreparedRecipe
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.other_cells import CellJob


@dataclass(frozen=True)
class Timeouts:
    """How many seconds an input may take. Unless the user chose: ten minutes, and one more for each megabyte."""

    chosen_s: float | None
    factor: float

    @classmethod
    def of(cls, chosen_s: float | None, settings: Mapping[str, Any]) -> Self:
        """Allows more time if a speech model runs, which can be slower than real time, or if records name pictures."""
        return cls(chosen_s, 20 if any(map(settings.get, ("align", "transcribe", "processor"))) else 1)

    def for_size(self, size: int) -> float:
        return self.chosen_s or self.factor * (600 + size * 60e-6)

    def for_input(self, item: Input) -> float:
        return self.for_size(item.file.size)

    def for_source(self, source: Source) -> float:
        """The limit for listing a source's inputs. For a tar, that can take far longer than loading one."""
        return max(self.chosen_s or 0, 600 + source.size * 60e-6)


@dataclass
class BuildContext:
    """What every unit of a build shares. Without a `scratch` folder, each unit makes a temporary one.

    generation: a number in each shard's name. Each append takes a higher one, so names never clash.
    controls: a few sources from all over the build, which are loaded to test the machine. See load/suspects.py.
    removed: the hashes of the content that was removed from the dataset.
    """

    request: Request
    prepared: PreparedRecipe
    storage: Storage
    scratch: Path | None
    generation: int
    strict: bool
    timeouts: Timeouts
    controls: Sequence[Source]
    splitting: Splitting
    removed: Set[str]
    uses_gpus: bool = False  # if the machine has any

    def job(self, name: str, split: str) -> CellJob:
        job = CellJob(name, self.prepared.seed, self.request.holdout)
        job._moved, job._published = self.splitting.moved, split
        return job
