"""What every unit of a build is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shardkit._storage import Storage
from shardkit.builders._engine.request.request import Request
from shardkit.builders._prepared import PreparedRecipe
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.input import Input


@dataclass(frozen=True)
class Timeouts:
    """How many seconds an input may take. Unless the user chose: ten minutes, and one more for each megabyte."""

    chosen_s: float | None
    factor: float

    @classmethod
    def of(cls, chosen_s: float | None, settings: Mapping[str, Any]) -> Self:
        """A speech model on one core can take longer than the recording lasts."""
        return cls(chosen_s, 20 if settings.get("align") or settings.get("transcribe") else 1)

    def for_size(self, size: int) -> float:
        return self.chosen_s or self.factor * (600 + size * 60e-6)

    def for_input(self, item: Input) -> float:
        return self.for_size(item.file.size)

    def for_source(self, source: Source) -> float:
        """For listing it, which for a tar is a far larger job than one input."""
        return max(self.chosen_s or 0, 600 + source.size * 60e-6)


@dataclass
class BuildContext:
    """What every unit of a build shares. Without a `scratch` folder, each unit makes a temporary one.

    generation: part of each shard's name, which sets those of an append apart.
    controls: a few sources from all over the build, whose loading shows whether the machine works.
    """

    request: Request
    prepared: PreparedRecipe
    storage: Storage
    scratch: Path | None
    generation: int
    strict: bool
    timeouts: Timeouts
    controls: Sequence[Source]
    uses_gpus: bool = False  # where there are any
