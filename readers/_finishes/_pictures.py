"""What the finishes of `video` and `image` share: the crop."""

from collections.abc import Mapping
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._types import Tensor

_OPTIONS = ("size", "crop_scale", "crop_ratio", "flip", "eval_crop", "crop_position", "interpolation", "normalize")


def with_options(settings: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The dataset's settings, as the caller has changed them."""
    for name in options:
        if name not in _OPTIONS:
            raise UsageError(f"finish has no option {name!r}; those of the crop are {', '.join(_OPTIONS)}")
    chosen = {"crop_position": 0.5, **settings, **options}
    size, crop, normalize = chosen["size"], chosen["eval_crop"], chosen["normalize"]
    size = (size, size) if isinstance(size, int) else tuple(size)
    if len(size) != 2 or min(size) < 1:
        raise UsageError(f"size is {chosen['size']!r}; give a side, or a height and a width")
    if not (crop == "whole" if isinstance(crop, str) else 0 < crop <= 1):
        raise UsageError(f"eval_crop is {crop!r}; give a number above 0, up to 1, or 'whole'")
    if not 0 <= chosen["crop_position"] <= 1:
        raise UsageError(f"crop_position is {chosen['crop_position']!r}; give a number from 0 to 1")
    if isinstance(normalize, str):
        if normalize not in ops.NORMALIZATIONS:
            known = ", ".join(ops.NORMALIZATIONS)
            raise UsageError(f"normalize is {normalize!r}; use one of {known}, None, or (means, deviations)")
        normalize = ops.NORMALIZATIONS[normalize]
    return chosen | {"size": size, "normalize": normalize}


def cropped(pixels: Tensor, stored: Mapping[str, Tensor], chosen: Mapping[str, Any]) -> Tensor:
    """float32 [B, ..., 3, height, width]: decoded, cropped, flipped and normalised."""
    seed, aspect = stored["seed"], stored["aspect"]
    augment = seed >= 0
    drawn = ops.random_box(seed, aspect, chosen["crop_scale"], chosen["crop_ratio"])
    box = ops.where(augment[:, None], drawn, _fixed_box(aspect, chosen))
    flip = augment & (ops.uniform(seed, "flip") < 0.5) if chosen["flip"] else None
    crops = ops.resized_crop(_decoded(pixels, chosen), box, chosen["size"], flip, chosen["interpolation"])
    crops = ops.clip(crops, 0, 1)
    if chosen["normalize"] is None:
        return crops
    mean, spread = (ops.asarray(list(values), "float32", like=crops)[:, None, None] for values in chosen["normalize"])
    return (crops - mean) / spread


def _decoded(pixels: Tensor, settings: Mapping[str, Any]) -> Tensor:
    (height, width), block = settings["stored_size"], settings["block"]
    if settings["pixels"] == "dense":
        return ops.decode_dense_planes(pixels, (height, width))
    if settings["pixels"] == "exact":
        return ops.astype(pixels, "float32") / 255
    padded = height + -height % block, width + -width % block
    return ops.decode_block_planes(pixels, block, padded)[..., :height, :width]


def _fixed_box(aspect: Tensor, chosen: Mapping[str, Any]) -> Tensor:
    """For evaluation: a box of the crop's shape, which `crop_position` moves along the picture's longer side."""
    if chosen["eval_crop"] == "whole":
        return ops.asarray([[0, 0, 1, 1]], "float32", like=aspect)
    wider = aspect[:, None] * (chosen["size"][0] / chosen["size"][1])
    sides = ops.clip(ops.concatenate([wider, 1 / wider], 1), high=1) * chosen["eval_crop"]
    is_longer = ops.concatenate([wider < 1, wider >= 1], 1)
    place = 0.5 + ops.astype(is_longer, "float32") * (chosen["crop_position"] - 0.5)
    return ops.concatenate([place * (1 - sides), sides], 1)
