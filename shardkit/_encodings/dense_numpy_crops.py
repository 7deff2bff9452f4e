"""Crops of dense pictures on a CPU. Only the tiles under an example's boxes are decoded."""

from math import ceil, prod
from typing import NamedTuple

import numpy as np

from shardkit._encodings.dense_numpy import decode_window, scratch_for
from shardkit._encodings.dense_sizes import own_sizes
from shardkit._format.encodings import DENSE_HEADER_BYTES, TILE, TILE_BLOCKS, tile_grid
from shardkit._format.fields import Array, numpy_dtype
from shardkit._ops.arrays import pad_or_trim
from shardkit._ops.crops import RADII, Crops, Look, weights_at

_BAND = 8  # new pixels that one small matrix product makes. A whole matrix of weights would be nearly all zeros.


class _Resize(NamedTuple):
    """Along one side: for each band of new pixels, the old ones that it reads, and their weights."""

    old: Array  # [bands, reach]
    weights: Array  # [bands, _BAND, reach]
    pixels: int  # new ones, without those that fill the last band


def crops_in_numpy(x: Array, largest: tuple[int, int], own_size: bool, crops: list[Crops], look: Look) -> list[Array]:
    frames = x.reshape(len(x), prod(x.shape[1:-1]), x.shape[-1])
    sizes = own_sizes(frames[:, 0], largest).tolist() if own_size else [largest] * len(x)
    outs = [np.empty((*each.flip.shape, frames.shape[1], 3, *each.size), numpy_dtype(look.dtype)) for each in crops]
    mean, deviation = (np.array(each, np.float32)[:, None, None] for each in (look.mean, look.deviation))
    most = max((prod(tile_grid(size)) for size in sizes), default=0)
    scratch, room = scratch_for(most), np.empty((most, 3 * TILE * TILE), np.float32)
    for index, size in enumerate(sizes):
        cuts = [
            (_resize(box[0::2], size[0], height, False, look), _resize(box[1::2], size[1], width, flip, look), out)
            for (boxes, flips, (height, width)), own in zip(crops, outs, strict=True)
            for box, flip, out in zip(boxes[index], flips[index], own[index], strict=True)
        ]
        grid, rows, columns = tile_grid(size), _tiles([cut[0] for cut in cuts]), _tiles([cut[1] for cut in cuts])
        height, width = rows.stop - rows.start, columns.stop - columns.start
        tiles, enough = room[: height * width], max(x.shape[-1], DENSE_HEADER_BYTES + TILE_BLOCKS * prod(grid))
        for frame, stored in enumerate(pad_or_trim(frames[index], enough, axis=1)):
            decode_window(stored, grid, rows, columns, scratch, tiles)
            lines = tiles.reshape(height, width, TILE, 3 * TILE).swapaxes(1, 2)
            for down, across, out in cuts:
                pixels = _resized(lines, down, across, rows.start, columns.start)
                pixels.clip(0, 1, out=pixels)
                pixels -= mean
                np.divide(pixels, deviation, out=out[frame], casting="unsafe")
    return [out.reshape(*out.shape[:2], *x.shape[1:-1], *out.shape[3:]) for out in outs]


def _resize(span: Array, pixels: int, count: int, flip: bool, look: Look) -> _Resize:
    start, extent = span.astype(np.float32) * pixels
    step = extent / count
    centres = np.arange(count + -count % _BAND, dtype=np.float32).clip(None, count - 1).reshape(-1, _BAND, 1) + 0.5
    centres = count - centres if flip else centres
    radius = max(step, 1) * RADII[look.interpolation]
    first = min(max(int(start), 0), pixels - 1)
    end = min(max(ceil(start + extent), first + 1), pixels)
    reach = min(ceil((_BAND - 1) * step + 2 * radius) + 1, end - first)
    old = (start + centres.min(1) * step + 0.5 - radius).astype(np.intp).clip(first, end - reach) + np.arange(reach)
    weights = weights_at(old[:, None].astype(np.float32), centres, start, extent, step, look.interpolation)
    return _Resize(old, weights, count)


def _tiles(resizes: list[_Resize]) -> slice:
    """The rows, or the columns, of tiles that these read."""
    first, last = min(each.old.min() for each in resizes), max(each.old.max() for each in resizes)
    return slice(int(first) // TILE, int(last) // TILE + 1)


def _resized(lines: Array, down: _Resize, across: _Resize, row: int, column: int) -> Array:
    """[RGB, height, width] from [rows, 16, columns, 16 x RGB], whose tiles start at that row and column."""
    own = _tiles([across])
    bands = lines[down.old // TILE - row, down.old % TILE, own.start - column : own.stop - column]
    short = (down.weights @ bands.reshape(*down.old.shape, -1)).reshape(len(bands) * _BAND, -1)[: down.pixels]
    bands = np.ascontiguousarray(short.T).reshape(-1, 3 * down.pixels)[across.old - own.start * TILE]
    turned = (across.weights @ bands).reshape(-1, 3 * down.pixels)[: across.pixels]
    return np.ascontiguousarray(turned.T).reshape(3, down.pixels, across.pixels)
