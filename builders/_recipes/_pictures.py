"""What `video` and `image` share: pictures stored at one size, and how `finish` is to crop a picture."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from shardkit import UsageError, ops
from shardkit.builders import Field, Settings, setting
from shardkit.builders._recipes._pixels import BLOCK, DEFAULT_RATIO, check_pixel_ratio, encode_pixels, pixel_shape
from shardkit.builders._recipes._types import Array


@dataclass(frozen=True)
class CropSettings(Settings):
    """The defaults of the options of `finish`, which have the same names."""

    size: tuple[int, ...] = setting((224,), "the side of a crop, or its height and width", low=1, high=4096, view=True)
    crop_scale: tuple[float, float] = setting(
        (0.08, 1.0), "the least and the most of a picture's area in a crop", low=0.001, high=1, view=True
    )
    crop_ratio: tuple[float, float] = setting(
        (3 / 4, 4 / 3), "the least and the most of a crop's width over its height", low=0.01, high=100, view=True
    )
    flip: bool = setting(True, "mirror half of the examples in training", view=True)
    eval_crop: float | Literal["whole"] = setting(
        0.875,
        "the sides of the centre crop, over the largest that fit; or the whole picture, stretched",
        low=0.01,
        high=1,
        view=True,
    )
    interpolation: Literal["bilinear", "bicubic"] = setting("bilinear", "how a crop is resized", view=True)
    normalize: Literal["imagenet", "clip", "half"] | None = setting(
        "imagenet", "the mean and deviation; half is 0.5 and 0.5, as for ViT and SigLIP", view=True
    )

    def check(self) -> None:
        if len(self.size) not in (1, 2):
            raise UsageError(f"setting size is {self.size}, but must be one side, or a height and a width")
        for name in ("crop_scale", "crop_ratio"):
            if (pair := getattr(self, name))[0] > pair[1]:
                raise UsageError(f"setting {name} is {pair}, but the least must come first")


@dataclass(frozen=True)
class PictureSettings(CropSettings):
    stored_size: tuple[int, int] = setting(
        (256, 256), "the height and width at which pictures of any shape are stored", low=16, high=4096
    )
    pixels: Literal["dense", "block", "exact"] = setting("dense", "how pixels are stored")
    pixel_ratio: float = setting(
        DEFAULT_RATIO, "how many times smaller than 8-bit RGB dense pixels are", low=4, high=24
    )

    def check(self) -> None:
        super().check()
        check_pixel_ratio(self.pixels, self.pixel_ratio)


def stored_shape(settings: PictureSettings) -> tuple[int, ...]:
    """That of one encoded picture."""
    if settings.pixels != "exact":
        return pixel_shape(settings.stored_size, settings.pixels, settings.pixel_ratio)
    return (3, *settings.stored_size)  # a TPU would pad a last axis of 3 to 128


def picture_fields(name: str, lead: tuple[None, ...], settings: PictureSettings) -> list[Field]:
    encoding = None if settings.pixels == "exact" else settings.pixels
    return [Field(name, np.uint8, (*lead, *stored_shape(settings)), encoding=encoding), Field("aspect", np.float32)]


def encoded(picture: Array, settings: PictureSettings) -> Array:
    """From uint8 [height, width, 3] at the stored size."""
    if settings.pixels != "exact":
        return encode_pixels(picture, settings.pixels, settings.pixel_ratio)
    return picture.transpose(2, 0, 1)


def crop_finish_settings(settings: CropSettings) -> dict[str, Any]:
    options = {field.name: getattr(settings, field.name) for field in fields(CropSettings)}
    return options | {"size": (settings.size * 2)[:2], "normalize": ops.NORMALIZATIONS.get(settings.normalize or "")}


def picture_finish_settings(settings: PictureSettings) -> dict[str, Any]:
    return crop_finish_settings(settings) | {
        "stored_size": settings.stored_size,
        "pixels": settings.pixels,
        "block": BLOCK,
    }


def picture_kind(name: str, settings: PictureSettings) -> dict[str, Any]:
    return {"name": name, "normalize": ops.NORMALIZATIONS.get(settings.normalize or "")}


def picture_faults(stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Array]]:
    yield "aspect", "not a positive number", ~(np.isfinite(stored["aspect"]) & (stored["aspect"] > 0))
