"""Block pixels: a fixed-rate picture encoding that an accelerator undoes. docs/media.md specifies the bytes.

A patch is YCbCr 4:2:0. Each 4x4 block of each plane keeps its lowest and highest level and sixteen 4-bit steps.
"""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit._arrays import Ops, Tensor
from shardkit._errors import UsageError

Bytes = NDArray[np.uint8]

_STEPS = 15
_ONE = 4096  # the decoder's fixed point
_WHITE = 255 * _STEPS * _ONE  # below 2**24, so every value is exact in float32
_TO_UNIT = float(np.float32(1 / _WHITE))
# Eager decoding holds several arrays of its output's size. On a CPU these should fit the cache; on a GPU, be few.
_PIECE_BYTES_CPU, _PIECE_BYTES_GPU = 2**16, 2**23


def block_bytes(patch: int) -> int:
    """The size of one encoded patch of `patch` x `patch` pixels."""
    if patch <= 0 or patch % 8:
        raise UsageError(f"block pixels need a patch size that 8 divides, not {patch}; or use --pixels exact")
    return patch * patch * 15 // 16


def _grid(height: int, width: int, patch: int) -> tuple[int, int]:
    if height % patch or width % patch:
        raise UsageError(f"a picture of {height}x{width} cannot be cut into patches of {patch}x{patch}")
    return height // patch, width // patch


def to_patches(frames: Bytes, patch: int) -> Bytes:
    """[..., H, W, C] to [..., patches, patch * patch * C], by patch row, patch column, pixel row, pixel column."""
    *lead, height, width, channels = frames.shape
    rows, columns = _grid(height, width, patch)
    grid = frames.reshape(*lead, rows, patch, columns, patch * channels).swapaxes(-3, -2)
    return grid.reshape(*lead, rows * columns, patch * patch * channels)


def encode_block(frames: Bytes, patch: int) -> Bytes:
    """uint8 RGB [..., H, W, 3] to uint8 [..., patches, block_bytes(patch)], in the order of `to_patches`."""
    *lead, height, width, _ = frames.shape
    rows, columns = _grid(height, width, patch)
    out = np.empty((*lead, rows * columns, block_bytes(patch)), np.uint8)
    for index in np.ndindex(*lead):  # one frame stays in the cache
        out[index] = _encode_frame(frames[index], patch)
    return out


def _encode_frame(frame: Bytes, patch: int) -> Bytes:
    red, green, blue = np.moveaxis(frame, -1, 0).astype(np.float32, order="C")
    # As differences from green, so that a grey has exactly its own level and no colour.
    red -= green
    blue -= green
    luma = green + 0.299 * red + 0.114 * blue
    red, blue = _halve(red), _halve(blue)
    planes = (luma, 128 + 0.5 * blue - 0.168736 * red, 128 + 0.5 * red - 0.081312 * blue)
    coded = [_quantise(plane, side) for plane, side in zip(planes, (patch, patch // 2, patch // 2), strict=True)]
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


def decode_block(x: Tensor, patch: int, dtype: str) -> Tensor:
    """uint8 [..., block_bytes(patch)] to [..., patch * patch * 3] in [0, 1], bit-equal in NumPy, JAX and torch."""
    if x.shape[-1] != block_bytes(patch):
        raise UsageError(f"a block patch of {patch}x{patch} has {block_bytes(patch)} bytes, not {x.shape[-1]}")
    ops = Ops(x)
    if ops.is_jax:
        return _compiled()(x, patch, dtype)
    if ops.is_torch and ops.xp.compiler.is_compiling():
        return _decode(x, patch, dtype)
    flat = x.reshape(-1, x.shape[-1])
    on_gpu = ops.is_torch and x.device.type != "cpu"
    piece = max((_PIECE_BYTES_GPU if on_gpu else _PIECE_BYTES_CPU) // x.shape[-1], 1)
    out = ops.xp.empty((len(flat), patch * patch * 3), dtype=ops.dtype(dtype), device=x.device)
    for start in range(0, len(flat), piece):
        out[start : start + piece] = _decode(flat[start : start + piece], patch, dtype)
    return out.reshape(*x.shape[:-1], patch * patch * 3)


@cache
def _compiled() -> Any:
    """Compiled even outside `jit`, since JAX arrays cannot be filled in pieces, and XLA fuses most of the steps."""
    return sys.modules["jax"].jit(_decode, static_argnums=(1, 2))


def _decode(x: Tensor, patch: int, dtype: str) -> Tensor:
    # Integers up to one last multiplication: frameworks differ in how they round and fuse longer float expressions.
    ops, lead, half = Ops(x), tuple(x.shape[:-1]), patch // 2
    blocks, luma_blocks = patch * patch * 3 // 32, patch * patch // 16
    x = ops.cast(x, "int32")
    lows, highs, packed = x[..., :blocks], x[..., blocks : 2 * blocks], x[..., 2 * blocks :]
    steps = ops.concat([packed & 15, packed >> 4], -1)

    def levels(first: int, last: int, width: int) -> Tensor:
        """Of these blocks, which are `width` pixels to a row, in fifteenths of a level."""
        shape = (*lead, (last - first) * 4 // width, 1, width // 4, 1)
        low, high = lows[..., first:last].reshape(shape), highs[..., first:last].reshape(shape)
        return _STEPS * low + (high - low) * steps[..., 16 * first : 16 * last].reshape(*shape[:-3], 4, width // 4, 4)

    luma = _ONE * levels(0, luma_blocks, patch).reshape(*lead, patch, patch)
    chroma = (levels(luma_blocks, blocks, half) - 128 * _STEPS).reshape(*lead, 2, half, half, 1)
    chroma = (_double(ops, _double(ops, chroma).reshape(*lead, 2, half, patch)) + 32) >> 6
    cb, cr = chroma[..., 0, :, :], chroma[..., 1, :, :]
    # No colour has a channel above 9 times its luma. Holding to that keeps a neighbour's colour out of black.
    ceiling = ops.clip(9 * luma, None, _WHITE)
    channels = [ops.clip(luma + shift, 0, ceiling) for shift in (5743 * cr, -1410 * cb - 2925 * cr, 7258 * cb)]
    rgb = ops.stack(channels, -1).reshape(*lead, patch * patch * 3)
    return ops.cast(ops.cast(rgb, "float32") * _TO_UNIT, dtype)


def _double(ops: Ops, x: Tensor) -> Tensor:
    """[..., n, k] to [..., 2 n, k], times 8. Each pair keeps its mean and takes its neighbours' slope: 2 dB better."""
    edged = ops.concat([x[..., :1, :], x, x[..., -1:, :]], -2)
    middle, slope = 8 * x, edged[..., 2:, :] - edged[..., :-2, :]
    return ops.stack([middle - slope, middle + slope], -2).reshape(*x.shape[:-2], 2 * x.shape[-2], x.shape[-1])
