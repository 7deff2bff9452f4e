"""Checks a dataset: its manifests and assets here, and its shards in parallel."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import FailedError, MachineError, MissingExtraError, ShardkitError, UsageError
from shardkit._format.encodings import wrong_label
from shardkit._format.manifest import GROUP_FILES, Manifest, manifest_file
from shardkit._format.stored_shard import ShardListing, listings, without_shards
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
    """Check every byte of a dataset, and return a report with `ok` and `problems`.

    quick: check only the manifests, the assets, each shard's list of files and their sizes.
    recipe: a custom recipe that no installed package registers, whose invariants are otherwise left unchecked.
    """
    storage = open_storage(path, storage_options)
    manifest, problems = _read_manifests(storage, storage.versions())
    if manifest is None:
        return Report(storage.where, None, quick, 0, 0, 0, problems, [])
    damaged = list(_check_files(storage, manifest))
    for field in manifest.schema.fields.values():
        if fault := wrong_label(field):
            damaged.append(Problem(fault, field=field.name))
    notes: list[str] = []
    prepared = None if quick else _prepared_recipe(storage, manifest, recipe, notes)
    if prepared and recipe is None and not _agrees(prepared, manifest):
        damaged.append(Problem(f"in {manifest_file(manifest.version)}, the fields or finish do not fit the settings"))
        prepared = None
    if not (quick or find_spec("zarr")):
        notes.append("zarr-python is not installed, so its agreement was not checked; install the 'build' extra")
    shards, size = _placed(manifest), sum(manifest.shards["bytes"])
    if workers is None and executor == "local" and len(shards) <= _FEW_SHARDS and (quick or size < _SMALL_BYTES):
        workers = 0
    context = VerifyContext(storage, without_shards(manifest), prepared, quick, find_spec("zarr") is not None)
    with closing(make_executor(executor, workers, address)) as running, Progress("Verifying", size, progress) as bar:
        found = dict(running.run(check_flow, context, [listing for listing, _ in shards], bar.advance))
    for listing, first_row in shards:
        place = {"shard": listing["name"], "split": listing["split"], "first_row": first_row}
        damaged += (replace(problem, **place) for problem in found[listing["name"]])
    rows = sum(manifest.shards["rows"])
    return Report(storage.where, manifest.version, quick, len(shards), rows, size, problems + damaged, notes)


def _read_manifests(storage: Storage, versions: list[int]) -> tuple[Manifest | None, list[Problem]]:
    """The newest sound manifest. Running jobs use older ones, which it must extend."""
    newest, problems = None, []
    for version in range(max(versions), 0, -1) if versions else [None]:
        try:
            manifest = storage.manifest(version, versions)
        except (MachineError, DeniedError):
            raise
        except ShardkitError as error:
            problems.append(Problem(str(error)))
            if len(problems) < 10:
                continue
            break
        newest = newest or manifest
        digests = manifest.shards["digest"]
        if manifest.id != newest.id or digests != newest.shards["digest"][: len(digests)]:
            problems.append(Problem(f"{manifest_file(manifest.version)} belongs to another dataset"))
    return newest, problems


def _check_files(storage: Storage, manifest: Manifest) -> Iterator[Problem]:
    digests = {name: xxh3_128_hexdigest(data) for name, data in GROUP_FILES.items()}
    digests |= {f"assets/{name}": digest for name, digest in manifest.assets.items()}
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
        return (prepared.schema.to_json(), prepared.finish_settings()) == (manifest.schema.to_json(), manifest.finish)
    except MissingExtraError:
        return True
    except (UsageError, FailedError):
        return False


def _placed(manifest: Manifest) -> list[tuple[ShardListing, int]]:
    """Each shard with the number of its first row in its split."""
    before: Counter[str] = Counter()
    placed = []
    for listing in listings(manifest):
        placed.append((listing, before[listing["split"]]))
        before[listing["split"]] += listing["rows"]
    return placed
