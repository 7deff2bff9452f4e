"""The decoder of each encoding, and how NumPy runs one."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from shardkit._format.fields import Array, numpy_dtype
from shardkit._ops.frameworks import Tensor

_ONE_THREAD_PRODUCTS = 2**18  # OpenBLAS starts threads for more, and their waiting costs more CPU than they save


class Decoder(NamedTuple):
    """Two ways to decode items [n, bytes] to the same values.

    portable: `portable(x, sizes, dtype)`, in array operations that compile for an accelerator.
    in_numpy: `in_numpy(x, sizes, out)`, tuned for a CPU. `out` is float32, unless the values are bytes.
    piece_values: about how many values `in_numpy` should make at a time, to stay in the processor's cache.
    """

    portable: Callable[[Tensor, tuple[int, ...], str], Tensor]
    in_numpy: Callable[[Array, tuple[int, ...], Array], None]
    piece_values: int


DECODERS: dict[str, Decoder] = {}  # by name, since an operator of torch can take no function


def decode_in_numpy(name: str, x: Array, sizes: tuple[int, ...], shape: tuple[int, ...], dtype: str) -> Array:
    flat, step = x.reshape(-1, x.shape[-1]), max(DECODERS[name].piece_values // prod(shape), 1)
    out = np.empty((len(flat), *shape), numpy_dtype(dtype))
    wide = None if dtype in ("float32", "uint8") else np.empty((step, *shape), np.float32)
    for start in range(0, len(flat), step):
        piece = out[start : start + step]
        DECODERS[name].in_numpy(flat[start : start + step], sizes, piece if wide is None else wide[: len(piece)])
        if wide is not None:
            piece[...] = wide[: len(piece)]
    return out.reshape(*x.shape[:-1], *shape)


def small_products(a: Array, b: Array, out: Array) -> None:
    """`a @ b` for two matrices in NumPy, on one thread. `out` must be contiguous."""
    step = max(_ONE_THREAD_PRODUCTS // b.size // 16 * 16, 16)
    whole = len(a) // step * step
    np.matmul(a[:whole].reshape(-1, step, len(b)), b, out=out[:whole].reshape(-1, step, b.shape[1]))
    np.matmul(a[whole:], b, out=out[whole:])
