"""From a video's frames to stored patches: black bars, the size rule, turning, random scale and crop."""

from collections.abc import Sequence
from math import prod

import numpy as np

from shardkit.builders import Field
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders.media import Media, block_bytes, dense_bytes, encode_block, encode_dense, resize, to_patches

Size = tuple[int, int]  # height, width

_CONTENT_LEVEL = 32
_MAX_TRIM = 0.2
_HEADROOM = 1.25  # frames are decoded this much over the size rule, so that the deepest trim still covers the grid
_MARK_COLUMNS, _MARK_GREY = 4, 128
_MIN_SIDE = 64
# The original's eight methods. Pillow lacks three, which take the filter of nearest shape.
_RESIZE_FILTERS = {
    "area": "box", "bicubic": "bicubic", "bilinear": "bilinear", "gaussian": "bilinear",
    "lanczos3": "lanczos", "lanczos5": "lanczos", "mitchell": "bicubic", "nearest": "nearest",
}  # fmt: skip


class VideoFrames:
    """The frames at some times. They wait in the spool, since black bars are known only once all have been seen."""

    def __init__(self, media: Media, times_s: Sequence[float], settings: ReserveSettings, spool: Spool) -> None:
        self._settings, self._spool = settings, spool
        self._places, self._displayed = list[int](), (0, 0)
        self.are_intact: list[bool] = []
        brightest = np.zeros((), np.uint8)
        for frame in media.frames_or_none(times_s, self._fit, tolerance_s=settings.frame_tolerance):
            brightest = brightest if frame is None else np.maximum(brightest, frame)
            self._places.append(spool.put(frame))
            self.are_intact.append(frame is not None)
        if not any(self.are_intact):
            return
        self._box = _content_box(brightest)
        trimmed = np.array(brightest[self._box].shape[:2]) * self._displayed / brightest.shape[:2]
        height, width = map(round, trimmed)
        self._nominal = limit_size((height, width), settings.frame_short_side, settings.frame_long_side)

    def _fit(self, height: int, width: int) -> Size:
        self._displayed = height, width
        sides = self._settings.frame_short_side, self._settings.frame_long_side
        return limit_size(self._displayed, *(round(side * _HEADROOM) for side in sides))

    def get(self, index: int, rng: np.random.Generator) -> Array:
        return store_picture(self._spool.get(self._places[index])[self._box], self._nominal, self._settings, rng)


def _content_box(brightest: Array) -> tuple[slice, slice]:
    def extent(lit: Array) -> slice:
        found = np.flatnonzero(lit) if lit.any() else [len(lit) // 2]
        return slice(min(found[0], int(len(lit) * _MAX_TRIM)), max(found[-1] + 1, int(len(lit) * (1 - _MAX_TRIM))))

    return extent(brightest.max((1, 2)) >= _CONTENT_LEVEL), extent(brightest.max(0).max(1) >= _CONTENT_LEVEL)


def limit_size(size: Size, short_side: int, long_side: int) -> Size:
    """The size at which the original kept a frame."""
    short, long = sorted(size)
    if short <= short_side:
        return size
    if long * short_side > long_side * short:
        short_side = max(round(long_side * short / long), 1)
    sides = short_side, short_side * long // short
    return sides if size[0] <= size[1] else (sides[1], sides[0])


def store_picture(picture: Array, nominal: Size, settings: ReserveSettings, rng: np.random.Generator) -> Array:
    """Place a picture on the grid as if it had the nominal size, and encode it."""
    height, width = nominal
    if settings.do_flip_if_vertical and 3 * height >= 4 * width:
        # The grey marks are a whole number of pixels only at the nominal size, so these frames are resized twice.
        turned = np.rot90(resize(picture, nominal, "bicubic"))
        picture = np.pad(turned, ((0, 0), (_MARK_COLUMNS, _MARK_COLUMNS), (0, 0)), constant_values=_MARK_GREY)
        height, width = picture.shape[:2]

    scaled = _scaled_size(height, width, settings, rng)
    method = list(_RESIZE_FILTERS)[rng.integers(len(_RESIZE_FILTERS))] if settings.do_random_scale else "bilinear"
    top, left = (rng.random(2) * np.maximum(np.subtract(scaled, settings.frame_size), 0)).astype(int)
    frame = np.zeros((*settings.frame_size, 3), np.uint8)
    shown = resize(picture, scaled, _RESIZE_FILTERS[method])[top : top + frame.shape[0], left : left + frame.shape[1]]
    frame[: shown.shape[0], : shown.shape[1]] = shown
    if settings.pixels == "dense":
        return encode_dense(frame, settings.pixel_ratio)
    return (encode_block if settings.pixels == "block" else to_patches)(frame, settings.vit_patch_size)


def field(settings: ReserveSettings) -> Field:
    """The field that holds a row's pictures."""
    count, patches, patch = settings.num_segments, prod(settings.output_grid), settings.vit_patch_size
    if settings.pixels == "dense":
        return Field(
            "images", np.uint8, (count, dense_bytes(settings.frame_size, settings.pixel_ratio)), encoding="dense"
        )
    if settings.pixels == "block":
        return Field("images", np.uint8, (count, patches, block_bytes(patch)), encoding="block")
    return Field("images", np.uint8, (count, patches, 3 * patch**2))


def _scaled_size(height: int, width: int, settings: ReserveSettings, rng: np.random.Generator) -> Size:
    size, grid = np.array([height, width]), np.array(settings.frame_size)
    scale = min(grid / size)
    if settings.do_random_scale:
        zoom = rng.uniform(settings.random_scale_min, settings.random_scale_max)
        if not settings.shrink_both_sides:
            zoom = min(zoom, max(grid / size))
        scale = max(min(np.floor(zoom * grid) / size), _MIN_SIDE / min(size))
    # The side that sets the scale must not lose a pixel to the rounding of the division.
    return max(int(height * scale + 1e-6), 1), max(int(width * scale + 1e-6), 1)
