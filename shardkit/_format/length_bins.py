"""The fixed bins in which shards count their rows by length: one for each length to 32, then 16 to each doubling."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from shardkit._format.fields import Array

MAX_LENGTHS = np.array([*range(33), *(step << shift for shift in range(1, 27) for step in range(17, 33))], np.int64)


def bin_of(lengths: ArrayLike) -> Array:
    """For each length, the first bin that is large enough."""
    return np.asarray(np.searchsorted(MAX_LENGTHS, np.asarray(lengths)))


def counted_rows(texts: Sequence[str]) -> Array:
    """The rows that each shard's `lengths` count. Raises ValueError if length_counts.py could not read one."""
    if "".join(texts).encode().translate(None, b"0123456789 "):
        raise ValueError("shards.lengths holds more than numbers")
    numbers = np.fromstring(" -1 ".join(["", *texts]), np.int64, sep=" ")  # -1 starts each text
    marks = np.flatnonzero(numbers < 0)
    bins = np.diff(marks, append=len(numbers)) - 2
    if bins.min() < 1 or numbers.max() >= 2**31 or (numbers[marks + 1] + bins).max() > len(MAX_LENGTHS):
        raise ValueError("shards.lengths does not fit the length bins")
    return np.asarray(np.add.reduceat(numbers, marks) + 1 - numbers[marks + 1])
