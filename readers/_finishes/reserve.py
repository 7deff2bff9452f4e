"""A stored `reserve` batch as the MERLOT Reserve model takes it."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._filler import unless_filler
from shardkit.readers._finishes._types import Tensor

_PAD, _MASK, _MASKAUDIO = 0, 3, 4


def finish(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> dict[str, Tensor]:
    integers = {key: ops.astype(stored[key], "int32") for key in settings["integers"]}
    integers["text_spans"] = unless_filler(integers["text_spans"], stored, _PAD)  # an empty span is no target
    return {
        "images": _images(stored["images"], settings, dtype),
        "audio_clips": _audio_clips(stored, settings, dtype),
        **integers,
        **(_pointers(stored, settings["slim_streams"]) if "slim_streams" in settings else {}),
    }


def _pointers(stored: Mapping[str, Tensor], streams: Mapping[str, Any]) -> dict[str, Tensor]:
    """The pointers that slim views do not store. `streams` has each sequence's first row of text_spans."""
    pointers = {}
    for name, first_rows in streams.items():
        ids = ops.astype(stored[name], "int32")
        masks = ops.astype((ids == _MASK).reshape(ids.shape[0], len(first_rows), -1).cumsum(2), "int32")
        rows = ops.stack([masks[:, sequence] + (first - 1) for sequence, first in enumerate(first_rows)], 1)
        pointers[f"{name}/text_ptr"] = ops.where((ids == _MASK) | (ids == _MASKAUDIO), rows.reshape(ids.shape), -1)
        if f"{name}/span_starts" in stored:
            bits = ops.astype(stored[f"{name}/span_starts"], "int32")[..., None] >> ops.arange(8, like=ids) & 1
            spans = ops.astype(bits.reshape(*ids.shape[:2], -1)[..., : ids.shape[2]].cumsum(2), "int32")
            pointers[f"{name}/audio_ptr"] = ops.where(ids == _PAD, -1, spans)
    return pointers


def _images(images: Tensor, settings: Mapping[str, Any], dtype: str) -> Tensor:
    """[examples, segments x patches, patch pixels x RGB], in [0, 1]."""
    (down, across), patch = settings["output_grid"], settings["vit_patch_size"]
    shape = (images.shape[0], images.shape[1] * down * across, 3 * patch * patch)
    if settings["disable_imgs_dataloader"]:
        return ops.full(shape, 0, dtype, like=images)
    if settings["pixels"] == "dense":
        return ops.decode_dense(images, (down * patch, across * patch), dtype, patch_size=patch).reshape(shape)
    if settings["pixels"] == "block":
        return ops.decode_block(images, patch, dtype).reshape(shape)
    return ops.astype(ops.astype(images.reshape(shape), "float32") * (1 / 255), dtype)


def _audio_clips(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> Tensor:
    """[examples, segments x spans x frames, mel bands + 1]. The last column is the playback speed."""
    levels = ops.decode_mel4(stored["mel"], settings["mel4"]) if "mel4" in settings else stored["mel"]
    examples, segments, _, bands = levels.shape
    count = stored["audio_start"].shape[2] * settings["audio_seq_length"]
    shape = (examples, segments * count, bands + 1)
    if settings["disable_audio_dataloader"]:
        return ops.full(shape, 0, dtype, like=stored["mel"])
    starts = ops.astype(stored["audio_start"], "int32")
    frames = starts[..., None] + ops.arange(settings["audio_seq_length"], like=starts)
    cut = ops.take_along_axis(levels, frames.reshape(examples, segments, count, 1), 2)
    mel = ops.astype(cut, "float32") / stored["mel_scale"][..., None, None]
    speed = ops.broadcast_to(ops.astype(stored["speed"], "float32")[..., None, None], (examples, segments, count, 1))
    return ops.astype(ops.concatenate([mel, speed], 3), dtype).reshape(shape)


FINISHES = {"reserve": finish}
