"""A stored `reserve` batch as the MERLOT Reserve model takes it."""

from collections.abc import Mapping
from typing import Any

from shardkit._arrays import Ops, Tensor
from shardkit._format.pixels import decode_block


def finish(stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> dict[str, Tensor]:
    ops = Ops(stored["mel"])
    return {
        "images": _images(ops, stored["images"], settings, dtype),
        "audio_clips": _audio_clips(ops, stored, settings, dtype),
        **{key: ops.cast(stored[key], "int32") for key in settings["integers"]},
    }


def _images(ops: Ops, images: Tensor, settings: Mapping[str, Any], dtype: str) -> Tensor:
    """[examples, segments x patches, patch pixels x RGB], in [0, 1]."""
    examples, segments, patches, size = images.shape
    images = images.reshape(examples, segments * patches, size)
    if settings["disable_imgs_dataloader"]:
        return ops.full((examples, segments * patches, 3 * settings["vit_patch_size"] ** 2), 0, dtype)
    if settings["pixels"] == "block":
        return decode_block(images, settings["vit_patch_size"], dtype)
    return ops.cast(ops.cast(images, "float32") * (1 / 255), dtype)


def _audio_clips(ops: Ops, stored: Mapping[str, Tensor], settings: Mapping[str, Any], dtype: str) -> Tensor:
    """[examples, segments x spans x frames, mel bands + 1]. The last column is the playback speed."""
    examples, segments, _, bands = stored["mel"].shape
    count = stored["audio_start"].shape[2] * settings["audio_seq_length"]
    shape = (examples, segments * count, bands + 1)
    if settings["disable_audio_dataloader"]:
        return ops.full(shape, 0, dtype)
    frames = ops.cast(stored["audio_start"], "int32")[..., None] + ops.arange(settings["audio_seq_length"])
    cut = ops.take_along(stored["mel"], frames.reshape(examples, segments, count, 1), 2)
    mel = ops.cast(cut, "float32") / stored["mel_scale"][..., None, None]
    speed = ops.broadcast(ops.cast(stored["speed"], "float32")[..., None, None], (examples, segments, count, 1))
    return ops.cast(ops.concat([mel, speed], 3), dtype).reshape(shape)


FINISHES = {"reserve": finish}
