"""Pictures and clips, in any of the usual layouts."""

from collections.abc import Mapping
from math import gcd, isqrt, prod

import numpy as np

from shardkit import ops
from shardkit._format.fields import Array
from shardkit._format.kinds import Kind
from shardkit._preview.charts import number
from shardkit._preview.images import photo
from shardkit._preview.markup import Markup, join, remark, tag
from shardkit._terminal import counted

CHANNELS = (1, 3, 4)
_MOST_FRAMES, _FRAME_SIDE = 16, 224
_HIDDEN_BRIGHTNESS = 0.3
_OVERSHOOT = 0.1  # of a resize


def pictures(key: str, value: Array, kind: Kind, example: Mapping[str, Array], encoding: str | None) -> Markup:
    """Raises a ValueError if the shape is not that of pictures."""
    frames = _frames(_decoded(value, kind, encoding), kind)
    real = example.get(kind.mask or "")
    real = real != 0 if real is not None and real.shape == (len(frames),) else np.ones(len(frames), bool)
    hidden = _hidden_patches(example.get(kind.patch_mask or ""), *frames.shape[:3])
    # Of a clip that is mostly padding, the real frames are the ones to see.
    count = len(frames) if len(frames) <= _MOST_FRAMES else int(np.flatnonzero(real).max(initial=0)) + 1
    chosen = np.unique(np.linspace(0, count - 1, _MOST_FRAMES).round().astype(int))
    rgb, stretched = _rgb(frames[chosen], kind)
    if hidden is not None:
        side = frames.shape[1] // hidden.shape[1]
        dark = hidden[chosen * len(hidden) // len(frames)].repeat(side, 1).repeat(side, 2)
        rgb = np.where(dark[..., None], rgb * _HIDDEN_BRIGHTNESS, rgb)
    said = remark(
        len(chosen) < len(frames) and f"{len(chosen)} of {len(frames):,} are shown",
        not real.all() and f"{kind.mask} marks {counted((~real).sum(), 'frame')} as padding",
        hidden is not None and f"dark: what {kind.patch_mask} marks, taken for patches of {side} pixels",
        stretched,
    )
    if len(frames) == 1:
        return join([tag("div", photo(rgb[0], key), css="picture"), said])
    figures = []
    for index, frame in zip(chosen.tolist(), rgb, strict=True):
        caption = tag("figcaption", index if real[index] else f"{index}: padding")
        figures.append(tag("figure", photo(frame, f"{key} {index}", _FRAME_SIDE), caption))
    return join([tag("div", *figures, css="frames"), said])


def _decoded(value: Array, kind: Kind, encoding: str | None) -> Array:
    if kind.size is None and encoding == "dense":  # a picture of its own size
        height, width = ops.dense_size(value).tolist()
        return np.asarray(ops.decode_dense(value, (height, width), own_size=True))
    if kind.size is None:
        return value
    size = kind.size[0], kind.size[1]
    if encoding == "dense":
        return np.asarray(ops.decode_dense(value, size))
    if value.shape[-2:] == size or value.shape[-3:-1] == size:
        return value
    patch = isqrt(size[0] * size[1] // value.shape[-2])
    return np.asarray(ops.from_patches(ops.decode_block(value, patch) if encoding == "block" else value, patch, size))


def _frames(value: Array, kind: Kind) -> Array:
    """[frames, height, width, channels]."""
    if value.ndim < 2 + (kind.name == "clip"):
        raise ValueError("it has too few axes")
    has_channels = value.ndim >= 3 + (kind.name == "clip")
    if has_channels and value.shape[-1] in CHANNELS:
        frames = value
    elif has_channels and value.shape[-3] in CHANNELS:
        frames = np.moveaxis(value, -3, -1)
    elif value.ndim >= 4 and value.shape[-4] == 3:  # as torchvision's video models take a clip
        frames = np.moveaxis(value, -4, -1)
    else:
        frames = value[..., None]
    return frames.reshape(-1, *frames.shape[-3:])[..., :3]


def _rgb(frames: Array, kind: Kind) -> tuple[Array, str]:
    """In [0, 1], and what to say if the values had to be stretched to that."""
    rgb = np.nan_to_num(frames.astype(np.float64), posinf=0, neginf=0) * np.ones(3)
    if kind.normalize:
        return rgb * np.array(kind.normalize[1]) + np.array(kind.normalize[0]), ""
    if frames.dtype == np.uint8:
        return rgb / 255, ""
    low, high = float(rgb.min()), float(rgb.max())
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return rgb, ""
    return (rgb - low) / (high - low or 1), f"values from {number(low)} to {number(high)} are drawn from black to white"


def _hidden_patches(marks: Array | None, frames: int, height: int, width: int) -> Array | None:
    """bool [time, down, across], from a flag for each square patch of one frame or two, or from a list of patches."""
    if marks is None or not marks.size:
        return None
    marks, common = marks.ravel(), gcd(height, width)
    sides, depths = [side for side in range(1, common + 1) if common % side == 0], (1,) if frames % 2 else (1, 2)
    grids = sorted(((frames // depth, height // side, width // side) for depth in depths for side in sides), key=prod)
    if marks.dtype.kind in "iu" and marks.max() > 1:  # the coarsest grid that has all the listed patches
        grid = next((grid for grid in grids if prod(grid) > marks.max()), None)
        return None if grid is None else np.isin(np.arange(prod(grid)), marks).reshape(grid)
    for flags in (marks, marks[1:]):  # the first may be a class token's
        if grid := next((grid for grid in grids if prod(grid) == len(flags)), None):
            return np.asarray(flags.reshape(grid) != 0)
    return None
