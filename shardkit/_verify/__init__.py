"""Checks a dataset: its manifests and assets here, and its shards in parallel."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import MachineError, MissingExtraError, ShardkitError, UsageError
from shardkit._format.folder import load_manifest
from shardkit._format.manifest import GROUP_FILES, Manifest, manifest_file
from shardkit._storage import DeniedError, is_url
from shardkit._terminal import Progress
from shardkit._verify.report import Problem, Report
from shardkit._verify.shards import Context, check_flow
from shardkit.builders._engine.build import stored_assets, stored_blueprint
from shardkit.builders._engine.executors import make_executor
from shardkit.builders._engine.faults import FailedError
from shardkit.builders._engine.output import Output, output_at
from shardkit.builders._engine.planning import finish_settings
from shardkit.builders._engine.recipes import Blueprint, RecipeType, recipe_of
from shardkit.builders._engine.stored import Listing, listings, without_shards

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
    recipe: a custom recipe, whose invariants are otherwise left unchecked.
    """
    output = output_at(path, storage_options)
    manifest, problems = _read_manifests(output, versions_at(output, path, storage_options))
    if manifest is None:
        return Report(output.where, None, quick, 0, 0, 0, problems, [])
    damaged = list(_check_files(output, manifest))
    notes: list[str] = []
    blueprint = None if quick else _blueprint(output, manifest, recipe, notes)
    if blueprint and recipe is None and not _agrees(blueprint, manifest):
        damaged.append(Problem(f"in {manifest_file(manifest.version)}, the fields or finish do not fit the settings"))
        blueprint = None
    if not (quick or find_spec("zarr")):
        notes.append("zarr-python is not installed, so its agreement was not checked; install the 'build' extra")
    shards, size = _placed(manifest), sum(manifest.shards["bytes"])
    if workers is None and executor == "local" and len(shards) <= _FEW_SHARDS and (quick or size < _SMALL_BYTES):
        workers = 0
    context = Context(output, without_shards(manifest), blueprint, quick, find_spec("zarr") is not None)
    with closing(make_executor(executor, workers, address)) as running, Progress("Verifying", size, progress) as bar:
        found = dict(running.run(check_flow, context, [listing for listing, _ in shards], bar.advance))
    for listing, first_row in shards:
        place = {"shard": listing["name"], "split": listing["split"], "first_row": first_row}
        damaged += (replace(problem, **place) for problem in found[listing["name"]])
    rows = sum(manifest.shards["rows"])
    return Report(output.where, manifest.version, quick, len(shards), rows, size, problems + damaged, notes)


def versions_at(output: Output, path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> list[int]:
    """As a reader finds them, which needs no right to list."""
    if not is_url(path):
        return output.versions()
    from shardkit.readers._remote import RemoteSource

    return RemoteSource(os.fspath(path), None, None, options).versions()


def _read_manifests(output: Output, versions: list[int]) -> tuple[Manifest | None, list[Problem]]:
    """The newest sound manifest. Running jobs use older ones, which it must extend."""
    newest, problems = None, []
    for version in range(max(versions), 0, -1) if versions else [None]:
        try:
            manifest = load_manifest(output.where, output.read, versions, version)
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


def _check_files(output: Output, manifest: Manifest) -> Iterator[Problem]:
    digests = {name: xxh3_128_hexdigest(data) for name, data in GROUP_FILES.items()}
    digests |= {f"assets/{name}": digest for name, digest in manifest.assets.items()}
    for name, digest in (digests | manifest.summary.get("files", {})).items():
        data = None if name.startswith("/") or ".." in name or not name.isprintable() else output.find(name)
        if data is None or xxh3_128_hexdigest(data) != digest:
            yield Problem(f"{name} is {'missing' if data is None else 'damaged'}")


def _blueprint(
    output: Output, manifest: Manifest, given: str | RecipeType | None, notes: list[str]
) -> Blueprint | None:
    if manifest.recipe is None and given is None:
        return None
    try:
        recipe = recipe_of(output.where, manifest.recipe, manifest.built_in_recipe is None, given)
        blueprint = stored_blueprint(recipe, manifest, stored_assets(output, manifest))
        blueprint.recipe  # noqa: B018 (made here, so that a recipe which cannot be made is reported once)
    except ShardkitError as error:
        if given is not None and isinstance(error, UsageError | MissingExtraError):
            raise
        notes.append(f"the recipe's invariants were not checked: {error}")
        return None
    return blueprint


def _agrees(blueprint: Blueprint, manifest: Manifest) -> bool:
    try:
        return (blueprint.schema.to_json(), finish_settings(blueprint)) == (manifest.schema.to_json(), manifest.finish)
    except MissingExtraError:
        return True
    except (UsageError, FailedError):
        return False


def _placed(manifest: Manifest) -> list[tuple[Listing, int]]:
    """Each shard with the number of its first row in its split."""
    before: Counter[str] = Counter()
    placed = []
    for listing in listings(manifest):
        placed.append((listing, before[listing["split"]]))
        before[listing["split"]] += listing["rows"]
    return placed
