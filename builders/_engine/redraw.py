"""`shardkit views`: a new dataset that shares another's rows, and draws their views again."""

import os
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._format.hashing import name_hash
from shardkit._format.manifest import Manifest
from shardkit._format.schema import ORIGIN, Schema
from shardkit._format.shard import ShardInfo, write_columns, write_views
from shardkit._terminal import Progress
from shardkit.builders._engine.build import Options, stored_assets
from shardkit.builders._engine.faults import blame_recipe, explain_machine_faults, own_files
from shardkit.builders._engine.flows import Advance, Call, Flow
from shardkit.builders._engine.ledger import read_ledger, squeeze
from shardkit.builders._engine.output import Output, output_at
from shardkit.builders._engine.planning import empty_manifest
from shardkit.builders._engine.recipes import KEY, Blueprint, recipe_of, view_settings
from shardkit.builders._engine.request import (
    Choices,
    changed_settings,
    changed_values,
    chosen_shard_size,
    libraries,
    request_of,
    with_code,
    with_files,
)
from shardkit.builders._engine.rows import Block, draw_views
from shardkit.builders._engine.steps import Tally
from shardkit.builders._engine.stored import Listing, StoredShard, listings, read_info, without_shards
from shardkit.builders._engine.summary import Summary, conclude, summarise_finished
from shardkit.builders._engine.units import UnitResult, unit_folder
from shardkit.builders._engine.work import FIRST, Work, check_ours, report_file, unfinished

_GROWTH = 2  # a shard may grow to this many times the shard size and still share its rows' files
_VIEW_MEMORY_BYTES = 128  # a tiny view counts as this large, since it takes far more memory than disk while drawn
_MIN_VIEW_LIMIT = 1 << 21


@dataclass
class _Context:
    blueprint: Blueprint
    source: Output
    manifest: Manifest
    output: Output
    shard_size: int
    is_smaller: bool  # than the shard size of the source


def redraw(dataset: str | os.PathLike[str], out: str | os.PathLike[str], choices: Choices, options: Options) -> Summary:
    """Of the choices, the recipe, settings, views, seed and shard size count."""
    source, output = output_at(dataset), output_at(out)
    old = source.manifest()
    blueprint, empty = _plan(source, old, choices)
    with explain_machine_faults(output.where):
        check_ours(output)
        if output.versions() and not _is_redrawn(output.manifest(), old, empty):
            raise UsageError(f"{output.where} holds a dataset already; choose a new folder for the new views")
        with output.locked(None), options.start() as executor:
            work = unfinished(output)
            if output.versions():
                return summarise_finished(output, output.manifest())
            work = _begin(work, output, source, old, blueprint, empty)
            size, old_size = (request_of(manifest, source.where).shard_size for manifest in (empty, old))
            context = _Context(blueprint, source, without_shards(old), output, size, size < old_size)
            finished = work.finished()
            missing = [(index, listing) for index, listing in enumerate(listings(old)) if index not in finished]
            with work.running():
                with Progress("Drawing", work.plan.units, options.progress, len(finished)) as progress:
                    for result in executor.run(_redraw_flow, context, missing, progress.advance):
                        work.save(result)
                if any(len(result.shards) > 1 for result in work.results(range(work.plan.units))):
                    work.manifest = replace(empty, summary=empty.summary | {"split_from": _rows_digest(old)})
                return replace(conclude(work), failed=[])


def _plan(source: Output, old: Manifest, choices: Choices) -> tuple[Blueprint, Manifest]:
    if KEY.name not in old.schema.fields:
        raise UsageError(f"{source.where} has no views that a recipe drew, so none can be drawn again")
    request = request_of(old, source.where)
    recipe = recipe_of(source.where, old.recipe, request.code is not None, choices.recipe)
    given = changed_settings(recipe, choices, request, old)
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
    shard_size = chosen_shard_size(choices, request)
    request = replace(request, settings=request.settings | given, views=views, seed=seed, shard_size=shard_size)
    request = with_files(with_code(request, recipe), given)
    return blueprint, replace(empty_manifest(blueprint, request), libraries=old.libraries)


def _rows_digest(manifest: Manifest) -> str:
    """A table's salt stands for its content, and the first is the row table's."""
    return f"{name_hash(*(salts[:16] for salts in manifest.shards['salts'])):016x}"


def _is_redrawn(found: Manifest, old: Manifest, empty: Manifest) -> bool:
    if "request" not in found.summary or request_of(empty, "").changes_from(request_of(found, "")):
        return False
    return _rows_digest(old) in (_rows_digest(found), found.summary.get("split_from"))


def _begin(
    work: Work | None, output: Output, source: Output, old: Manifest, blueprint: Blueprint, empty: Manifest
) -> Work:
    inputs = {"the rows of another dataset": f"{old.id} {old.version}"}
    if work:
        changes = request_of(empty, source.where).changes_from(request_of(work.manifest, output.where))
        changes += changed_values(work.plan.libraries, libraries())
        plans = {replace(manifest, summary={}).to_bytes() for manifest in (work.manifest, empty)}
        if work.inputs() == inputs and len(plans) == 1 and not changes:
            return work
        if not work.failed:
            why = f" ({'; '.join(changes)})" if changes else ""
            raise UsageError(f"{output.where} holds other unfinished work{why}; remove it, or choose another folder")
        work.discard()
    reports = (source.find(report_file(version)) or b"" for version in range(1, old.version + 1))
    ledger = read_ledger(source, old.version)
    first = UnitResult(FIRST, [], Tally.from_json(old.summary), ledger, b"".join(reports).decode(errors="replace"))
    return Work.begin(output, empty, blueprint.assets, squeeze(inputs), len(old.shards["name"]), libraries(), first)


def _redraw_flow(_: _Context, item: tuple[int, Listing], advance: Advance) -> Flow[UnitResult]:
    index, listing = item
    (shards,) = yield [Call(_redraw_shard, listing, f"drawing the views of {listing['name']}")]
    advance(1)
    return UnitResult(index, shards)


def _redraw_shard(context: _Context, listing: Listing) -> list[ShardInfo]:
    info, schema = read_info(context.source, listing), context.blueprint.schema
    with context.source.local_shard(info.name, info.files) as folder, unit_folder(None, 0) as scratch:
        shard = StoredShard(context.manifest, listing, folder)
        runs = _cut(context, shard)

        def write(name: str, rows: range) -> ShardInfo:
            columns = _read_rows(shard, rows, with_origins=len(runs) > 1)
            with context.output.new_shard(name, scratch) as target, blame_recipe("drawing views"):
                views = draw_views(context.blueprint, columns)
                with own_files():
                    if len(runs) == 1:
                        return write_views(target, folder, info, schema, views)
                    return write_columns(target, info.split, schema, len(rows), columns, views)

        # Further digits keep the form of name by which an append knows a build's shards.
        return [write(info.name + f"{place:06d}" * (len(runs) > 1), rows) for place, rows in enumerate(runs)]


def _cut(context: _Context, shard: StoredShard) -> list[range]:
    """The rows of each new shard. They keep their order, and so their numbers."""
    block, size = Block(shard.rows, {}, {}), context.shard_size
    for table in shard.schema.tables.values():
        if table.per != "view" and (ragged := [column for column in table.columns.values() if column.field.ragged]):
            records = shard.records(table, range(shard.rows))
            block.lengths |= {column.field.name: records.numbers(column)[:, 2].astype(np.int64) for column in ragged}

    def weigh(schema: Schema) -> Array:
        least = schema.views * size / max(_MIN_VIEW_LIMIT, size // _VIEW_MEMORY_BYTES)
        return np.minimum(np.maximum(block.row_bytes(schema), least), size)

    weights = weigh(context.blueprint.schema)
    ends = np.cumsum(weights)
    if not context.is_smaller and ends[-1] <= max(_GROWTH * size, np.cumsum(weigh(shard.schema))[-1]):
        return [range(shard.rows)]
    count = int(np.ceil(ends[-1] / size))
    cuts = np.searchsorted(ends - weights / 2, np.arange(count + 1) * ends[-1] / count)
    return [range(low, high) for low, high in pairwise(np.unique(cuts).tolist())]


def _read_rows(shard: StoredShard, rows: range, with_origins: bool) -> dict[str, list[Array]]:
    columns: dict[str, list[Array]] = {}
    for table in shard.schema.tables.values():
        if table.per != "view":
            records = shard.records(table, rows)
            wanted = (column for name, column in table.columns.items() if with_origins or name != ORIGIN.name)
            columns |= {column.field.name: shard.values(records, column) for column in wanted}
    return columns
