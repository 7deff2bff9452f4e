"""Random numbers from each example's seed, by an integer hash that NumPy, JAX and torch compute alike.

A resumed run's draws depend on every constant here.
"""

from collections.abc import Sequence
from math import prod

from shardkit._ops import arrays
from shardkit._ops.frameworks import Tensor, is_torch

_MASK = 0xFFFFFFFF


def uniform(seed: Tensor, name: str, shape: Sequence[int] = ()) -> Tensor:
    """Numbers from 0 to below 1, equal to the last bit in NumPy, JAX and torch.

    Args:
        seed: int32 [batch], as a `Seed` puts it into a stored batch.
        name: of what is drawn. Different names give independent numbers.
        shape: of each example's numbers.

    Returns float32 [batch, *shape].

    Example:
        >>> seed = np.array([7, 8, -1], np.int32)
        >>> flips = (ops.uniform(seed, "flip") < 0.5) & (seed >= 0)  # never in evaluation
        >>> flips.shape, bool(flips[2])
        ((3,), False)
    """
    return arrays.astype(_bits(seed, name, shape) >> 7, "float32") * 2.0**-24


def integers(seed: Tensor, name: str, high: Tensor, shape: Sequence[int] = ()) -> Tensor:
    """Whole numbers from 0 to below `high`, equal in NumPy, JAX and torch.

    Args:
        seed: int32 [batch], as a `Seed` puts it into a stored batch.
        name: of what is drawn. Different names give independent numbers.
        high: a number from 1, or int32 that broadcast against the result. The draw is even to within high / 2**31.
        shape: of each example's numbers.

    Returns int32 [batch, *shape].

    Example:
        >>> ops.integers(np.array([7, 8], np.int32), "start", np.array([[1], [1]], np.int32), (3,)).tolist()
        [[0, 0, 0], [0, 0, 0]]
    """
    return arrays.astype(_bits(seed, name, shape) % high, "int32")


def _bits(seed: Tensor, name: str, shape: Sequence[int]) -> Tensor:
    """31 random bits, as int32."""
    key = 0
    for character in name:  # plain arithmetic, which torch.compile can follow
        key = (key + ord(character)) * 0x01000193 & _MASK
    places = _mixed(_words(arrays.arange(prod(shape), like=seed)) ^ key >> 1)
    bits = _mixed(_mixed(_words(seed) ^ key >> 2)[:, None] ^ places[None])
    return arrays.astype(bits >> 1, "int32").reshape(seed.shape[0], *shape)


def _words(x: Tensor) -> Tensor:
    """torch has no arithmetic for uint32, and JAX no int64 by default."""
    return arrays.astype(x, "int64") & _MASK if is_torch(x) else arrays.astype(x, "uint32")


def _mixed(x: Tensor) -> Tensor:
    """A bijection of 32 bits, with constants from the hash-prospector project. Below 2**31, they overflow no int64."""
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        x = (x ^ x >> shift) * factor
        x = x & _MASK if is_torch(x) else x
    return x ^ x >> 15
