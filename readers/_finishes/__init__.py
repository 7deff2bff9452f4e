"""One `finish` for each built-in recipe: pure array functions from a stored batch to the original model's batch.

Each is `finish(stored, settings, dtype, **options)`, and is given arrays with exactly one leading axis. A module lists
its functions by recipe name in `FINISHES` and, where a description depends on the view, in `DESCRIBES`.
"""

import importlib
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np

from shardkit._entry_points import FINISHES, load_registered
from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import RESERVED_KEYS
from shardkit._format.forms import DATA_ERRORS
from shardkit._format.manifest import Manifest
from shardkit.readers._gather import Buffers, Layout

Finish = Callable[..., dict[str, Any]]
_MODULES = ("reserve", "clap", "tts", "interleave")
_FLOATS = ("float32", "bfloat16", "float16")


def _find(table: str, recipe: str | None) -> Finish | None:
    if recipe is None:
        return None
    module = importlib.import_module(f"{__name__}.{recipe if recipe in _MODULES else 'objectives'}")
    found: Finish | None = getattr(module, table, {}).get(recipe)
    return found


def built_in(recipe: str | None) -> Finish | None:
    return _find("FINISHES", recipe)


def describer(recipe: str | None) -> Finish | None:
    return _find("DESCRIBES", recipe)


@cache
def _registered(recipe: str) -> Finish:
    finish: Finish | None = load_registered(FINISHES, recipe)
    if not callable(finish):
        raise UsageError(
            f"no installed package registers a finish for the recipe {recipe!r}; "
            "install the package that built the dataset, or pass its finish to shardkit.open(finish=...)"
        )
    return finish


def recipe_followed(manifest: Manifest, layout: Layout) -> str | None:
    """The built-in recipe whose batches the dataset holds, if any.

    A custom recipe may have any name. With a built-in one's, it follows that recipe only if it also stores what that
    recipe's finish needs, as a subclass does. Finishing a blank example shows whether it does.
    """
    if manifest.built_in_recipe is not None:
        return manifest.built_in_recipe
    finish = built_in(manifest.recipe)
    if finish is None:
        return None
    blank = Buffers().batch(layout, 1)
    for array in blank.values():
        array.fill(0)
    for field in manifest.schema.padded:
        blank[f"{field.name}/length"].fill(blank[field.name].shape[1])
    try:
        with np.errstate(all="ignore"):
            finish(blank, manifest.finish, "float32")
    except (*DATA_ERRORS, ShardkitError):
        return None
    return manifest.recipe


def apply(
    where: str,
    manifest: Manifest,
    followed: str | None,
    layout: Layout,
    custom: Callable[..., Mapping[str, Any]] | None,
    stored: Mapping[str, Any],
    dtype: Any,
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """Call a dataset's finish on one leading axis, whatever `stored` has, and pass the reserved keys through."""
    dtype = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    if dtype not in _FLOATS:
        raise UsageError(f"finish's dtype is {dtype!r}; use one of {', '.join(_FLOATS)}")
    if custom is None and manifest.registered_recipe:
        custom = _registered(manifest.registered_recipe)
    finish = custom or built_in(followed)
    if finish is None:
        if manifest.recipe is None:
            return dict(stored)
        raise UsageError(
            f"the recipe {manifest.recipe!r} of {where} is not built in; pass its finish to shardkit.open(finish=...)"
        )
    missing = [key for key in layout if key not in stored]
    if missing:
        raise UsageError(f"finish needs a stored batch of this dataset, but {', '.join(missing)} is missing")
    key, (shape, _) = next(iter(layout.items()))
    lead = tuple(stored[key].shape[: stored[key].ndim - len(shape)])
    given = {key: stored[key] for key in (stored if custom else layout)}
    if len(lead) != 1:
        given = _reshaped(given, len(lead), (prod(lead),))
    signature = inspect.signature(finish)
    known = {"settings": manifest.finish, "dtype": dtype}
    try:
        if custom:
            call = signature.bind(given, **{k: v for k, v in known.items() if k in signature.parameters}, **options)
        else:
            call = signature.bind(given, *known.values(), **options)
    except TypeError as error:
        raise UsageError(f"the finish of {manifest.recipe or 'this dataset'}: {error}") from None
    try:
        batch = dict(finish(*call.args, **call.kwargs))
    except DATA_ERRORS as error:
        if custom or isinstance(error, ShardkitError):
            raise
        raise ShardkitError(
            f"the finish of {followed} failed ({error!r:.300}). Pass it a stored batch of {where}, unchanged; "
            "if you did, `shardkit verify` checks the dataset"
        ) from error
    if len(lead) != 1:
        batch = _reshaped(batch, 1, lead)
    return batch | {key: stored[key] for key in RESERVED_KEYS if key in stored}


def _reshaped(batch: Mapping[str, Any], axes: int, lead: tuple[int, ...]) -> dict[str, Any]:
    """Replace the first `axes` axes of every array, in nested dicts too, with `lead`."""
    return {
        key: _reshaped(value, axes, lead) if isinstance(value, Mapping) else value.reshape((*lead, *value.shape[axes:]))
        for key, value in batch.items()
    }
