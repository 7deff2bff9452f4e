"""Decodes dense pixels on a CPU. Three in four coefficients have no bits, and only the others are touched."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from shardkit._encodings import dense_format as code
from shardkit._encodings.bits import words_of
from shardkit._encodings.decoders import small_products
from shardkit._format.encodings import TILE
from shardkit._format.fields import Array

_ROW = 3 * TILE  # the values in a row of a tile


class _Entries(NamedTuple):
    """The coefficients that have bits, profile after profile, with chroma's profiles numbered on from luma's."""

    counts: Array  # of each profile
    firsts: Array
    widths: Array  # of each entry
    scales: Array
    down: Array  # its frequencies
    across: Array


@cache
def _entries() -> _Entries:
    found = []
    for book, side in zip(code.books(), (8, TILE), strict=True):
        kept = book.widths > 0
        found.append([kept.sum(1), book.widths[kept], book.scales[kept], *np.divmod(kept.nonzero()[1], side)])
    counts, *each = (np.concatenate(parts) for parts in zip(*found, strict=True))
    return _Entries(counts, counts.cumsum() - counts, *each)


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


@cache
def _bases() -> Array:
    """[planes, frequencies, places] along either side of a tile."""
    return np.stack([np.kron(np.eye(2, dtype=np.float32), code.dct(8)), code.dct(TILE), code.dct(TILE)])


def decode_tiles(x: Array, grid: tuple[int, ...], out: Array) -> None:
    rows, columns = grid
    parts = code.parts_of(x, rows * columns)
    profiles = np.concatenate([parts.profiles[0], parts.profiles[1] + code.PROFILES], 1)
    halfway = np.ones((_ROW + 1, rows * columns * TILE), np.float32)  # the last row stays, and brings in the mean
    coefficients = np.empty((3, rows * columns * TILE, TILE), np.float32)
    for index, (words, tiles) in enumerate(zip(words_of(parts.stream), out, strict=True)):
        _read_coefficients(words, profiles[index], coefficients.ravel())
        for plane, basis, target in zip(coefficients, _bases(), halfway[:_ROW].reshape(3, -1, TILE), strict=True):
            small_products(plane, basis, target)
        colouring = (_bases()[..., None] * parts.axes[index][:, None, None]).reshape(_ROW, _ROW)
        small_products(halfway.T, np.vstack([colouring, np.tile(parts.mean[index], TILE)]), tiles.reshape(-1, _ROW))
        tiles.clip(0, 1, out=tiles)
        _clear_padding(tiles.reshape(rows, columns, TILE, TILE, 3), *parts.shown[index].tolist())


def _read_coefficients(words: Array, profiles: Array, out: Array) -> None:
    entries, (starts, places) = _entries(), _places(len(out) // (_ROW * TILE))
    counts = entries.counts.take(profiles)
    ends = counts.cumsum()
    own = (entries.firsts.take(profiles) - (ends - counts)).repeat(counts)
    own += np.arange(len(own))
    widths = entries.widths.take(own)
    bits = widths.cumsum(dtype=np.int32) - widths
    most = (1 << widths) - 1
    codes = words.take(bits >> 4, mode="clip") >> (bits & 15) & most
    out.fill(0)
    out[starts.repeat(counts) + places.take(own)] = ((2 * codes - most) * entries.scales.take(own)).astype(np.float32)


def _clear_padding(tiles: Array, height: int, width: int) -> None:
    (row, line), (column, place) = divmod(height, TILE), divmod(width, TILE)
    tiles[row : row + 1, :, line:] = tiles[row + 1 :] = 0
    tiles[:, column : column + 1, :, place:] = tiles[:, column + 1 :] = 0
