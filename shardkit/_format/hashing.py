"""The two hashes behind checksums, seeds and orders."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

U64 = NDArray[np.uint64]


def stable_hash(*parts: object) -> int:
    """A 64-bit hash that is the same in every process and every release, unlike Python's `hash`.

    Args:
        parts: names and numbers. Each is hashed as its `str`.

    Example:
        >>> stable_hash("crop", 3) == stable_hash("crop", "3")
        True
    """
    return xxh3_64_intdigest("\0".join(map(str, parts)).encode(errors="surrogatepass"))


def splitmix64(x: U64) -> U64:
    """Random bits from each seed, by one step of SplitMix64. With it, `Recipe.views` draws many views at once.

    Args:
        x: a uint64 array of any shape. Add a different number to the seeds for each thing that you draw.

    Example:
        >>> seeds = np.arange(6, dtype=np.uint64).reshape(3, 2)
        >>> starts = splitmix64(seeds + np.uint64(stable_hash("start"))) % 100
        >>> starts.shape
        (3, 2)
    """
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def record_hashes(records: NDArray[np.uint8]) -> U64:
    """XXH3 of each row of a contiguous matrix, leaving out its last 8 bytes, where the checksum goes."""
    bodies = records[:, :-8].view(f"V{records.shape[1] - 8}")[:, 0].tolist()  # bytes hash faster than array views
    return np.fromiter(map(xxh3_64_intdigest, bodies), np.uint64, len(bodies))
