"""NumPy's crops of dense pictures as an operator of torch, so that they can be part of a compiled graph on a CPU."""

from typing import Any

import torch

from shardkit._encodings.dense_numpy_crops import crops_in_numpy
from shardkit._ops.crops import Crops, Look
from shardkit._ops.on_torch import from_numpy


def _crops(x: Any, largest: Any, own_size: bool, boxes: Any, flips: Any, sides: list[int], *look: Any) -> list[Any]:
    given = zip(boxes, flips, sides[::2], sides[1::2], strict=True)
    crops = [Crops(box.numpy(force=True), flip.numpy(), (height, width)) for box, flip, height, width in given]
    return [from_numpy(out) for out in crops_in_numpy(x.numpy(), largest, own_size, crops, Look(*look))]


def _results(x: Any, largest: Any, own_size: bool, boxes: Any, flips: Any, sides: list[int], *look: Any) -> list[Any]:
    given, dtype = zip(flips, sides[::2], sides[1::2], strict=True), getattr(torch, Look(*look).dtype)
    return [x.new_empty((*flip.shape, *x.shape[1:-1], 3, height, width), dtype=dtype) for flip, height, width in given]


_NAME = "shardkit::dense_crops_on_cpu"
torch.library.define(
    _NAME,
    "(Tensor x, SymInt[] largest, bool own_size, Tensor[] boxes, Tensor[] flips, SymInt[] sides, "
    "str interpolation, float[] mean, float[] deviation, str dtype) -> Tensor[]",
)
torch.library.impl(_NAME, "cpu", _crops)
torch.library.register_fake(_NAME, _results)
crops_on_cpu = torch.ops.shardkit.dense_crops_on_cpu
