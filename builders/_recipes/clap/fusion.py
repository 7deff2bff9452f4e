"""The spectrogram behind `mel_fusion`, laid out so that each of its four parts is a window of one stored array.

A longer clip stores its spectrogram shrunk to one chunk, then the whole of it. Any other stores one chunk, which serves
as all four parts. Silent frames at the end are left out.
"""

import numpy as np

from shardkit._format.fields import Array
from shardkit.builders._features import torch_audio
from shardkit.builders._features.stft_mel import mel_spectrogram
from shardkit.builders._recipes.clap.settings import ClapSettings

_FLOOR_POWER = 1e-10


def stored_mel(samples: Array, settings: ClapSettings) -> Array:
    """From int16 samples to decibels, float32 [frames, mel_bins]."""
    torch, torchaudio = torch_audio.load()
    size = settings.window_size
    bands = torchaudio.functional.melscale_fbanks(
        size // 2 + 1, settings.fmin, settings.fmax, settings.mel_bins, settings.sample_rate, None, "htk"
    )
    signal = _filled(samples, settings) / np.float32(32767)
    power = mel_spectrogram(signal, bands, size, settings.hop_size, padding=size // 2, power=2)
    mel = 10 * power.clamp(min=_FLOOR_POWER).log10()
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
