"""`video`: one fresh crop for all the frames of a clip, with its sound, words and masks."""

from collections.abc import Mapping
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._crops import cropped
from shardkit.readers._finishes._targets import target
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes._video_masks import BLOCK_MASKS, masks


def finish(
    stored: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    dtype: str,
    mask: str | None = None,
    mask_ratio: float = 0.9,
    patch_size: int = 16,
    tubelet_size: int = 2,
    loop: bool | None = None,
    **crop: Any,
) -> dict[str, Any]:
    if mask is not None and crop.get("crops") is not None:
        raise UsageError("a mask fits one crop of each clip, so finish cannot take both mask and crops")
    seed, clip, places, stride = stored["seed"], stored["clip"], stored["clip/start"], settings["stride"]
    count, has_segments = clip.shape[1], places.ndim == 2
    places = places if has_segments else places[:, None] + ops.arange(count, like=seed) * stride
    is_real = places < stored["frames/length"][:, None]
    loop = settings.get("loop", False) if loop is None else loop
    period = ops.clip(ops.astype(is_real, "int32").sum(1), 1)
    clip = clip[:, :, 0] if has_segments else _looped(clip, period) if loop else clip
    pixels, sizes = cropped(clip, stored, settings, dtype, crop)
    if not (loop or has_segments):
        pixels = _blanked(pixels, is_real[:, :, None, None, None])
    batch = {"pixel_values_videos" if mask in BLOCK_MASKS else "pixel_values": pixels, **sizes, "frame_mask": is_real}
    batch |= _said(stored, settings, count * stride) if "clip_tokens" in stored else target(stored, settings)
    if "video" in stored:
        batch["video"] = stored["video"]
    if "clip_mel" in stored:
        levels = _looped(stored["clip_mel"], period * stride) if loop else stored["clip_mel"]
        (least, step), levels = settings["mel_levels"], ops.astype(levels, "float32")
        mel = ((least + levels * step + 4) / 4).reshape(levels.shape[0], -1, levels.shape[-1])  # Whisper's scale
        batch |= {"input_values": ops.astype(mel, dtype), "has_audio": stored["has_audio"]}
    if mask is None:
        return batch
    height, width = pixels.shape[-2:]
    if min(patch_size, tubelet_size) < 1 or height % patch_size or width % patch_size or count % tubelet_size:
        raise UsageError(
            f"a mask needs whole tubelets, but {count} frames of {height}x{width} do not divide by tubelet_size "
            f"{tubelet_size} and patch_size {patch_size}"
        )
    return batch | masks(seed, mask, mask_ratio, count // tubelet_size, (height // patch_size, width // patch_size))


def _looped(x: Tensor, period: Tensor) -> Tensor:
    """[B, frames, ...], in which the first `period` frames repeat. They are still encoded, so this moves few bytes."""
    index = ops.arange(x.shape[1], like=x) % period[:, None]
    return ops.take_along_axis(x.reshape(*x.shape[:2], -1), index[:, :, None], 1).reshape(x.shape)


def _blanked(pixels: Any, shown: Tensor) -> Any:
    if isinstance(pixels, list):
        return [ops.where(shown[:, None], each, 0) for each in pixels]
    return ops.where(shown, pixels, 0)


def _said(stored: Mapping[str, Tensor], settings: Mapping[str, Any], span: int) -> dict[str, Tensor]:
    """The stored text starts with the clip. Its words after the clip's end are taken out, and its end mark moves up."""
    ids, delays = (ops.astype(stored[key][:, 0], "int32") for key in ("clip_tokens", "clip_delays"))
    is_kept, places = ops.astype(delays < span, "int32"), ops.arange(ids.shape[1], like=ids)
    ids = ops.take_along_axis(ids, ops.argsort(-is_kept), 1)
    mask = places < is_kept.sum(1)[:, None]
    keys = {"input_ids": ops.astype(ops.where(mask, ids, settings["pad_id"]), "int64")}
    return keys | ({"attention_mask": ops.astype(mask, "int64")} if settings.get("attention_mask", True) else {})


FINISHES = {"video": finish}
