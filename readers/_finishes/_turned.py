"""Crops of frames that may be stored with their rows as columns, as `video` stores those of an upright video."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._host import is_on_host
from shardkit.readers._finishes._pictures import pictures
from shardkit.readers._finishes._types import Tensor


def upright(x: Tensor, crops: list[ops.Crops], aspect: Tensor, settings: Mapping[str, Any], dtype: str) -> list[Tensor]:
    """As `pictures`. A turned example is cropped as it is stored, and only its crops are turned back."""
    height, width = settings["stored_size"] if settings.get("turn_frames") else (0, 0)
    if height == width:
        return pictures(x, crops, settings, dtype)
    is_turned = aspect < 1 if height < width else aspect > 1
    if is_on_host(is_turned) and not is_turned.any():
        return pictures(x, crops, settings, dtype)
    stored = [_as_stored(each, is_turned) for each in crops]
    oblong = [ops.Crops(box, flip, (size[1], size[0])) for box, flip, size in stored if size[0] != size[1]]
    found = pictures(x, stored + oblong, settings, dtype)
    others = found[len(crops) :]  # a square crop serves both ways
    return [
        _turned_back(plain, plain if size[0] == size[1] else others.pop(0), is_turned, flip)
        for plain, (_, flip, size) in zip(found[: len(crops)], crops, strict=True)
    ]


def _as_stored(crops: ops.Crops, is_turned: Tensor) -> ops.Crops:
    box, flip, size = crops
    swapped = ops.stack([box[..., side] for side in (1, 0, 3, 2)], 2)
    return ops.Crops(ops.where(is_turned[:, None, None], swapped, box), flip & ~is_turned[:, None], size)


def _turned_back(plain: Tensor, turned: Tensor, is_turned: Tensor, flip: Tensor) -> Tensor:
    last, ones = turned.ndim - 1, [1] * (turned.ndim - 2)
    turned = ops.transpose(turned, (*range(last - 1), last, last - 1))
    turned = ops.where(flip.reshape(*flip.shape, *ones), ops.flip(turned, last), turned)
    return ops.where(is_turned.reshape(-1, 1, *ones), turned, plain)
