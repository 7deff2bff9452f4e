"""The NumPy decoders and the Triton kernels as operators of torch, so that they can be part of a compiled graph."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch

from shardkit._encodings.decoders import decode_in_numpy
from shardkit._encodings.dense_numpy_crops import crops_in_numpy
from shardkit._format.encodings import TILE
from shardkit._ops.crops import Crops, Look
from shardkit._ops.on_torch import from_numpy


def _operator(name: str, schema: str, devices: str, run: Callable[..., Any], empty: Callable[..., Any]) -> Any:
    """empty: gives results of the right shapes, for tracing."""
    torch.library.define(f"shardkit::{name}", schema)
    torch.library.impl(f"shardkit::{name}", devices, run)
    torch.library.register_fake(f"shardkit::{name}", empty)
    return getattr(torch.ops.shardkit, name)


def _decode(name: str, x: Any, sizes: list[int], shape: list[int], dtype: str) -> Any:
    out = decode_in_numpy(name, x.numpy(), tuple(sizes), tuple(shape), dtype)
    return torch.from_numpy(out.view(np.uint8)).view(getattr(torch, dtype))


def _result(name: str, x: Any, sizes: list[int], shape: list[int], dtype: str) -> Any:
    return x.new_empty((*x.shape[:-1], *shape), dtype=getattr(torch, dtype))


_DECODE = "(str name, Tensor x, SymInt[] sizes, SymInt[] shape, str dtype) -> Tensor"
decode_on_cpu = _operator("decode", _DECODE, "cpu", _decode, _result)


def _fused_tiles(x: Any, grid: list[int], dtype: str) -> Any:
    from shardkit._encodings import dense_fused  # which imports Triton

    out = _empty_tiles(x, grid, dtype)
    dense_fused.write_tiles(x, (grid[0], grid[1]), out)
    return out


def _empty_tiles(x: Any, grid: list[int], dtype: str) -> Any:
    return x.new_empty((*x.shape[:-1], prod(grid), 3 * TILE * TILE), dtype=getattr(torch, dtype))


fused_tiles = _operator(
    "fused_tiles", "(Tensor x, SymInt[] grid, str dtype) -> Tensor", "default", _fused_tiles, _empty_tiles
)


def _fused_crops(
    x: Any, largest: list[int], own_size: bool, boxes: list[Any], flips: list[Any], sides: list[int], *look: Any
) -> list[Any]:
    from shardkit._encodings import dense_fused

    outs = _empty_crops(x, largest, own_size, boxes, flips, sides, *look)
    crops = [Crops(box, flip, out.shape[-2:]) for box, flip, out in zip(boxes, flips, outs, strict=True)]
    dense_fused.write_crops(x, (largest[0], largest[1]), own_size, crops, Look(*look), outs)
    return outs


def _empty_crops(
    x: Any, largest: list[int], own_size: bool, boxes: list[Any], flips: list[Any], sides: list[int], *look: Any
) -> list[Any]:
    """`sides` has the height and the width of each kind of crop in turn."""
    shapes = [(*flip.shape, *x.shape[1:-1], 3, *sides[2 * n : 2 * n + 2]) for n, flip in enumerate(flips)]
    return [x.new_empty(shape, dtype=getattr(torch, Look(*look).dtype)) for shape in shapes]


def _cpu_crops(
    x: Any, largest: Any, own_size: bool, boxes: list[Any], flips: list[Any], sides: list[int], *look: Any
) -> list[Any]:
    given = zip(boxes, flips, sides[::2], sides[1::2], strict=True)
    crops = [Crops(box.numpy(force=True), flip.numpy(), (height, width)) for box, flip, height, width in given]
    return [from_numpy(out) for out in crops_in_numpy(x.numpy(), largest, own_size, crops, Look(*look))]


_CROPS = (
    "(Tensor x, SymInt[] largest, bool own_size, Tensor[] boxes, Tensor[] flips, SymInt[] sides, "
    "str interpolation, float[] mean, float[] deviation, str dtype) -> Tensor[]"
)
crops_on_cpu = _operator("crops_on_cpu", _CROPS, "cpu", _cpu_crops, _empty_crops)
fused_crops = _operator("fused_crops", _CROPS, "default", _fused_crops, _empty_crops)
