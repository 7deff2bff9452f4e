"""Finds a recipe by name, and makes it."""

import difflib
import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Field
from shardkit._format.hashing import name_hash
from shardkit._format.schema import ORIGIN, Schema
from shardkit.builders._engine.faults import blame_recipe, describe
from shardkit.builders._recipe import Recipe
from shardkit.builders._recipes import NAMES, built_in
from shardkit.builders._sources.input import Accepts

RecipeType = type[Recipe[Any]]
KEY = Field("#key", "uint64", per="basis")  # stands for the input's name and the row's index in the seeds of its views


def find_recipe(recipe: str | RecipeType) -> RecipeType:
    """A built-in recipe by name, "module:Class", or a class."""
    if recipe in NAMES:
        return built_in(str(recipe))
    found = _import(recipe) if isinstance(recipe, str) else recipe
    if not (isinstance(found, type) and issubclass(found, Recipe)):
        raise UsageError(f"{recipe!r} is not a subclass of shardkit.builders.Recipe")
    if not isinstance(getattr(found, "accepts", None), Accepts):
        raise UsageError(f"{found.__name__} must say which files it reads: set accepts = Accepts(...)")
    return found


def _import(spec: str) -> object:
    module, colon, name = spec.rpartition(":")
    if not colon:
        near = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(spec, NAMES, 1))
        raise UsageError(
            f"there is no recipe {spec!r}.{near} `shardkit recipes` lists them; yours is my_module:MyRecipe"
        )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return getattr(importlib.import_module(module.removesuffix(".py").removeprefix("./").replace("/", ".")), name)
    except ShardkitError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, ImportError | AttributeError | SyntaxError) else describe(error)
        raise UsageError(f"cannot load the recipe {spec} from {os.getcwd()}: {cause}") from error


def recipe_name(recipe: RecipeType) -> str:
    return getattr(recipe, "name", recipe.__name__)


def view_settings(recipe: RecipeType) -> list[str]:
    return [field.name for field in fields(recipe.settings_type) if field.metadata.get("view")]


def is_built_in(recipe: RecipeType) -> bool:
    name = recipe_name(recipe)
    return recipe.__module__.startswith("shardkit.") and name in NAMES and built_in(name) is recipe


def code_digest(recipe: RecipeType) -> str | None:
    """Text that changes with the source of a user's recipe class, or None for a built-in one."""
    if is_built_in(recipe):
        return None
    try:
        source = inspect.getsource(recipe)
    except (OSError, TypeError):
        source = ""
    return f"{name_hash(recipe.__name__, source):016x}"


def recipe_of(where: str, name: str | None, is_custom: bool, given: str | RecipeType | None) -> RecipeType:
    """The recipe of a dataset. A dataset never chooses code to run, so a custom one must be given."""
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
    if is_custom or name is None or name not in NAMES:
        raise UsageError(f"{where} was built with the custom recipe {name}; add --recipe my_module:MyRecipe")
    return built_in(name)


@dataclass
class Blueprint:
    """All that a process needs to make the prepared recipe and its schema."""

    recipe_type: RecipeType
    settings: Mapping[str, Any]
    assets: Mapping[str, bytes]
    views: int
    seed: int
    compressor: str

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def recipe(self) -> Recipe[Any]:
        with blame_recipe("starting"):
            return self.recipe_type(self.recipe_type.settings_type.from_values(self.settings), self.assets)

    @cached_property
    def schema(self) -> Schema:
        with blame_recipe("declaring its fields"):
            declared = list(self.recipe.fields())
        has_views = any(isinstance(field, Field) and field.per == "view" for field in declared)
        may_have_views = has_views or bool(view_settings(self.recipe_type))
        return Schema([*declared, ORIGIN, *[KEY] * may_have_views], self.views, self.compressor)
