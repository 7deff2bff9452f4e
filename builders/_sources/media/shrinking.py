"""Makes a picture fit a square, and keeps its shape."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shardkit._errors import UsageError
from shardkit._extras import require

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]  # width and height, as in Pillow
# Cheap steps shrink a picture only to so many times its final size. Pillow's own advice for a result like the filter's.
_DRAFT_GAP, _REDUCING_GAP = 2, 3


def fitted(size: Size, max_side: int | None) -> Size:
    if max_side is not None and max_side < 1:
        raise UsageError(f"max_side is {max_side}, but must be at least 1")
    if max_side is None or max(size) <= max_side:
        return size
    width, height = (max(round(side * max_side / max(size)), 1) for side in size)
    return width, height


def draft(opened: Image, max_side: int | None) -> tuple[float, float]:
    """Have a large JPEG decode smaller. Returns the picture's width and height then, which may end within a pixel."""
    width, height = fitted(opened.size, max_side)
    drafted = opened.draft(None, (_DRAFT_GAP * width, _DRAFT_GAP * height))
    return drafted[1][2:] if drafted else opened.size


def shrunk(image: Image, size: Size, extent: tuple[float, float] | None = None) -> Image:
    if size == image.size:
        return image
    bicubic, (width, height) = require("PIL.Image", "build").Resampling.BICUBIC, extent or image.size
    return image.resize(size, bicubic, (0, 0, width, height), _REDUCING_GAP)
