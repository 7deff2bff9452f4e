"""`build`, the Python form of `shardkit build`."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardkit.builders._engine.build import run_build
from shardkit.builders._engine.commit.summary import Summary
from shardkit.builders._engine.request.args import BuildArgs, PathLike
from shardkit.builders._registry import RecipeType
from shardkit.builders._sources.finding.search import as_specs


def build(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    recipe: str | RecipeType | None = None,
    settings: Mapping[str, Any] | None = None,
    config: PathLike | None = None,
    views: int | None = None,
    seed: int | None = None,
    holdout: float | None = None,
    compressor: str | None = None,
    shard_size: int | str | None = None,
    unit_size: int | str | None = None,
    workers: int | None = None,
    executor: str = "local",
    address: str | None = None,
    part: str | None = None,
    timeout: float | None = None,
    strict: bool = False,
    max_failed: int | float | str | None = None,
    append: bool = False,
    restart: bool = False,
    overwrite: bool = False,
    limit: int | None = None,
    compact: bool = False,
    replace: bool = False,
    gpus: int | None = None,
    progress: bool = False,
) -> Summary:
    """Build a dataset, or finish one that was interrupted. The keywords are the options of `shardkit build`.

    recipe: a name, "module:Class" or a class. settings: override those in the file `config`.
    workers: processes, by default one a core. With 0 the work is done in this process, without isolation.
    max_failed: a count of inputs, or a fraction of them. If more cannot be used, the build stops.
    overwrite: replace a finished dataset in `out`. limit: build from only this many inputs, the first by name.
    compact: use the recipe's smallest encodings, where `settings` name no others.
    replace: with `append`, rebuild the inputs that have changed. gpus: how many the workers share; on Ray, in a task.

    What is left as None takes its default ("reserve", seed 0, no holdout, "auto", "256MB") or, with `append`, the
    dataset's own value.
    """
    args = BuildArgs(
        recipe=recipe, settings=settings, config=config, views=views, seed=seed, holdout=holdout, compressor=compressor,
        shard_size=shard_size, unit_size=unit_size, limit=limit, workers=workers, executor=executor, address=address,
        part=part, timeout_s=timeout, strict=strict, max_failed=max_failed, append=append, restart=restart,
        overwrite=overwrite, compact=compact, replace=replace, gpus=gpus, progress=progress,
    )  # fmt: skip
    return run_build(as_specs(inputs), out, args)
