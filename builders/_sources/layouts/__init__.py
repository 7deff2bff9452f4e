"""The conventions of published corpora. Each module here knows one, and offers it as `LAYOUT`."""

import pkgutil
from functools import cache
from importlib import import_module

from shardkit.builders._sources.layouts._layout import Layout


@cache
def all_layouts() -> dict[str, Layout]:
    """By name, which is that of the module with dashes."""
    names = (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
    return {name.replace("_", "-"): import_module(f"{__name__}.{name}").LAYOUT for name in names}
