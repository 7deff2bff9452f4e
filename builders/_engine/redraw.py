"""`shardkit views`: a new dataset that shares another's rows, and draws their views again."""

import os
from dataclasses import dataclass, replace

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._format.schema import ORIGIN
from shardkit._format.shard import ShardInfo, write_views
from shardkit._terminal import Progress
from shardkit.builders._engine.build import Options, stored_assets
from shardkit.builders._engine.faults import blame_recipe, explain_disk_errors, own_files
from shardkit.builders._engine.flows import Advance, Call, Flow
from shardkit.builders._engine.ledger import read_ledger, squeeze
from shardkit.builders._engine.output import Output, output_at
from shardkit.builders._engine.planning import empty_manifest
from shardkit.builders._engine.recipes import KEY, Blueprint, code_digest, recipe_of, view_settings
from shardkit.builders._engine.request import Choices, given_settings, libraries, request_of
from shardkit.builders._engine.rows import draw_views
from shardkit.builders._engine.steps import Tally
from shardkit.builders._engine.stored import Listing, StoredShard, listings, read_info, without_shards
from shardkit.builders._engine.summary import Summary, conclude, summarise_finished
from shardkit.builders._engine.units import UnitResult, unit_folder
from shardkit.builders._engine.work import FIRST, Work, check_ours, report_file, unfinished


@dataclass
class _Context:
    blueprint: Blueprint
    source: Output
    manifest: Manifest
    output: Output


def redraw(dataset: str | os.PathLike[str], out: str | os.PathLike[str], choices: Choices, options: Options) -> Summary:
    """Of the choices, the recipe, settings, views and seed count."""
    source, output = output_at(dataset), output_at(out)
    old = source.manifest()
    blueprint, empty = _plan(source, old, choices)
    with explain_disk_errors(output.where):
        check_ours(output)
        if output.versions() and not _is_redrawn(output.manifest(), old, empty):
            raise UsageError(f"{output.where} holds a dataset already; choose a new folder for the new views")
        with output.locked(None), options.start() as executor:
            work = unfinished(output)
            if output.versions():
                return summarise_finished(output, output.manifest())
            work = _begin(work, output, source, old, blueprint, empty)
            context, finished = _Context(blueprint, source, without_shards(old), output), work.finished()
            missing = [(index, listing) for index, listing in enumerate(listings(old)) if index not in finished]
            with work.running():
                with Progress("Drawing", work.plan.units, options.progress, len(finished)) as progress:
                    for result in executor.run(_redraw_flow, context, missing, progress.advance):
                        work.save(result)
                return replace(conclude(work), failed=[])


def _plan(source: Output, old: Manifest, choices: Choices) -> tuple[Blueprint, Manifest]:
    if KEY.name not in old.schema.fields:
        raise UsageError(f"{source.where} has no views that a recipe drew, so none can be drawn again")
    request = request_of(old, source.where)
    recipe = recipe_of(source.where, old.recipe, request.code is not None, choices.recipe)
    given = given_settings(recipe, choices, old.settings)
    given = {key: value for key, value in given.items() if value != old.settings.get(key)}
    allowed = view_settings(recipe)
    if refused := [key for key in given if key not in allowed]:
        raise UsageError(
            f"{', '.join(refused)} decides the stored rows, so changing it needs a new build. "
            f"New views can change: {', '.join(allowed) or 'only --views and --seed'}"
        )
    views, seed = choices.views or request.views, old.seed if choices.seed is None else choices.seed
    blueprint = Blueprint(recipe, old.settings | given, stored_assets(source, old), views, seed, old.schema.compressor)
    kept = [[f for f in schema.fields.values() if f.per != "view"] for schema in (old.schema, blueprint.schema)]
    windowed = [{window.source for window in schema.windows} for schema in (old.schema, blueprint.schema)]
    if kept[0] != kept[1] or windowed[0] != windowed[1]:
        raise UsageError(f"the recipe now declares other rows than {source.where} stores; that needs a new build")
    request = replace(request, code=code_digest(recipe), settings=request.settings | given, views=views, seed=seed)
    return blueprint, replace(empty_manifest(blueprint, request), libraries=old.libraries)


def _is_redrawn(found: Manifest, old: Manifest, empty: Manifest) -> bool:
    """A table's salt stands for its content, and the first is the row table's."""
    rows = [[salts[:16] for salts in manifest.shards["salts"]] for manifest in (found, old)]
    return rows[0] == rows[1] and found.summary.get("request") == empty.summary["request"]


def _begin(
    work: Work | None, output: Output, source: Output, old: Manifest, blueprint: Blueprint, empty: Manifest
) -> Work:
    inputs = {"the rows of another dataset": f"{old.id} {old.version}"}
    if work and (work.inputs(), work.manifest.to_bytes(), work.plan.libraries) == (
        inputs,
        empty.to_bytes(),
        libraries(),
    ):
        return work
    if work and not work.failed:
        raise UsageError(f"{output.where} holds other unfinished work; remove it, or choose another folder")
    if work:
        work.discard()
    reports = (source.find(report_file(version)) or b"" for version in range(1, old.version + 1))
    ledger = read_ledger(source, old.version)
    first = UnitResult(FIRST, [], Tally.from_json(old.summary), ledger, b"".join(reports).decode(errors="replace"))
    return Work.begin(output, empty, blueprint.assets, squeeze(inputs), len(old.shards["name"]), libraries(), first)


def _redraw_flow(_: _Context, item: tuple[int, Listing], advance: Advance) -> Flow[UnitResult]:
    index, listing = item
    shards = yield [Call(_redraw_shard, listing, f"drawing the views of {listing['name']}")]
    advance(1)
    return UnitResult(index, shards)


def _redraw_shard(context: _Context, listing: Listing) -> ShardInfo:
    info = read_info(context.source, listing)
    with context.source.local_shard(info.name, info.files) as folder, unit_folder(None, 0) as scratch:
        shard = StoredShard(context.manifest, listing, folder)
        columns: dict[str, list[Array]] = {}
        for table in shard.schema.tables.values():
            if table.per != "view":
                records = shard.records(table, shard.units(table))
                columns |= {name: shard.values(records, c) for name, c in table.columns.items() if name != ORIGIN.name}
        with context.output.new_shard(info.name, scratch) as target, blame_recipe("drawing views"):
            views = draw_views(context.blueprint, columns)
            with own_files():
                return write_views(target, folder, info, context.blueprint.schema, views)
