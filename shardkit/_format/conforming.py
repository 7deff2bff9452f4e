"""Gives values the type and shape of their field, when they are stored."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkit._errors import ShardkitError

if TYPE_CHECKING:
    from shardkit._format.fields import Array, Field


def narrowest(low: int, high: int) -> np.dtype[Any]:
    """The smallest integer type that holds a range, such as a tokenizer's ids. It is 64 bits wide only if it must be.

    Args:
        low: the smallest value.
        high: the largest value.

    Example:
        >>> narrowest(0, 50_000)
        dtype('uint16')
    """
    for name in ("uint8", "int8", "uint16", "int16", "int32", "uint32", "int64"):
        if np.iinfo(name).min <= low and high <= np.iinfo(name).max:
            return np.dtype(name)
    raise ShardkitError(f"no integer type holds {low}..{high}")


def conform(field: Field, value: object, lead: tuple[int, ...] = ()) -> Array:
    """Give a value the field's type, refusing another shape or any loss beyond the rounding of floats."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ShardkitError(f"field {field.name!r} is not an array: {error}") from None
    if field.ragged:
        if array.shape == (0,):
            return np.zeros((0, *field.item_shape), field.dtype)
        fits = array.ndim > 0 and array.shape[1:] == field.item_shape
        if fits and field.max_length is not None and len(array) > field.max_length:
            raise ShardkitError(f"field {field.name!r} has length {len(array)}, over its max_length {field.max_length}")
    else:
        fits = array.shape == lead + field.shape
    if not fits:
        raise ShardkitError(f"field {field.name!r} has shape {array.shape}, but {lead + field.shape} was declared")
    if field.dtype.kind in "iu" and not isinstance(value, np.ndarray) and may_be_rounded(array):
        return _exact_integers(field, value)
    return array if array.dtype == field.dtype else _cast(field, array)


def may_be_rounded(array: Array) -> bool:
    """NumPy joins whole numbers of different types as float64, which holds them exactly only below 2**53."""
    return array.dtype == np.float64 and bool((np.abs(array) >= 2**53).any())


def _exact_integers(field: Field, value: object) -> Array:
    numbers = np.asarray(value, object)
    with suppress(OverflowError, ValueError):
        whole = [int(number) for number in numbers.flat]
        if whole == list(numbers.flat):
            return np.array(whole, field.dtype).reshape(numbers.shape)
    raise ShardkitError(f"field {field.name!r} has values that its type {field.dtype} cannot hold")


def _cast(field: Field, array: Array) -> Array:
    is_number = array.dtype.kind in "biufc" or array.dtype.name == "bfloat16"
    if is_number and (array.dtype.kind != "c" or field.dtype.kind == "c"):
        with np.errstate(all="ignore"):
            cast = array.astype(field.dtype)
            kept = cast == array if field.dtype.kind in "biu" else np.isfinite(cast) == np.isfinite(array)
        if kept.all():
            return cast
    raise ShardkitError(f"field {field.name!r} has {array.dtype} values that its type {field.dtype} cannot hold")
