"""Finds the code that explains a dataset: its recipe, for the kinds, and its finish.

A dataset never chooses code to run, so that is built in, registered by an installed package, or named by the user.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from shardkit._entry_points import FINISHES, RECIPES, load_registered, registered
from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Field
from shardkit._format.kinds import Kind, known_kind
from shardkit._format.provenance import built_in_recipe, registered_recipe
from shardkit.builders._prepared import stored_recipe
from shardkit.builders._registry import NAMES, RecipeType, built_in, import_named, is_built_in, recipe_of
from shardkit.readers._dataset import Dataset


class NamedFinish(NamedTuple):
    name: str
    function: Callable[..., Mapping[str, Any]]


def known_recipe(dataset: Dataset, given: str | None) -> RecipeType | None:
    manifest, where = dataset._manifest, dataset._storage.where
    if given is not None and manifest.recipe is None:
        raise UsageError(f"a Writer made {where}, so it has no recipe; leave out --recipe")
    if given is not None or registered_recipe(manifest) in registered(RECIPES):
        return recipe_of(where, manifest, given)
    return built_in(name) if (name := dataset._followed) and name in NAMES else None


def given_finish(finish: str | None, recipe_name: str | None, recipe: RecipeType | None) -> NamedFinish | None:
    """That of --finish, or else the one that goes with --recipe: registered under its name, or beside its class."""
    if finish is not None:
        if ":" not in finish or not callable(function := import_named(finish, "the finish")):
            raise UsageError(f"--finish {finish} is not a function; give one as my_module:finish")
        return NamedFinish(finish, function)
    if recipe_name is None or recipe is None or is_built_in(recipe):
        return None
    if ":" in recipe_name:
        name, found = f"{recipe.__module__}:finish", getattr(sys.modules[recipe.__module__], "finish", None)
    else:
        name, found = f"the finish of {recipe_name}", load_registered(FINISHES, recipe_name)
    return NamedFinish(name, found) if callable(found) else None


def declared_kinds(dataset: Dataset, recipe: RecipeType | None) -> tuple[dict[str, Kind], dict[str, Kind]]:
    """Those of the stored keys, and those of the finished ones. The recipe's outrank what the dataset recorded."""
    manifest = dataset._manifest
    fields: list[Field] = list(manifest.schema.fields.values())
    finished: dict[str, Kind] = {}
    if recipe is not None:
        # Without --recipe, a subclass of a built-in recipe is read by its base, which may not know its settings.
        is_base = is_built_in(recipe) and built_in_recipe(manifest) is None
        with suppress(*[ShardkitError] * is_base):
            prepared = stored_recipe(recipe, manifest, dataset._storage.assets(manifest))
            finished = prepared.finish_kinds()
            fields += prepared.schema.fields.values()
    stored = {field.name: kind for field in fields if (kind := known_kind(field.kind))}
    windows = {window.name: stored[window.source] for window in manifest.schema.windows if window.source in stored}
    return stored | windows, finished
