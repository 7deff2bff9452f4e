"""Which crops `image` and `video` show: the options of their `finish`, and the boxes that those give."""

from collections.abc import Mapping
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._turned import upright
from shardkit.readers._finishes._types import Tensor

_OF_A_BOX = ("size", "crop_scale", "crop_ratio", "eval_crop")  # which a canvas decides instead
_OF_A_CROP = (*_OF_A_BOX, "flip", "crop_position")
_OPTIONS = (*_OF_A_CROP, "interpolation", "normalize", "crops")
_MOST_ASPECT = 1e5  # so that int32 holds a resized side


def cropped(
    x: Tensor, stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str, options: Mapping[str, Any]
) -> tuple[Any, dict[str, Tensor]]:
    """The pixels, and the keys that say where they came from.

    The pixels are [B, ..., 3, height, width] or, with the option `crops`, a list of [B, count, ..., 3, height, width].
    """
    chosen, seed = _with_options({"crop_position": 0.5, "crops": None, **settings}, options, _OPTIONS), stored["seed"]
    aspect = ops.clip(ops.where(stored["aspect"] > 0, stored["aspect"], 1), 1 / _MOST_ASPECT, _MOST_ASPECT)
    if "crop_position" in stored:
        _refuse(options, ("crop_position", "crops"), "crops")
        chosen["crop_position"] = stored["crop_position"][:, None]
    if "canvas" in stored:
        _refuse(options, (*_OF_A_BOX, "crops"), "aspect_buckets")
        crops, keys = _covering(seed, aspect, tuple(stored["canvas"].shape[1:3]), chosen)
        if "original_size" in stored:
            keys["original_size"] = stored["original_size"]
        return upright(x, [crops], aspect, chosen, dtype)[0][:, 0], keys
    if chosen["crops"] is None:
        return upright(x, [_drawn(seed[:, None], aspect, chosen)], aspect, chosen, dtype)[0][:, 0], {}
    kinds = [_drawn(_seeds(seed, number, kind["count"]), aspect, kind) for number, kind in enumerate(_kinds(chosen))]
    return upright(x, kinds, aspect, chosen, dtype), {}


def _refuse(options: Mapping[str, Any], names: tuple[str, ...], decider: str) -> None:
    for name in names:
        if options.get(name) is not None:
            raise UsageError(f"the loader's {decider} decide each crop, so finish cannot take {name} too")


def _with_options(settings: Mapping[str, Any], options: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """The settings, as the caller has changed them."""
    for name in options:
        if name not in known:
            raise UsageError(f"finish has no option {name!r}; those of the crop are {', '.join(known)}")
    chosen = {**settings, **options}
    size, crop, normalize = chosen["size"], chosen["eval_crop"], chosen["normalize"]
    size = (size, size) if isinstance(size, int) else tuple(size)
    if len(size) != 2 or min(size) < 1:
        raise UsageError(f"size is {chosen['size']!r}; give a side, or a height and a width")
    if not (crop == "whole" if isinstance(crop, str) else 0 < crop <= 1):
        raise UsageError(f"eval_crop is {crop!r}; give a number above 0, up to 1, or 'whole'")
    if not 0 <= chosen["crop_position"] <= 1:
        raise UsageError(f"crop_position is {chosen['crop_position']!r}; give a number from 0 to 1")
    if chosen["interpolation"] not in ("bilinear", "bicubic"):
        raise UsageError(f"interpolation is {chosen['interpolation']!r}; use 'bilinear' or 'bicubic'")
    if isinstance(normalize, str):
        if normalize not in ops.NORMALIZATIONS:
            names = ", ".join(ops.NORMALIZATIONS)
            raise UsageError(f"normalize is {normalize!r}; use one of {names}, None, or (means, deviations)")
        normalize = ops.NORMALIZATIONS[normalize]
    return chosen | {"size": size, "normalize": normalize}


def _kinds(chosen: Mapping[str, Any]) -> list[dict[str, Any]]:
    """All the options of each entry of `crops`."""
    given = chosen["crops"]
    if not (isinstance(given, (list, tuple)) and given and all(isinstance(each, dict) for each in given)):
        raise UsageError(f"crops is {given!r}; give a list of dicts, such as [{{'count': 2, 'size': 224}}]")
    kinds = [_with_options({**chosen, "count": 1}, each, ("count", *_OF_A_CROP)) for each in given]
    for kind in kinds:
        if not isinstance(kind["count"], int) or kind["count"] < 1:
            raise UsageError(f"a count of crops is {kind['count']!r}; give a whole number from 1")
    return kinds


def _seeds(seed: Tensor, kind: int, count: int) -> Tensor:
    """[B, count]: one for each crop, which is negative in evaluation as the example's is."""
    return ops.where(seed[:, None] >= 0, ops.integers(seed, f"crops {kind}", 2**31 - 1, (count,)), -1)


def _drawn(seeds: Tensor, aspect: Tensor, chosen: Mapping[str, Any]) -> ops.Crops:
    """A random resized crop for each of the seeds [B, count]."""
    seed, aspect = seeds.reshape(-1), ops.broadcast_to(aspect[:, None], seeds.shape).reshape(-1)
    drawn = ops.random_box(seed, aspect, chosen["crop_scale"], chosen["crop_ratio"])
    box = ops.where(seed[:, None] >= 0, drawn, _fixed_box(aspect, chosen))
    return ops.Crops(box.reshape(*seeds.shape, 4), _flips(seed, chosen).reshape(seeds.shape), chosen["size"])


def _flips(seed: Tensor, chosen: Mapping[str, Any]) -> Tensor:
    return (seed >= 0) & (ops.uniform(seed, "flip") < (0.5 if chosen["flip"] else 0))


def _fixed_box(aspect: Tensor, chosen: Mapping[str, Any]) -> Tensor:
    """For evaluation: a box of the crop's shape, which `crop_position` moves along the picture's longer side."""
    if chosen["eval_crop"] == "whole":
        return ops.asarray([[0, 0, 1, 1]], "float32", like=aspect)
    wider = aspect[:, None] * (chosen["size"][0] / chosen["size"][1])
    sides = ops.clip(ops.concatenate([wider, 1 / wider], 1), high=1) * chosen["eval_crop"]
    is_longer = ops.concatenate([wider < 1, wider >= 1], 1)
    place = 0.5 + ops.astype(is_longer, "float32") * (chosen["crop_position"] - 0.5)
    return ops.concatenate([place * (1 - sides), sides], 1)


def _covering(
    seed: Tensor, aspect: Tensor, size: tuple[int, ...], chosen: Mapping[str, Any]
) -> tuple[ops.Crops, dict[str, Tensor]]:
    """As SDXL trains: resize the picture to cover `size`, flip it, and cut that size out at a whole pixel."""
    height, width = size
    target = ops.stack([ops.full(seed.shape, side, "int32", like=seed) for side in size], 1)
    # Both sides are rounded by single products, which round alike in every framework. Division does not.
    tall = ops.astype(width / aspect, "int32")
    tall = tall + ops.astype(ops.astype(2 * tall + 1, "float32") * aspect <= 2 * width, "int32")
    wide = (ops.astype(aspect * (2 * height), "int32") + 1) // 2
    spare = ops.clip(ops.stack([tall - height, wide - width], 1), 0)
    fixed = ops.astype(ops.astype(spare, "float32") * chosen["crop_position"], "int32")
    corner = ops.where(seed[:, None] >= 0, ops.integers(seed, "bucket corner", spare + 1, (2,)), fixed)
    flip = _flips(seed, chosen)
    unflipped = ops.stack([corner[:, 0], ops.where(flip, spare[:, 1] - corner[:, 1], corner[:, 1])], 1)
    box, resized = ops.concatenate([unflipped, target], 1), ops.concatenate([target + spare] * 2, 1)
    box = ops.astype(box, "float32") / ops.astype(resized, "float32")
    return ops.Crops(box[:, None], flip[:, None], (height, width)), {"crop_top_left": corner, "target_size": target}
