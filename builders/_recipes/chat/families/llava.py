"""LLaVA brings every picture to one size: by a centre crop, after padding it to a square, or by stretching it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.chat.families._family import Family, Grid, check_aspect
from shardkit.builders.media import resize

_IMAGE_PROCESSORS = ("CLIPImageProcessor", "LlavaImageProcessor", "SiglipImageProcessor")


@dataclass(frozen=True)
class Llava(Family):
    """resized: the shortest side, or the height and width, before the crop. pads: to a square, with the mean colour."""

    processors = ("LlavaProcessor",)
    pixels_as = "llava"
    packs_by_mask = True

    tokens: int
    resized: list[int]
    pads: bool

    @classmethod
    def numbers_of(cls, processor: Any, longest_edge: int | None) -> dict[str, Any]:
        images, kind = processor.image_processor, type(processor.image_processor).__name__
        if not kind.startswith(_IMAGE_PROCESSORS):
            raise ValueError(f"a {kind}")
        if longest_edge or images.size.get("longest_edge") or not processor.patch_size:
            raise ValueError("a longest_edge" if processor.patch_size else "no patch_size")
        resized = list(filter(None, map(images.size.get, ("shortest_edge", "height", "width"))))
        crops = getattr(images, "do_center_crop", False)
        size = [images.crop_size["height"], images.crop_size["width"]] if crops else resized
        pads = kind.startswith("Llava") and bool(images.do_pad)
        size = size * 2 if pads and len(size) == 1 else size
        if len(size) != 2 or (np.array(size) > resized).any():
            raise ValueError("pictures that do not fill one size")
        tokens = (size[0] // processor.patch_size) * (size[1] // processor.patch_size)
        tokens += processor.num_additional_image_tokens - (processor.vision_feature_select_strategy == "default")
        return {"piece_size": size, "tokens": tokens, "resized": resized, "pads": pads}

    def grid(self, height: int, width: int) -> Grid:
        check_aspect(height, width)
        short, long = sorted((height, width))
        if len(self.resized) == 2 or self.pads:
            return Grid(1, 1, self.resized[0], self.resized[-1])
        short, long = self.resized[0], int(self.resized[0] * long / short)
        return Grid(1, 1, long, short) if width <= height else Grid(1, 1, short, long)

    def pieces(self, image: Any, grid: Grid) -> list[Array]:
        if self.pads:
            from PIL import Image

            side, colour = max(image.size), tuple(int(255 * mean) for mean in self.normalize[0])
            image, inner = Image.new("RGB", (side, side), colour), image
            image.paste(inner, ((side - inner.width) // 2, (side - inner.height) // 2))
        height, width = self.piece_size
        top, left = (grid.height - height) // 2, (grid.width - width) // 2
        return [resize(image, (grid.height, grid.width), self.resample)[top : top + height, left : left + width]]

    def placeholder_count(self, grid: Grid) -> Any:
        return self.tokens


FAMILY = Llava
