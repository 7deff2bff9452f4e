"""`shardkit update`: a version with corrected texts, labels or columns, or with another tokenizer."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace

from shardkit._changes.adding import MODEL_INPUTS
from shardkit._changes.adding_tables import TableArgs
from shardkit._changes.change import UpToDate, changing
from shardkit._changes.joining import Join
from shardkit._changes.updating_cells import Comparison
from shardkit._changes.updating_columns import with_cells
from shardkit._changes.updating_shards import Edits, Updater
from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe, registered_recipe
from shardkit._format.schema_json import schema_json
from shardkit._format.stored_shard import without_shards
from shardkit._format.versions import asset_digests
from shardkit._privacy import public
from shardkit._storage import Storage
from shardkit._terminal import Say, counted
from shardkit._workers.executors import Workers
from shardkit.builders._faults import blame_recipe
from shardkit.builders._features.tokenizer_coverage import coverage_warnings
from shardkit.builders._job import Job
from shardkit.builders._prepared import PreparedRecipe, stored_recipe
from shardkit.builders._private_settings import public_assets
from shardkit.builders._recipe import Recipe
from shardkit.builders._registry import recipe_of
from shardkit.builders._sources.files import File
from shardkit.builders._sources.input import Input
from shardkit.builders._store.tally import Tally

_REBUILD = "correct the inputs, and build them with --append --replace"


def update_rows(storage: Storage, args: TableArgs, recipe: str | None, workers: Workers, say: Say) -> Tally:
    """Returns what the recipe counted and noted."""
    given, cells = args.read()
    job = Job("update")
    with changing(storage, "update", cells) as change:
        base = old = change.old
        prepared, updatable, advice = None, None, f"leave it out with --columns, or {_REBUILD}"
        if recipe or built_in_recipe(old) or registered_recipe(old):
            prepared = _recipe(storage, old, recipe)
            updatable = None if prepared.recipe_type.update is Recipe.update else prepared.recipe.updatable()
        elif old.recipe:
            advice += "; if the recipe defines update(), add --recipe my_module:MyRecipe"
        table = change.table
        given.respell({name: table.stored_name(name) for name in (*table.types, *table.added)})
        join = Join(table, given, args.on, args.version)
        names = list(map(given.column_for, args.columns or join.columns))
        if not args.columns:  # they cannot change, but an edit of them must not pass unseen
            names += sorted({"source", "split"} & given.columns.keys() & table.types.keys() - {*join.keys.values()})
        join.check_agreement(names)
        comparison = Comparison(join, names, updatable, advice)
        changes = {matches.shard: comparison.changes(matches) for matches in join.shards}
        edits: dict[int, Edits | None] = {shard: own.edits for shard, own in changes.items() if own.edits}
        labels = [(at, new["label"]) for c in changes.values() for at, new in c.edits.values() if "label" in new]
        if prepared and labels:
            inputs = [Input(at, File(at, "", 0), columns={"label": list(own)}) for at, own in labels]
            extended = prepared.extended(inputs, old.summary["request"]["settings"], job)
            base, prepared = old if extended is prepared else _with_recipe(old, extended), extended
        entries, rows = table.stored_entries(), set[tuple[int, int]]()
        columns = dict[int, set[str]]()
        for shard, own in changes.items():
            entries[shard], differing = with_cells(table, shard, entries[shard], own.cells)
            columns[shard] = {table.stored_name(name) for name in own.cells if differing and name in table.added}
            rows |= {(shard, row) for row in differing}
        edited, tally = _rewrite(storage, old, prepared, entries, edits, workers, columns)
        if not (rows := rows | edited):
            raise UpToDate(f"{storage.where} is up to date: it has the values of {args.path}. {join.summary()}")
        note = f"updated {counted(len(rows), 'row')} with --table {posixpath.basename(public(args.path))}"
        change.commit_entries(entries, note, base)
    say(f"Updated {counted(len(rows), 'row')} of {storage.where} as version {old.version + 1}.")
    say(join.summary())
    return tally.add(job)


def change_tokenizer(storage: Storage, name: str, recipe: str | None, workers: Workers, say: Say) -> Tally:
    """Returns what the recipe counted and noted."""
    job = Job("update")
    with changing(storage) as change:
        old = change.old
        stored = _recipe(storage, old, recipe) if old.recipe else None
        if not stored or "text" not in stored.recipe.updatable():
            raise UsageError(f"{storage.where} stores no text that can be encoded by itself; build it again instead")
        request = dict(old.summary["request"])
        asked = {key: request["settings"].get(key) for key in stored.recipe_type.settings_type._from_tokenizer}
        with blame_recipe("changing its tokenizer"):
            settings, assets = replace(stored, settings={**stored.settings, **asked}).recipe.with_tokenizer(name, job)
        assets = public_assets(assets)
        is_same = asset_digests(assets).items() <= old.assets.items()  # even so, an earlier release may give other ids
        prepared = replace(stored, settings=settings.to_values(), assets={**stored.assets, **assets})
        before, after, own = old.schema.fields, prepared.schema.fields, stored.recipe.updatable()["text"]
        if list(before) != list(after) or any(before[key] != after[key] for key in before if key not in own):
            raise UsageError(f"with {name}, more than the text of {storage.where} would change; build it again instead")
        entries = change.table.stored_entries()
        every = dict.fromkeys(range(len(entries)))
        rows, tally = _rewrite(storage, old, prepared, entries, every, workers, {}, has_new_tokenizer=not is_same)
        if is_same and not rows and before == after and prepared.finish_settings() == old.finish:
            raise UpToDate(f"{storage.where} is up to date: it has this tokenizer.")
        named = {key: name for key, value in prepared.settings.items() if value == name}
        request["settings"] = request["settings"] | named
        request["contents"] = {k: v for k, v in request.get("contents", {}).items() if k.split("=")[0] not in named}
        base = replace(_with_recipe(old, prepared), summary=old.summary | {"request": request})
        change.commit_entries(entries, f"changed the tokenizer to {name}", base, assets)
    say(f"Encoded the text of {storage.where} with {name} as version {old.version + 1}.")
    return tally.add(job)


def _recipe(storage: Storage, manifest: Manifest, recipe: str | None) -> PreparedRecipe:
    prepared = stored_recipe(recipe_of(storage.where, manifest, recipe), manifest, storage.assets(manifest))
    if prepared.recipe.updatable() and schema_json(prepared.schema) != schema_json(manifest.schema):
        raise UsageError(f"the recipe no longer has the fields of {storage.where}, so it cannot update its rows")
    return prepared


def _with_recipe(manifest: Manifest, prepared: PreparedRecipe) -> Manifest:
    return replace(
        manifest, schema=prepared.schema, settings=dict(prepared.settings), finish=prepared.finish_settings()
    )


def _rewrite(
    storage: Storage, old: Manifest, prepared: PreparedRecipe | None, entries: list[ShardEntry],
    edits: Mapping[int, Edits | None], workers: Workers, columns: Mapping[int, set[str]],
    has_new_tokenizer: bool = False,
) -> tuple[set[tuple[int, int]], Tally]:  # fmt: skip
    """Put the new shards into `entries`. Returns the shard and place of each row that differs, and the counts.

    columns: the added ones that have changed in each shard.
    """
    tasks, rows, tally = [(entries[shard], own) for shard, own in edits.items()], set[tuple[int, int]](), Tally()
    updater = Updater(storage, without_shards(old), prepared, has_new_tokenizer)
    results = workers.run("Updating", updater, Updater.updated, tasks)
    changed, stale = dict(columns), set[str]()
    for shard, (entries[shard], differing, fields, counts) in zip(edits, results, strict=True):
        rows |= {(shard, row) for row in differing}
        changed[shard] = changed.get(shard, set()) | fields
        tally.add(counts)
    for shard, fields in changed.items():
        added = entries[shard].added
        stale |= (keys := _made_from(old, fields) & added.keys())
        entries[shard] = replace(entries[shard], added={key: part for key, part in added.items() if key not in keys})
    notes = [
        f"{', '.join(each.names)} came from the rows as they were, and the changed shards no longer have that. To "
        f"fill it in, run the same `shardkit add` again, with {each.source}"
        for each in old.added
        if each.key in stale
    ]
    return rows, tally.add(Tally(notes=[*coverage_warnings(tally.dropped, tally.counts), *notes]))


def _made_from(manifest: Manifest, fields: set[str]) -> set[str]:
    """The keys of the additions whose model was given one of these fields, or what another model made of them."""
    inputs, keys = manifest.summary.get(MODEL_INPUTS, {}), set[str]()
    models = [each for each in manifest.added if each.source.startswith("--model")]
    while found := [
        each for each in models if each.key not in keys and fields & {*inputs.get(each.key, manifest.schema.fields)}
    ]:
        keys, fields = keys | {each.key for each in found}, {name for each in found for name in each.names}
    return keys
