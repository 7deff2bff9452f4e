"""The steps that the decoders of dense pixels for accelerators share."""

from collections.abc import Sequence
from functools import partial

from shardkit._encodings.decoding import to_rgb
from shardkit._encodings.dense_format import Parts
from shardkit._format.encodings import TILE
from shardkit._ops import arrays as ops
from shardkit._ops.frameworks import Tensor


def block_starts(lengths: Sequence[Tensor]) -> list[Tensor]:
    """The first bit of each block of luma, and of chroma."""
    joined = ops.concatenate(lengths, 1)
    starts = ops.astype(joined.cumsum(1), "int32") - joined
    return [starts[:, : lengths[0].shape[1]], starts[:, lengths[0].shape[1] :]]


def coefficients(codes: Tensor, widths: Tensor, scales: Tensor) -> Tensor:
    return ops.astype((2 * codes + 1 - (1 << widths)) * scales, "float32")


def colour(dtype: str, is_shown: Tensor, mean: Tensor, *planes_and_axes: Tensor) -> Tensor:
    """RGB from three planes and their three axes. All broadcast."""
    value = sum((planes_and_axes[number] * planes_and_axes[3 + number] for number in range(3)), mean)
    return ops.astype(ops.where(is_shown, ops.clip(value, 0, 1), 0), dtype)


def coloured_planes(luma: Tensor, chroma: Tensor, parts: Parts, top: Tensor) -> Tensor:
    """[pictures, RGB, height, width] for the lines from `top` on, from one such plane of luma and two of chroma."""
    shown, (lines, places) = parts.shown[:, :, None, None], (ops.arange(side, like=luma) for side in luma.shape[2:])
    is_shown = (top + lines[:, None] < shown[:, :1]) & (places < shown[:, 1:])
    axes = (parts.axes[:, number, :, None, None] for number in range(3))
    return colour("float32", is_shown, parts.mean[..., None, None], luma, chroma[:, :1], chroma[:, 1:], *axes)


def coloured_tiles(luma: Tensor, chroma: Tensor, parts: Parts, tiles: Tensor, columns: int, dtype: str) -> Tensor:
    """[pictures, tiles, 16 x 16 x RGB] for the tiles with these numbers, from the pixels of their blocks."""
    count, size = luma.shape[0], tiles.shape[0]
    luma = luma.reshape(count, size, 2, 2, 8, 8).swapaxes(3, 4).reshape(count, size, TILE * TILE, 1)
    chroma = chroma.reshape(count, 2 * size, TILE * TILE, 1)
    pixel, tile = ops.arange(TILE * TILE, like=tiles), tiles[:, None]
    height, width = parts.shown[:, 0, None, None], parts.shown[:, 1, None, None]
    is_shown = (pixel // TILE < height - tile // columns * TILE) & (pixel % TILE < width - tile % columns * TILE)
    planes, axes = (luma, chroma[:, :size], chroma[:, size:]), (parts.axes[:, n, None, None] for n in range(3))
    return to_rgb(partial(colour, dtype), is_shown[..., None], parts.mean[:, None, None], *planes, *axes)
