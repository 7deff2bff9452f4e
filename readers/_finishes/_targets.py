"""What goes with the pictures of `video` and `image`: a label, or a caption."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._captions import caption
from shardkit.readers._finishes._filler import unless_filler
from shardkit.readers._finishes._types import Tensor


def target(stored: Mapping[str, Tensor], settings: Mapping[str, Any]) -> dict[str, Tensor]:
    if "label" not in stored:
        return caption(stored, settings) if "captions" in stored else {}
    if stored["label"].ndim == 1:
        return {"labels": unless_filler(ops.astype(stored["label"], "int64"), stored)}
    # A binary cross-entropy ignores no value, so filler keeps its true labels. It would learn from -100, or from zeros.
    return {"labels": ops.astype(stored["label"], "float32")}
