"""What the decoders share: how each framework best runs one, and their tables."""

import sys
from collections.abc import Callable
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array, numpy_dtype
from shardkit._ops import arrays, on_jax, on_torch, on_tpu
from shardkit._ops.frameworks import Tensor, dtype_in, is_jax, is_torch, namespace

_NUMPY_DEVICES = ("cpu",)  # of torch. NumPy's loops cost half of torch's there, even compiled, and share its memory.
_PIECE_VALUES_GPU = 2**25  # eager decoding holds several arrays of a piece's size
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


def decode(name: str, x: Tensor, sizes: tuple[int, ...], shape: tuple[int, ...], dtype: str) -> Tensor:
    """Decode bytes with any leading axes. `sizes` are the encoding's own, and `shape` is that of a decoded item."""
    if x.dtype != dtype_in(x, "uint8"):
        raise UsageError(f"the encoding {name} is stored as uint8, not {x.dtype}")
    if is_jax(x):
        return on_jax.compiled(_at_once, x, axes=x.ndim - 1, name=name, sizes=sizes, shape=shape, dtype=dtype)
    if not is_torch(x):
        return decode_in_numpy(name, x, sizes, shape, dtype)
    if x.device.type in _NUMPY_DEVICES:
        from shardkit._encodings.torch_operator import decode_on_cpu

        return decode_on_cpu(name, x, sizes, shape, dtype)
    with on_torch.no_autocast(x):
        if on_torch.is_compiling():
            return _at_once(x, name, sizes, shape, dtype)
        flat, step = x.reshape(-1, x.shape[-1]), max(_PIECE_VALUES_GPU // prod(shape), 1)
        out = x.new_empty((len(flat), *shape), dtype=dtype_in(x, dtype))
        for start in range(0, len(flat), step):
            out[start : start + step] = _at_once(flat[start : start + step], name, sizes, shape, dtype)
        return out.reshape(*x.shape[:-1], *shape)


def _at_once(x: Tensor, name: str, sizes: tuple[int, ...], shape: tuple[int, ...], dtype: str) -> Tensor:
    return DECODERS[name].portable(x.reshape(-1, x.shape[-1]), sizes, dtype).reshape(*x.shape[:-1], *shape)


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


def decode_planes(
    pictures: Callable[..., Tensor], on_a_tpu: Callable[..., Tensor], x: Tensor, axes: int, **sizes: Any
) -> Tensor:
    """[..., RGB, height, width] from items of so many `axes`, given a decoder that puts RGB last and one for a TPU."""
    if is_jax(x):
        ways = {"pictures": pictures, "on_a_tpu": on_a_tpu}
        return on_jax.compiled(_planes_in_jax, x, axes=x.ndim - axes, item_axes=axes, **ways, **sizes)
    return _channels_first(pictures(x, **sizes))


def _planes_in_jax(
    x: Tensor, item_axes: int, pictures: Callable[..., Tensor], on_a_tpu: Callable[..., Tensor], **sizes: Any
) -> Tensor:
    items = x.reshape(-1, *x.shape[-item_axes:])
    planes = on_jax.by_platform(lambda x: _channels_first(pictures(x, **sizes)), items, tpu=partial(on_a_tpu, **sizes))
    return planes.reshape(*x.shape[:-item_axes], *planes.shape[1:])


def _channels_first(pictures: Tensor) -> Tensor:
    """Stacking lays the channels out one after another in memory, where a transposition would only relabel the axes."""
    return arrays.stack([pictures[..., channel] for channel in range(3)], -3)


def small_products(a: Array, b: Array, out: Array | None = None) -> Array:
    """`a @ b` for two matrices in NumPy, on one thread. `out` must be contiguous."""
    out = np.empty((len(a), b.shape[1]), np.float32) if out is None else out
    step = max(_ONE_THREAD_PRODUCTS // b.size // 16 * 16, 16)
    whole = len(a) // step * step
    np.matmul(a[:whole].reshape(-1, step, len(b)), b, out=out[:whole].reshape(-1, step, b.shape[1]))
    np.matmul(a[whole:], b, out=out[whole:])
    return out


def constant(make: Callable[..., Array], *arguments: Any, like: Tensor) -> Tensor:
    """The table `make(*arguments)`, made once, in the framework and on the device of `like`."""
    if is_torch(like):
        return on_torch.constant(make, arguments, like.device)
    return sys.modules["jax.numpy"].asarray(_made(make, arguments)) if is_jax(like) else _made(make, arguments)


@cache
def _made(make: Callable[..., Array], arguments: tuple[Any, ...]) -> Array:
    return make(*arguments)


def einsum(formula: str, a: Tensor, b: Tensor) -> Tensor:
    """In float32, which a TPU would otherwise round to bfloat16."""
    return namespace(a).einsum(formula, a, b, **({"precision": "highest"} if is_jax(a) else {}))


def to_rgb(colour: Callable[..., Tensor], *given: Tensor) -> Tensor:
    """[..., pixels x RGB] from an elementwise function of arrays that broadcast to [..., pixels, RGB]."""

    def together(*given: Tensor) -> Tensor:
        rgb = colour(*given)
        return rgb.reshape(*rgb.shape[:-2], 3 * rgb.shape[-2])

    def apart(*given: Tensor) -> Tensor:
        return on_tpu.interleave(*(colour(*(x[..., channel % x.shape[-1]] for x in given)) for channel in range(3)))

    def unfused(*given: Tensor) -> Tensor:
        rgb = on_jax.unfused(colour, *given)
        return rgb.reshape(*rgb.shape[:-2], 3 * rgb.shape[-2])

    return on_jax.by_platform(together, *given, cpu=unfused, tpu=apart)
