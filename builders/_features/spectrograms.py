"""The short-time Fourier transform, and mel spectrograms of signals of any length."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import ShardkitError, UsageError
from shardkit._extras import require
from shardkit._format.fields import Array
from shardkit.builders._features.models import load_torch

_BLOCK_FRAMES = 2048  # the complex spectrum of an hour would take gigabytes

MelScale = Literal["slaney", "htk"]


def stft(
    samples: Array, n_fft: int, hop_length: int, *, pad_length: int | None = None, periodic: bool = True
) -> NDArray[np.complex64]:
    """The short-time Fourier transform with a Hann window, as [frames, n_fft // 2 + 1].

    Args:
        samples: a mono signal.
        n_fft: the samples in a frame.
        hop_length: the samples from one frame to the next.
        pad_length: the samples reflected at each end. The default, n_fft // 2, centres the frames as librosa does.
        periodic: False takes the symmetric window.

    Example:
        >>> media.stft(np.zeros(16000, np.float32), n_fft=400, hop_length=160).shape
        (101, 201)
    """
    spectra = list(_spectra(samples, n_fft, hop_length, pad_length, periodic))
    return np.asarray(spectra[0] if len(spectra) == 1 else load_torch().cat(spectra))


def mel_filters(
    sample_rate: int,
    n_fft: int,
    n_mels: int,
    *,
    fmin_hz: float = 0.0,
    fmax_hz: float | None = None,
    scale: MelScale = "slaney",
) -> NDArray[np.float32]:
    """The matrix [n_fft // 2 + 1, n_mels] that takes a spectrum to mel bands.

    Args:
        sample_rate: the rate of the signal, in Hz.
        n_fft: the samples in a frame.
        n_mels: the number of bands.
        fmin_hz: where the lowest band starts.
        fmax_hz: where the highest band ends. The default is half the sample rate.
        scale: "slaney" gives bands of equal area, as in librosa and Whisper. "htk" gives peaks of 1, as in torchaudio.

    Example:
        >>> media.mel_filters(16000, n_fft=400, n_mels=80).shape
        (201, 80)
    """
    return np.asarray(_filters(sample_rate, n_fft, n_mels, fmin_hz, fmax_hz, scale)).copy()


def mel_spectrogram(
    samples: Array,
    sample_rate: int,
    *,
    n_fft: int,
    hop_length: int,
    n_mels: int,
    fmin_hz: float = 0.0,
    fmax_hz: float | None = None,
    scale: MelScale = "slaney",
    power: float = 2,
    pad_length: int | None = None,
) -> NDArray[np.float32]:
    """A mel spectrogram as [frames, n_mels], before any logarithm.

    Args:
        samples: a mono signal of any length.
        sample_rate, n_mels, fmin_hz, fmax_hz, scale: as for `mel_filters`.
        n_fft, hop_length, pad_length: as for `stft`.
        power: 2 sums energies, and 1 magnitudes.

    Example:
        >>> audio = media.read_audio(item.file, 16000)
        >>> mel = media.mel_spectrogram(audio.samples[:16000], 16000, n_fft=400, hop_length=160, n_mels=80)
        >>> np.log10(np.maximum(mel, 1e-10)).shape
        (101, 80)
    """
    filters = _filters(sample_rate, n_fft, n_mels, fmin_hz, fmax_hz, scale)
    spectra = _spectra(samples, n_fft, hop_length, pad_length, periodic=True)
    return np.asarray(load_torch().cat([spectrum.abs().pow(power) @ filters for spectrum in spectra]))


def _spectra(samples: Array, n_fft: int, hop_length: int, pad_length: int | None, periodic: bool) -> Iterator[Any]:
    """torch tensors, each of a bounded number of frames."""
    torch, signal = load_torch(), np.asarray(samples, np.float32)
    pad_length = n_fft // 2 if pad_length is None else pad_length
    if signal.ndim != 1:
        raise UsageError(f"a spectrogram needs a mono signal with one axis, not the shape {signal.shape}")
    if not len(signal) or len(signal) + 2 * pad_length < n_fft:
        raise ShardkitError(f"one frame needs {n_fft} samples, and the signal has only {len(signal)}")
    frames = torch.from_numpy(np.pad(signal, pad_length, mode="reflect")).unfold(0, n_fft, hop_length)
    window = torch.hann_window(n_fft, periodic=periodic)
    for block in frames.split(_BLOCK_FRAMES):
        yield torch.fft.rfft(block * window)


@lru_cache(32)
def _filters(sample_rate: int, n_fft: int, n_mels: int, fmin_hz: float, fmax_hz: float | None, scale: str) -> Any:
    if scale not in get_args(MelScale):
        raise UsageError(f"the mel scale is {scale!r}; use 'slaney' or 'htk'")
    load_torch()
    top_hz, norm = sample_rate / 2 if fmax_hz is None else fmax_hz, "slaney" if scale == "slaney" else None
    make = require("torchaudio", "build").functional.melscale_fbanks
    return make(n_fft // 2 + 1, fmin_hz, top_hz, n_mels, sample_rate, norm, scale)
