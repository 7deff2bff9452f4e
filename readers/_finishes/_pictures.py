"""Decodes, crops, flips and normalises stored pixels, for `image`, `video` and the objectives."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor


def pictures(x: Tensor, crops: Sequence[ops.Crops], settings: Mapping[str, Any], dtype: str) -> list[Tensor]:
    """For each of `crops`, [B, crops, ..., 3, height, width]. Without boxes, that is the picture as it is stored.

    settings: `pixels`, `stored_size` or `max_side`, `block`, `interpolation` and `normalize`.
    """
    normalize, interpolation = settings["normalize"], settings["interpolation"]
    if settings["pixels"] == "dense" and crops[0].box is not None:
        own_size = settings["stored_size"] is None
        size = (settings["max_side"],) * 2 if own_size else settings["stored_size"]
        return ops.decode_dense_crops(
            x, size, crops, dtype, own_size=own_size, interpolation=interpolation, normalize=normalize
        )
    planes = _decoded(x, settings)
    # Even 0 and 1 are applied, which leaves an array with no margins between its rows.
    mean, spread = (ops.asarray(list(each), "float32", like=x)[:, None, None] for each in normalize or ([0], [1]))
    return [ops.astype((_cut(planes, each, interpolation) - mean) / spread, dtype) for each in crops]


def _decoded(x: Tensor, settings: Mapping[str, Any]) -> Tensor:
    (height, width), block = settings["stored_size"], settings["block"]
    if settings["pixels"] == "dense":
        return ops.decode_dense_planes(x, (height, width))
    if settings["pixels"] == "exact":
        return ops.astype(x, "float32") / 255
    padded = height + -height % block, width + -width % block
    return ops.decode_block_planes(x, block, padded)[..., :height, :width]


def _cut(planes: Tensor, crops: ops.Crops, interpolation: Any) -> Tensor:
    box, flip, size = crops
    if box is None:
        return (planes if flip is None else ops.where(flip[:, :, None, None], ops.flip(planes, 3), planes))[:, None]
    if interpolation == "plain":
        return _interpolated(planes, box[:, 0], size, flip)[:, None]
    each = [ops.resized_crop(planes, box[:, n], size, flip[:, n], interpolation) for n in range(box.shape[1])]
    return ops.clip(ops.stack(each, 1), 0, 1)


def _interpolated(planes: Tensor, box: Tensor, size: tuple[int, int], flip: Tensor) -> Tensor:
    """Bilinear, without antialiasing."""
    for side, count in enumerate(size):
        centres = ops.astype(ops.arange(count, like=planes), "float32")[None] + 0.5
        shares = box[:, side, None] + box[:, 2 + side, None] * centres / count
        shares = ops.where(flip, ops.flip(shares, 1), shares) if side else shares
        planes = ops.interpolate(planes, shares * planes.shape[2 + side] - 0.5, 2 + side)
    return planes
