"""The two hashes behind checksums, seeds and orders."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

U64 = NDArray[np.uint64]


def name_hash(*parts: object) -> int:
    """64 bits from names and numbers, the same in every process."""
    return xxh3_64_intdigest("\0".join(map(str, parts)).encode(errors="surrogatepass"))


def scramble(x: U64) -> U64:
    """SplitMix64's step: a bijection in which every input bit moves every output bit."""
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
