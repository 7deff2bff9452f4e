"""`image`: one row for each image, which `finish` crops afresh in every epoch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shardkit import UsageError, ops
from shardkit.builders import Accepts, Field, Input, Job, Row, Seed, setting
from shardkit.builders._recipes._pictures import (
    PictureSettings,
    crop_finish_settings,
    encoded,
    picture_faults,
    picture_fields,
    picture_finish_settings,
    picture_kind,
)
from shardkit.builders._recipes._pixels import DEFAULT_RATIO
from shardkit.builders._recipes._targets import SIDECARS, TargetRecipe, TargetSettings
from shardkit.builders._recipes._types import Array
from shardkit.builders.media import IMAGE_SUFFIXES, encode_picture, picture_field, read_image, resize

_MAX_SIDE, _FIXED_SIZE = 512, (256, 256)


@dataclass(frozen=True)
class ImageSettings(TargetSettings, PictureSettings):
    stored_size: tuple[int, int] | None = setting(  # type: ignore[assignment]
        None, "stretch all pictures to this height and width; unset, each keeps its own", low=16, high=4096
    )
    pixels: Literal["dense", "block", "exact"] = setting(
        "dense", "how pixels are stored; block and exact take a stored_size, by default 256x256"
    )
    pixel_ratio: float | None = setting(  # type: ignore[assignment]
        None, "with a stored_size, by default 256x256: how many times smaller than RGB; by default 12", low=4, high=24
    )
    max_side: int = setting(_MAX_SIDE, "a larger picture is shrunk to fit a square of this side", low=16, high=4096)

    def __post_init__(self) -> None:
        if self.stored_size is not None or self.pixel_ratio is not None or self.pixels != "dense":
            for name, default in {"stored_size": _FIXED_SIZE, "pixel_ratio": DEFAULT_RATIO}.items():
                object.__setattr__(self, name, default if getattr(self, name) is None else getattr(self, name))
        super().__post_init__()

    def check(self) -> None:
        super().check()
        if self.stored_size and self.max_side != _MAX_SIDE:
            raise UsageError(
                "max_side is for dense pictures at their own size, but stored_size, pixel_ratio and other pixels store "
                "all at one size; leave out max_side, or those"
            )

    def to_values(self) -> dict[str, Any]:
        """`max_side` is left out where it has no meaning, as in datasets of format 2."""
        return {key: value for key, value in super().to_values().items() if key != "max_side" or not self.stored_size}


class Image(TargetRecipe[ImageSettings]):
    """Images with labels or captions, cropped afresh in every epoch: for ViT, CLIP and SigLIP."""

    name, settings_type = "image", ImageSettings
    accepts = Accepts(media=IMAGE_SUFFIXES, sidecars=SIDECARS, columns=("path", "label"), join_rows=True)

    def fields(self) -> list[Field | Seed]:
        settings = self.settings
        if settings.stored_size:
            fields = picture_fields("image", (), settings)
        else:
            fields = [picture_field("image", settings.max_side), Field("aspect", np.float32)]
            fields.append(Field("original_size", np.int32, (2,)))
        return [*fields, *self._target.fields(), Seed()]

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        settings, (values, origin) = self.settings, self._target.of(item, job)
        image = read_image(item.file, job=job, max_side=None if settings.stored_size else settings.max_side)
        height, width = image.info["original_size"]
        picture: dict[str, Any] = {"aspect": width / height}
        if settings.stored_size:
            picture["image"] = encoded(resize(image, settings.stored_size, "bicubic"), settings)
        else:
            picture |= {"image": encode_picture(image, settings.max_side), "original_size": (height, width)}
            job.count(f"pictures shrunk to max_side={settings.max_side}", max(height, width) > settings.max_side)
        yield Row(picture | values, {"source": item.file.name, "height": height, "width": width, **origin})

    def finish_settings(self) -> dict[str, Any]:
        settings, target = self.settings, self._target.finish_settings()
        if settings.stored_size:
            return picture_finish_settings(settings) | target
        own_size = {"stored_size": None, "max_side": settings.max_side, "pixels": "dense"}
        return crop_finish_settings(settings) | own_size | target

    def finish_kinds(self) -> dict[str, Any]:
        return {"pixel_values": picture_kind("picture", self.settings), **self._target.finish_kinds()}

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Array]]:
        yield from picture_faults(stored)
        yield from self._target.check(stored)
        if not self.settings.stored_size:
            size, original = ops.dense_size(stored["image"]), stored["original_size"]
            yield "image", "its size is not from 1 to max_side", ((size < 1) | (size > self.settings.max_side)).any(1)
            yield "original_size", "smaller than the stored picture", (original < size).any(1)

    def survey(self, item: Input) -> tuple[float, str]:
        return 1.0, self._target.summary(item)

    def advise(self, dropped: Mapping[str, int]) -> str:
        return "For images without labels or captions, --set target=nothing."


RECIPES = (Image,)
