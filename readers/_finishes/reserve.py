"""A stored `reserve` batch as the MERLOT Reserve model takes it."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._types import Tensor


def finish(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> dict[str, Tensor]:
    return {
        "images": _images(stored["images"], settings, dtype),
        "audio_clips": _audio_clips(stored, settings, dtype),
        **{key: ops.astype(stored[key], "int32") for key in settings["integers"]},
    }


def _images(images: Tensor, settings: Mapping[str, Any], dtype: str) -> Tensor:
    """[examples, segments x patches, patch pixels x RGB], in [0, 1]."""
    examples, segments, patches, size = images.shape
    images = images.reshape(examples, segments * patches, size)
    if settings["disable_imgs_dataloader"]:
        return ops.full((examples, segments * patches, 3 * settings["vit_patch_size"] ** 2), 0, dtype, like=images)
    if settings["pixels"] == "block":
        return ops.decode_block(images, settings["vit_patch_size"], dtype)
    return ops.astype(ops.astype(images, "float32") * (1 / 255), dtype)


def _audio_clips(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> Tensor:
    """[examples, segments x spans x frames, mel bands + 1]. The last column is the playback speed."""
    examples, segments, _, bands = stored["mel"].shape
    count = stored["audio_start"].shape[2] * settings["audio_seq_length"]
    shape = (examples, segments * count, bands + 1)
    if settings["disable_audio_dataloader"]:
        return ops.full(shape, 0, dtype, like=stored["mel"])
    starts = ops.astype(stored["audio_start"], "int32")
    frames = starts[..., None] + ops.arange(settings["audio_seq_length"], like=starts)
    cut = ops.take_along_axis(stored["mel"], frames.reshape(examples, segments, count, 1), 2)
    mel = ops.astype(cut, "float32") / stored["mel_scale"][..., None, None]
    speed = ops.broadcast_to(ops.astype(stored["speed"], "float32")[..., None, None], (examples, segments, count, 1))
    return ops.astype(ops.concatenate([mel, speed], 3), dtype).reshape(shape)


FINISHES = {"reserve": finish}
