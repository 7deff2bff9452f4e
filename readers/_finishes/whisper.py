"""Whisper's batch as transformers takes it: the log-mel padded to 30 s, with fresh SpecAugment, and the labels."""

from collections.abc import Mapping
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._filler import IGNORED, unless_filler
from shardkit.readers._finishes._specaugment import hidden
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
    """The defaults are SpecAugment's policy "LibriSpeech basic" without time warping. The share of 0.2 comes from its
    Switchboard policies, and keeps a short clip from being hidden whole."""
    seed, frames, width = stored["seed"], stored["frames"][:, None], settings["window_frames"]
    levels = ops.astype(_levels(stored["mel"], settings), "float32")
    features = levels * settings["level_step"] + stored["mel_floor"][:, None, None]
    is_heard = ops.arange(width, like=frames) < frames
    if specaugment:
        masks = time_masks, time_mask_frames, time_mask_share, band_masks, band_mask_share
        features = ops.where(hidden(seed, frames, (features.shape[1], width), *masks), 0, features)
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


FINISHES = {"whisper": finish}
