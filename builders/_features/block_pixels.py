"""The encoder of block pixels. docs/format.md specifies the bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardkit._encodings.block import STEPS
from shardkit._encodings.patches import patch_grid, to_patches
from shardkit._errors import UsageError
from shardkit._format.encodings import block_bytes

Bytes = NDArray[np.uint8]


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
    steps *= (STEPS / np.maximum(high - low, 1)).repeat(4, axis=1)[:, None]
    steps += 0.5
    np.clip(steps, 0, STEPS, out=steps)
    return (
        to_patches(low.astype(np.uint8)[..., None], side // 4),
        to_patches(high.astype(np.uint8)[..., None], side // 4),
        to_patches(steps.astype(np.uint8).reshape(*plane.shape, 1), side),
    )


def _extreme(bands: NDArray[Any], pick: np.ufunc) -> NDArray[Any]:
    """The minimum or maximum of each 4x4 block. NumPy reduces a last axis of 4 many times slower than this."""
    columns = pick.reduce(bands, axis=1)
    pairs = pick(columns[:, 0::2], columns[:, 1::2])
    extremes: NDArray[Any] = pick(pairs[:, 0::2], pairs[:, 1::2])
    return extremes
