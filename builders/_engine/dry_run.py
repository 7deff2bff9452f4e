"""`--dry-run`: what a build would pair and skip, and about how large it would be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from shardkit._errors import InputError
from shardkit._terminal import Progress
from shardkit.builders._engine import flows, planning
from shardkit.builders._engine.build import Options, Path, find_sources, stored_assets, stored_blueprint
from shardkit.builders._engine.faults import FailedError, blame_input, blame_recipe
from shardkit.builders._engine.flows import Advance, Call, Executor, Flow
from shardkit.builders._engine.output import output_at
from shardkit.builders._engine.recipes import Blueprint
from shardkit.builders._engine.request import Choices, appending_request, new_request
from shardkit.builders._engine.rows import to_block
from shardkit.builders._engine.steps import Patience, Tally, inputs_of
from shardkit.builders._engine.units import Unit, cut_units
from shardkit.builders._engine.work import check_ours
from shardkit.builders._recipe import Job, Piece, Row
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.input import Input

_SAMPLED_SOURCES = 8
_SAMPLED_ITEMS = 500

Surveyed = tuple[str, float, str]  # an input's name, about how many rows it gives, and what it is paired with
_Context = tuple[Blueprint, Patience]


@dataclass(frozen=True)
class Forecast:
    """`bytes` is before any compression."""

    inputs: list[Surveyed]
    skipped: list[InputError]
    units: int
    rows: float
    bytes: float
    notes: list[str]


def forecast(specs: Sequence[str], out: Path | None, choices: Choices, options: Options) -> Forecast:
    output = None if out is None else output_at(out)
    if output:
        check_ours(output)
    old = output.manifest() if output and options.append and output.versions() else None
    recipe, request = appending_request(choices, old, output.where) if output and old else new_request(choices)
    with options.start(warm=2) as executor:
        found = find_sources(specs, recipe, request)
        if output and old:
            found, _ = planning.new_sources(output, old, found, options.progress)
            blueprint, tally = stored_blueprint(recipe, old, stored_assets(output, old)), Tally()
        else:
            blueprint, tally, _ = planning.prepare(executor, recipe, request, found.sources, options.timeout_s)
        units = cut_units(found.sources, request.unit_size) if found.sources else []
        context = blueprint, Patience.of(options.timeout_s, request.settings)
        with Progress("Looking", len(units), options.progress) as progress:
            by_unit = dict(executor.run(_survey_flow, context, units, progress.advance))
        results = [result for unit in units for result in by_unit[unit.index]]
        inputs = [result for result in results if not isinstance(result, InputError)]
        skipped = [*found.skipped, *(result for result in results if isinstance(result, InputError))]
        rows = sum(rows for _, rows, _ in inputs)
        size = rows and rows * _row_bytes(executor, context, found.sources)
    return Forecast(inputs, skipped, len(units), rows, size, tally.notes)


def _survey_flow(context: _Context, unit: Unit, advance: Advance) -> Flow[tuple[int, list[Surveyed | InputError]]]:
    results = yield [
        Call(_survey, source, "looking", source.name, context[1].with_source(source)) for source in unit.sources
    ]
    advance(1)
    return unit.index, [one for result in results for one in ([result] if isinstance(result, InputError) else result)]


def _survey(context: _Context, source: Source) -> list[Surveyed | InputError]:
    recipe = context[0].recipe

    def survey(item: Input) -> Surveyed | InputError:
        flows.now_reading(item.name, context[1].with_input(item))
        try:
            with watch_accesses():
                rows, partner = recipe.survey(item)
            return item.name, float(rows), str(partner)
        except Exception as error:
            return blame_input(item.name, error)

    return [survey(item) if isinstance(item, Input) else item for item in inputs_of(source)]


def _row_bytes(executor: Executor, context: _Context, sources: Sequence[Source]) -> float:
    """Rows of a fixed size need no sample."""
    schema = context[0].schema
    if all(not field.ragged or field.per == "basis" for field in schema.fields.values()):
        return schema.fixed_bytes
    sampled = sources[:: -(-len(sources) // _SAMPLED_SOURCES)]
    means = [mean for mean in executor.run(_sample_flow, context, sampled, flows.unwatched) if mean]
    return sum(sorted(means)) / len(means) if means else schema.fixed_bytes


def _sample_flow(context: _Context, source: Source, _: Advance) -> Flow[float | None]:
    (mean,) = yield [Call(_sample, source, "sampling", source.name, context[1].with_source(source))]
    return None if isinstance(mean, InputError) else mean


def _sample(context: _Context, source: Source) -> float | None:
    """The mean size of the first rows of a source's first input."""
    blueprint, patience = context
    item = next((item for item in inputs_of(source) if isinstance(item, Input)), None)
    if item is None:
        return None
    job = Job(item.name, blueprint.seed)
    flows.now_reading(item.name, patience.with_input(item))
    with suppress(FailedError), blame_recipe("sampling"):  # the survey and the build report bad inputs
        given = list(islice(blueprint.recipe.load(item, job), _SAMPLED_ITEMS))
        rows = [row for row in given if isinstance(row, Row)]
        if pieces := [piece.value for piece in given if isinstance(piece, Piece)]:
            rows += blueprint.recipe.pack(iter(pieces), job)
        if rows:
            return float(to_block(blueprint.schema, rows, "", np.arange(len(rows))).row_bytes(blueprint.schema).mean())
    return None
