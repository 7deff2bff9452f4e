"""`image`: a fresh crop of each image, with its label or one of its captions."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._pictures import cropped, with_options
from shardkit.readers._finishes._targets import target
from shardkit.readers._finishes._types import Tensor


def finish(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str, **crop: Any) -> dict[str, Tensor]:
    pixels = cropped(stored["image"], stored, with_options(settings, crop))
    return {"pixel_values": ops.astype(pixels, dtype), **target(stored, settings)}


FINISHES = {"image": finish}
