"""A shard's `lengths`: how many of its rows lie in each length bin."""

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.length_bins import MAX_LENGTHS


def encode_counts(bins: Array) -> str:
    """The first bin in use, then the rows in it and in each later one. Text keeps a manifest quick to open."""
    return " ".join(map(str, [bins.min(), *np.bincount(bins - bins.min())]))


def decode_counts(text: str) -> Array:
    first, *counts = map(int, text.split())
    dense = np.zeros(len(MAX_LENGTHS), np.int64)
    dense[first : first + len(counts)] = counts
    return dense


def row_bins(lengths: str) -> Array:
    """The bin of each row of a shard with these `lengths`."""
    return np.repeat(np.arange(len(MAX_LENGTHS)), decode_counts(lengths))
