"""`--dry-run`: what a build would pair and skip, and about how large it would be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shardkit._failures import FailedError, InputError
from shardkit._progress import Progress
from shardkit._storage import open_storage
from shardkit._workers import flows
from shardkit._workers.flows import Advance, Call, Executor, Flow
from shardkit.builders._engine.build import check_target
from shardkit.builders._engine.context import Timeouts
from shardkit.builders._engine.plan.changes import plan_append
from shardkit.builders._engine.plan.prepare import extend, prepare, unused_views_notes
from shardkit.builders._engine.plan.sources import find_sources, inputs_of
from shardkit.builders._engine.plan.units import Unit, cut_units
from shardkit.builders._engine.request.args import BuildArgs, PathLike
from shardkit.builders._engine.request.failure_limit import FailureLimit
from shardkit.builders._engine.request.request import (
    appending_request,
    config_warnings,
    new_request,
    with_private_settings,
)
from shardkit.builders._engine.write.blocks import to_block
from shardkit.builders._faults import blame_input, blame_recipe
from shardkit.builders._job import Job
from shardkit.builders._prepared import PreparedRecipe, stored_recipe
from shardkit.builders._recipe import Piece, Row
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.input import Input
from shardkit.builders._store.ledger import read_ledger

_SAMPLED_SOURCES = 8
_SAMPLED_PICTURES = 100  # each is quick to load, and their sizes vary widely
_SAMPLED_ITEMS = 500

Surveyed = tuple[str, float, str]  # an input's name, about how many rows it gives, and what it is paired with
_SurveyContext = tuple[PreparedRecipe, Timeouts]


@dataclass(frozen=True)
class Estimate:
    """`bytes` is before any compression. `refusal` says why the skipped inputs would fail the build, if they would."""

    inputs: list[Surveyed]
    skipped: list[InputError]
    units: int
    rows: float
    bytes: float
    notes: list[str]
    refusal: str = ""


def estimate(specs: Sequence[str], out: PathLike | None, args: BuildArgs) -> Estimate:
    storage = None if out is None else open_storage(out)
    if storage:
        check_target(storage, args)
    old = storage.manifest() if storage and args.append and storage.versions() else None
    limit = FailureLimit.parse(args.max_failed)
    if storage and old:
        old, limit = with_private_settings(args, old, storage.where, loads=True), limit.after(read_ledger(storage, old))
    recipe, request = appending_request(args, old, storage.where) if storage and old else new_request(args)
    with args.start_workers(warm=2) as executor:
        found = find_sources(specs, recipe, request, old)
        if storage and old:
            found, _, _, _, notes = plan_append(storage, old, found, args.replace, args.progress)
            prepared, tally = extend(stored_recipe(recipe, old, storage.assets(old)), request, found.sources)
            tally.notes += notes
        else:
            prepared, tally, _ = prepare(executor, recipe, request, found, args.timeout_s)
            tally.notes += unused_views_notes(prepared, args.views) + config_warnings(recipe, args)
        units = cut_units(found.sources, request.unit_size) if found.sources else []
        context = prepared, Timeouts.of(args.timeout_s, request.settings)
        with Progress("Looking", len(units), args.progress) as progress:
            by_unit = dict(executor.run(_survey_flow, context, units, progress.advance))
        results = [result for unit in units for result in by_unit[unit.index]]
        inputs = [result for result in results if not isinstance(result, InputError)]
        skipped = [*found.skipped, *(result for result in results if isinstance(result, InputError))]
        rows = sum(rows for _, rows, _ in inputs)
        size = rows and rows * _row_bytes(executor, context, found.sources)
        size -= sum(field.item_bytes for field in prepared.schema.shared) * sum(max(n - 1, 0) for _, n, _ in inputs)
    refusal = limit.refusal(skipped, len(inputs) + len(skipped)) if units else ""
    return Estimate(inputs, skipped, len(units), rows, size, [*tally.notes, *found.notes], refusal)


def _survey_flow(
    context: _SurveyContext, unit: Unit, advance: Advance
) -> Flow[tuple[int, list[Surveyed | InputError]]]:
    results = yield [
        Call(_survey, source, "looking", source.name, context[1].for_source(source)) for source in unit.sources
    ]
    advance(1)
    return unit.index, [one for result in results for one in ([result] if isinstance(result, InputError) else result)]


def _survey(context: _SurveyContext, source: Source) -> list[Surveyed | InputError]:
    recipe = context[0].recipe

    def survey(item: Input) -> Surveyed | InputError:
        try:
            flows.now_reading(item.name, context[1].for_input(item))
            with watch_accesses():
                rows, partner = recipe.survey(item)
            return item.name, float(rows), str(partner)
        except Exception as error:
            return blame_input(item.name, error)

    return [survey(item) if isinstance(item, Input) else item for item in inputs_of(source)]


def _row_bytes(executor: Executor, context: _SurveyContext, sources: Sequence[Source]) -> float:
    """Rows of a fixed size need no sample."""
    schema = context[0].schema
    if all(not field.ragged or field.per == "basis" for field in schema.fields.values()):
        return schema.fixed_bytes
    has_pictures = any(field.is_own_size_picture for field in schema.fields.values())
    sampled = sources[:: -(-len(sources) // (_SAMPLED_PICTURES if has_pictures else _SAMPLED_SOURCES))]
    each = [(source, _SAMPLED_PICTURES // len(sampled) if has_pictures else 1) for source in sampled]
    means = [mean for found in executor.run(_sample_flow, context, each, flows.unwatched) for mean in found]
    return sum(sorted(means)) / len(means) if means else schema.fixed_bytes


def _sample_flow(context: _SurveyContext, sampled: tuple[Source, int], _: Advance) -> Flow[list[float]]:
    (means,) = yield [Call(_sample, sampled, "sampling", sampled[0].name, context[1].for_source(sampled[0]))]
    return [] if isinstance(means, InputError) else means


def _sample(context: _SurveyContext, sampled: tuple[Source, int]) -> list[float]:
    """For so many of a source's first inputs, the mean size of their first rows."""
    source, count = sampled
    items = islice((item for item in inputs_of(source) if isinstance(item, Input)), count)
    return [mean for item in items if (mean := _mean_bytes(context, item))]


def _mean_bytes(context: _SurveyContext, item: Input) -> float | None:
    prepared, timeouts = context
    job = Job(item.name, prepared.seed)
    with suppress(FailedError), blame_recipe("sampling"):  # the survey and the build report bad inputs
        flows.now_reading(item.name, timeouts.for_input(item))
        given = list(islice(prepared.recipe.load(item, job), _SAMPLED_ITEMS))
        rows = [row for row in given if isinstance(row, Row)]
        if pieces := [piece.value for piece in given if isinstance(piece, Piece)]:
            rows += prepared.recipe.pack(iter(pieces), job)
        if rows:
            return float(to_block(prepared.schema, rows, "", np.arange(len(rows))).row_bytes(prepared.schema).mean())
    return None
