"""shardkit recipes."""

import dataclasses
import json
import textwrap
import typing
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from shardkit._cli.shared import LOOK, complete_recipe, examples, show
from shardkit._errors import UsageError
from shardkit._terminal import columns

if TYPE_CHECKING:
    from shardkit.builders._registry import RecipeType

SECTION = LOOK


@click.command(epilog=examples("shardkit recipes", "shardkit recipes reserve"))
@click.argument("name", required=False, shell_complete=complete_recipe)
def recipes(name: str | None) -> None:
    """List the recipes, or one recipe's settings.

    A recipe decides what a build makes of the inputs, and what a batch holds. NAME may also be my_module:MyRecipe.
    """
    from shardkit.builders._registry import find_recipe

    show(_listing() if name is None else _lines(name, find_recipe(name)))


def _listing() -> Iterator[str]:
    from shardkit.builders._registry import NAMES, find_recipe, is_published, recipe_names

    def purpose(known: str) -> str:
        try:
            return _purpose(find_recipe(known))
        except UsageError as error:  # one broken package must not hide the other recipes
            return f"Cannot be used: {error}"

    published = [name for name in NAMES if is_published(name)]
    sections = {
        "For your own model:": [name for name in NAMES if name not in published],
        "With the batches of a published model's own loader:": published,
        "From installed packages:": [name for name in recipe_names() if name not in NAMES],
    }
    for title, names in sections.items():
        if names:
            yield from (title, *columns(((name, purpose(name)) for name in names), "  "), "")
    yield "`shardkit recipes NAME` lists what a recipe reads, and its settings. Build with --recipe NAME."


def _purpose(recipe: "RecipeType") -> str:
    return " ".join((recipe.__doc__ or "").strip().partition("\n\n")[0].split())


def _lines(name: str, recipe: "RecipeType") -> Iterator[str]:
    from shardkit.builders._settings import describe_type, meaning_of

    yield f"{name}: {_purpose(recipe)}"
    accepts = recipe.accepts
    for title, suffixes in (("Reads", accepts.media | accepts.corpora), ("Beside them", accepts.sidecars)):
        if suffixes:
            yield from textwrap.wrap(f"{title}: {' '.join(sorted(suffixes))}", 100, subsequent_indent="  ")
    hints, fields = typing.get_type_hints(recipe.settings_type), dataclasses.fields(recipe.settings_type)
    yield ""
    yield (
        "Settings, for --set or --config; * marks those that `shardkit views` can change:" if fields else "No settings."
    )
    for field in fields:
        default = "unset" if field.default is None else json.dumps(field.default, ensure_ascii=False, default=str)
        limits = [(word, field.metadata.get(key)) for word, key in (("at least", "low"), ("at most", "high"))]
        kind = ", ".join([describe_type(hints[field.name]), *(f"{word} {n}" for word, n in limits if n is not None)])
        yield f"{'*' if field.metadata.get('view') else ' '} {field.name} = {default}  ({kind})"
        yield from textwrap.wrap(
            meaning_of(recipe.settings_type, field), 100, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
