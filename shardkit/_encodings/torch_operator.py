"""The NumPy decoders and the Triton kernels as operators of torch, so that they can be part of a compiled graph."""

from math import prod
from typing import Any

import numpy as np
import torch

from shardkit._encodings.decoders import decode_in_numpy
from shardkit._format.encodings import TILE
from shardkit._ops.crops import Crops, Look


def _decode(name: str, x: Any, sizes: list[int], shape: list[int], dtype: str) -> Any:
    out = decode_in_numpy(name, x.numpy(), tuple(sizes), tuple(shape), dtype)
    return torch.from_numpy(out.view(np.uint8)).view(getattr(torch, dtype))


def _result(name: str, x: Any, sizes: list[int], shape: list[int], dtype: str) -> Any:
    return x.new_empty((*x.shape[:-1], *shape), dtype=getattr(torch, dtype))


torch.library.define("shardkit::decode", "(str name, Tensor x, SymInt[] sizes, SymInt[] shape, str dtype) -> Tensor")
torch.library.impl("shardkit::decode", "cpu", _decode)
torch.library.register_fake("shardkit::decode", _result)
decode_on_cpu = torch.ops.shardkit.decode


def _fused_tiles(x: Any, grid: list[int], dtype: str) -> Any:
    from shardkit._encodings import dense_fused  # which imports Triton

    out = _empty_tiles(x, grid, dtype)
    dense_fused.write_tiles(x, (grid[0], grid[1]), out)
    return out


def _empty_tiles(x: Any, grid: list[int], dtype: str) -> Any:
    return x.new_empty((*x.shape[:-1], prod(grid), 3 * TILE * TILE), dtype=getattr(torch, dtype))


torch.library.define("shardkit::fused_tiles", "(Tensor x, SymInt[] grid, str dtype) -> Tensor")
torch.library.impl("shardkit::fused_tiles", "default", _fused_tiles)
torch.library.register_fake("shardkit::fused_tiles", _empty_tiles)
fused_tiles = torch.ops.shardkit.fused_tiles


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


torch.library.define(
    "shardkit::fused_crops",
    "(Tensor x, SymInt[] largest, bool own_size, Tensor[] boxes, Tensor[] flips, SymInt[] sides, "
    "str interpolation, float[] mean, float[] deviation, str dtype) -> Tensor[]",
)
torch.library.impl("shardkit::fused_crops", "default", _fused_crops)
torch.library.register_fake("shardkit::fused_crops", _empty_crops)
fused_crops = torch.ops.shardkit.fused_crops
