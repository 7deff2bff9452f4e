"""Pictures as the patches that a vision transformer takes, and back."""

from functools import partial

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._ops import on_jax
from shardkit._ops.frameworks import Tensor


def patch_grid(height: int, width: int, patch_size: int) -> tuple[int, int]:
    if height % patch_size or width % patch_size:
        raise UsageError(f"a picture of {height}x{width} cannot be cut into patches of {patch_size}x{patch_size}")
    return height // patch_size, width // patch_size


def to_patches(frames: Array, patch_size: int) -> Array:
    """Cut pictures into the patches that a vision transformer takes, without loss.

    Args:
        frames: [..., height, width, channels].
        patch_size: the side of a patch in pixels. It must divide the height and the width.

    Returns [..., patches, patch_size * patch_size * channels], by patch row, patch column, pixel row and pixel column.

    Example:
        >>> media.to_patches(np.zeros((4, 32, 48, 3), np.uint8), 16).shape
        (4, 6, 768)
    """
    return np.asarray(cut_patches(np.asarray(frames), patch_size))


def cut_patches(frames: Tensor, patch_size: int) -> Tensor:
    return on_jax.on_own_rows(partial(_cut, patch_size=patch_size), frames, axes=frames.ndim - 3)


def _cut(frames: Tensor, patch_size: int) -> Tensor:
    *lead, height, width, channels = frames.shape
    rows, columns = patch_grid(height, width, patch_size)
    grid = frames.reshape(*lead, rows, patch_size, columns, patch_size * channels).swapaxes(-3, -2)
    return grid.reshape(*lead, rows * columns, patch_size * patch_size * channels)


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
    rows, columns = patch_grid(*size, patch_size)
    *lead, count, values = patches.shape
    if count != rows * columns or values % patch_size**2:
        raise UsageError(f"patches of shape {tuple(patches.shape)} do not make pictures of {size[0]}x{size[1]}")

    def join(patches: Tensor) -> Tensor:
        grid = patches.reshape(*patches.shape[:-2], rows, columns, patch_size, values // patch_size)
        return grid.swapaxes(-3, -2).reshape(*patches.shape[:-2], *size, values // patch_size**2)

    return on_jax.on_own_rows(join, patches, axes=len(lead))
