"""`video`: one fresh crop for all the frames of a clip, with its sound and masks."""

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
    **crop: Any,
) -> dict[str, Any]:
    if mask is not None and crop.get("crops") is not None:
        raise UsageError("a mask fits one crop of each clip, so finish cannot take both mask and crops")
    seed, count = stored["seed"], stored["clip"].shape[1]
    places = stored["clip/start"][:, None] + ops.arange(count, like=seed) * settings["stride"]
    is_real = places < stored["frames/length"][:, None]
    pixels, sizes = cropped(stored["clip"], stored, settings, dtype, crop)
    shown = is_real[:, :, None, None, None]
    if isinstance(pixels, list):
        pixels = [ops.where(shown[:, None], each, 0) for each in pixels]
    else:
        pixels = ops.where(shown, pixels, 0)
    batch = {"pixel_values_videos" if mask in BLOCK_MASKS else "pixel_values": pixels, **sizes}
    batch |= {"frame_mask": is_real, **target(stored, settings)}
    if "clip_mel" in stored:
        (least, step), levels = settings["mel_levels"], ops.astype(stored["clip_mel"], "float32")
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


FINISHES = {"video": finish}
