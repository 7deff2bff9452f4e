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
    holdout_by: str | None = None,
    layout: str | None = None,
    columns: Mapping[str, str] | None = None,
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
    """Build a dataset from input files, and return a `Summary`. This is `shardkit build`, with its options as keywords.

    After an interruption, the same call finishes what is missing. A bad input is skipped and counted. An argument
    that is None takes its default or, with `append`, the dataset's own value.

    Args:
        inputs: one or more folders, files, patterns, input tables or tars.
        out: where the dataset goes: a new or empty folder, or an s3:// or gs:// address.
        recipe: a recipe's name, "my_module:MyRecipe" or a `Recipe` subclass. The default is "reserve".
        settings: the recipe's settings, by name. They override those in `config`.
        config: a TOML, JSON or YAML file of the recipe's settings.
        views: how many random draws, such as masks, to store for each row. The default is the recipe's.
        seed: the seed of the build's random draws. The default is 0.
        holdout: the share of the training inputs that goes to the validation split, such as 0.05. The default is none.
        holdout_by: a column, such as "patient". Inputs with the same value in it go to the same split.
        layout: how to read the inputs, such as "ucf101". By default the build recognises that.
        columns: which column has a role, as in {"text": "title"}. This is `--column`.
        compressor: lossless compression: "none", "lz4", "zstd" or "auto". The default, "auto", leaves what batches
            hold uncompressed.
        shard_size: about the largest shard before compression, in bytes or as text. The default is "256MB".
        unit_size: the input bytes in one unit, which is the work that is saved and resumed as a whole. The default
            is about 1 GB of media or 64 MB of text, and more with a larger `shard_size`.
        workers: the number of worker processes. The default is one for each core. With 0 the work is done in this
            process, so a debugger works, but a crash ends the build.
        executor: "local" for this machine, or "ray" for a Ray cluster.
        address: the address of the Ray cluster.
        part: "I/N" builds one of N parts, for N separate jobs. `shardkit finalize` then joins them.
        timeout: the seconds after which an input is given up. The default is 600, plus 60 for each megabyte,
            and 20 times that with the setting `align`, `transcribe` or `processor`.
        strict: stop at the first bad input.
        max_failed: fail if more inputs than this are bad. Give a count, such as 100, or a share, such as 0.01 or
            "100%". The default is half. The work is kept, so the same call with a higher limit only finishes it.
        append: add the new inputs to the dataset in `out`, as a new version.
        restart: discard an unfinished build in `out`, instead of finishing it.
        overwrite: replace a finished dataset in `out`.
        limit: use only this many inputs, the first by name, to try a recipe.
        compact: use the recipe's smallest encodings, except where `settings` chooses others.
        replace: with `append`, also rebuild the inputs that have changed.
        gpus: how many GPUs the workers share, or on Ray how many each task gets. It is for recipes that run a model.
        progress: show the progress in the terminal.
    """
    args = BuildArgs(
        recipe=recipe, settings=settings, config=config, views=views, seed=seed, holdout=holdout, compressor=compressor,
        shard_size=shard_size, unit_size=unit_size, limit=limit, workers=workers, executor=executor, address=address,
        part=part, timeout_s=timeout, strict=strict, max_failed=max_failed, append=append, restart=restart,
        overwrite=overwrite, compact=compact, replace=replace, gpus=gpus, progress=progress, holdout_by=holdout_by,
        layout=layout, columns=columns or (),
    )  # fmt: skip
    return run_build(as_specs(inputs), out, args)
