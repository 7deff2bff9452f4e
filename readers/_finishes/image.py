"""`image`: a fresh crop of each image, with its label or one of its captions."""

from collections.abc import Mapping
from typing import Any

from shardkit.readers._finishes._crops import cropped
from shardkit.readers._finishes._targets import target
from shardkit.readers._finishes._types import Tensor


def finish(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str, **crop: Any) -> dict[str, Any]:
    pixels, sizes = cropped(stored["image"], stored, settings, dtype, crop)
    return {"pixel_values": pixels, **sizes, **target(stored, settings)}


FINISHES = {"image": finish}
