"""Block pixels: a fixed-rate picture encoding that an accelerator undoes. docs/media.md specifies the bytes.

A patch is YCbCr 4:2:0. Each 4x4 block of each plane keeps its lowest and highest level and sixteen 4-bit steps.
"""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit import _arrays as ops
from shardkit._arrays import Tensor
from shardkit._errors import UsageError
from shardkit._format.encodings import block_bytes

Bytes = NDArray[np.uint8]

_STEPS = 15
_ONE = 4096  # the decoder's fixed point
_WHITE = 255 * _STEPS * _ONE  # below 2**24, so every value is exact in float32
_TO_UNIT = float(np.float32(1 / _WHITE))
# Eager decoding holds several arrays of its output's size. On a CPU these should fit the cache; on a GPU, be few.
_PIECE_BYTES_CPU, _PIECE_BYTES_GPU = 2**16, 2**23


def _grid(height: int, width: int, patch_size: int) -> tuple[int, int]:
    if height % patch_size or width % patch_size:
        raise UsageError(f"a picture of {height}x{width} cannot be cut into patches of {patch_size}x{patch_size}")
    return height // patch_size, width // patch_size


def to_patches(frames: Bytes, patch_size: int) -> Bytes:
    """Cut pictures into the patches that a vision transformer takes, without loss.

    Args:
        frames: [..., height, width, channels].
        patch_size: the side of a patch in pixels. It must divide the height and the width.

    Returns [..., patches, patch_size * patch_size * channels], by patch row, patch column, pixel row and pixel column.

    Example:
        >>> media.to_patches(np.zeros((4, 32, 48, 3), np.uint8), 16).shape
        (4, 6, 768)
    """
    frames = np.asarray(frames)
    *lead, height, width, channels = frames.shape
    rows, columns = _grid(height, width, patch_size)
    grid = frames.reshape(*lead, rows, patch_size, columns, patch_size * channels).swapaxes(-3, -2)
    return grid.reshape(*lead, rows * columns, patch_size * patch_size * channels)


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
    rows, columns = _grid(height, width, patch_size)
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


def from_patches(patches: Tensor, patch_size: int, size: tuple[int, int]) -> Tensor:
    """Join patches into pictures: the inverse of `media.to_patches`.

    Args:
        patches: [..., patches, patch_size * patch_size * channels].
        patch_size: the side of a patch in pixels.
        size: the pictures' (height, width) in pixels.

    Returns [..., height, width, channels].

    Example:
        >>> ops.from_patches(np.zeros((4, 6, 768)), 16, (32, 48)).shape
        (4, 32, 48, 3)
    """
    rows, columns = _grid(*size, patch_size)
    *lead, count, values = patches.shape
    if count != rows * columns or values % patch_size**2:
        raise UsageError(f"patches of shape {tuple(patches.shape)} do not make pictures of {size[0]}x{size[1]}")
    grid = patches.reshape(*lead, rows, columns, patch_size, values // patch_size)
    return grid.swapaxes(-3, -2).reshape(*lead, *size, values // patch_size**2)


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
    if ops.is_jax(x):
        return _compiled()(x, patch_size, dtype)
    if ops.is_torch(x) and ops.namespace(x).compiler.is_compiling():
        return _decode(x, patch_size, dtype)
    flat, values = x.reshape(-1, size), patch_size * patch_size * 3
    on_gpu = ops.is_torch(x) and x.device.type != "cpu"
    step = max((_PIECE_BYTES_GPU if on_gpu else _PIECE_BYTES_CPU) // size, 1)
    out = ops.namespace(x).empty((len(flat), values), dtype=ops.dtype_in(x, dtype), device=x.device)
    for start in range(0, len(flat), step):
        out[start : start + step] = _decode(flat[start : start + step], patch_size, dtype)
    return out.reshape(*x.shape[:-1], values)


@cache
def _compiled() -> Any:
    """Compiled even outside `jit`, since JAX arrays cannot be filled in pieces, and XLA fuses most of the steps."""
    return sys.modules["jax"].jit(_decode, static_argnums=(1, 2))


def _decode(x: Tensor, patch_size: int, dtype: str) -> Tensor:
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
        return _STEPS * low + (high - low) * steps[..., 16 * first : 16 * last].reshape(*shape[:-3], 4, width // 4, 4)

    luma = _ONE * levels(0, luma_blocks, patch_size).reshape(*lead, patch_size, patch_size)
    chroma = (levels(luma_blocks, blocks, half) - 128 * _STEPS).reshape(*lead, 2, half, half, 1)
    chroma = (_double(_double(chroma).reshape(*lead, 2, half, patch_size)) + 32) >> 6
    cb, cr = chroma[..., 0, :, :], chroma[..., 1, :, :]
    # No colour has a channel above 9 times its luma. Holding to that keeps a neighbour's colour out of black.
    ceiling = ops.clip(9 * luma, None, _WHITE)
    channels = [ops.clip(luma + shift, 0, ceiling) for shift in (5743 * cr, -1410 * cb - 2925 * cr, 7258 * cb)]
    rgb = ops.stack(channels, -1).reshape(*lead, patch_size * patch_size * 3)
    return ops.astype(ops.astype(rgb, "float32") * _TO_UNIT, dtype)


def _double(x: Tensor) -> Tensor:
    """[..., n, k] to [..., 2 n, k], times 8. Each pair keeps its mean and takes its neighbours' slope: 2 dB better."""
    edged = ops.concatenate([x[..., :1, :], x, x[..., -1:, :]], -2)
    middle, slope = 8 * x, edged[..., 2:, :] - edged[..., :-2, :]
    return ops.stack([middle - slope, middle + slope], -2).reshape(*x.shape[:-2], 2 * x.shape[-2], x.shape[-1])
