"""The caption of an example of `video` or `image`."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor


def caption(stored: Mapping[str, Tensor], settings: Mapping[str, Any]) -> dict[str, Tensor]:
    """One of the row's captions: in evaluation, the first.

    A model without an attention mask reads the padding too. So that is filled here, whichever token a row stores.
    """
    seed, count = stored["seed"], ops.clip(ops.astype(stored["captions/length"], "int32"), 1)
    choice = ops.where(seed >= 0, ops.integers(seed, "caption", count), 0)[:, None]
    ids = ops.take_along_axis(ops.astype(stored["captions"], "int32"), choice[:, :, None], 1)[:, 0]
    length = ops.take_along_axis(ops.astype(stored["caption_lengths"], "int32"), choice, 1)
    mask = ops.arange(ids.shape[1], like=ids) < length
    if not settings.get("attention_mask", True):
        return {"input_ids": ops.astype(ops.where(mask, ids, settings["pad_id"]), "int64")}
    return {"input_ids": ops.astype(ids, "int64"), "attention_mask": ops.astype(mask, "int64")}
