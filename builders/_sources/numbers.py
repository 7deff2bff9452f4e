"""Arrays from the numbers in users' files, with no whole number rounded."""

from typing import Any

import numpy as np

from shardkit._format.fields import Array

EXACT_IN_FLOAT64 = 2**53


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
