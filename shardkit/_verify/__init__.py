"""Checks a dataset: its manifests and assets here, and its shards in parallel."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import EndedError, MachineError, ShardkitError, UsageError
from shardkit._extras import MissingExtraError
from shardkit._failures import FailedError
from shardkit._format.encodings import wrong_label
from shardkit._format.entries import ShardEntry, content_key, entries_of, first_rows, served_by_split
from shardkit._format.inventory import compressed_file, shard_names, spare_asset_file, table_file, table_files
from shardkit._format.manifest import Manifest, manifest_file
from shardkit._format.selection import Selection
from shardkit._format.stored_shard import listings, without_shards
from shardkit._format.versions import GROUP_FILES
from shardkit._progress import Progress
from shardkit._storage import Storage, open_storage
from shardkit._storage.errors import DeniedError
from shardkit._verify.report import Problem, Report
from shardkit._verify.shards import VerifyContext, check_flow
from shardkit._workers.executors import make_executor
from shardkit.builders._prepared import PreparedRecipe, stored_recipe
from shardkit.builders._registry import RecipeType, recipe_of

_SMALL_BYTES, _FEW_SHARDS = 200_000_000, 64  # below both, starting workers costs more than it saves


def verify(
    path: str | os.PathLike[str],
    *,
    quick: bool = False,
    recipe: str | RecipeType | None = None,
    workers: int | None = None,
    executor: str = "local",
    address: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Report:
    """Check every byte of a dataset, and that its rows follow the recipe's rules, as `shardkit verify` does.

    Returns a `Report`, with `ok` and `problems`. Damage is listed there, and not raised.

    Args:
        path: the dataset's folder or URL.
        quick: check only the metadata, the assets and the files' sizes, and read no rows.
        recipe: a custom recipe's class or "my_module:MyRecipe", to run its own checks too. Not needed for a recipe that
            is built in, or that an installed package registers.
        workers: how many processes. By default one for each core, or none for a small dataset. 0 works in this process.
        executor: "local", or "ray" for a Ray cluster.
        address: the Ray cluster's. By default the running one, else a private one.
        storage_options: for a URL, as for `shardkit.open`.
        progress: show a progress bar on standard error.
    """
    storage = open_storage(path, storage_options)
    notes: list[str] = []
    manifest, problems = _read_manifests(storage, storage.versions(), notes)
    if manifest is None:
        return Report(storage.where, None, quick, 0, 0, 0, problems, [])
    damaged = list(_check_files(storage, manifest))
    for field in manifest.schema.fields.values():
        if fault := wrong_label(field):
            damaged.append(Problem(fault, field=field.name))
    prepared = None if quick else _prepared_recipe(storage, manifest, recipe, notes)
    if prepared and recipe is None and not _agrees(prepared, manifest):
        damaged.append(Problem(f"in {manifest_file(manifest.version)}, the fields or finish do not fit the settings"))
        prepared = None
    if not (quick or find_spec("zarr")):
        notes.append("zarr-python is not installed, so its agreement was not checked; install the 'build' extra")
    entries = _entries(storage, manifest, damaged)
    shards, size = _placed(entries), sum(manifest.shards["bytes"])
    if workers is None and executor == "local" and len(shards) <= _FEW_SHARDS and (quick or size < _SMALL_BYTES):
        workers = 0
    context = VerifyContext(storage, without_shards(manifest), prepared, quick, find_spec("zarr") is not None)
    with closing(make_executor(executor, workers, address)) as running, Progress("Verifying", size, progress) as bar:
        found = dict(running.run(check_flow, context, entries, bar.advance))
    for entry, first_row in shards:
        place = {"shard": entry.name, "split": entry.listing["split"], "first_row": first_row}
        damaged += (replace(problem, **place) for problem in found[entry.name])
    rows = sum(manifest.rows_by_split().values())
    if lacking := [
        name for a in manifest.added for name in a.names if any(e.served and a.key not in e.added for e in entries)
    ]:
        notes.append(f"appended or updated rows lack {', '.join(lacking)}; run the same `shardkit add` again")
    if problems or damaged:
        storage.manifest(manifest.version)  # it raises if a purge has ended this version meanwhile
    return Report(storage.where, manifest.version, quick, len(shards), rows, size, problems + damaged, notes)


def _read_manifests(storage: Storage, versions: list[int], notes: list[str]) -> tuple[Manifest | None, list[Problem]]:
    """The newest sound manifest. Running jobs use older ones, whose rows it must hold unless it ended them."""
    newest, problems = None, []
    for version in range(max(versions), 0, -1) if versions else [None]:
        try:
            manifest = storage.manifest(version, versions)
        except (MachineError, DeniedError):
            raise
        except ShardkitError as error:
            if isinstance(error, EndedError) and newest:
                continue
            problems.append(Problem(str(error)))
            if len(problems) < 10:
                continue
            break
        newest = newest or manifest
        if manifest is newest:
            continue
        is_purged = newest.purged and not {*newest.purged}.isdisjoint(map(content_key, listings(manifest)))
        if is_purged or 0 < newest.ends <= manifest.version:
            notes.append(f"version {manifest.version} is still stored, since a command was cut off; run that again")
        else:
            problems += _older_problems(storage, manifest, newest)
    return newest, problems


def _older_problems(storage: Storage, older: Manifest, newest: Manifest) -> Iterator[Problem]:
    def births(manifest: Manifest) -> list[str]:
        return [entry.birth[0] for entry in entries_of(manifest, Selection.of(()))[: len(digests)]]

    digests = older.shards["digest"]
    is_extended = digests == newest.shards["digest"][: len(digests)] or births(older) == births(newest)
    if older.id != newest.id or not is_extended:
        yield Problem(f"{manifest_file(older.version)} belongs to another dataset")
    else:
        homes = older.homes()
        own = [
            (storage.at(homes.get(n, "")), f"shards/{n}/zarr.json") for n in shard_names(older) - shard_names(newest)
        ]
        for place, file in own + [(storage, file) for file in table_files(older) - table_files(newest)]:
            if place.size(file) is None:
                yield Problem(f"{file}, which only earlier versions such as {older.version} need, is missing")


def _entries(storage: Storage, manifest: Manifest, problems: list[Problem]) -> list[ShardEntry]:
    """Checks the selection, the ids and the list of what was removed on the way."""
    entries = entries_of(manifest, Selection.of(()))
    try:
        entries = storage.entries(manifest)
        files = [compressed_file(d) for d in (manifest.barred, *(entry.birth[1] for entry in entries)) if d]
        list(storage.read_tables(files + ([table_file(manifest.removed)] if manifest.removed else [])))
    except (MachineError, DeniedError):
        raise
    except ShardkitError as error:
        problems.append(Problem(str(error)))
    else:
        if served_by_split(entries) != manifest.rows_by_split():
            problems.append(Problem(f"{manifest_file(manifest.version)} and its selection count different rows"))
    return entries


def _check_files(storage: Storage, manifest: Manifest) -> Iterator[Problem]:
    digests = {name: xxh3_128_hexdigest(data) for name, data in GROUP_FILES.items()}
    for name, digest in manifest.assets.items():
        spare = spare_asset_file(name, digest)
        digests[f"assets/{name}" if storage.size(spare) is None else spare] = digest
    for name, digest in (digests | manifest.summary.get("files", {})).items():
        data = None if name.startswith("/") or ".." in name or not name.isprintable() else storage.find(name)
        if data is None or xxh3_128_hexdigest(data) != digest:
            yield Problem(f"{name} is {'missing' if data is None else 'damaged'}")


def _prepared_recipe(
    storage: Storage, manifest: Manifest, given: str | RecipeType | None, notes: list[str]
) -> PreparedRecipe | None:
    if manifest.recipe is None and given is None:
        return None
    try:
        recipe = recipe_of(storage.where, manifest, given)
        prepared = stored_recipe(recipe, manifest, storage.assets(manifest))
        prepared.recipe  # noqa: B018 (made here, so that a recipe which cannot be made is reported once)
    except ShardkitError as error:
        if given is not None and isinstance(error, UsageError | MissingExtraError):
            raise
        notes.append(f"the recipe's invariants were not checked: {error}")
        return None
    return prepared


def _agrees(prepared: PreparedRecipe, manifest: Manifest) -> bool:
    try:
        return prepared.agrees_with(manifest)
    except MissingExtraError:
        return True
    except (UsageError, FailedError):
        return False


def _placed(entries: list[ShardEntry]) -> list[tuple[ShardEntry, int]]:
    """Each shard with the number of its first row in its split, or 0 if its rows there are not a plain run."""
    return [(e, 0 if len(e.selection.rows) else first) for e, first in zip(entries, first_rows(entries), strict=True)]
