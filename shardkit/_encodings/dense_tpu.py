"""Decodes dense pixels on a TPU, with no gather. benchmarks/tpu.py shows what a change here costs."""

import sys

import numpy as np

from shardkit._encodings import dense_format as code
from shardkit._encodings import dense_steps as steps
from shardkit._encodings.bits import select_bits, take_columns
from shardkit._format.encodings import TILE, tile_grid
from shardkit._ops import arrays as ops
from shardkit._ops import on_tpu
from shardkit._ops.constants import einsum
from shardkit._ops.frameworks import Tensor

_RUN = 64  # coefficients that are read together


def tiles(x: Tensor, grid: tuple[int, ...], dtype: str) -> Tensor:
    parts = code.parts_of(x, grid[0] * grid[1])
    return steps.coloured_tiles(*_block_pixels(parts), parts, ops.arange(grid[0] * grid[1], like=x), grid[1], dtype)


def planes(x: Tensor, size: tuple[int, int]) -> Tensor:
    (rows, columns), (height, width) = tile_grid(size), size
    parts = code.parts_of(x, rows * columns)
    luma, chroma = _block_pixels(parts)
    luma = on_tpu.join_squares(luma, rows, 8, nested=2)[:, None, :height, :width]
    chroma = on_tpu.join_squares(chroma, 2 * rows, TILE).reshape(len(x), 2, rows * TILE, -1)[..., :height, :width]
    return steps.coloured_planes(luma, chroma, parts, 0)


def _block_pixels(parts: code.Parts) -> tuple[Tensor, Tensor]:
    """[pictures, blocks, pixels] of luma, and of chroma."""
    lengths = [_run_lengths(book, profiles) for book, profiles in zip(code.books(), parts.profiles, strict=True)]
    firsts, found = steps.block_starts([own.sum(1) for own in lengths]), []
    for book, profiles, starts, own, side in zip(code.books(), parts.profiles, firsts, lengths, (8, TILE), strict=True):
        runs = []
        for number in range(own.shape[1]):
            run = slice(number * _RUN, (number + 1) * _RUN)
            runs.append(_read_run(code.Book(book.widths[:, run], book.scales[:, run]), profiles, parts.stream, starts))
            starts += own[:, number]
        # Joined in one loop, the runs' selections would be too many to fuse.
        joined = ops.concatenate(sys.modules["jax"].lax.optimization_barrier(runs), 1)
        found.append(einsum("bkn,kp->bnp", joined, code.flat_dct(side)))
    return found[0], found[1]


def _run_lengths(book: code.Book, profiles: Tensor) -> Tensor:
    """In bits, as [pictures, runs, blocks]."""
    bits = book.widths.reshape(code.PROFILES, -1, _RUN).sum(2)
    both, runs = take_columns(np.concatenate([bits & 255, bits >> 8], 1), profiles), bits.shape[1]
    return both[:, :runs] | both[:, runs:] << 8


def _read_run(book: code.Book, profiles: Tensor, stream: Tensor, starts: Tensor) -> Tensor:
    """The coefficients, as [pictures, run, blocks]. A lookup holds bytes, so the offsets take one and a half."""
    offsets = book.widths.cumsum(1) - book.widths
    lookups = offsets & 255, offsets >> 8 << 4 | book.widths, book.scales
    low, mixed, scales = (take_columns(lookup, profiles) for lookup in lookups)
    codes = select_bits(stream, starts, low | mixed >> 4 << 8, mixed & 15, int(offsets.max()))
    return steps.coefficients(codes, mixed & 15, scales)
