"""Launches the Triton kernels for dense pixels, with the constants that they read."""

from math import prod
from typing import Any

import numpy as np
import torch

from shardkit._encodings import dense_format as code
from shardkit._encodings import dense_kernels as kernels
from shardkit._encodings.dense_format import tile_bases
from shardkit._format.encodings import TILE, TILE_BLOCKS, tile_grid
from shardkit._format.fields import Array
from shardkit._ops.constants import constant
from shardkit._ops.crops import Crops, Look
from shardkit._ops.frameworks import Tensor


def write_tiles(x: Tensor, grid: tuple[int, int], out: Tensor) -> None:
    """Fill the contiguous `out` [..., tiles, 16 x 16 x RGB] from uint8 [..., bytes]."""
    pictures = _with_starts(x, (grid[0] * TILE, grid[1] * TILE), False)
    del pictures["own_size"]
    programs = len(pictures["x"]) * -(-prod(grid) // kernels.STRIP.value)
    _launch(kernels.decode_tiles, programs, **pictures, **_constants(x), out=out, num_warps=2)


def write_crops(
    x: Tensor, largest: tuple[int, int], own_size: bool, crops: list[Crops], look: Look, outs: list[Tensor]
) -> None:
    """Fill the contiguous `outs` with what `decoded_crops` returns."""
    shared = _with_starts(x, largest, own_size) | _constants(x)
    shared |= {"frames": prod(x.shape[1:-1]), "bicubic": look.interpolation == "bicubic"}
    shared |= {"means": tuple(map(float, look.mean)), "deviations": tuple(map(float, look.deviation))}
    for (box, flip, (height, width)), out in zip(crops, outs, strict=True):
        _launch(
            kernels.decode_crops,
            prod(out.shape[:-3]) * -(-height // kernels.PART_HEIGHT.value) * -(-width // kernels.PART_WIDTH.value),
            **shared,
            boxes=box.to(x.device, torch.float32).contiguous(),
            flips=flip.to(x.device, torch.bool).contiguous().view(torch.uint8),
            out=out,
            crops=flip.shape[1],
            new_height=height,
            new_width=width,
            num_warps=8,
        )


def _with_starts(x: Tensor, largest: tuple[int, int], own_size: bool) -> dict[str, Any]:
    """The kernels' arguments that describe the pictures, after a first kernel has found where their blocks start."""
    x = x.reshape(-1, x.shape[-1])
    x = x if x.stride(1) == 1 else x.contiguous()
    starts = x.new_empty((len(x), TILE_BLOCKS * prod(tile_grid(largest))), dtype=torch.int32)
    pictures = {"x": x, "stride": x.stride(0), "length": x.shape[1], "starts": starts, "blocks": starts.shape[1]}
    pictures |= {"height": largest[0], "width": largest[1], "own_size": int(own_size)}
    _launch(kernels.find_starts, len(x), **pictures, lengths=constant(_lengths, like=x), num_warps=4)
    return pictures


def _launch(kernel: Any, programs: int, **arguments: Any) -> None:
    """Triton takes the current device and its current stream, wherever the tensors are."""
    if programs:
        with torch.cuda.device_of(arguments["x"]):
            kernel[(programs,)](**arguments, num_stages=1)


def _constants(x: Tensor) -> dict[str, Tensor]:
    return {"books": constant(_profiles, like=x), "bases": constant(tile_bases, like=x)}


def _lengths() -> Array:
    """The bits of a block with each profile of luma, and then of chroma."""
    return np.concatenate([book.widths.sum(1) for book in code.books()]).astype(np.int16)


def _profiles() -> Array:
    """For each book: the rows and columns of each profile that have bits, then each coefficient's scale and width."""
    parts = []
    for (widths, scales), side in zip(code.books(), (8, TILE), strict=True):
        has_bits = widths.reshape(-1, side, side) > 0
        rows, columns = ((has_bits.any(axis) * np.arange(1, side + 1)).max(1) for axis in (2, 1))
        parts += [rows << 8 | columns, (scales << 4 | widths).ravel()]
    return np.concatenate(parts).astype(np.int16)
