"""Kaldi filter banks stored at their true length, and SpecAugment as views of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardkit.builders import Field, InputError, Row, narrowest
from shardkit.builders._recipes._types import U64, Array
from shardkit.builders._recipes.objectives.components import Component, Faults, column, draws
from shardkit.builders._recipes.objectives.settings import S2tSettings
from shardkit.builders.models import inference

_WINDOW_MS, _HOP_MS = 25, 10
RATE_HZ = 1000 / _HOP_MS


class Fbank(Component):
    def __init__(self, settings: S2tSettings) -> None:
        self._settings = settings
        self._window, self._hop = (int(settings.sampling_rate * ms * 0.001) for ms in (_WINDOW_MS, _HOP_MS))
        self.stride = 2**settings.conv_layers_num  # also the fewest frames that leave the model a position
        self.max_samples = self._window + settings.max_audio_frames * self._hop - 1

    def frames(self, samples: int) -> int:
        return max(0, 1 + (samples - self._window) // self._hop)

    def fields(self) -> list[Field]:
        settings = self._settings
        shape = (None, settings.audio_feature_size)
        return [
            Field("features", settings.feature_dtype, shape, max_length=settings.max_audio_frames),
            Field("features_mean", np.float32),
            Field("frames", np.int32, per="basis"),
        ]

    def values(self, name: str, samples: Array) -> dict[str, Any]:
        import torch
        import torchaudio

        settings = self._settings
        waveform = torch.from_numpy(samples * np.float32(32768))[None]  # Kaldi works on the 16-bit scale
        with inference():
            bank = torchaudio.compliance.kaldi.fbank(
                waveform, num_mel_bins=settings.audio_feature_size, sample_frequency=settings.sampling_rate
            )
        features = bank.numpy().astype(np.float64)
        if "ceptral_normalize" in settings.audio_preprocess:
            spread = np.sqrt(np.maximum(features.var(0), 1e-10))
            if "normalize_means" in settings.audio_preprocess:
                features -= features.mean(0)
            if "normalize_vars" in settings.audio_preprocess:
                features /= spread
        if not np.abs(features).max() <= np.finfo(settings.feature_dtype).max:
            advice = "its samples are not finite, or a constant band needs normalize_means or feature_dtype=float32"
            raise InputError(name, "features out of range", advice)
        stored = features.astype(settings.feature_dtype)
        return {"features": stored, "features_mean": np.float32(features.mean()), "frames": len(features)}

    def finish_settings(self) -> dict[str, Any]:
        return {"max_audio_frames": self._settings.max_audio_frames, "stride": self.stride}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        yield "features", "a value is not finite", ~np.isfinite(stored["features"]).all((1, 2))
        yield "features", f"under {self.stride} frames", stored["features/length"] < self.stride


class SpecAugment(Component):
    """`band_masks` and `frame_masks` hold (start, end) pairs. `warp` is a frame and the place that it moves to."""

    def __init__(self, settings: S2tSettings) -> None:
        self._settings = settings
        self._dtype = narrowest(0, max(settings.max_audio_frames, settings.audio_feature_size))

    def fields(self) -> list[Field]:
        settings = self._settings
        shapes = {
            "band_masks": (settings.freq_mask_N, 2),
            "frame_masks": (settings.time_mask_N, 2),
            "warp": (2 if settings.time_warp_W else 0,),
        }
        return [Field(name, self._dtype, shape, per="view") for name, shape in shapes.items() if shape[0]]

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        settings, frames = self._settings, column(rows, "frames").astype(np.int64)[:, None]
        longest = np.minimum(settings.time_mask_T, (frames * settings.time_mask_p).astype(np.int64))
        reach = settings.time_warp_W
        pivot = reach + draws.below(draws.stream(seeds, "pivot"), frames - 2 * reach)
        moved = pivot + 1 - reach + draws.below(draws.stream(seeds, "shift"), 2 * reach - 1)
        drawn = {
            "band_masks": _masks(
                seeds, "band", settings.freq_mask_N, settings.freq_mask_F, settings.audio_feature_size
            ),
            "frame_masks": _masks(seeds, "frame", settings.time_mask_N, longest[..., None], frames[..., None]),
            "warp": np.stack([pivot, moved], -1) * (2 * reach < frames)[..., None],
        }
        return {field.name: drawn[field.name].astype(self._dtype) for field in self.fields()}

    def finish_settings(self) -> dict[str, Any]:
        return {"mask_value": self._settings.mask_value}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        for field in self.fields():
            limit = self._settings.audio_feature_size if field.name == "band_masks" else stored["features/length"]
            values = stored[field.name]
            yield field.name, "outside the features", values.reshape(len(values), -1).max(1) > limit


def _masks(seeds: U64, axis: str, count: int, limit: Array | int, size: Array | int) -> Array:
    widths = draws.below(draws.keys(seeds, f"{axis} width", count), limit)
    starts = draws.below(draws.keys(seeds, f"{axis} start", count), size - widths)
    return np.stack([starts, starts + widths], -1)
