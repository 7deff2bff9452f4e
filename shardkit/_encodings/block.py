"""Block pixels: a fixed-rate picture encoding that an accelerator undoes. docs/encodings.md specifies the bytes.

A patch is YCbCr 4:2:0. Each 4x4 block of each plane keeps its lowest and highest level and sixteen 4-bit steps.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit._encodings.decoding import DECODERS, Decoder, decode, to_rgb
from shardkit._encodings.patches import patch_grid, to_patches
from shardkit._errors import UsageError
from shardkit._format.encodings import block_bytes
from shardkit._format.fields import Array
from shardkit._ops import arrays as ops
from shardkit._ops.frameworks import Tensor

Bytes = NDArray[np.uint8]

_STEPS = 15
_ONE = 4096  # the decoder's fixed point
_WHITE = 255 * _STEPS * _ONE  # below 2**24, so every value is exact in float32
_TO_UNIT = float(np.float32(1 / _WHITE))
_FROM_CB, _FROM_CR = (0, -1410, 7258), (5743, -2925, 0)  # what each adds to red, green and blue


def encode_block(frames: Bytes, patch_size: int) -> Bytes:
    """Encode pictures as block pixels, which are lossy and 3.2 times smaller. `ops.decode_block` undoes it.

    Args:
        frames: uint8 RGB, [..., height, width, 3].
        patch_size: the side of a patch in pixels: a multiple of 8 that divides the height and the width.

    Returns uint8 [..., patches, block_bytes(patch_size)], in the order of `to_patches`.

    Example:
        >>> media.encode_block(np.zeros((4, 32, 48, 3), np.uint8), 16).shape
        (4, 6, 240)
    """
    frames = np.asarray(frames)
    if frames.dtype != np.uint8 or frames.ndim < 3 or frames.shape[-1] != 3:
        raise UsageError(f"block pixels are made from uint8 [..., height, width, 3], not {frames.dtype} {frames.shape}")
    *lead, height, width, _ = frames.shape
    rows, columns = patch_grid(height, width, patch_size)
    out = np.empty((*lead, rows * columns, block_bytes(patch_size)), np.uint8)
    for index in np.ndindex(*lead):  # one frame stays in the cache
        out[index] = _encode_frame(frames[index], patch_size)
    return out


def _encode_frame(frame: Bytes, patch_size: int) -> Bytes:
    red, green, blue = np.moveaxis(frame, -1, 0).astype(np.float32, order="C")
    # As differences from green, so that a grey has exactly its own level and no colour.
    red -= green
    blue -= green
    luma = green + 0.299 * red + 0.114 * blue
    red, blue = _halve(red), _halve(blue)
    planes = (luma, 128 + 0.5 * blue - 0.168736 * red, 128 + 0.5 * red - 0.081312 * blue)
    coded = [
        _quantise(plane, side)
        for plane, side in zip(planes, (patch_size, patch_size // 2, patch_size // 2), strict=True)
    ]
    lows, highs, steps = (np.concatenate(parts, axis=1) for parts in zip(*coded, strict=True))
    first, second = np.split(steps, 2, axis=1)
    return np.concatenate([lows, highs, first | second * np.uint8(16)], axis=1)


def _halve(plane: NDArray[np.float32]) -> NDArray[np.float32]:
    rows = plane[0::2] + plane[1::2]
    return (rows[:, 0::2] + rows[:, 1::2]) * np.float32(0.25)


def _quantise(plane: NDArray[Any], side: int) -> tuple[Bytes, Bytes, Bytes]:
    """The lows, highs and steps of a plane, each as [patches, values]. A patch covers `side` x `side` of it."""
    bands = plane.reshape(-1, 4, plane.shape[1])
    low, high = (np.minimum(np.rint(_extreme(bands, pick)), 255) for pick in (np.minimum, np.maximum))
    steps = bands - low.repeat(4, axis=1)[:, None]
    steps *= (_STEPS / np.maximum(high - low, 1)).repeat(4, axis=1)[:, None]
    steps += 0.5
    np.clip(steps, 0, _STEPS, out=steps)
    return (
        to_patches(low.astype(np.uint8)[..., None], side // 4),
        to_patches(high.astype(np.uint8)[..., None], side // 4),
        to_patches(steps.astype(np.uint8).reshape(*plane.shape, 1), side),
    )


def _extreme(bands: NDArray[Any], pick: np.ufunc) -> NDArray[Any]:
    """Of each 4x4 block. NumPy reduces a last axis of 4 many times slower than this."""
    columns = pick.reduce(bands, axis=1)
    pairs = pick(columns[:, 0::2], columns[:, 1::2])
    extremes: NDArray[Any] = pick(pairs[:, 0::2], pairs[:, 1::2])
    return extremes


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
    size = block_bytes(patch_size)
    if x.shape[-1] != size:
        raise UsageError(f"a block patch of {patch_size}x{patch_size} has {size} bytes, not {x.shape[-1]}")
    return decode("block", x, (patch_size,), (3 * patch_size**2,), dtype)


def _portable(x: Tensor, sizes: tuple[int, ...], dtype: str) -> Tensor:
    # Integers up to one last multiplication: frameworks differ in how they round and fuse longer float expressions.
    lead, patch_size, half = tuple(x.shape[:-1]), sizes[0], sizes[0] // 2
    blocks, luma_blocks = patch_size * patch_size * 3 // 32, patch_size * patch_size // 16
    x = ops.astype(x, "int32")
    lows, highs, packed = x[..., :blocks], x[..., blocks : 2 * blocks], x[..., 2 * blocks :]
    steps = ops.concatenate([packed & 15, packed >> 4], -1)

    def levels(first: int, last: int, width: int) -> Tensor:
        """Of these blocks, which are `width` pixels to a row, in fifteenths of a level."""
        shape = (*lead, (last - first) * 4 // width, 1, width // 4, 1)
        low, high = lows[..., first:last].reshape(shape), highs[..., first:last].reshape(shape)
        return _STEPS * low + (high - low) * steps[..., 16 * first : 16 * last].reshape(*shape[:-3], 4, width // 4, 4)

    luma = _ONE * levels(0, luma_blocks, patch_size).reshape(*lead, patch_size**2, 1)
    chroma = (levels(luma_blocks, blocks, half) - 128 * _STEPS).reshape(*lead, 2, half, half, 1)
    chroma = (_double(_double(chroma).reshape(*lead, 2, half, patch_size)) + 32) >> 6
    cb, cr = (chroma[..., plane, :, :].reshape(*lead, patch_size**2, 1) for plane in range(2))

    def colour(luma: Tensor, cb: Tensor, cr: Tensor, from_cb: Tensor, from_cr: Tensor) -> Tensor:
        # No colour has a channel above 9 times its luma. Holding to that keeps a neighbour's colour out of black.
        value = ops.clip(luma + from_cb * cb + from_cr * cr, 0, ops.clip(9 * luma, None, _WHITE))
        return ops.astype(ops.astype(value, "float32") * _TO_UNIT, dtype)

    return to_rgb(colour, luma, cb, cr, ops.asarray(_FROM_CB, "int32", like=x), ops.asarray(_FROM_CR, "int32", like=x))


def _double(x: Tensor) -> Tensor:
    """[..., n, k] to [..., 2 n, k], times 8. Each pair keeps its mean and takes its neighbours' slope: 2 dB better."""
    edged = ops.concatenate([x[..., :1, :], x, x[..., -1:, :]], -2)
    middle, slope = 8 * x, edged[..., 2:, :] - edged[..., :-2, :]
    return ops.stack([middle - slope, middle + slope], -2).reshape(*x.shape[:-2], 2 * x.shape[-2], x.shape[-1])


def _in_numpy(x: Array, sizes: tuple[int, ...], out: Array) -> None:
    """In float32, with long inner loops. Every value is a whole number that float32 holds, or ends up clipped."""
    patch_size, count = sizes[0], len(x)
    blocks, pixels, half = patch_size * patch_size * 3 // 32, patch_size * patch_size, patch_size // 2
    own_block, doubling = _tables(patch_size)
    columns = np.ascontiguousarray(x.T)  # from here on, the patches are the last axis
    lows, highs = columns[: 2 * blocks].astype(np.float32).reshape(2, blocks, count)
    levels = np.concatenate([columns[2 * blocks :] & 15, columns[2 * blocks :] >> 4]).astype(np.float32)
    levels *= (highs - lows)[own_block]
    levels += (_STEPS * lows)[own_block]
    luma, chroma = levels[:pixels] * _ONE, levels[pixels:] - 128 * _STEPS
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
def _tables(patch_size: int) -> tuple[Array, Array]:
    """Each sample's block, and `_double` as a matrix, divided by 8."""
    half, blocks = patch_size // 2, np.arange(patch_size * patch_size * 3 // 32)
    planes = np.split(blocks, [patch_size * patch_size // 16])
    own = [
        plane.reshape(-1, side // 4).repeat(4, 0).repeat(4, 1)
        for plane, side in zip(planes, (patch_size, half), strict=True)
    ]
    return np.concatenate(own, None), _double(np.eye(half, dtype=np.float32)) / 8


DECODERS["block"] = Decoder(_portable, _in_numpy, 92_160)
