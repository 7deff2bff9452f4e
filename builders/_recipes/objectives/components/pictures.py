"""Images: pixels stored once, and views that flip them, crop them or show another row's."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_intdigest

from shardkit.builders import Field, Row
from shardkit.builders._recipes._pixels import BLOCK, encode_pixels, pixel_shape
from shardkit.builders._recipes._types import U64, Array
from shardkit.builders._recipes.objectives.components import Component, Faults, column, draws
from shardkit.builders._recipes.objectives.settings import CropSettings, GridSettings, PixelSettings
from shardkit.builders.media import resize
from shardkit.ops import NORMALIZATIONS

if TYPE_CHECKING:
    from PIL.Image import Image

MEAN, STD = NORMALIZATIONS["clip"]
_CROP_RATIO = 4 / 3
_CROP_TRIES = 10


class Flips(Component):
    def __init__(self, settings: GridSettings) -> None:
        self._on = settings.flips

    def fields(self) -> list[Field]:
        return [Field("flip", bool, per="view")] if self._on else []

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        return {"flip": draws.uniform(seeds, "flip") < 0.5} if self._on else {}


class Pixels(Component):
    def __init__(self, settings: PixelSettings, scale: float = 1.0, via: str | None = None) -> None:
        self._settings, self._via = settings, via
        self._size = round(settings.image_height * scale), round(settings.image_width * scale)

    def fields(self) -> list[Field]:
        settings = self._settings
        shape = pixel_shape(self._size, settings.pixels, settings.pixel_ratio)
        encoding = None if settings.pixels == "exact" else settings.pixels
        return [Field("pixels", np.uint8, shape, encoding=encoding, via=self._via, shared=bool(settings.share_images))]

    def values(self, image: "Image") -> dict[str, Any]:
        return {"pixels": encode_pixels(resize(image, self._size), self._settings.pixels, self._settings.pixel_ratio)}

    def finish_settings(self) -> dict[str, Any]:
        settings = self._settings
        return {
            "image_size": [settings.image_height, settings.image_width],
            "stored_size": list(self._size),
            "stored_patch": BLOCK if settings.pixels == "block" else None,
            **({"dense": True} if settings.pixels == "dense" else {}),  # datasets mix only if these are equal
            "patches": settings.patches,
            "normalize": [list(MEAN), list(STD)] if "normalize" in settings.image_preprocess else None,
        }


class Crops(Component):
    """`crop` is (top, left, height, width) in shares of the image, drawn as torchvision's RandomResizedCrop does."""

    def __init__(self, settings: CropSettings) -> None:
        self._settings = settings

    def fields(self) -> list[Field]:
        crop = [Field("crop", np.float32, (4,), per="view")] if self._settings.random_crop else []
        return [Field("aspect", np.float32, per="basis"), *crop]

    def values(self, image: "Image") -> dict[str, Any]:
        return {"aspect": np.float32(image.width / image.height)}

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        return self.draw(column(rows, "aspect")[:, None], seeds)

    def draw(self, aspects: Array, seeds: U64) -> dict[str, Any]:
        if not self._settings.random_crop:
            return {}
        aspects, least = np.broadcast_to(aspects, seeds.shape), self._settings.crop_min_area
        # If no try fits, the largest central box of an allowed shape stands.
        height, width = np.minimum(1, aspects * _CROP_RATIO), np.minimum(1, _CROP_RATIO / aspects)
        fitted = np.zeros(seeds.shape, bool)
        for attempt in range(_CROP_TRIES):
            area = least + (1 - least) * draws.uniform(seeds, f"area {attempt}")
            stretch = _CROP_RATIO ** (2 * draws.uniform(seeds, f"ratio {attempt}") - 1) / aspects
            tried = np.sqrt(area / stretch), np.sqrt(area * stretch)
            fits = ~fitted & (np.maximum(*tried) <= 1)
            height, width = np.where(fits, tried, (height, width))
            fitted |= fits
        top, left = (np.where(fitted, draws.uniform(seeds, side), 0.5) for side in ("top", "left"))
        return {"crop": np.stack([top * (1 - height), left * (1 - width), height, width], -1).astype(np.float32)}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        if self._settings.random_crop:
            corner, size = stored["crop"][:, :2], stored["crop"][:, 2:]
            yield "crop", "not within the image", ~((corner >= 0) & (size > 0) & (corner + size < 1.0001)).all(1)


class MatchedCrops(Crops):
    """Crops of the image that a view shows. Half the views show another row's, and have `matched` false.

    `shown_row` is that row. Rows with equal pixels have equal keys, so captions of one image never serve as each
    other's negatives.
    """

    def fields(self) -> list[Field]:
        return [
            *super().fields(),
            Field("image_key", np.uint32),
            Field("shown_key", np.uint32, per="view"),
            Field("shown_row", np.int32, per="view"),
            Field("matched", bool, per="view"),
        ]

    def values(self, image: "Image") -> dict[str, Any]:
        return {**super().values(image), "image_key": np.uint32(xxh3_64_intdigest(image.tobytes()) >> 32)}

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        keys = column(rows, "image_key")
        order = keys.argsort(kind="stable")
        first, end = (keys[order].searchsorted(keys[:, None], side) for side in ("left", "right"))
        others = len(rows) - (end - first)
        matched = (draws.uniform(seeds, "match") < 0.5) | (others == 0)
        place = draws.below(draws.stream(seeds, "negative"), others)
        place = np.where(place < first, place, place + end - first) % len(rows)
        shown = np.where(matched, np.arange(len(rows))[:, None], order[place]).astype(np.int32)
        crops = self.draw(column(rows, "aspect")[shown], seeds)
        return {**crops, "shown_key": keys[shown], "shown_row": shown, "matched": matched}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        yield from super().check(stored)
        yield "matched", "contradicts the image", stored["matched"] != (stored["image_key"] == stored["shown_key"])
