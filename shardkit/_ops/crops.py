"""Random resized crops: the box, the antialiased resize, and the usual normalisations."""

import sys
from collections.abc import Sequence
from functools import partial
from math import ceil
from typing import Literal, NamedTuple

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._ops import arrays, draws, on_jax, on_torch
from shardkit._ops.constants import constant, einsum
from shardkit._ops.frameworks import Tensor, is_jax, is_torch
from shardkit._ops.gathers import take_along_axis

NORMALIZATIONS = {  # the means and the deviations of R, G and B, for values from 0 to 1
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "half": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}
RADII = {"bilinear": 1, "bicubic": 2}  # how far a filter reaches, in pixels of the coarser picture
_MOST_TAPPED_STEP = 6  # old pixels for a new one. Beyond it, `_by_taps` takes too long to compile.
_TRIES = 10
_AREA_STEPS, _RATIO_STEPS = 1 << 16, 1024


class Crops(NamedTuple):
    """Crops of one size to cut from each example, for `decode_dense_crops`.

    Args:
        box: float32 [batch, crops, 4]: top, left, height and width, as shares of the picture's sides.
        flip: bool [batch, crops], to mirror those crops from left to right.
        size: the (height, width) of each result.

    Example:
        >>> halves = np.float32([[[0, 0, 1, 0.5], [0, 0.5, 1, 0.5]]])  # the left and the right of one example
        >>> ops.Crops(halves, np.array([[False, False]]), (224, 224)).size
        (224, 224)
    """

    box: Tensor
    flip: Tensor
    size: tuple[int, int]


class Look(NamedTuple):
    """How crops are resized and normalised. Values are clipped to 0..1 in between."""

    interpolation: Literal["bilinear", "bicubic"]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    dtype: str


def finished_crops(pictures: Tensor, crops: Crops, look: Look) -> Tensor:
    """[batch, crops, ..., 3, height, width] from float32 [batch, ..., 3, height, width]."""
    cut = [
        resized_crop(pictures, crops.box[:, n], crops.size, crops.flip[:, n], look.interpolation)
        for n in range(crops.box.shape[1])
    ]
    mean, deviation = (arrays.asarray(list(v), "float32", like=pictures)[:, None, None] for v in look[1:3])
    return arrays.astype((arrays.clip(arrays.stack(cut, 1), 0, 1) - mean) / deviation, look.dtype)


def random_box(
    seed: Tensor, aspect: Tensor, scale: Sequence[float] = (0.08, 1.0), ratio: Sequence[float] = (3 / 4, 4 / 3)
) -> Tensor:
    """A box in each picture, drawn as torchvision's RandomResizedCrop draws it. The frameworks agree to within 1e-6.

    Args:
        seed: int32 [batch], as a `Seed` puts it into a stored batch.
        aspect: float32 [batch], each picture's true width over its height, however it is stored.
        scale: the least and the most of the picture's area that a box covers.
        ratio: the least and the most of a box's true width over its height.

    Returns float32 [batch, 4]: top, left, height and width, as shares of the picture's sides.

    Example:
        >>> box = ops.random_box(np.array([7], np.int32), np.float32([2]), scale=(0.5, 0.5), ratio=(1, 1))
        >>> box[0, 2:].tolist()
        [1.0, 0.5]
    """
    if not (len(scale) == len(ratio) == 2 and 0 < scale[0] <= scale[1] <= 1 and 0 < ratio[0] <= ratio[1]):
        raise UsageError(
            f"a crop's scale is {scale} and its ratio {ratio}; give two rising pairs above 0, the scale up to 1"
        )
    # Whether a try fits is decided by single products, which round alike everywhere. exp and division do not.
    least, most = (max(round(bound * _AREA_STEPS), 1) for bound in scale)
    steps = least + draws.integers(seed, "crop area", most - least + 1, (_TRIES,))
    area, aspect = arrays.astype(steps, "float32") * (1 / _AREA_STEPS), aspect[:, None]
    ratios = constant(_ratios, *on_torch.plain_numbers(ratio), like=seed)[None]
    shape = take_along_axis(ratios, draws.integers(seed, "crop ratio", _RATIO_STEPS, (_TRIES,)), 1)
    fits = (area * shape <= aspect) & (area * aspect <= shape)
    first, found = fits & (arrays.astype(fits, "int32").cumsum(1) == 1), fits.any(1)[:, None]
    tried = (arrays.where(first, side, 0).sum(1) ** 0.5 for side in (area * aspect / shape, area * shape / aspect))
    largest = arrays.concatenate([aspect / ratio[0], ratio[1] / aspect], 1)
    sides = arrays.clip(arrays.where(found, arrays.stack(list(tried), 1), largest), high=1)
    corner = arrays.where(found, draws.uniform(seed, "crop corner", (2,)), 0.5) * (1 - sides)
    return arrays.concatenate([corner, sides], 1)


def _ratios(least: float, most: float) -> Array:
    """Evenly spaced in their logarithm."""
    return np.asarray(least * (most / least) ** ((np.arange(_RATIO_STEPS) + 0.5) / _RATIO_STEPS), np.float32)


def resized_crop(
    pictures: Tensor,
    box: Tensor,
    size: Sequence[int],
    flip: Tensor = None,
    interpolation: Literal["bilinear", "bicubic"] = "bilinear",
) -> Tensor:
    """Cut a box from each example and resize it, antialiased.

    For a box on whole pixels, the values are those of torchvision's `resized_crop`.

    Args:
        pictures: float32 [batch, ..., height, width]. The channels and frames of an example share its box.
        box: float32 [batch, 4]: top, left, height and width, as shares of the picture's sides, within the picture.
        size: the (height, width) of the result.
        flip: bool [batch], to mirror those examples from left to right.
        interpolation: "bilinear", or "bicubic", which may overshoot the range of the values.

    Example:
        >>> right_half = np.float32([[0, 0.5, 1, 0.5]])
        >>> ops.resized_crop(np.float32([[[1, 2, 3, 4]]]), right_half, (1, 2), flip=np.array([True])).tolist()
        [[[4.0, 3.0]]]
    """
    check_interpolation(interpolation)
    flip = arrays.full(box.shape[:1], False, "bool", like=box) if flip is None else flip
    if is_jax(pictures):
        return on_jax.compiled(_resized_crop, pictures, box, flip, size=tuple(size), interpolation=interpolation)
    with on_torch.no_autocast(pictures):
        return _resized_crop(pictures, box, flip, tuple(size), interpolation)


def check_interpolation(interpolation: str) -> None:
    if interpolation not in RADII:
        raise UsageError(f"interpolation is {interpolation!r}; use 'bilinear' or 'bicubic'")


def _resized_crop(pictures: Tensor, box: Tensor, flip: Tensor, size: tuple[int, ...], interpolation: str) -> Tensor:
    down, across = (arrays.astype(arrays.arange(side, like=box), "float32")[None] + 0.5 for side in size)
    across = arrays.where(flip[:, None], size[1] - across, across)
    given = pictures.reshape(pictures.shape[0], -1, *pictures.shape[-2:]), box, down, across
    products, taps = (partial(way, interpolation=interpolation) for way in (_by_products, _by_taps))
    is_mild = all(old <= _MOST_TAPPED_STEP * new for old, new in zip(pictures.shape[-2:], size, strict=True))
    return on_jax.by_platform(products, *given, cpu=taps if is_mild else products).reshape(*pictures.shape[:-2], *size)


def _by_products(planes: Tensor, box: Tensor, down: Tensor, across: Tensor, interpolation: str) -> Tensor:
    rows = _weights(down, box[:, 0], box[:, 2], planes.shape[2], interpolation)
    columns = _weights(across, box[:, 1], box[:, 3], planes.shape[3], interpolation)
    if is_jax(planes) or is_torch(planes):
        return einsum("byh,bnhx->bnyx", rows, einsum("bnhw,bxw->bnhx", planes, columns))
    return rows[:, None] @ (planes @ columns.swapaxes(1, 2)[:, None])  # NumPy's einsum does not use BLAS


def _by_taps(planes: Tensor, box: Tensor, down: Tensor, across: Tensor, interpolation: str) -> Tensor:
    """For JAX on a CPU, where the zeros of the matrices cost: each new pixel reads only the old ones near it."""
    for axis, centres in ((2, down[:, :, None]), (3, across[:, :, None])):
        pixels, count = planes.shape[axis], centres.shape[1]
        start, extent = box[:, axis - 2, None, None] * pixels, box[:, axis, None, None] * pixels
        step, taps = extent / count, min(ceil(2 * RADII[interpolation] * max(pixels / count, 1)), pixels)
        first = arrays.astype(start + centres * step + 0.5 - RADII[interpolation] * arrays.clip(step, 1), "int32")
        old = arrays.clip(first, 0, pixels - taps) + arrays.arange(taps, like=box)
        weights = weights_at(arrays.astype(old, "float32"), centres, start, extent, step, interpolation)
        planes = on_jax.unfused(sys.modules["jax"].vmap(partial(_weighted_sum, axis=axis - 1)), planes, old, weights)
    return planes


def _weighted_sum(planes: Tensor, old: Tensor, weights: Tensor, axis: int) -> Tensor:
    weights = weights[..., None] if axis == 1 else weights
    return sum(planes.take(old[:, tap], axis, mode="clip") * weights[:, tap] for tap in range(old.shape[1]))


def _weights(centres: Tensor, start: Tensor, extent: Tensor, pixels: int, interpolation: str) -> Tensor:
    """[batch, new pixels, old pixels]. An old pixel counts by the share of it that lies in the box."""
    start, extent = start[:, None, None] * pixels, extent[:, None, None] * pixels
    step, edges = extent / centres.shape[1], arrays.astype(arrays.arange(pixels, like=start), "float32")
    return weights_at(edges, centres[:, :, None], start, extent, step, interpolation)


def weights_at(
    edges: Tensor, centres: Tensor, start: Tensor, extent: Tensor, step: Tensor, interpolation: str
) -> Tensor:
    """Of the old pixels that begin at `edges`, on the last axis, for the new ones at `centres`. All broadcast."""
    inside = arrays.clip(start + extent - edges, 0, 1) - arrays.clip(start - edges, 0, 1)
    distance = abs(edges + 0.5 - start - centres * step) / arrays.clip(step, 1)
    if interpolation == "bilinear":
        weights = arrays.clip(1 - distance, 0)
    else:  # Keys' kernel with a = -0.5, as in Pillow
        near, far = (1.5 * distance - 2.5) * distance**2 + 1, ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
        weights = arrays.where(distance < 1, near, arrays.where(distance < 2, far, 0))
    weights = weights * inside
    return weights / weights.sum(-1)[..., None]
