"""What is drawn afresh for a waveform: its speed, its place in a window, its noise and its gain."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardkit import UsageError, ops
from shardkit.readers._finishes._specaugment import check_shares
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.audio.sounds import BLOCK, Sounds, sound_types, stored_sounds


def at_drawn_speed(
    sounds: Sounds, seed: Tensor, speeds: Sequence[float], window: int | None, least: Tensor, may_slow: bool
) -> Sounds:
    """An utterance gets room for the slowest speed only if it `may_slow`, since a model without a mask hears padding.
    One that would have under `least` samples keeps its own speed."""
    _check_numbers("speeds", speeds, 0.5, 2, "numbers from 0.5 to 2, such as (0.9, 1, 1.1)")
    percents = (100, *(round(100 * speed) for speed in speeds))
    chosen = (1 + ops.integers(seed, "speed", len(speeds), (1,))) * (seed >= 0)[:, None]
    chosen = ops.where(_lasting(sounds.lengths, _taken(percents, "int32", chosen)) < least, 0, chosen)
    percent = _taken(percents, "int32", chosen)
    width, slowest = sounds.values.shape[1], min(percents)
    if window:
        sounds, width = _placed(sounds, seed, (window * percent + 99) // 100), window
    elif may_slow and slowest < 100:
        width = (width + slowest - 1) // slowest * 100
    samples = ops.change_speed(sounds.values, percents, chosen[:, 0], width)
    return Sounds(samples, ops.clip(_lasting(sounds.lengths, percent), high=width)).zero_padded()


def _taken(values: Tensor, dtype: str, places: Tensor) -> Tensor:
    """`values[places]`. A TPU is slow to gather single numbers, and torch would compile for each batch size."""
    values = ops.asarray(values, dtype, like=places)
    if values.ndim > 1:
        return values[places]
    return ops.astype(
        ops.where(places[..., None] == ops.arange(values.shape[0], like=places), values, 0).sum(-1), dtype
    )


def _lasting(samples: Tensor, percent: Tensor) -> Tensor:
    return (100 * samples + percent - 1) // percent


def _placed(sounds: Sounds, seed: Tensor, needed: Tensor) -> Sounds:
    """The host copies enough for a faster speed. An example that needs less starts as far along that copy as the copy
    lies along its row, which the seed's low 31 bits say. So every start is as likely, and evaluation has the middle."""
    width, spare = sounds.values.shape[1], ops.clip(sounds.lengths - needed, 0)
    fraction = ops.astype((seed & 0x7FFFFFFF) >> 7, "float32")[:, None] * 2.0**-24
    starts = ops.clip(ops.astype(fraction * ops.astype(spare + 1, "float32"), "int32"), high=spare)
    samples = ops.take_slices(ops.pad_or_trim(sounds.values, 2 * width, 1), starts, width)[:, 0]
    return Sounds(samples, sounds.lengths - starts)


def with_noise(
    sounds: Sounds, seed: Tensor, rate: int, noise: Mapping[str, Tensor], snr_db: Sequence[float], share: float
) -> Sounds:
    """Each example takes one of the sounds of `noise`, a stored batch of any size, from any point and in a loop."""
    _check_numbers("snr_db", snr_db, -100, 100, "the least and the most decibels, such as (10, 20)", count=2)
    check_shares(noise_share=share)
    if not (isinstance(noise, Mapping) and "audio/length" in noise and ("scale" in noise or "samples" in noise)):
        raise UsageError("finish's noise must be a stored batch of an audio dataset, as a Loader gives it")
    if f"at_{rate}_hz" not in noise:
        raise UsageError(f"finish's noise is not at the dataset's {rate} Hz; build it with --set sample_rate={rate}")
    rows = ops.integers(seed, "noise row", noise["audio/length"].shape[0])
    drawn = stored_sounds({key: _taken(noise[key], dtype, rows) for key, dtype in sound_types(noise).items()})
    width, period = sounds.values.shape[1], ops.clip(drawn.lengths // BLOCK, 1)
    blocks = ops.integers(seed, "noise start", period, (1,)) + ops.arange((width + BLOCK - 1) // BLOCK, like=seed)
    looped = ops.take_slices(drawn.values, blocks % period * BLOCK, BLOCK).reshape(seed.shape[0], -1)[:, :width]
    drawn_db = snr_db[0] + (snr_db[1] - snr_db[0]) * ops.uniform(seed, "noise level", (1,))
    # The floor is far below 16 bits. It keeps a silent stretch of noise silent.
    ratio = sounds.mean(sounds.values**2) / ops.clip(sounds.mean(looped**2), 1e-14)
    is_noisy = (ops.uniform(seed, "noise", (1,)) < share) & (seed >= 0)[:, None]
    factor = ops.where(is_noisy, ratio**0.5 * 10.0 ** (-drawn_db / 20), 0)
    return Sounds(sounds.values + factor * looped, sounds.lengths).zero_padded()


def with_gain(sounds: Sounds, seed: Tensor, most_db: float) -> Sounds:
    _check_numbers("gain_db", (most_db,), 0, 100, "a number from 0 to 100")
    drawn_db = ops.where(seed[:, None] >= 0, (2 * ops.uniform(seed, "gain", (1,)) - 1) * most_db, 0)
    return Sounds(sounds.values * 10.0 ** (drawn_db / 20), sounds.lengths)


def _check_numbers(name: str, given: Any, low: float, high: float, wanted: str, count: int | None = None) -> None:
    is_listed = isinstance(given, (tuple, list)) and len(given) > 0 and count in (None, len(given))
    if not (is_listed and all(isinstance(each, (int, float)) and low <= each <= high for each in given)):
        raise UsageError(f"finish's {name} must be {wanted}; under jit, use partial")
