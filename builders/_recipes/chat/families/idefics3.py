"""SmolVLM and Idefics3 enlarge a picture, cut it into square tiles, and add a tile that shows all of it."""

from dataclasses import dataclass
from math import ceil
from typing import Any

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.chat.families._family import Family, Grid
from shardkit.builders.media import resize

_MOST_SIDE = 4096  # the processor's own limit


@dataclass(frozen=True)
class Idefics3(Family):
    """border, whole: the tokens around tiles, and before the tile of the whole picture."""

    processors = ("Idefics3Processor", "SmolVLMProcessor")
    pixels_as = "idefics3"

    tile: int
    tile_tokens: int
    splits: bool
    border: str
    whole: str

    @classmethod
    def numbers_of(cls, processor: Any, longest_edge: int | None) -> dict[str, Any]:
        images = processor.image_processor
        side = longest_edge or images.size.get("longest_edge")
        if not side or side > _MOST_SIDE:
            raise ValueError(f"a size other than a longest_edge of up to {_MOST_SIDE}")
        if images.resample != 1:
            raise ValueError("a filter other than Lanczos")
        return {
            "piece_size": [side, side],
            "tile": images.max_image_size["longest_edge"],
            "tile_tokens": processor.image_seq_len,
            "splits": bool(images.do_image_splitting),
            "border": processor.fake_image_token,
            "whole": getattr(processor, "global_image_token", "<global-img>"),
        }

    def grid(self, height: int, width: int) -> Grid:
        """The arithmetic is in the processor's order, since its rounding decides the number of tiles."""
        side = self.piece_size[0]
        short = _short_side(height, width, side)
        short = max(short + short % 2, 1)
        height, width = (short, side) if width >= height else (side, short)
        if not self.splits:
            return Grid(1, 1, height, width)
        most = ceil(max(height, width) / self.tile)
        fewest = max(ceil(_short_side(height, width, most * self.tile) / self.tile), 1)
        return Grid(fewest, most, height, width) if width >= height else Grid(most, fewest, height, width)

    def pieces(self, image: Any, grid: Grid) -> list[Array]:
        """It is only ever shrunk here. `finish` enlarges it."""
        limits = zip((image.height, image.width), (grid.height, grid.width), self.piece_size, strict=True)
        height, width = map(min, limits)
        return [resize(image, (height, width), self.resample)]

    def placeholder_count(self, grid: Grid) -> Any:
        tiles = grid.rows * grid.columns
        return (tiles + (tiles > 1)) * self.tile_tokens

    def text(self, grid: Grid) -> str:
        tokens = self.placeholder * self.tile_tokens
        whole = f"{self.border}{self.whole}{tokens}{self.border}"
        if grid.rows * grid.columns == 1:
            return whole
        rows = (
            "".join(f"{self.border}<row_{row + 1}_col_{column + 1}>{tokens}" for column in range(grid.columns))
            for row in range(grid.rows)
        )
        return "\n".join([*rows, "", whole])


def _short_side(height: int, width: int, long_side: int) -> int:
    aspect = width / height
    return int(long_side / aspect if width >= height else long_side * aspect)


FAMILY = Idefics3
