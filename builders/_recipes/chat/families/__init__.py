"""The families of models whose pictures the recipe knows. Each module here offers one as `FAMILY`."""

import pkgutil
from functools import cache
from importlib import import_module

from shardkit.builders._recipes.chat.families._family import Family


@cache
def all_families() -> dict[str, type[Family]]:
    """By name, which is that of the module."""
    names = (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
    return {name: import_module(f"{__name__}.{name}").FAMILY for name in names}
