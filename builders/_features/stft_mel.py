"""Mel spectrograms of signals of any length, with a filter bank of the caller's choice."""

import numpy as np

from shardkit._arrays import Tensor
from shardkit._format.fields import Array
from shardkit.builders._features import torch_audio

_BLOCK_FRAMES = 2048  # the complex spectrum of an hour would take gigabytes


def mel_spectrogram(signal: Array, bands: Tensor, size: int, hop: int, *, padding: int, power: int) -> Tensor:
    """[frames, bands] from float32 samples, reflected by `padding` at each end, with a periodic Hann window.

    `bands` is [size // 2 + 1, bands]. `power` is 1 for magnitudes and 2 for energies.
    """
    torch, _ = torch_audio.load()
    frames = torch.from_numpy(np.pad(signal, padding, mode="reflect")).unfold(0, size, hop)
    window = torch.hann_window(size)
    return torch.cat([torch.fft.rfft(block * window).abs().pow(power) @ bands for block in frames.split(_BLOCK_FRAMES)])
