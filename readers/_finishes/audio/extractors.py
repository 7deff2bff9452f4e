"""From waveforms to what a model takes, as its feature extractor in transformers would make it."""

from collections.abc import Mapping
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes.audio.sounds import Sounds

_AUDIOSET = (-4.2677393, 4.5689974)
# Those of Wav2Vec2FeatureExtractor, ASTFeatureExtractor and Speech2TextFeatureExtractor.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "waveform": {"normalize": True, "attention_mask": False},
    "ast": {"normalize": True, "attention_mask": False, "bands": 128, "frames": 1024, "mean_std": _AUDIOSET},
    "fbank": {"normalize": True, "attention_mask": True, "bands": 80},
}
_LEAST_WIDTH = 3280  # in training, wav2vec 2.0 refuses a batch that is too short for a mask of 10 outputs


def chosen(settings: Mapping[str, Any], features: str | None, **options: Any) -> dict[str, Any]:
    """What the build took from a model holds only for that model's features. Options that are not None outrank it."""
    built = settings["extractor"]
    features = built["features"] if features is None else features
    if features not in _DEFAULTS:
        raise UsageError(f"finish's features is {features!r}; use one of {', '.join(_DEFAULTS)}")
    bands = options["bands"]
    if bands is not None and not (isinstance(bands, int) and bands > 3 and features != "waveform"):
        raise UsageError(f"finish's bands is {bands!r}, but must be a Python int from 4, for 'fbank' or 'ast'")
    given = {key: value for key, value in options.items() if value is not None}
    return {**_DEFAULTS[features], **(built if features == built["features"] else {}), **given, "features": features}


def extracted(sounds: Sounds, extractor: Mapping[str, Any], rate: int) -> Sounds:
    span, hop, width = rate // 40, rate // 100, sounds.values.shape[1]
    if extractor["features"] == "waveform":
        sounds = Sounds(ops.pad_or_trim(sounds.values, max(width, _LEAST_WIDTH), 1), sounds.lengths)
        return _standardized(sounds, 1e-7) if extractor["normalize"] else sounds
    frames = 1 + (sounds.lengths - span) // hop
    if extractor["features"] == "fbank":
        banks = Sounds(ops.kaldi_fbank(sounds.values * 32768, rate, extractor["bands"]), frames)
        return _standardized(banks, 1e-5) if extractor["normalize"] else banks.zero_padded()
    most, (mean, std) = extractor["frames"], extractor["mean_std"]
    values = ops.pad_or_trim(ops.kaldi_fbank(sounds.values, rate, extractor["bands"], "hanning"), most, 1)
    banks = Sounds(values, ops.clip(frames, high=most)).zero_padded()
    return Sounds((banks.values - mean) / (2 * std), banks.lengths) if extractor["normalize"] else banks


def _standardized(sounds: Sounds, epsilon: float) -> Sounds:
    centred = sounds.values - sounds.mean(sounds.values)
    return Sounds(centred / (sounds.mean(centred**2) + epsilon) ** 0.5, sounds.lengths).zero_padded()
