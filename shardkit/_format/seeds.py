"""The seed of an example, and the windows that it places. A resumed run's draws depend on every constant here.

A seed is an int32. Its low 31 bits, read as a fraction, say how far along a row the windows start. Its sign bit marks
an example for evaluation, whose fraction is chosen and not drawn.
"""

import numpy as np

from shardkit._format.fields import Array, Window
from shardkit._format.hashing import splitmix64

CENTRE = 0.5
_BITS = 31
_ROW_BITS = 10  # of a fixed seed, so that what must look random in evaluation, such as a mask, differs between rows


def fresh_seeds(key: int, rows: Array, epochs: Array) -> Array:
    bits = splitmix64(splitmix64(rows.astype(np.uint64) ^ np.uint64(key)) + epochs.astype(np.uint64))
    return (bits >> np.uint64(64 - _BITS)).astype(np.int32)


def fixed_seeds(rows: Array, position: float = CENTRE) -> Array:
    steps = 1 << _BITS - _ROW_BITS
    own = splitmix64(rows.astype(np.uint64)) >> np.uint64(64 - _ROW_BITS)
    return own.astype(np.int32) + np.int32((min(round(position * steps), steps - 1) << _ROW_BITS) - (1 << _BITS))


def window_starts(window: Window, seeds: Array, lengths: Array) -> Array:
    """Each is equally likely among the starts at which the window fits in its segment, or else the first."""
    edges = lengths.astype(np.int64)[:, None] * np.arange(window.segments + 1) // window.segments
    bits = seeds.astype(np.int64)[:, None] & (1 << _BITS) - 1
    if window.segments > 1:
        bits = np.where(seeds[:, None] < 0, bits, fresh_seeds(0, bits, np.arange(window.segments)))
    starts = edges[:, :-1] + (bits * (np.maximum(np.diff(edges) - window.length * window.stride, 0) + 1) >> _BITS)
    return np.asarray(starts if window.segments > 1 else starts[:, 0])
