"""`shardkit views`: a new dataset that shares another's rows, and draws their views again."""

import os
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry, listing_of
from shardkit._format.fields import Array
from shardkit._format.hashing import stable_hash
from shardkit._format.length_counts import row_bins
from shardkit._format.manifest import Manifest
from shardkit._format.schema import Schema
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import StoredShard, without_shards
from shardkit._format.versions import content_id, manifest_bytes
from shardkit._libraries import changed_values, libraries
from shardkit._progress import Progress
from shardkit._storage import Storage, open_storage
from shardkit._workers.flows import Advance, Call, Flow
from shardkit.builders._engine.commit.commit import commit_build
from shardkit.builders._engine.commit.summary import Summary, summarise_finished
from shardkit.builders._engine.plan.prepare import empty_manifest, unused_views_notes
from shardkit.builders._engine.plan.splitting import Splitting
from shardkit.builders._engine.plan.state import FIRST, BuildState
from shardkit.builders._engine.request.args import BuildArgs
from shardkit.builders._engine.request.request import (
    changed_settings,
    chosen_shard_size,
    request_of,
    with_code,
    with_files,
    with_private_settings,
)
from shardkit.builders._engine.results import UnitResult
from shardkit.builders._engine.unit import unit_folder
from shardkit.builders._engine.write.blocks import RowBlock
from shardkit.builders._prepared import KEY, PreparedRecipe
from shardkit.builders._private_settings import revealed
from shardkit.builders._registry import recipe_of, view_settings
from shardkit.builders._store.ledger import compress_json, read_ledger, report_file
from shardkit.builders._store.removed import read_removed, with_removed
from shardkit.builders._store.rewrite import Rewriter, read_rows, without_common_pool
from shardkit.builders._store.shards import even_cuts, renamed, write_changed_shard, write_shard
from shardkit.builders._store.tally import Tally
from shardkit.builders._store.transaction import Transaction
from shardkit.builders._store.views import views_among_served

_GROWTH = 2  # a shard may grow to this many times the shard size and still share its rows' files
_VIEW_MEMORY_BYTES = 128  # a tiny view counts as this large, since it takes far more memory than disk while drawn
_MIN_VIEW_LIMIT = 1 << 21
_FRESH = "makes fresh draws in every epoch and stores no views"


@dataclass
class _ViewsContext:
    prepared: PreparedRecipe
    source: Storage
    manifest: Manifest
    storage: Storage
    shard_size: int
    is_smaller: bool  # than the shard size of the source


def redraw(dataset: str | os.PathLike[str], out: str | os.PathLike[str], args: BuildArgs) -> Summary:
    """Uses only the recipe, settings, views, seed and shard size in `args`, and its options for the workers."""
    source, storage = open_storage(dataset), open_storage(out)
    old = source.manifest()
    prepared, empty = _plan(source, old, args)
    with source.reading(old.version), Transaction(storage, creates=True, resumes=True) as transaction:
        if transaction.newest:
            if not _is_redrawn(transaction.newest, old, empty):
                raise UsageError(f"{storage.where} holds a dataset already; choose a new folder for the new views")
            return summarise_finished(storage, transaction.newest)
        state = _begin(transaction, source, old, prepared, empty)
        size, old_size = (request_of(manifest, source.where).shard_size for manifest in (empty, old))
        context = _ViewsContext(prepared, source, without_shards(old), storage, size, size < old_size)
        finished, entries = state.finished(), source.entries(old)
        missing = [(index, entry) for index, entry in enumerate(entries) if index not in finished]
        with state.running(), args.start_workers() as executor:
            with Progress("Drawing", state.plan.units, args.progress, len(finished)) as progress:
                for result in executor.run(_redraw_flow, context, missing, progress.advance):
                    state.save(result)
            if any(len(result.shards) > 1 for result in state.results(range(state.plan.units))):
                state.manifest = replace(empty, summary=empty.summary | {"split_from": _rows_digest(old)})
            summary = commit_build(state, amend=partial(_carry_over, Rewriter(source, storage, old), entries, state))
            return replace(summary, failed=[], notes=summary.notes + unused_views_notes(prepared, args.views))


def _carry_over(rewriter: Rewriter, entries: list[ShardEntry], state: BuildState, manifest: Manifest) -> Manifest:
    """Give the new dataset the old one's tables, additions and selection."""
    old, storage, new = rewriter.manifest, rewriter.target, list[ShardEntry]()
    for entry, result in zip(entries, state.results(range(state.plan.units)), strict=True):
        start = 0
        for info in result.shards:
            rows = np.arange(start, start := start + info.rows)
            new.append(rewriter.beside(entry, listing_of(info), None if len(result.shards) == 1 else rows))
    manifest = with_removed(storage, manifest, read_removed(rewriter.source, old))
    manifest = storage.with_entries(replace(without_common_pool(manifest), added=old.added), new)
    return replace(manifest, id=content_id(manifest))


def _plan(source: Storage, old: Manifest, args: BuildArgs) -> tuple[PreparedRecipe, Manifest]:
    if KEY.name not in old.schema.fields:
        if _stores_no_draws(old.schema):
            raise UsageError(f"{source.where} {_FRESH}. To change a setting, build it again")
        raise UsageError(f"{source.where} has no views that a recipe drew, so none can be drawn again")
    old = with_private_settings(args, old, source.where, loads=False)
    request = request_of(old, source.where)
    recipe = recipe_of(source.where, old, args.recipe)
    given = changed_settings(recipe, args, request, old)
    allowed = view_settings(recipe)
    if refused := [key for key in given if key not in allowed]:
        decide, them = ("decides", "it") if len(refused) == 1 else ("decide", "them")
        raise UsageError(
            f"{', '.join(refused)} {decide} the stored rows, so changing {them} needs a new build. "
            f"New views can change: {', '.join(allowed) or 'only --views and --seed'}"
        )
    views, seed = args.views or request.views, old.seed if args.seed is None else args.seed
    prepared = PreparedRecipe(recipe, old.settings | given, source.assets(old), views, seed, old.schema.compressor)
    kept = [
        [(f, f.shared) for f in schema.fields.values() if f.per != "view"] for schema in (old.schema, prepared.schema)
    ]
    if kept[0] != kept[1] or old.schema.windowed != prepared.schema.windowed:
        raise UsageError(f"the recipe now declares other rows than {source.where} stores; that needs a new build")
    shard_size = chosen_shard_size(args, request)
    if _stores_no_draws(prepared.schema):
        if args.views is not None:
            raise UsageError(f"{source.where} {_FRESH}, so --views has no effect; leave it out")
        if not given and shard_size >= request.shard_size:
            raise UsageError(
                f"{source.where} {_FRESH}, and this command changes none of its settings. "
                f"--set can change: {', '.join(allowed)}. For other draws, give the Loader another seed"
            )
    request = replace(request, settings=request.settings | given, views=views, seed=seed, shard_size=shard_size)
    request = with_files(with_code(request, recipe), given)
    return prepared, replace(empty_manifest(prepared, request, Splitting.of(old)), libraries=old.libraries)


def _stores_no_draws(schema: Schema) -> bool:
    """Whether all of a dataset's random draws are fresh ones."""
    return schema.seed is not None and "view" not in schema.levels


def _rows_digest(manifest: Manifest) -> str:
    """A digest of all stored rows. A shard's first salt is that of its row table, and depends on the content."""
    return f"{stable_hash(*(salts[:16] for salts in manifest.shards['salts'])):016x}"


def _is_redrawn(found: Manifest, old: Manifest, empty: Manifest) -> bool:
    if "request" not in found.summary or request_of(empty, "").changes_from(request_of(revealed(found), "")):
        return False
    if (found.selection, [a.key for a in found.added]) != (old.selection, [a.key for a in old.added]):
        return False
    return _rows_digest(old) in (_rows_digest(found), found.summary.get("split_from"))


def _begin(
    transaction: Transaction, source: Storage, old: Manifest, prepared: PreparedRecipe, empty: Manifest
) -> BuildState:
    state, storage = BuildState.find(transaction), transaction.storage
    inputs = {"the rows of another dataset": f"{old.id} {old.version}"}
    if state:
        changes = request_of(empty, source.where).changes_from(request_of(state.manifest, storage.where))
        changes += changed_values(state.plan.libraries, libraries())
        plans = {manifest_bytes(replace(manifest, summary={})) for manifest in (state.manifest, empty)}
        if state.inputs() == inputs and len(plans) == 1 and not changes:
            return state
        if not state.failed:
            why = f" ({'; '.join(changes)})" if changes else ""
            raise UsageError(f"{storage.where} holds other unfinished work{why}; remove it, or choose another folder")
        state.discard()
    reports = (source.find(report_file(version)) or b"" for version in range(1, old.version + 1))
    ledger = read_ledger(source, old)
    first = UnitResult(FIRST, [], Tally.from_json(old.summary), ledger, b"".join(reports).decode(errors="replace"))
    return BuildState.begin(transaction, empty, prepared.assets, compress_json(inputs), len(old.shards["name"]), first)


def _redraw_flow(_: _ViewsContext, item: tuple[int, ShardEntry], advance: Advance) -> Flow[UnitResult]:
    index, entry = item
    (shards,) = yield [Call(_redraw_shard, entry, f"drawing the views of {entry.name}")]
    advance(1)
    return UnitResult(index, shards)


def _redraw_shard(context: _ViewsContext, entry: ShardEntry) -> list[ShardInfo]:
    context.storage.check_is_shared()
    source, prepared, counts = context.source.at(entry.home), context.prepared, entry.counts
    info, schema = source.shard_info(entry.listing), prepared.schema
    with source.local_shard(info.name, info.files) as folder, unit_folder(None, 0) as scratch:
        shard = StoredShard(context.manifest, entry.listing, folder)
        runs = _cut(context, shard)

        if len(runs) == 1:
            views = views_among_served(prepared, read_rows(shard, runs[0], with_origins=False), counts)
            return [write_changed_shard(context.storage, info.name, source, info, schema, views, fetched=folder)]
        shards, bins = [], row_bins(info.lengths)
        for place, rows in enumerate(runs):
            # Only digits are added, so that `generation_of` still recognises the name.
            name = renamed(info.name, place) if "." in info.name else f"{info.name}{place:06d}"
            columns = read_rows(shard, rows, with_origins=True)
            values = {**columns, **views_among_served(prepared, columns, counts[rows])}
            shards.append(
                write_shard(context.storage, name, info.split, schema, len(rows), values, scratch, bins[rows])
            )
        return shards


def _cut(context: _ViewsContext, shard: StoredShard) -> list[range]:
    """The rows of each new shard. They keep their order, and so their numbers."""
    block, size = RowBlock(shard.rows, {}, {}), context.shard_size
    for level in shard.schema.levels.values():
        if level.per != "view" and (ragged := [column for column in level.columns.values() if column.field.ragged]):
            records = shard.records(level, range(shard.rows))
            block.lengths |= {column.field.name: records.numbers(column)[:, 2].astype(np.int64) for column in ragged}

    def weigh(schema: Schema) -> Array:
        least = schema.views * size / max(_MIN_VIEW_LIMIT, size // _VIEW_MEMORY_BYTES)
        return np.minimum(np.maximum(block.row_bytes(schema), least), size)

    weights = weigh(context.prepared.schema)
    if not context.is_smaller and np.cumsum(weights)[-1] <= max(_GROWTH * size, np.cumsum(weigh(shard.schema))[-1]):
        return [range(shard.rows)]
    return even_cuts(weights, size)
