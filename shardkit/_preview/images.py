"""Arrays as images that are embedded in the page."""

import io
from typing import Any

import numpy as np

from shardkit._extras import require
from shardkit._format.fields import Array
from shardkit._preview.markup import Markup, data_url, tag

_HEAT = np.array([[12, 10, 40], [96, 24, 120], [205, 70, 95], [250, 160, 70], [252, 250, 200]])
_HEAT_COLOURS = np.stack([np.interp(range(256), np.linspace(0, 255, len(_HEAT)), each) for each in _HEAT.T], -1)
_MOST_HEAT_SIZE = 1200, 256
_LOSSLESS_PIXELS = 64 * 64


def photo(rgb: Array, description: str, most_side: int = 512) -> Markup:
    """[height, width, 3] in [0, 1]."""
    pillow = require("PIL.Image", "build")
    image = pillow.fromarray(np.round(np.clip(np.nan_to_num(rgb), 0, 1) * 255).astype(np.uint8))
    image.thumbnail((most_side, most_side))
    is_small = image.width * image.height <= _LOSSLESS_PIXELS
    return _embedded(image, "png" if is_small else "jpeg", description, "small" if is_small else None)


def heat_map(values: Array, description: str) -> Markup:
    """[height, width], from its lowest value (dark) to its highest."""
    pillow = require("PIL.Image", "build")
    finite = np.isfinite(values := values.astype(np.float64))
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0, 0)
    levels = (np.nan_to_num(values, nan=low, posinf=high, neginf=low) / 2 - low / 2) / (high / 2 - low / 2 or 1)
    image = pillow.fromarray(np.rint(levels * 255).astype(np.uint8))
    image = image.resize(tuple(map(min, image.size, _MOST_HEAT_SIZE)), pillow.Resampling.BOX)
    image.putpalette(_HEAT_COLOURS.astype(np.uint8).tobytes())
    return _embedded(image, "png", description, "heat")


def _embedded(image: Any, file_type: str, description: str, css: str | None) -> Markup:
    data = io.BytesIO()
    image.save(data, file_type, quality=88)
    return tag("img", src=data_url(f"image/{file_type}", data.getvalue()), alt=description, css=css)
