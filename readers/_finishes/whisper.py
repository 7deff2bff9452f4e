"""Whisper's batch as transformers takes it: the log-mel padded to 30 s, with fresh SpecAugment, and the labels."""

from collections.abc import Mapping
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._filler import IGNORED, unless_filler
from shardkit.readers._finishes._types import Tensor


def finish(
    stored: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    dtype: str,
    specaugment: bool = True,
    time_masks: int = 1,
    time_mask_frames: int = 100,
    time_mask_share: float = 0.2,
    band_masks: int = 1,
    band_mask_share: float = 27 / 80,
) -> dict[str, Any]:
    """time_masks, band_masks: how many of each an example gets.
    time_mask_frames, time_mask_share: the widest time mask, in frames and as a share of the sound. Both hold.
    band_mask_share: the widest band mask, as a share of the bands.
    """
    _check_counts(time_masks=time_masks, time_mask_frames=time_mask_frames, band_masks=band_masks)
    _check_shares(time_mask_share=time_mask_share, band_mask_share=band_mask_share)
    seed, frames, width = stored["seed"], stored["frames"][:, None], settings["window_frames"]
    levels = ops.astype(_levels(stored["mel"], settings), "float32")
    features = levels * settings["level_step"] + stored["mel_floor"][:, None, None]
    is_heard = ops.arange(width, like=frames) < frames
    if specaugment:
        bands = features.shape[1]
        longest = ops.clip(frames * round(1000 * time_mask_share) // 1000, high=min(time_mask_frames, width))
        in_time = _masks(seed, "time", time_masks, longest, frames, width)
        in_bands = _masks(seed, "band", band_masks, round(bands * band_mask_share), bands, bands)
        features = ops.where(in_time[:, None] | (in_bands[:, :, None] & is_heard[:, None]), 0, features)
    tokens = ops.astype(stored["tokens"], "int64")
    is_label = ops.arange(tokens.shape[1], like=tokens) < stored["tokens/length"][:, None]
    return {
        "input_features": ops.astype(features, dtype),
        "attention_mask": ops.astype(is_heard, "int32"),
        "labels": unless_filler(ops.where(is_label, tokens, IGNORED), stored),
    }


def _levels(mel: Tensor, settings: Mapping[str, Any]) -> Tensor:
    """[B, bands, 3000], counted from each example's floor. Level 0 is what Whisper computes for its padding."""
    if shape := settings["mel4_shape"]:
        mel = ops.decode_mel4(mel, (shape[0], shape[1])).reshape(mel.shape[0], -1, shape[1])
    return ops.pad_or_trim(ops.transpose(mel, (0, 2, 1)), settings["window_frames"], axis=2)


def _masks(seed: Tensor, name: str, count: int, widest: Tensor, size: Tensor, places: int) -> Tensor:
    """bool [B, places]: `count` runs within the first `size` places, each 0 to `widest` long. None in evaluation."""
    if not count:
        return ops.full((seed.shape[0], places), False, "bool", like=seed)
    widths = ops.integers(seed, f"{name} mask width", widest + 1, (count,)) * (seed >= 0)[:, None]
    starts = ops.integers(seed, f"{name} mask start", size - widths + 1, (count,))
    offsets = ops.arange(places, like=seed) - starts[:, :, None]
    return ((offsets >= 0) & (offsets < widths[:, :, None])).any(1)


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 0:
            raise UsageError(f"finish's {name} is {count!r}, but must be a Python int from 0; under jit, use partial")


def _check_shares(**shares: float) -> None:
    for name, share in shares.items():
        if not isinstance(share, (int, float)) or not 0 <= share <= 1:
            raise UsageError(f"finish's {name} is {share!r}, but must be a number from 0 to 1; under jit, use partial")


FINISHES = {"whisper": finish}
