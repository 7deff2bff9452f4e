"""Runs the recipe's `prepare`, and makes the manifest that a build will add its shards to."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from shardkit._errors import MachineError, ShardkitError, UsageError
from shardkit._failures import InputError
from shardkit._format.manifest import Manifest
from shardkit._format.versions import asset_digests
from shardkit._libraries import libraries
from shardkit._terminal import first_few
from shardkit._workers import flows
from shardkit._workers.flows import Advance, Call, Executor, Flow
from shardkit.builders._engine.context import Timeouts
from shardkit.builders._engine.plan.contents import files_of, stamp_of
from shardkit.builders._engine.plan.sources import Planned, inputs_of
from shardkit.builders._engine.plan.splitting import Splitting
from shardkit.builders._engine.plan.state import FIRST
from shardkit.builders._engine.request.request import Request
from shardkit.builders._engine.results import UnitResult, failure_key, failure_line
from shardkit.builders._faults import blame_recipe
from shardkit.builders._features.revisions import pinned
from shardkit.builders._job import Job
from shardkit.builders._prepared import PreparedRecipe
from shardkit.builders._private_settings import public_assets
from shardkit.builders._recipe import Recipe
from shardkit.builders._registry import RecipeType, recipe_name
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.census import Limited
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import EmbeddedSource
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.sharing import sharing
from shardkit.builders._store.ledger import LedgerEntry
from shardkit.builders._store.tally import Tally

_LEAST_TIMEOUT_S = 60  # between two inputs, `prepare` may do work that is neither's
_MAX_LEFT_OUT = 10  # inputs, or one in a hundred if that is more
_Prepared = tuple[dict[str, Any], dict[str, bytes], Tally, dict[str, str], dict[str, str]]


@dataclass
class _Inputs(Limited):
    """The inputs as `prepare` sees them: without those that crashed it or hung it in an earlier try."""

    sources: Sequence[Source]
    timeouts: Timeouts
    unlimited: Sequence[Source]
    left_out: set[str] = field(default_factory=set)

    def __iter__(self) -> Iterator[Input]:
        try:
            for _, sources in groupby(self.sources, lambda source: (source.folder, source.filename)):
                yield from self._of_one_file(list(sources))
        finally:
            flows.now_reading(None, math.inf)

    def everything(self) -> Iterator[Input]:
        return iter(replace(self, sources=self.unlimited))

    def _of_one_file(self, sources: list[Source]) -> Iterator[Input]:
        with sharing(sources[0].file) if sources[-1].follows else nullcontext():
            for source in sources:
                for item in inputs_of(source):
                    if isinstance(item, Input) and item.name not in self.left_out:
                        # Asking for the size of a cell would read it.
                        size = source.size if isinstance(source, EmbeddedSource) else item.file.size
                        flows.now_reading(item.name, max(self.timeouts.for_size(size), _LEAST_TIMEOUT_S))
                        yield item


def _call_prepare(context: tuple[RecipeType, Request, Splitting], inputs: _Inputs) -> _Prepared:
    recipe, request, splitting = context
    job = Job("prepare", request.seed, request.holdout)
    job._moved = splitting.moved
    with blame_recipe("preparing"), watch_accesses() as accesses, pinned(request.revisions) as revisions:
        settings, assets = recipe.prepare(recipe.settings_type.from_values(request.settings), inputs, job)
        if not all(isinstance(data, bytes) for data in assets.values()):
            raise ShardkitError("prepare() must give its files as bytes")
        values = settings.to_values()
    read = []
    if accesses.opened:
        read = [s for s in inputs.sources if any(file.location in accesses.opened for file in files_of(s))]
    stamps = {source.name: stamp_of(source) for source in read}
    return values, public_assets(assets), Tally().add(job), stamps, revisions


def _prepare_flow(_: object, inputs: _Inputs, __: Advance) -> Flow[_Prepared]:
    while True:
        (result,) = yield [Call(_call_prepare, inputs, "preparing the recipe")]
        if not isinstance(result, InputError):
            settings, assets, tally, stamps, revisions = result
            tally.notes += first_few(
                sorted(inputs.left_out), "the recipe was prepared without inputs that crashed or hung"
            )
            return settings, assets, tally, stamps, revisions
        inputs.left_out.add(result.name)
        if len(inputs.left_out) > max(_MAX_LEFT_OUT, len(inputs.sources) // 100):
            raise MachineError(
                f"{len(inputs.left_out):,} inputs crashed or hung while the recipe was prepared, so the machine seems "
                f"to be at fault. The last was {result}. Check the machine's memory and mounts"
            )


def prepare(
    executor: Executor, recipe: RecipeType, request: Request, found: Planned, timeout_s: float | None
) -> tuple[PreparedRecipe, Tally, dict[str, str]]:
    """Run the recipe's `prepare` in a worker, since the media that it opens could crash it.

    Returns the prepared recipe, its counts and notes, and the stamps of the sources that it opened.
    """
    inputs = _Inputs(found.sources, Timeouts.of(timeout_s, request.settings), found.everything)
    context = recipe, request, found.splitting
    ((settings, assets, tally, stamps, revisions),) = executor.run(_prepare_flow, context, [inputs], flows.unwatched)
    prepared = PreparedRecipe(recipe, settings, assets, request.views, request.seed, request.compressor, revisions)
    return prepared, tally, stamps


def extend(stored: PreparedRecipe, request: Request, sources: Sequence[Source]) -> tuple[PreparedRecipe, Tally]:
    """Run the recipe's `extend` for an append. It opens no media, so it needs no worker."""
    job = Job("extend")
    extended = stored.extended(_Inputs(sources, Timeouts(None, 1), sources), request.settings, job)
    return extended, Tally() if extended is stored else Tally().add(job)


def unused_views_notes(prepared: PreparedRecipe, views: int | None) -> list[str]:
    """A note for the summary, if the user gave `--views` and the recipe stores no views."""
    if views is None or views <= prepared.schema.views:
        return []
    why = "makes fresh draws in every epoch" if prepared.schema.seed else "draws nothing at random with these settings"
    return [f"--views has no effect: {recipe_name(prepared.recipe_type)} {why}, so each row has one view"]


def empty_manifest(prepared: PreparedRecipe, request: Request, splitting: Splitting | None) -> Manifest:
    draws_by_shard = "view" in prepared.schema.levels and prepared.recipe_type.views is not Recipe.views
    return Manifest(
        prepared.schema,
        request.recipe,
        dict(prepared.settings),
        prepared.finish_settings(),
        request.seed,
        libraries(),
        asset_digests(prepared.assets),
        {
            "request": replace(request, revisions=dict(prepared.revisions)).to_json(),
            **({"splitting": splitting.to_json()} if splitting else {}),
            **({"draws_by_shard": True} if request.code and draws_by_shard else {}),
            **Tally().to_json(),
        },
    )


def extending_manifest(
    prepared: PreparedRecipe, extended: PreparedRecipe, request: Request, manifest: Manifest
) -> Manifest:
    if not prepared.agrees_with(manifest):
        raise UsageError("the recipe no longer has the dataset's fields or finish settings, so it cannot append")
    if extended is not prepared:
        manifest = replace(manifest, settings=dict(extended.settings), finish=extended.finish_settings())
    return replace(manifest, summary=manifest.summary | {"request": request.to_json()})


def first_result(tally: Tally, skipped: Sequence[InputError]) -> UnitResult:
    result = UnitResult(FIRST, [], tally)
    for error in skipped:
        tally.dropped[failure_key(error.reason)] += 1
        result.ledger.setdefault(error.name, LedgerEntry("", 0, "", [])).failures.append(error.reason)
    result.report = "".join(failure_line(error, "skipped") for error in skipped)
    return result
