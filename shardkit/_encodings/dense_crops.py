"""Chooses what decodes and crops dense pictures."""

from typing import Any

import numpy as np

from shardkit._encodings import fused_check
from shardkit._encodings.dense_any_size import crops_of
from shardkit._format.fields import Array
from shardkit._ops import on_torch
from shardkit._ops.crops import NORMALIZATIONS, Crops, Look
from shardkit._ops.frameworks import Tensor


def decoded_crops(x: Tensor, largest: tuple[int, int], own_size: bool, crops: list[Crops], look: Look) -> list[Tensor]:
    """For each of `crops`, [batch, crops, ..., 3, height, width] from uint8 [batch, ..., bytes].

    largest: the pictures' height and width or, with `own_size`, bounds on them. Each header then has the true ones.
    """
    way = _fused if fused_check.passes(_compare_crops, x, look.interpolation, look.dtype) else crops_of
    return way(x, largest, own_size, crops, look)


def _fused(x: Tensor, largest: tuple[int, int], own_size: bool, crops: list[Crops], look: Look) -> list[Tensor]:
    from shardkit._encodings.torch_operator import fused_crops

    boxes, flips = [each.box for each in crops], [each.flip for each in crops]
    return list(fused_crops(x, largest, own_size, boxes, flips, [side for each in crops for side in each.size], *look))


def _compare_crops(device: Any, interpolation: Any, dtype: str) -> tuple[Tensor, Array]:
    """One crop enlarges and one shrinks, and each takes several programs."""
    x, largest, size = fused_check.sample(), (64, 64), (130, 34)
    box, flip = np.array([[[0.1, 0.3, 0.85, 0.4]], [[0, 0, 1, 1]]], np.float32), np.array([[True], [False]])
    look = Look(interpolation, *NORMALIZATIONS["imagenet"], dtype)
    sent = [on_torch.from_numpy(each).to(device) for each in (x, box, flip)]
    [found] = _fused(sent[0], largest, True, [Crops(sent[1], sent[2], size)], look)
    return found, crops_of(x, largest, True, [Crops(box, flip, size)], look._replace(dtype="float32"))[0]
