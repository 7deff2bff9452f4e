"""The built-in recipes, imported only when asked for."""

import importlib
from typing import Any

from shardkit.builders._recipe import Recipe

_MODULES = {
    "reserve": "reserve",
    "clap": "clap",
    "tts": "tts",
    "interleave": "interleave",
    **dict.fromkeys(
        ("bert", "albert", "mlm", "lm", "bilm", "mt", "t5", "gsg", "bart", "cls", "prefixlm", "cls_mlm"), "objectives"
    ),
    **dict.fromkeys(("vit", "vilt", "clip", "beit", "dalle", "s2t"), "objectives"),
}
NAMES = tuple(_MODULES)


def built_in(name: str) -> type[Recipe[Any]]:
    """The recipe with one of NAMES. Its module lists it in `RECIPES`."""
    recipes: tuple[type[Recipe[Any]], ...] = importlib.import_module(f"{__name__}.{_MODULES[name]}").RECIPES
    return next(recipe for recipe in recipes if recipe.name == name)
