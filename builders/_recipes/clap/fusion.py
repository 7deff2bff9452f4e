"""The spectrogram behind `mel_fusion`, laid out so that each of its four parts is a window of one stored array.

A longer clip stores its spectrogram shrunk to one chunk, then the whole of it. Any other stores one chunk, which serves
as all four parts. Silent frames at the end are left out.
"""

import numpy as np

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.clap.settings import ClapSettings
from shardkit.builders.media import mel_spectrogram
from shardkit.builders.models import inference

_FLOOR_POWER = 1e-10


def stored_mel(samples: Array, settings: ClapSettings) -> Array:
    """From int16 samples to decibels, float32 [frames, mel_bins]."""
    import torch

    power = mel_spectrogram(
        _filled(samples, settings) / np.float32(32767),
        settings.sample_rate,
        n_fft=settings.window_size,
        hop_length=settings.hop_size,
        n_mels=settings.mel_bins,
        fmin_hz=settings.fmin,
        fmax_hz=settings.fmax,
        scale="htk",
    )
    with inference():
        mel = 10 * torch.from_numpy(power).clamp(min=_FLOOR_POWER).log10()
        if len(samples) >= settings.longer_from:
            shape = (settings.chunk_frames, settings.mel_bins)
            shrunk = torch.nn.functional.interpolate(mel[None, None], shape, mode="bilinear", antialias=False)
            mel = torch.cat([shrunk[0, 0], mel])
    decibels: Array = mel.numpy()
    heard = np.flatnonzero((decibels != 10 * np.log10(_FLOOR_POWER)).any(1))
    return decibels[: heard.max(initial=0) + 1]


def _filled(samples: Array, settings: ClapSettings) -> Array:
    width = settings.clip_samples
    if len(samples) >= width:
        return samples
    used = {"pad": len(samples), "repeatpad": width - width % len(samples), "repeat": width}[settings.data_filling]
    return np.pad(np.resize(samples, used), (0, width - used))


def start_ranges(samples: int, settings: ClapSettings) -> tuple[list[int], list[int]]:
    """For each of the four parts, its first possible start in the stored array and how many there are."""
    if samples < settings.longer_from:
        return [0] * 4, [1] * 4
    chunk = settings.chunk_frames
    size, extra = divmod(settings.frames(samples) - chunk + 1, 3)
    firsts, counts = [0], [1]
    for third in range(3):
        count = size + (third < extra)
        firsts.append(chunk + (third * size + min(third, extra) if count else 0))
        counts.append(max(1, count))
    return firsts, counts
