"""Random numbers for many views at once. Each is a function of a view's seed, a purpose and a counter alone, so a
view comes out the same whichever others are drawn with it."""

import numpy as np

from shardkit.builders import splitmix64, stable_hash
from shardkit.builders._recipes._types import U64, Array

LAST = np.uint64(2**64 - 1)  # a key that sorts after the random ones
_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's own, so that counters walk its tested stream


def stream(seeds: U64, purpose: str) -> U64:
    return splitmix64(seeds ^ np.uint64(stable_hash(purpose)))


def bits_at(streams: U64, counters: Array) -> U64:
    """The two arguments broadcast. Within one stream, different counters give different values."""
    return splitmix64(streams + counters.astype(np.uint64) * _STRIDE)


def keys(seeds: U64, purpose: str, count: int) -> U64:
    """[*seeds.shape, count] values that put `count` things in a random order."""
    return bits_at(stream(seeds, purpose)[..., None], np.arange(count))


def fraction(bits: U64) -> Array:
    """Uniform in [0, 1)."""
    return (bits >> np.uint64(11)).view(np.int64) * 2.0**-53


def uniform(seeds: U64, purpose: str) -> Array:
    return fraction(stream(seeds, purpose))


def below(bits: U64, limit: Array | int) -> Array:
    """Uniform in 0..limit-1, and 0 where the limit is 0."""
    return (fraction(bits) * limit).astype(np.int64)
