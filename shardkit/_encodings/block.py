"""Decodes block pixels, in which every patch has the same bytes.

A patch is YCbCr 4:2:0. Each 4x4 block of each plane keeps its lowest and highest level and sixteen 4-bit steps.
"""

from functools import cache, partial

import numpy as np

from shardkit._encodings.decoders import DECODERS, Decoder
from shardkit._encodings.decoding import check_pixel_type, decode, decode_planes, to_rgb
from shardkit._encodings.patches import from_patches, patch_grid
from shardkit._errors import UsageError
from shardkit._format.encodings import block_bytes
from shardkit._format.fields import Array
from shardkit._ops import arrays as ops
from shardkit._ops import on_tpu
from shardkit._ops.constants import einsum
from shardkit._ops.frameworks import Tensor, namespace

STEPS = 15
_ONE = 4096  # the decoder's fixed point
_WHITE = 255 * STEPS * _ONE  # below 2**24, so every value is exact in float32
_TO_UNIT = float(np.float32(1 / _WHITE))
_FROM_CB, _FROM_CR = (0, -1410, 7258), (5743, -2925, 0)  # what each adds to red, green and blue


def decode_block(x: Tensor, patch_size: int, dtype: str = "float32") -> Tensor:
    """Decode block pixels, to the same bits in NumPy, JAX and torch.

    Args:
        x: what `media.encode_block` made: uint8 [..., block_bytes(patch_size)].
        patch_size: the side of a patch in pixels, as it was encoded.
        dtype: "float32", "bfloat16" or "float16".

    Returns RGB patches from 0 to 1, [..., patch_size * patch_size * 3].

    Example:
        >>> stored = media.encode_block(np.full((32, 48, 3), 255, np.uint8), 16)
        >>> pixels = ops.decode_block(stored, 16)
        >>> pixels.shape, float(pixels.min())
        ((6, 768), 1.0)
    """
    check_pixel_type(dtype)
    size = block_bytes(patch_size)
    if x.shape[-1] != size:
        raise UsageError(f"a block patch of {patch_size}x{patch_size} has {size} bytes, not {x.shape[-1]}")
    return decode("block", x, (patch_size,), (3 * patch_size**2,), dtype)


def decode_block_planes(x: Tensor, patch_size: int, size: tuple[int, int]) -> Tensor:
    """Decode block pixels to whole pictures with the channels first. On a TPU, this is the cheap way to get pictures.

    Args:
        x: what `media.encode_block` made: uint8 [..., patches, block_bytes(patch_size)].
        patch_size: the side of a patch in pixels, as it was encoded.
        size: the pictures' (height, width) in pixels.

    Returns float32 [..., 3, height, width], with the values of `decode_block`.

    Example:
        >>> ops.decode_block_planes(media.encode_block(np.zeros((32, 48, 3), np.uint8), 8), 8, (32, 48)).shape
        (3, 32, 48)
    """
    return decode_planes(_pictures, _planes_on_a_tpu, x, 2, patch_size=patch_size, size=tuple(size))


def _pictures(x: Tensor, patch_size: int, size: tuple[int, int]) -> Tensor:
    return from_patches(decode_block(x, patch_size), patch_size, size)


def _planes_on_a_tpu(x: Tensor, patch_size: int, size: tuple[int, int]) -> Tensor:
    """Moves the bytes to their places first, since they are a tenth of the size of the result."""
    jnp, (rows, columns) = namespace(x), patch_grid(*size, patch_size)
    blocks, luma_blocks, half = patch_size**2 * 3 // 32, patch_size**2 // 16, patch_size // 2
    steps = jnp.concatenate([x[..., 2 * blocks :] & 15, x[..., 2 * blocks :] >> 4], -1)

    def levels(first: int, side: int) -> Tensor:
        last = first + side * side // 16
        ends = (on_tpu.join_squares(x[..., at + first : at + last], rows, side // 4) for at in (0, blocks))
        low, high = (end.repeat(4, 1).repeat(4, 2).astype("int32") for end in ends)
        return STEPS * low + (high - low) * on_tpu.join_squares(steps[..., 16 * first : 16 * last], rows, side)

    def doubled(plane: Tensor) -> Tensor:
        down, across = (jnp.kron(jnp.eye(count), _double(np.eye(half))).astype("float32") for count in (rows, columns))
        wide = einsum("bkl,xl->bkx", (plane - 128 * STEPS).astype("float32"), across)
        return (jnp.rint(einsum("bkx,yk->byx", wide, down)).astype("int32") + 32) >> 6

    planes = _ONE * levels(0, patch_size), *(doubled(levels(luma_blocks * n // 4, half)) for n in (4, 5))
    from_chroma = (np.array(each, np.int32)[:, None, None] for each in (_FROM_CB, _FROM_CR))
    return _colour("float32", *(plane[:, None] for plane in planes), *from_chroma)


def _portable(x: Tensor, sizes: tuple[int, ...], dtype: str) -> Tensor:
    from_chroma = (ops.asarray(each, "int32", like=x) for each in (_FROM_CB, _FROM_CR))
    return to_rgb(partial(_colour, dtype), *(plane[..., None] for plane in _ycbcr(x, sizes[0])), *from_chroma)


def _ycbcr(x: Tensor, patch_size: int) -> list[Tensor]:
    """Three times int32 [..., pixels]."""
    # Integers up to one last multiplication: frameworks differ in how they round and fuse longer float expressions.
    lead, half = tuple(x.shape[:-1]), patch_size // 2
    blocks, luma_blocks = patch_size * patch_size * 3 // 32, patch_size * patch_size // 16
    x = ops.astype(x, "int32")
    lows, highs, packed = x[..., :blocks], x[..., blocks : 2 * blocks], x[..., 2 * blocks :]
    steps = ops.concatenate([packed & 15, packed >> 4], -1)

    def levels(first: int, last: int, width: int) -> Tensor:
        """Of these blocks, which are `width` pixels to a row, in fifteenths of a level."""
        shape = (*lead, (last - first) * 4 // width, 1, width // 4, 1)
        low, high = lows[..., first:last].reshape(shape), highs[..., first:last].reshape(shape)
        return STEPS * low + (high - low) * steps[..., 16 * first : 16 * last].reshape(*shape[:-3], 4, width // 4, 4)

    luma = _ONE * levels(0, luma_blocks, patch_size)
    chroma = (levels(luma_blocks, blocks, half) - 128 * STEPS).reshape(*lead, 2, half, half, 1)
    chroma = (_double(_double(chroma).reshape(*lead, 2, half, patch_size)) + 32) >> 6
    return [plane.reshape(*lead, patch_size**2) for plane in (luma, chroma[..., 0, :, :], chroma[..., 1, :, :])]


def _colour(dtype: str, luma: Tensor, cb: Tensor, cr: Tensor, from_cb: Tensor, from_cr: Tensor) -> Tensor:
    # No colour has a channel above 9 times its luma. Holding to that keeps a neighbour's colour out of black.
    value = ops.clip(luma + from_cb * cb + from_cr * cr, 0, ops.clip(9 * luma, None, _WHITE))
    return ops.astype(ops.astype(value, "float32") * _TO_UNIT, dtype)


def _double(x: Tensor) -> Tensor:
    """[..., n, k] to [..., 2 n, k], times 8. Each pair keeps its mean and takes its neighbours' slope: 2 dB better."""
    edged = ops.concatenate([x[..., :1, :], x, x[..., -1:, :]], -2)
    middle, slope = 8 * x, edged[..., 2:, :] - edged[..., :-2, :]
    return ops.stack([middle - slope, middle + slope], -2).reshape(*x.shape[:-2], 2 * x.shape[-2], x.shape[-1])


def _in_numpy(x: Array, sizes: tuple[int, ...], out: Array) -> None:
    """In float32, with long inner loops. Every value is a whole number that float32 holds, or ends up clipped."""
    patch_size, count = sizes[0], len(x)
    blocks, pixels, half = patch_size * patch_size * 3 // 32, patch_size * patch_size, patch_size // 2
    own_block, doubling = _constants(patch_size)
    columns = np.ascontiguousarray(x.T)  # from here on, the patches are the last axis
    lows, highs = columns[: 2 * blocks].astype(np.float32).reshape(2, blocks, count)
    levels = np.concatenate([columns[2 * blocks :] & 15, columns[2 * blocks :] >> 4]).astype(np.float32)
    levels *= (highs - lows)[own_block]
    levels += (STEPS * lows)[own_block]
    luma, chroma = levels[:pixels] * _ONE, levels[pixels:] - 128 * STEPS
    wide = doubling @ chroma.reshape(2, half, half, count)
    chroma = np.empty((2, patch_size, patch_size, count), np.float32)
    np.matmul(doubling, wide.swapaxes(1, 2), out=chroma.swapaxes(1, 2))
    chroma += 0.5
    cb, cr = np.floor(chroma, out=chroma).reshape(2, pixels, count)
    rgb = np.empty((pixels, 3, count), np.float32)
    np.add(luma, _FROM_CR[0] * cr, out=rgb[:, 0])
    np.add(luma + _FROM_CB[1] * cb, _FROM_CR[1] * cr, out=rgb[:, 1])
    np.add(luma, _FROM_CB[2] * cb, out=rgb[:, 2])
    np.minimum(rgb, (9 * luma).clip(0, _WHITE)[:, None], out=rgb)
    rgb.clip(0, _WHITE, out=rgb)
    rgb *= _TO_UNIT
    out[...] = rgb.reshape(-1, count).T


@cache
def _constants(patch_size: int) -> tuple[Array, Array]:
    """Each sample's block, and `_double` as a matrix, divided by 8."""
    half, blocks = patch_size // 2, np.arange(patch_size * patch_size * 3 // 32)
    planes = np.split(blocks, [patch_size * patch_size // 16])
    own = [
        plane.reshape(-1, side // 4).repeat(4, 0).repeat(4, 1)
        for plane, side in zip(planes, (patch_size, half), strict=True)
    ]
    return np.concatenate(own, None), _double(np.eye(half, dtype=np.float32)) / 8


DECODERS["block"] = Decoder(_portable, _in_numpy, 92_160)
