"""Finds a recipe: a built-in one, one that an installed package registers, or one that the user names by module."""

import difflib
import importlib
import os
import pkgutil
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Any

from shardkit._entry_points import RECIPES, load_registered, registered
from shardkit._errors import ShardkitError, UsageError
from shardkit._failures import describe_error
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe, registered_recipe
from shardkit.builders._recipe import Recipe
from shardkit.builders._sources.files import Accepts

RecipeType = type[Recipe[Any]]
_PACKAGE = "shardkit.builders._recipes"
_SEVERAL = "objectives"  # the one module that is not named for a recipe


@cache
def _modules() -> list[str]:
    found = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    return [module.name for module in found if not module.name.startswith("_") and module.name != _SEVERAL]


def _recipes_in(module: str) -> dict[str, RecipeType]:
    return {recipe.name: recipe for recipe in importlib.import_module(f"{_PACKAGE}.{module}").RECIPES}


class _Names(Collection[str]):
    """The built-in recipes, found when asked for. A recipe's module has its name, and lists it in `RECIPES`."""

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.isidentifier() and (name in _modules() or name in _recipes_in(_SEVERAL))

    def __iter__(self) -> Iterator[str]:
        return iter([*_modules(), *_recipes_in(_SEVERAL)])

    def __len__(self) -> int:
        return sum(1 for _ in self)


NAMES = _Names()


def built_in(name: str) -> RecipeType:
    """The recipe with one of NAMES."""
    return _recipes_in(name if name in _modules() else _SEVERAL)[name]


def is_published(name: str) -> bool:
    """Whether this one of NAMES gives the batches of a published model's own loader, by its module's `PUBLISHED`."""
    return name not in _modules() or getattr(importlib.import_module(f"{_PACKAGE}.{name}"), "PUBLISHED", False)


def find_recipe(recipe: str | RecipeType) -> RecipeType:
    """By name, as "module:Class", or as a class. A built-in recipe wins over a registered one of its name."""
    if recipe in NAMES:
        return built_in(str(recipe))
    found: object = recipe
    if isinstance(recipe, str):
        found = import_named(recipe, "the recipe") if ":" in recipe else _load_registered(recipe)
    if not (isinstance(found, type) and issubclass(found, Recipe)):
        raise UsageError(f"{recipe!r} is not a subclass of shardkit.builders.Recipe")
    if not isinstance(getattr(found, "accepts", None), Accepts):
        raise UsageError(f"{found.__name__} must say which files it reads: set accepts = Accepts(...)")
    return found


def recipe_names() -> list[str]:
    return list(dict.fromkeys([*NAMES, *sorted(registered(RECIPES))]))


def _load_registered(name: str) -> object:
    found = load_registered(RECIPES, name)
    if found is None:
        near = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, recipe_names(), 1))
        raise UsageError(
            f"there is no recipe {name!r}.{near} `shardkit recipes` lists them; yours is my_module:MyRecipe"
        )
    if isinstance(found, type) and recipe_name(found) != name:
        raise UsageError(f"{found.__name__} is registered as {name!r}, so it needs name = {name!r}")
    return found


def import_named(spec: str, what: str) -> object:
    """What "module:name" stands for. The module may lie in the current folder."""
    module, _, name = spec.rpartition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return getattr(importlib.import_module(module.removesuffix(".py").removeprefix("./").replace("/", ".")), name)
    except ShardkitError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, ImportError | AttributeError | SyntaxError) else describe_error(error)
        raise UsageError(f"cannot load {what} {spec} from {os.getcwd()}: {cause}") from error


def recipe_name(recipe: RecipeType) -> str:
    return getattr(recipe, "name", recipe.__name__)


def view_settings(recipe: RecipeType) -> list[str]:
    return [field.name for field in fields(recipe.settings_type) if field.metadata.get("view")]


def is_built_in(recipe: RecipeType) -> bool:
    name = recipe_name(recipe)
    return recipe.__module__.startswith("shardkit.") and name in NAMES and built_in(name) is recipe


def is_registered(recipe: RecipeType) -> bool:
    """Whether an installed package registers this recipe under its name."""
    name = recipe_name(recipe)
    with suppress(UsageError):  # a broken package is no reason to refuse a class that the user gave
        return name not in NAMES and load_registered(RECIPES, name) is recipe
    return False


def recipe_of(where: str, manifest: Manifest, given: str | RecipeType | None) -> RecipeType:
    """The recipe of a dataset. A dataset never chooses code to run, so a custom one is given or registered."""
    name, is_custom = manifest.recipe, built_in_recipe(manifest) is None
    if given is not None:
        recipe = find_recipe(given)
        if recipe_name(recipe) != name:
            raise UsageError(f"{where} was built with the recipe {name}, not {recipe_name(recipe)}")
        if is_custom and is_built_in(recipe):
            raise UsageError(
                f"{where} was built with a custom recipe named {name}, not the built-in one; "
                "give --recipe my_module:MyRecipe"
            )
        if not is_custom and name in NAMES and not issubclass(recipe, built_in(str(name))):
            raise UsageError(f"{where} was built with the built-in recipe {name}, not a custom one; leave out --recipe")
        return recipe
    if name is not None and registered_recipe(manifest) and name not in NAMES:
        if name not in registered(RECIPES):
            raise UsageError(
                f"{where} was built with the recipe {name}, which no installed package registers; "
                "install its package, or add --recipe my_module:MyRecipe"
            )
        return find_recipe(name)
    if is_custom or name is None or name not in NAMES:
        raise UsageError(f"{where} was built with the custom recipe {name}; add --recipe my_module:MyRecipe")
    return built_in(name)
