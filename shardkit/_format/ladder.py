"""The fixed ladder on which shards count their rows' lengths: 0 to 32, then 16 rungs to each doubling."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from shardkit._format.fields import Array

TOPS = np.array([*range(33), *(step << shift for shift in range(1, 27) for step in range(17, 33))], np.int64)


def rung_of(lengths: ArrayLike) -> Array:
    """The lowest rung whose top is at least each length."""
    return np.asarray(np.searchsorted(TOPS, np.asarray(lengths)))


def encode_counts(rungs: Array) -> str:
    """The lowest rung in use, then the number of rows on it and on each above. Text keeps a manifest quick to open."""
    return " ".join(map(str, [rungs.min(), *np.bincount(rungs - rungs.min())]))


def decode_counts(text: str) -> Array:
    first, *counts = map(int, text.split())
    dense = np.zeros(len(TOPS), np.int64)
    dense[first : first + len(counts)] = counts
    return dense


def counted_rows(texts: Sequence[str]) -> Array:
    """The rows that each text counts, for many at once. Raises ValueError if `decode_counts` could not read one."""
    if "".join(texts).encode().translate(None, b"0123456789 "):
        raise ValueError("shards.lengths holds more than numbers")
    numbers = np.fromstring(" -1 ".join(["", *texts]), np.int64, sep=" ")  # -1 starts each text
    marks = np.flatnonzero(numbers < 0)
    rungs = np.diff(marks, append=len(numbers)) - 2
    if rungs.min() < 1 or numbers.max() >= 2**31 or (numbers[marks + 1] + rungs).max() > len(TOPS):
        raise ValueError("shards.lengths does not fit the ladder")
    return np.asarray(np.add.reduceat(numbers, marks) + 1 - numbers[marks + 1])
