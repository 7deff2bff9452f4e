"""The settings `pixels` and `pixel_ratio`, and a whole picture in the encoding that they choose."""

from math import prod
from typing import Literal

import numpy as np

from shardkit import UsageError
from shardkit.builders._recipes._types import Array
from shardkit.builders.media import block_bytes, dense_bytes, encode_block, encode_dense

PixelEncoding = Literal["block", "exact", "dense"]

DEFAULT_RATIO = 12.0
BLOCK = 8  # the smallest patch that block pixels allow; it need not be the model's


def check_pixel_ratio(pixels: PixelEncoding, ratio: float) -> None:
    if pixels != "dense" and ratio != DEFAULT_RATIO:
        raise UsageError("pixel_ratio is for dense pixels; add --pixels dense")


def pixel_shape(size: tuple[int, int], pixels: PixelEncoding, ratio: float) -> tuple[int, ...]:
    """The shape that `encode_pixels` returns for a picture of this height and width."""
    if pixels == "dense":
        return (dense_bytes(size, ratio),)
    if pixels == "block":
        return prod(-(-side // BLOCK) for side in size), block_bytes(BLOCK)
    return (*size, 3)


def encode_pixels(picture: Array, pixels: PixelEncoding, ratio: float) -> Array:
    """Encode a uint8 [height, width, 3] picture. Exact pixels are returned as they are."""
    if pixels == "dense":
        return encode_dense(picture, ratio)
    if pixels == "block":
        margins = [(0, -side % BLOCK) for side in picture.shape[:2]]
        return encode_block(np.pad(picture, [*margins, (0, 0)], "edge"), BLOCK)
    return picture
