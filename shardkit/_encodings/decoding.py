"""What the decoders share: how each framework best runs one."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from shardkit._encodings import fused_check
from shardkit._encodings.decoders import DECODERS, decode_in_numpy
from shardkit._errors import UsageError
from shardkit._format.encodings import tile_grid
from shardkit._format.fields import Array
from shardkit._ops import arrays, on_jax, on_torch, on_tpu
from shardkit._ops.frameworks import Tensor, dtype_in, is_jax, is_torch

_NUMPY_DEVICES = ("cpu",)  # of torch. NumPy's loops cost half of torch's there, even compiled, and share its memory.
_PIECE_VALUES_GPU = 2**25  # eager decoding holds several arrays of a piece's size


def check_pixel_type(dtype: str) -> None:
    if dtype not in ("float32", "bfloat16", "float16"):
        raise UsageError(f"dtype is {dtype!r}; use float32, bfloat16 or float16")


def decode(name: str, x: Tensor, sizes: tuple[int, ...], shape: tuple[int, ...], dtype: str) -> Tensor:
    """Decode bytes with any leading axes. `sizes` are the encoding's own, and `shape` is that of a decoded item."""
    if x.dtype != dtype_in(x, "uint8"):
        raise UsageError(f"the encoding {name} is stored as uint8, not {x.dtype}")
    if is_jax(x):
        return on_jax.compiled(_at_once, x, axes=x.ndim - 1, name=name, sizes=sizes, shape=shape, dtype=dtype)
    if not is_torch(x):
        return decode_in_numpy(name, x, sizes, shape, dtype)
    if name == "dense" and fused_check.passes(_compare_tiles, x, dtype):
        from shardkit._encodings.torch_operator import fused_tiles

        return fused_tiles(x, sizes, dtype)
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


def _compare_tiles(device: Any, dtype: str) -> tuple[Tensor, Array]:
    from shardkit._encodings.torch_operator import fused_tiles

    x, grid = fused_check.sample(), tile_grid(fused_check.SAMPLE_SIZE)
    found = fused_tiles(on_torch.from_numpy(x).to(device), grid, dtype)
    return found, decode_in_numpy("dense", x, grid, tuple(found.shape[1:]), "float32")


def _at_once(x: Tensor, name: str, sizes: tuple[int, ...], shape: tuple[int, ...], dtype: str) -> Tensor:
    return DECODERS[name].portable(x.reshape(-1, x.shape[-1]), sizes, dtype).reshape(*x.shape[:-1], *shape)


def decode_planes(
    pictures: Callable[..., Tensor], on_a_tpu: Callable[..., Tensor], x: Tensor, axes: int, **sizes: Any
) -> Tensor:
    """[..., RGB, height, width] from items of so many `axes`, given a decoder that puts RGB last and one for a TPU."""
    if is_jax(x):
        ways = {"pictures": pictures, "on_a_tpu": on_a_tpu}
        return on_jax.compiled(_planes_in_jax, x, axes=x.ndim - axes, item_axes=axes, **ways, **sizes)
    return channels_first(pictures(x, **sizes))


def _planes_in_jax(
    x: Tensor, item_axes: int, pictures: Callable[..., Tensor], on_a_tpu: Callable[..., Tensor], **sizes: Any
) -> Tensor:
    items = x.reshape(-1, *x.shape[-item_axes:])
    planes = on_jax.by_platform(lambda x: channels_first(pictures(x, **sizes)), items, tpu=partial(on_a_tpu, **sizes))
    return planes.reshape(*x.shape[:-item_axes], *planes.shape[1:])


def channels_first(pictures: Tensor) -> Tensor:
    """Stacking lays the channels out one after another in memory, where a transposition would only relabel the axes."""
    return arrays.stack([pictures[..., channel] for channel in range(3)], -3)


def to_rgb(colour: Callable[..., Tensor], *given: Tensor) -> Tensor:
    """[..., pixels x RGB] from an elementwise function of arrays that broadcast to [..., pixels, RGB]."""

    def together(*given: Tensor) -> Tensor:
        return _flat(colour(*given))

    def unfused(*given: Tensor) -> Tensor:
        return _flat(on_jax.unfused(colour, *given))

    def apart(*given: Tensor) -> Tensor:
        return on_tpu.interleave(*(colour(*(x[..., channel % x.shape[-1]] for x in given)) for channel in range(3)))

    return on_jax.by_platform(together, *given, cpu=unfused, tpu=apart)


def _flat(rgb: Tensor) -> Tensor:
    return rgb.reshape(*rgb.shape[:-2], 3 * rgb.shape[-2])
