"""What goes with the pictures of `video` and `image`: a label, or a caption."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._captions import caption
from shardkit.readers._finishes._types import Tensor


def target(stored: Mapping[str, Tensor], settings: Mapping[str, Any]) -> dict[str, Tensor]:
    if "label" in stored:
        return {"labels": ops.astype(stored["label"], "int64" if stored["label"].ndim == 1 else "float32")}
    return caption(stored, settings) if "captions" in stored else {}
