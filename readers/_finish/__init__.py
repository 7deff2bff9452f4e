"""One `finish` for each built-in recipe: pure array functions from a stored batch to the original model's batch.

Each is `finish(stored, settings, dtype, **options)`. It is given arrays with exactly one leading axis and without the
reserved keys; `Dataset.finish` sees to both. A module lists its functions in `FINISHES`, by recipe name.
"""

import importlib
from collections.abc import Callable
from typing import Any

Finish = Callable[..., dict[str, Any]]
_MODULES = ("reserve", "clap", "tts", "interleave", "objectives")


def built_in(recipe: str) -> Finish | None:
    module = recipe if recipe in _MODULES else "objectives"
    finishes: dict[str, Finish] = importlib.import_module(f"{__name__}.{module}").FINISHES
    return finishes.get(recipe)
