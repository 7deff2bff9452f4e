"""Qwen2-VL and later round a picture's sides to whole tokens, each of which is a square of patches."""

from dataclasses import dataclass
from math import ceil, floor, sqrt
from typing import Any

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.chat.families._family import Family, Grid, check_aspect
from shardkit.builders.media import resize

_PIECE_TOKENS = 4  # along a side. Small pieces let `finish` decode a flat list, whatever the pictures' shapes are.


@dataclass(frozen=True)
class Qwen2VL(Family):
    """merge: the patches along a token's side. frames: how often a patch is repeated, as if it were of a video."""

    processors = ("Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor")
    pixels_as = "qwen2_vl"

    patch: int
    merge: int
    frames: int
    least_pixels: int
    most_pixels: int

    @classmethod
    def numbers_of(cls, processor: Any, longest_edge: int | None) -> dict[str, Any]:
        images = processor.image_processor
        return {
            "piece_size": [_PIECE_TOKENS * images.patch_size * images.merge_size] * 2,
            "patch": images.patch_size,
            "merge": images.merge_size,
            "frames": images.temporal_patch_size,
            "least_pixels": getattr(images, "min_pixels", None) or images.size["shortest_edge"],
            "most_pixels": longest_edge or getattr(images, "max_pixels", None) or images.size["longest_edge"],
        }

    def grid(self, height: int, width: int) -> Grid:
        check_aspect(height, width)
        token, sides = self.patch * self.merge, (height, width)
        rows, columns = (round(side / token) for side in sides)
        if rows * columns * token**2 > self.most_pixels:
            shrink = sqrt(height * width / self.most_pixels)
            rows, columns = (max(floor(side / shrink / token), 1) for side in sides)
        elif rows * columns * token**2 < self.least_pixels:
            enlarge = sqrt(self.least_pixels / (height * width))
            rows, columns = (ceil(side * enlarge / token) for side in sides)
        return Grid(rows, columns, rows * token, columns * token)

    def pieces(self, image: Any, grid: Grid) -> list[Array]:
        pixels, side = resize(image, (grid.height, grid.width), self.resample), self.piece_size[0]
        tops, lefts = range(0, grid.height, side), range(0, grid.width, side)
        return [pixels[top : top + side, left : left + side] for top in tops for left in lefts]

    def piece_count(self, grid: Grid) -> Any:
        return -(-grid.rows // _PIECE_TOKENS) * -(-grid.columns // _PIECE_TOKENS)


FAMILY = Qwen2VL
