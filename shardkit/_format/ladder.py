"""The fixed ladder on which shards count their rows' lengths: 0 to 32, then 16 rungs to each doubling."""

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
