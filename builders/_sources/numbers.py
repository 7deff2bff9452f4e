"""The numbers in users' files: NaN as an empty cell, and arrays with no whole number rounded."""

import math
from typing import Any

import numpy as np

from shardkit._format.fields import Array

EXACT_IN_FLOAT64 = 2**53


def is_null(cell: object) -> bool:
    """Whether a cell has no value. That is None, or the NaN that data frames write in its place.

    Args:
        cell: a value of `item.columns`, of a record, or of JSON data.

    Example:
        >>> text.is_null(None), text.is_null(float("nan")), text.is_null("nan"), text.is_null(0)
        (True, True, False, False)
    """
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def exact_array(value: Any) -> Array:
    """An array of the numbers in a cell or in JSON data, with no whole number rounded.

    `np.asarray` rounds both [2**63 + 1, 7] and [2**53 + 1, 0.5] to float64. Here the first becomes uint64. No numeric
    dtype holds the second exactly, so it becomes an array of objects.

    Args:
        value: a number, nested lists, or an array.

    Example:
        >>> text.exact_array([2**63 + 1, 7]).tolist()
        [9223372036854775809, 7]
    """
    array = np.asarray(value)
    if array is value or array.dtype != np.float64 or not (np.abs(array) >= EXACT_IN_FLOAT64).any():
        return array
    objects = np.array(value, object)
    if all(isinstance(number, int) and number >= 0 for number in objects.flat):
        return objects.astype(np.uint64)
    return objects if any(isinstance(number, int) and float(number) != number for number in objects.flat) else array
