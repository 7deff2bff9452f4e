"""Changes of speed, and Kaldi's filter banks, for batches of sounds."""

from collections.abc import Sequence
from math import ceil
from typing import Literal

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._ops import arrays, on_torch
from shardkit._ops.constants import constant, matmul
from shardkit._ops.frameworks import Tensor, is_jax, namespace
from shardkit._ops.gathers import take_slices

_RUN = 100  # samples of the result that are made together, from as many as the speed has percent
_LOBES, _ROLLOFF = 6, 0.99  # of torchaudio's low-pass filter
_WINDOW_POWERS = {"povey": 0.85, "hanning": 1.0}  # of a Hann window
_PREEMPHASIS, _LOWEST_HZ, _FLOOR = 0.97, 20, 2.0**-23


def change_speed(samples: Tensor, percents: Sequence[int], chosen: Tensor, length: int) -> Tensor:
    """Each sound at its own speed, which changes its pitch too, as by `torchaudio.functional.speed`.

    Args:
        samples: float32 [batch, n].
        percents: the speeds to choose from, as Python ints from 50 to 200. At 100, the samples stay as they are.
        chosen: integers [batch], each a place in `percents`.
        length: the samples of each result. Silence follows the end of `samples`.

    Returns float32 [batch, length].

    Example:
        >>> faster = ops.change_speed(np.ones((1, 1000), np.float32), (100, 200), np.array([1]), 1000)
        >>> int((faster > 0.5).sum())
        500
    """
    percents = tuple(on_torch.plain_numbers(percents))
    if not percents or not all(isinstance(each, int) and 50 <= each <= 200 for each in percents):
        raise UsageError(f"change_speed takes whole percents from 50 to 200, not {percents!r}")
    same = arrays.pad_or_trim(samples, length, 1)
    if max(percents) == min(percents) == 100:
        return same
    kernels, chosen = constant(_kernels, percents, like=samples), arrays.astype(chosen, "int32")
    size, taps, runs = samples.shape[0], kernels.shape[1], (length + _RUN - 1) // _RUN
    before = arrays.full((size, _reach(percents)), 0, "float32", like=samples)
    padded = arrays.pad_or_trim(arrays.concatenate([before, samples], 1), runs * max(percents) + taps, 1)
    is_chosen = arrays.astype(chosen[:, None] == arrays.arange(len(percents), like=samples), "int32")
    percent = (is_chosen * arrays.asarray(percents, "int32", like=samples)).sum(1)[:, None]
    kernel = (arrays.astype(is_chosen, "float32")[:, :, None, None] * kernels).sum(1)
    changed = matmul(take_slices(padded, percent * arrays.arange(runs, like=samples), taps), kernel)
    return arrays.where(percent == 100, same, changed.reshape(size, runs * _RUN)[:, :length])


def _reach(percents: Sequence[int]) -> int:
    """How many samples to each side the widest filter reads."""
    return ceil(_LOBES * max(100, *percents) / 100 / _ROLLOFF)


def _kernels(percents: Sequence[int]) -> Array:
    """[speeds, samples read, samples of a run]: a sinc under a Hann window, around the place of each new sample."""
    speeds, reach = np.array(percents)[:, None, None] / 100, _reach(percents)
    cutoff = _ROLLOFF / np.maximum(speeds, 1)
    distances = np.arange(-reach, max(percents) + reach)[:, None] - np.arange(_RUN) * speeds
    lobes = (distances * cutoff).clip(-_LOBES, _LOBES)
    return np.asarray(cutoff * np.sinc(lobes) * np.cos(lobes * np.pi / _LOBES / 2) ** 2, np.float32)


def kaldi_fbank(samples: Tensor, sample_rate: int, bands: int, window: Literal["povey", "hanning"] = "povey") -> Tensor:
    """Log mel filter banks of 25 ms every 10 ms, as from `torchaudio.compliance.kaldi.fbank`.

    Args:
        samples: float32 [batch, n], of at least 25 ms. Kaldi takes them on the scale of 16 bits, and AST from -1 to 1.
        sample_rate: their rate in Hz.
        bands: the number of mel bands.
        window: Kaldi's default is "povey", and AST's is "hanning".

    Returns float32 [batch, frames, bands].

    Example:
        >>> ops.kaldi_fbank(np.zeros((2, 16000), np.float32), 16000, 80).shape
        (2, 98, 80)
    """
    sample_rate, bands = on_torch.plain_numbers([sample_rate, bands])
    span, hop = sample_rate // 40, sample_rate // 100
    if window not in _WINDOW_POWERS:
        raise UsageError(f"the window of kaldi_fbank is {window!r}; use 'povey' or 'hanning'")
    if samples.shape[1] < span:
        raise UsageError(f"a frame of kaldi_fbank needs {span} samples, and the sounds have {samples.shape[1]}")
    starts = hop * arrays.arange(1 + (samples.shape[1] - span) // hop, like=samples)
    frames = take_slices(samples, arrays.broadcast_to(starts, (samples.shape[0], starts.shape[0])), span)
    frames = frames - frames.sum(2)[..., None] / span
    frames = frames - _PREEMPHASIS * arrays.concatenate([frames[..., :1], frames[..., :-1]], 2)
    filters = constant(_filters, sample_rate, bands, like=samples)
    powers = _powers(frames * constant(_window, span, window, like=samples), 2 * filters.shape[0] - 2)
    return namespace(samples).log(arrays.clip(matmul(powers, filters), _FLOOR))


def _powers(frames: Tensor, size: int) -> Tensor:
    """XLA would gather all of a batch on each device for an FFT. torch may round a product to TF32, which would drown
    the weak bands."""
    if is_jax(frames):
        squares = matmul(frames, constant(_fourier, frames.shape[2], size, like=frames)) ** 2
        return squares[..., : size // 2 + 1] + squares[..., size // 2 + 1 :]
    spectra = namespace(frames).fft.rfft(frames, size)
    return arrays.astype(spectra.real**2 + spectra.imag**2, "float32")


def _fourier(span: int, size: int) -> Array:
    waves = np.fft.rfft(np.eye(span), size)
    return np.concatenate([waves.real, waves.imag], 1).astype(np.float32)


def _window(span: int, name: str) -> Array:
    return np.asarray(np.hanning(span) ** _WINDOW_POWERS[name], np.float32)


def _filters(sample_rate: int, bands: int) -> Array:
    """[frequencies, bands]. Unlike those of `media.mel_filters`, their sides are straight in mels, and not in Hz."""
    at_hz = np.fft.rfftfreq(1 << (sample_rate // 40 - 1).bit_length(), 1 / sample_rate)
    mels, lowest = np.log1p(at_hz / 700), np.log1p(_LOWEST_HZ / 700)
    places = (mels - lowest) / (mels[-1] - lowest) * (bands + 1)
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0), np.float32)
