"""Decodes dense pixels: every picture has the same bytes, and its blocks share them by need."""

import sys
from collections.abc import Sequence
from functools import partial

import numpy as np

from shardkit._encodings import dense_format as code
from shardkit._encodings.bits import gather_bits, select_bits, take_columns, words_of
from shardkit._encodings.decoding import DECODERS, Decoder, constant, decode, einsum, to_rgb
from shardkit._encodings.dense_numpy import decode_tiles
from shardkit._encodings.patches import cut_patches, from_patches, patch_grid
from shardkit._errors import UsageError
from shardkit._format.encodings import TILE, least_dense_bytes, tile_grid
from shardkit._format.fields import Array
from shardkit._ops import arrays as ops
from shardkit._ops import on_jax
from shardkit._ops.frameworks import Tensor

_RUN = 64  # coefficients that a TPU reads together


def decode_dense(x: Tensor, size: tuple[int, int], dtype: str = "float32", *, patch_size: int | None = None) -> Tensor:
    """Decode dense pixels. The frameworks agree to within a hundredth of an 8-bit level.

    Args:
        x: what `media.encode_dense` made: uint8 [..., bytes], at any ratio.
        size: the pictures' (height, width) in pixels, as they were encoded.
        dtype: "float32", "bfloat16" or "float16".
        patch_size: give patches of this side, as `media.to_patches` cuts them. With 16, that saves a copy.

    Returns RGB from 0 to 1: [..., height, width, 3], or [..., patches, patch_size * patch_size * 3].

    Example:
        >>> stored = media.encode_dense(np.full((30, 50, 3), 255, np.uint8))
        >>> pixels = ops.decode_dense(stored, (30, 50))
        >>> pixels.shape, float(pixels.min())
        ((30, 50, 3), 1.0)
    """
    height, width = size
    if x.shape[-1] < (least := least_dense_bytes(size)):
        raise UsageError(f"a dense picture of {height}x{width} has at least {least} bytes, not {x.shape[-1]}")
    if patch_size is not None:
        patch_grid(height, width, patch_size)
    rows, columns = tile_grid(size)
    tiles = decode("dense", x, (rows, columns), (rows * columns, 3 * TILE * TILE), dtype)
    if patch_size == TILE:
        return tiles
    pictures = from_patches(tiles, TILE, (rows * TILE, columns * TILE))[..., :height, :width, :]
    return pictures if patch_size is None else cut_patches(pictures, patch_size)


def _portable(x: Tensor, grid: tuple[int, ...], dtype: str) -> Tensor:
    """[pictures, tiles, 16 x 16 x RGB]."""
    default, cpu, tpu = (partial(way, grid=grid, dtype=dtype) for way in (_gathering, _row_by_row, _selecting))
    return on_jax.by_platform(default, x, cpu=cpu, tpu=tpu)


def _gathering(x: Tensor, grid: tuple[int, ...], dtype: str) -> Tensor:
    parts = code.parts_of(x, grid[0] * grid[1])
    starts = _starts([constant(_lengths, book, like=x)[parts.profiles[book]] for book in (code.LUMA, code.CHROMA)])
    planes = _gathered_planes(words_of(parts.stream), parts.profiles, starts)
    return _coloured(planes, parts, ops.arange(grid[0] * grid[1], like=x), grid[1], dtype)


def _row_by_row(x: Tensor, grid: tuple[int, ...], dtype: str) -> Tensor:
    """For JAX on a CPU, where fresh memory costs more than the arithmetic. A loop over the pictures would not do,
    since they may lie on several devices."""
    lax, (rows, columns) = sys.modules["jax"].lax, grid
    parts = code.parts_of(x, rows * columns)
    starts = _starts([constant(_lengths, book, like=x)[parts.profiles[book]] for book in (code.LUMA, code.CHROMA)])
    words = words_of(parts.stream)

    def add_row(row: Tensor, out: Tensor) -> Tensor:
        def own(blocks: Sequence[Tensor]) -> list[Tensor]:
            luma, chroma = blocks[0].reshape(len(x), rows, -1), blocks[1].reshape(len(x), 2, rows, columns)
            return [luma[:, row], chroma[:, :, row].reshape(len(x), -1)]

        planes = _gathered_planes(words, own(parts.profiles), own(starts))
        tiles = _coloured(planes, parts, row * columns + ops.arange(columns, like=x), columns, dtype)
        return lax.dynamic_update_slice_in_dim(out, tiles, row * columns, 1)

    return lax.fori_loop(0, rows, add_row, ops.full((len(x), rows * columns, 3 * TILE * TILE), 0, dtype, like=x))


def _lengths(book: int) -> Array:
    return np.asarray(code.books()[book].widths.sum(1), np.int32)


def _packed(book: int) -> Array:
    """A coefficient's offset in its block, its scale and its width in one number, so that one look-up gives all."""
    widths, scales = code.books()[book]
    return np.asarray((widths.cumsum(1) - widths) << 10 | scales << 4 | widths, np.int32)


def _starts(lengths: Sequence[Tensor]) -> list[Tensor]:
    """The first bit of each block of luma, and of chroma."""
    joined = ops.concatenate(lengths, 1)
    starts = ops.astype(joined.cumsum(1), "int32") - joined
    return [starts[:, : lengths[0].shape[1]], starts[:, lengths[0].shape[1] :]]


def _coefficients(codes: Tensor, widths: Tensor, scales: Tensor) -> Tensor:
    return ops.astype((2 * codes + 1 - (1 << widths)) * scales, "float32")


def _gathered_planes(words: Tensor, profiles: Sequence[Tensor], starts: Sequence[Tensor]) -> list[Tensor]:
    found = []
    for book in (code.LUMA, code.CHROMA):
        packed = constant(_packed, book, like=words)[profiles[book]]
        codes = gather_bits(words, starts[book][..., None] + (packed >> 10), packed & 15)
        found.append(_coefficients(codes, packed & 15, packed >> 4 & 63))
    luma = einsum("bnk,kp->bnp", found[0], constant(code.flat_dct, 8, like=words))
    basis = constant(code.dct, TILE, like=words)
    chroma = einsum("bnuv,vx->bnux", found[1].reshape(*profiles[1].shape, TILE, TILE), basis)
    return _planes(luma, einsum("bnux,uy->bnyx", chroma, basis))


def _selecting(x: Tensor, grid: tuple[int, ...], dtype: str) -> Tensor:
    """For a TPU, with no gather."""
    parts = code.parts_of(x, grid[0] * grid[1])
    run_lengths = []  # [pictures, runs, blocks]
    for book, profiles in zip(code.books(), parts.profiles, strict=True):
        bits = book.widths.reshape(code.PROFILES, -1, _RUN).sum(2)
        low, high = (
            take_columns(np.concatenate([bits & 255, bits >> 8], 1), profiles)
            .reshape(len(x), 2, bits.shape[1], -1)
            .swapaxes(0, 1)
        )
        run_lengths.append(low | high << 8)
    found = []
    block_starts = _starts([lengths.sum(1) for lengths in run_lengths])
    for book, profiles, starts, lengths in zip(code.books(), parts.profiles, block_starts, run_lengths, strict=True):
        basis, pixels = code.flat_dct(round(book.widths.shape[1] ** 0.5)), 0
        for number in range(lengths.shape[1]):
            run = slice(number * _RUN, (number + 1) * _RUN)
            offsets = book.widths[:, run].cumsum(1) - book.widths[:, run]
            tables = offsets & 255, offsets >> 8 << 4 | book.widths[:, run], book.scales[:, run]
            low, mixed, scales = (take_columns(table, profiles) for table in tables)
            codes = select_bits(parts.stream, starts, low | mixed >> 4 << 8, mixed & 15, int(offsets.max()))
            pixels += einsum("bkn,kp->bnp", _coefficients(codes, mixed & 15, scales), basis[run])
            starts += lengths[:, number]
        found.append(pixels)
    return _coloured(_planes(*found), parts, ops.arange(grid[0] * grid[1], like=x), grid[1], dtype)


def _planes(luma: Tensor, chroma: Tensor) -> list[Tensor]:
    """Three times [pictures, tiles, 256], from the pixels of the blocks."""
    count, tiles = luma.shape[0], luma.shape[1] // 4
    luma = luma.reshape(count, tiles, 2, 2, 8, 8).swapaxes(3, 4).reshape(count, tiles, TILE * TILE)
    chroma = chroma.reshape(count, 2 * tiles, TILE * TILE)
    return [luma, chroma[:, :tiles], chroma[:, tiles:]]


def _coloured(planes: Sequence[Tensor], parts: code.Parts, tiles: Tensor, columns: int, dtype: str) -> Tensor:
    """RGB for the tiles with these numbers."""
    pixel, tile = ops.arange(TILE * TILE, like=tiles), tiles[:, None]
    height, width = parts.shown[:, 0, None, None], parts.shown[:, 1, None, None]
    is_shown = (pixel // TILE < height - tile // columns * TILE) & (pixel % TILE < width - tile % columns * TILE)

    def colour(is_shown: Tensor, mean: Tensor, *planes_and_axes: Tensor) -> Tensor:
        value = sum((planes_and_axes[number] * planes_and_axes[3 + number] for number in range(3)), mean)
        return ops.astype(ops.where(is_shown, ops.clip(value, 0, 1), 0), dtype)

    axes = (parts.axes[:, number, None, None] for number in range(3))
    return to_rgb(colour, is_shown[..., None], parts.mean[:, None, None], *(x[..., None] for x in planes), *axes)


DECODERS["dense"] = Decoder(_portable, decode_tiles, 1_500_000)
