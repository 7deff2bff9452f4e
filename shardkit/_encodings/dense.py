"""Decodes whole pictures of dense pixels, whose blocks share the picture's bytes by need."""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shardkit._encodings import dense_format as code
from shardkit._encodings import dense_steps as steps
from shardkit._encodings import dense_tpu
from shardkit._encodings.bits import gather_bits, words_of
from shardkit._encodings.decoders import DECODERS, Decoder
from shardkit._encodings.decoding import channels_first, check_pixel_type, decode
from shardkit._encodings.dense_numpy import decode_tiles
from shardkit._encodings.dense_sizes import check_bytes, padded_to
from shardkit._encodings.patches import cut_patches, from_patches, patch_grid
from shardkit._format.encodings import TILE, tile_grid
from shardkit._format.fields import Array
from shardkit._ops import arrays as ops
from shardkit._ops import on_jax
from shardkit._ops.constants import constant, einsum
from shardkit._ops.frameworks import Tensor, is_jax

# Colours the blocks of luma and chroma of the rows of tiles from a given one on. Rows run down its axis -2.
_Join = Callable[[Tensor, Tensor, code.Parts, Tensor], Tensor]


def decode_dense(
    x: Tensor, size: tuple[int, int], dtype: str = "float32", *, patch_size: int | None = None, own_size: bool = False
) -> Tensor:
    """Decode dense pixels. The frameworks agree to within a hundredth of an 8-bit level.

    On a GPU, a lower `torch.set_float32_matmul_precision` makes it less precise, except on the fused path.

    Args:
        x: what `media.encode_dense` made: uint8 [..., bytes], at any ratio.
        size: the pictures' (height, width) in pixels, as they were encoded.
        dtype: "float32", "bfloat16" or "float16".
        patch_size: give patches of this side, as `media.to_patches` cuts them. With 16, that saves a copy.
        own_size: each picture was encoded at its own size, up to `size`. It lies at the top left of its result, and
            the rest is 0. `dense_size` says where it ends.

    Returns RGB from 0 to 1: [..., height, width, 3], or [..., patches, patch_size * patch_size * 3].

    Example:
        >>> stored = media.encode_dense(np.full((30, 50, 3), 255, np.uint8))
        >>> pixels = ops.decode_dense(stored, (30, 50))
        >>> pixels.shape, float(pixels.min())
        ((30, 50, 3), 1.0)
    """
    height, width = size
    check_pixel_type(dtype)
    check_bytes(x, size, own_size)
    x = padded_to(x, size) if own_size else x
    if patch_size is not None:
        patch_grid(height, width, patch_size)
    rows, columns = tile_grid(size)
    tiles = decode("dense", x, (rows, columns), (rows * columns, 3 * TILE * TILE), dtype)
    if patch_size == TILE:
        return tiles
    pictures = from_patches(tiles, TILE, (rows * TILE, columns * TILE))[..., :height, :width, :]
    return pictures if patch_size is None else cut_patches(pictures, patch_size)


def decode_dense_planes(x: Tensor, size: tuple[int, int], *, own_size: bool = False) -> Tensor:
    """Decode dense pixels with the channels first. On a TPU, this is the cheap way to get whole pictures.

    Args:
        x: what `media.encode_dense` made: uint8 [..., bytes], at any ratio.
        size: the pictures' (height, width) in pixels, as they were encoded.
        own_size: as for `decode_dense`.

    Returns float32 [..., 3, height, width], with the values of `decode_dense`.

    Example:
        >>> ops.decode_dense_planes(media.encode_dense(np.zeros((30, 50, 3), np.uint8)), (30, 50)).shape
        (3, 30, 50)
    """
    check_bytes(x, size, own_size)
    x = padded_to(x, size) if own_size else x
    if is_jax(x):
        return on_jax.compiled(_planes_in_jax, x, axes=x.ndim - 1, size=tuple(size))
    return channels_first(decode_dense(x, size))


def _portable(x: Tensor, grid: tuple[int, ...], dtype: str) -> Tensor:
    """[pictures, tiles, 16 x 16 x RGB]."""

    def tiles(luma: Tensor, chroma: Tensor, parts: code.Parts, row: Tensor) -> Tensor:
        numbers = row * grid[1] + ops.arange(luma.shape[1] // 4, like=luma)
        return steps.coloured_tiles(luma, chroma, parts, numbers, grid[1], dtype)

    default, cpu = partial(_at_once, grid=grid, join=tiles), partial(_row_by_row, grid=grid, join=tiles)
    return on_jax.by_platform(default, x, cpu=cpu, tpu=partial(dense_tpu.tiles, grid=grid, dtype=dtype))


def _planes_in_jax(x: Tensor, size: tuple[int, int]) -> Tensor:
    grid = tile_grid(size)
    width = grid[1] * TILE

    def planes(luma: Tensor, chroma: Tensor, parts: code.Parts, row: Tensor) -> Tensor:
        luma = luma.reshape(len(luma), -1, grid[1], 2, 2, 8, 8).transpose(0, 1, 3, 5, 2, 4, 6)
        chroma = chroma.reshape(len(luma), -1, grid[1], TILE, TILE).swapaxes(2, 3)
        luma, chroma = luma.reshape(len(luma), 1, -1, width), chroma.reshape(len(luma), 2, -1, width)
        return steps.coloured_planes(luma, chroma, parts, row * TILE)

    def cut(x: Tensor, way: Callable[..., Tensor]) -> Tensor:
        return way(x, grid, planes)[..., : size[0], : size[1]]

    default, cpu, items = partial(cut, way=_at_once), partial(cut, way=_row_by_row), x.reshape(-1, x.shape[-1])
    found = on_jax.by_platform(default, items, cpu=cpu, tpu=partial(dense_tpu.planes, size=size))
    return found.reshape(*x.shape[:-1], 3, *size)


def _at_once(x: Tensor, grid: tuple[int, ...], join: _Join) -> Tensor:
    parts = code.parts_of(x, grid[0] * grid[1])
    return join(*_block_pixels(words_of(parts.stream), parts.profiles, _starts(parts)), parts, 0)


def _row_by_row(x: Tensor, grid: tuple[int, ...], join: _Join) -> Tensor:
    """For JAX on a CPU, where fresh memory costs more than the arithmetic.

    A loop over the pictures would not do, since they may lie on several devices.
    """
    jax, (rows, columns) = sys.modules["jax"], grid
    parts = code.parts_of(x, rows * columns)
    starts, words = _starts(parts), words_of(parts.stream)

    def decoded(row: Tensor) -> Tensor:
        def own(blocks: Sequence[Tensor]) -> list[Tensor]:
            luma, chroma = blocks[0].reshape(len(x), rows, 4 * columns), blocks[1].reshape(len(x), 2, rows, columns)
            return [luma[:, row], chroma[:, :, row].reshape(len(x), 2 * columns)]

        return join(*_block_pixels(words, own(parts.profiles), own(starts)), parts, row)

    def add_row(row: Tensor, out: Tensor) -> Tensor:
        return jax.lax.dynamic_update_slice_in_dim(out, decoded(row), row * one.shape[-2], out.ndim - 2)

    one = jax.eval_shape(decoded, 0)
    shape = (*one.shape[:-2], rows * one.shape[-2], one.shape[-1])
    return jax.lax.fori_loop(0, rows, add_row, on_jax.zeros(shape, one.dtype, x))


def _starts(parts: code.Parts) -> list[Tensor]:
    return steps.block_starts([constant(_lengths, book, like=own)[own] for book, own in enumerate(parts.profiles)])


def _lengths(book: int) -> Array:
    return np.asarray(code.books()[book].widths.sum(1), np.int32)


def _packed(book: int) -> Array:
    """A coefficient's offset in its block, its scale and its width in one number, so that one look-up gives all."""
    widths, scales = code.books()[book]
    return np.asarray((widths.cumsum(1) - widths) << 10 | scales << 4 | widths, np.int32)


def _block_pixels(words: Tensor, profiles: Sequence[Tensor], starts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Of luma, and of chroma, by picture and block."""
    found = []
    for book in range(2):
        packed = constant(_packed, book, like=words)[profiles[book]]
        codes = gather_bits(words, starts[book][..., None] + (packed >> 10), packed & 15)
        found.append(steps.coefficients(codes, packed & 15, packed >> 4 & 63))
    luma = einsum("bnk,kp->bnp", found[0], constant(code.flat_dct, 8, like=words))
    basis = constant(code.dct, TILE, like=words)
    chroma = einsum("bnuv,vx->bnux", found[1].reshape(*profiles[1].shape, TILE, TILE), basis)
    return luma, einsum("bnux,uy->bnyx", chroma, basis)


DECODERS["dense"] = Decoder(_portable, decode_tiles, 1_500_000)
