"""The options of a build, as the user gave them. The command line and `build()` both hand the engine one BuildArgs."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from shardkit._errors import UsageError
from shardkit._format.schema import COMPRESSORS, MAX_VIEWS
from shardkit._workers.executors import make_executor
from shardkit._workers.flows import Executor
from shardkit.builders._engine.request.failure_limit import FailureLimit
from shardkit.builders._registry import RecipeType
from shardkit.builders._sources.columns import parse_chosen
from shardkit.builders._store.stage import parse_part

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class BuildArgs:
    """`shardkit build --help` explains each. None stands for the default or, in an append, for the dataset's value."""

    # These decide the dataset's bytes. A Request records their final values.
    recipe: str | RecipeType | None = None
    settings: Mapping[str, Any] | None = None
    assignments: Sequence[str] = ()  # further settings, as KEY=VALUE
    config: PathLike | None = None
    compact: bool = False  # the recipe's `compact_settings`, which win over `config` and lose to the other settings
    views: int | None = None
    seed: int | None = None
    holdout: float | None = None
    holdout_by: str | None = None
    layout: str | None = None
    columns: Mapping[str, str] | Sequence[str] = ()  # by role, or as ROLE=COLUMN
    compressor: str | None = None
    shard_size: int | str | None = None
    unit_size: int | str | None = None
    limit: int | None = None
    # These only change how the build runs.
    workers: int | None = None
    gpus: int | None = None
    executor: str = "local"
    address: str | None = None
    part: str | None = None
    timeout_s: float | None = None
    strict: bool = False
    max_failed: int | float | str | None = None
    append: bool = False
    replace: bool = False
    restart: bool = False
    overwrite: bool = False
    progress: bool = False

    def __post_init__(self) -> None:
        if self.views is not None and not (type(self.views) is int and 1 <= self.views <= MAX_VIEWS):
            raise UsageError(f"views is {self.views!r}; use 1 to {MAX_VIEWS}")
        if self.seed is not None and not (type(self.seed) is int and 0 <= self.seed < 2**63):
            raise UsageError(f"seed is {self.seed!r}; use a whole number from 0 to 2**63 - 1")
        if self.holdout is not None and not (isinstance(self.holdout, int | float) and 0 <= self.holdout < 1):
            raise UsageError(f"holdout is {self.holdout!r}; use a fraction from 0 up to 1, such as 0.05")
        parse_chosen(self.columns)
        if self.compressor not in (None, *COMPRESSORS):
            raise UsageError(f"compressor is {self.compressor!r}; use one of {', '.join(COMPRESSORS)}")
        if not isinstance(self.settings, Mapping | None):
            raise UsageError(f"settings must be a dict, not {type(self.settings).__name__}")
        if self.limit is not None and not (type(self.limit) is int and 1 <= self.limit < 2**63):
            raise UsageError(f"limit is {self.limit!r}; give a number of inputs, from 1")
        if self.timeout_s is not None and not (isinstance(self.timeout_s, int | float) and self.timeout_s > 0):
            raise UsageError(f"timeout is {self.timeout_s!r}; give a positive number of seconds")
        FailureLimit.parse(self.max_failed)
        if self.share and self.restart:
            raise UsageError(
                "--restart cannot be used with --part. To start again, delete the output folder or, if the "
                "unfinished build is an append, only its .build folder"
            )
        if self.overwrite and self.share:
            raise UsageError("--overwrite cannot be used with --part; leave it out, and choose a new folder")
        if self.replace and not self.append:
            raise UsageError("--replace rebuilds the changed inputs of an append; add --append")
        if self.replace and self.limit:
            raise UsageError("--limit could rebuild half of a changed file; leave it out of a --replace")
        if self.overwrite and self.append:
            raise UsageError("--overwrite replaces a dataset and --append adds to it; give one of them")

    @property
    def share(self) -> tuple[int, int] | None:
        return parse_part(self.part)

    def start_workers(self, warm: int = 0) -> closing[Executor]:
        return closing(make_executor(self.executor, self.workers, self.address, warm, self.gpus))
