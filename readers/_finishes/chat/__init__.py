"""`chat`: the keys of a model's processor, and labels for the assistant's tokens.

Each module here lays out pixels in one way, which a family names as its `pixels_as`. Its `keys` gives arrays of fixed
shapes that are led by the batch, with a `NAME/length` for each name in its `PADDED`. Its `unpadded` makes the
processor's shapes of those, which depend on the data.
"""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._filler import IGNORED, unless_filler
from shardkit.readers._finishes._packs import packed_batch
from shardkit.readers._finishes._types import Tensor

# All are imported here, since torch.compile cannot trace an import.
_PIXELS = {
    module.name: import_module(f"{__name__}.{module.name}")
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}


def finish(
    stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str, packing: str | None = None
) -> dict[str, Any]:
    lengths, width = stored["tokens/length"], stored["tokens"].shape[1]
    is_real = ops.arange(width, like=lengths) < lengths.reshape(len(lengths), -1).sum(1)[:, None]
    ids = ops.where(is_real, ops.astype(stored["tokens"], "int64"), settings["pad_id"])
    has_label = ops.pad_or_trim(stored["has_label"], width, 1)
    if lengths.ndim == 2:
        if settings.get("packs_by_mask") and not getattr(ids, "is_cpu", True):
            packing = packing or "mask"
        batch = packed_batch(ids, has_label, lengths, stored, dtype, packing)
    else:
        labels = unless_filler(ops.where(has_label, ids, IGNORED), stored)
        batch = {"input_ids": ids, "attention_mask": ops.astype(is_real, "int64"), "labels": labels}
    if settings["family"]:
        batch |= _PIXELS[settings["pixels_as"]].keys(stored, batch, settings, dtype)
    return batch


def afterwards(batch: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A batch without pictures has no keys for them, as a processor's has none."""
    padded = _PIXELS[settings["pixels_as"]].PADDED if settings["family"] else ()
    found = {key: value for key, value in batch.items() if key.removesuffix("/length") not in padded}
    if "position_ids" in found and found["position_ids"].ndim == 3:
        found["position_ids"] = ops.transpose(found["position_ids"], (1, 0, 2))
    if "pixel_values" in batch and batch["pixel_values/length"].any():
        found |= _PIXELS[settings["pixels_as"]].unpadded(batch)
    return found


FINISHES = {"chat": finish}
AFTERWARDS = {"chat": afterwards}
