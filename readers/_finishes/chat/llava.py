"""LLaVA: each piece has the one size that the model takes, and the model gets them all as one list."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.chat._pieces import has_pictures, joined, normalized, pieces

PADDED = ("pixel_values",)


def keys(
    stored: Mapping[str, Tensor], batch: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str
) -> dict[str, Tensor]:
    if not has_pictures(stored):
        return {}
    (height, width), sizes = settings["piece_size"], stored["piece_bytes"]
    pixels = normalized(
        ops.decode_dense_planes(pieces(stored, settings), (height, width), own_size=True), settings, dtype
    )
    lengths = ops.astype((sizes > 0).sum(1), "int32")
    return {"pixel_values": pixels.reshape(*sizes.shape, 3, height, width), "pixel_values/length": lengths}


def unpadded(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {"pixel_values": joined(batch["pixel_values"], batch["pixel_values/length"])}
