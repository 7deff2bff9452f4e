"""Columns that are passed on to the batch. The first clips decide each one's type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardkit import ShardkitError, UsageError
from shardkit.builders import Field, InputError
from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes._types import Array

EXACT_IN_FLOAT64 = 2**53
STYLE = "abs_style_intensity"


def infer(name: str, clips: Sequence[Clip]) -> dict[str, Any] | None:
    """The dtype and shape of a column of numbers, or None for any other."""
    if not any(name in clip.columns for clip in clips):
        known = ", ".join(clips[0].columns) or "none"
        raise UsageError(f"the inputs have no column {name!r} to pass on; their columns are: {known:.300}")
    try:
        values = [clip.numbers(name) for clip in clips if clip.has(name)]
    except InputError:
        return None
    kinds = {value.dtype.kind for value in values}
    dtype = "bool" if kinds == {"b"} else "float32" if "f" in kinds or not kinds else "int32"
    fullest = max(values, key=np.size, default=np.zeros(()))
    return {"dtype": dtype, "shape": [None, *fullest.shape[1:]] if fullest.ndim else []}


def value(clip: Clip, name: str, field: Field) -> Array:
    if name == STYLE:
        given = np.nan_to_num(clip.numbers(name)) if clip.has(name) else np.zeros(())
    elif clip.has(name):
        given = clip.numbers(name)
    else:
        clip.fail(f"no {name}")
    if _loses_whole_number(given, field):
        clip.fail(f"{name} too large to store exactly", f"{field.dtype} cannot hold {given!r:.60}; give it as text")
    try:
        return field.conform(given)
    except ShardkitError:
        clip.fail(f"{name} of another type than the first clips'", f"{given!r:.60} is not {field.dtype} {field.shape}")


def _loses_whole_number(given: Array, field: Field) -> bool:
    """Floats count too, since a data frame turns a column of ids into floats when one is missing."""
    whole = given[(np.abs(given) <= EXACT_IN_FLOAT64) & (given == np.rint(given))] if given.dtype.kind == "f" else given
    with np.errstate(all="ignore"):
        return field.dtype != bool and whole.astype(field.dtype).ravel().tolist() != whole.ravel().tolist()
