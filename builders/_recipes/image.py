"""`image`: one row for each image, which `finish` crops afresh in every epoch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from shardkit.builders import Accepts, Field, Input, Job, Row, Seed
from shardkit.builders._recipes._pictures import (
    PictureSettings,
    encoded,
    picture_faults,
    picture_fields,
    picture_finish_settings,
    picture_kind,
)
from shardkit.builders._recipes._targets import SIDECARS, TargetRecipe, TargetSettings
from shardkit.builders._recipes._types import Array
from shardkit.builders.media import IMAGE_SUFFIXES, read_image, resize


@dataclass(frozen=True)
class ImageSettings(TargetSettings, PictureSettings):
    pass


class Image(TargetRecipe[ImageSettings]):
    """Images with labels or captions, cropped afresh in every epoch: for ViT, CLIP and SigLIP."""

    name, settings_type = "image", ImageSettings
    accepts = Accepts(media=IMAGE_SUFFIXES, sidecars=SIDECARS, columns=("path", "label"), join_rows=True)

    def fields(self) -> list[Field | Seed]:
        return [*picture_fields("image", (), self.settings), *self._target.fields(), Seed()]

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        values, origin = self._target.of(item, job)
        image = read_image(item.file, job=job)
        stored = encoded(resize(image, self.settings.stored_size, "bicubic"), self.settings)
        yield Row(
            {"image": stored, "aspect": image.width / image.height, **values},
            {"source": item.file.name, "height": image.height, "width": image.width, **origin},
        )

    def finish_settings(self) -> dict[str, Any]:
        return picture_finish_settings(self.settings) | self._target.finish_settings()

    def finish_kinds(self) -> dict[str, Any]:
        return {"pixel_values": picture_kind("picture", self.settings), **self._target.finish_kinds()}

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Array]]:
        yield from picture_faults(stored)
        yield from self._target.check(stored)

    def survey(self, item: Input) -> tuple[float, str]:
        return 1.0, self._target.summary(item)

    def advise(self, dropped: Mapping[str, int]) -> str:
        return "For images without labels or captions, --set target=nothing."


RECIPES = (Image,)
