"""Decodes dense pixels on a CPU. Most coefficients have no bits, and only the others are touched."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from shardkit._encodings import dense_format as code
from shardkit._encodings.bits import words_of
from shardkit._encodings.decoders import small_products
from shardkit._format.encodings import TILE
from shardkit._format.fields import Array
from shardkit._ops.constants import constant

_ROW = 3 * TILE  # the values in a row of a tile


class _Entries(NamedTuple):
    """The coefficients that have bits, profile after profile, with chroma's profiles numbered on from luma's."""

    firsts: Array  # of each profile
    counts: Array
    lengths: Array  # in bits
    offsets: Array  # of each entry: its first bit in the block
    most: Array  # its largest code
    scales: Array
    down: Array  # its frequencies
    across: Array


@cache
def _entries() -> _Entries:
    found = []
    for book, side in zip(code.books(), (8, TILE), strict=True):
        kept, ends = book.widths > 0, book.widths.cumsum(1, dtype=np.int32)
        of_entries = (each[kept] for each in (ends - book.widths, (1 << book.widths) - 1, book.scales))
        found.append([kept.sum(1), ends[:, -1], *of_entries, *np.divmod(kept.nonzero()[1], side)])
    counts, *each = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return _Entries(counts.cumsum() - counts, counts, *each)


@lru_cache(8)
def _places(tiles: int) -> tuple[Array, Array]:
    """Coefficients are laid out as [plane, across, tile, down], so that two matrix products give the pixels in order.

    Returns where each block starts there, and where each entry lies from that start.
    """
    stride = tiles * TILE
    in_tile = np.array([0, 8 * stride, 8, 8 * stride + 8])
    corners = np.arange(tiles) * TILE
    starts = np.concatenate(
        [(corners[:, None] + in_tile).ravel(), corners + TILE * stride, corners + 2 * TILE * stride]
    )
    return starts, _entries().across * stride + _entries().down


def decode_tiles(x: Array, grid: tuple[int, ...], out: Array) -> None:
    scratch = scratch_for(grid[0] * grid[1])
    for picture, tiles in zip(x, out, strict=True):
        decode_window(picture, grid, slice(0, grid[0]), slice(0, grid[1]), scratch, tiles)


def scratch_for(tiles: int) -> Array:
    """Room for `decode_window` to work in. Fresh memory for each picture would cost as much as the arithmetic."""
    return np.empty((2 * _ROW + 1) * TILE * tiles, np.float32)


def decode_window(x: Array, grid: tuple[int, ...], rows: slice, columns: slice, scratch: Array, out: Array) -> None:
    """Decode these rows and columns of one picture's tiles into `out`, which is [tiles, 16 x 16 x RGB]."""
    parts, count = code.parts_of(x[None], grid[0] * grid[1]), len(out)
    profiles = np.concatenate([parts.profiles[0][0], parts.profiles[1][0] + code.PROFILES])
    lengths = _entries().lengths.take(profiles)
    ends = lengths.cumsum(dtype=np.int32)
    luma, chroma = np.split(np.arange(len(profiles)), [parts.profiles[0].size])
    blocks = np.concatenate([luma.reshape(*grid, 4)[rows, columns], chroma.reshape(2, *grid)[:, rows, columns]], None)
    words = words_of(parts.stream[:, : ends[-1] // 8 + 1])[0]

    bases = constant(code.tile_bases, like=x)
    work = scratch[: (2 * _ROW + 1) * TILE * count].reshape(-1, TILE * count)
    coefficients, halfway = work[:_ROW].reshape(3, -1, TILE), work[_ROW:]
    _read_coefficients(words, profiles[blocks], (ends - lengths)[blocks], coefficients.ravel())
    for plane, basis, target in zip(coefficients, bases, halfway[:_ROW].reshape(3, -1, TILE), strict=True):
        small_products(plane, basis, target)
    halfway[_ROW] = 1  # which brings in the mean
    colouring = (bases[..., None] * parts.axes[0][:, None, None]).reshape(_ROW, _ROW)
    small_products(halfway.T, np.vstack([colouring, np.tile(parts.mean[0], TILE)]), out.reshape(-1, _ROW))
    out.clip(0, 1, out=out)
    height, width = (parts.shown[0] - [rows.start * TILE, columns.start * TILE]).clip(0).tolist()
    _clear_padding(out.reshape(rows.stop - rows.start, -1, TILE, TILE, 3), height, width)


def _read_coefficients(words: Array, profiles: Array, first_bits: Array, out: Array) -> None:
    entries, (starts, places) = _entries(), _places(len(out) // (_ROW * TILE))
    counts = entries.counts.take(profiles)
    own = (entries.firsts.take(profiles) - (counts.cumsum() - counts)).repeat(counts)
    own += np.arange(len(own))
    bits, most = first_bits.repeat(counts) + entries.offsets.take(own), entries.most.take(own)
    codes = words.take(bits >> 4, mode="clip") >> (bits & 15) & most
    out.fill(0)
    out[starts.repeat(counts) + places.take(own)] = ((2 * codes - most) * entries.scales.take(own)).astype(np.float32)


def _clear_padding(tiles: Array, height: int, width: int) -> None:
    (row, line), (column, place) = divmod(height, TILE), divmod(width, TILE)
    tiles[row : row + 1, :, line:] = tiles[row + 1 :] = 0
    tiles[:, column : column + 1, :, place:] = tiles[:, column + 1 :] = 0
