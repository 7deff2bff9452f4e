"""A clip's frames: given latents or codes, a codec's, or a mel spectrogram."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from shardkit import UsageError
from shardkit.builders import InputError, Job
from shardkit.builders._recipes._clips import NPY, Clip
from shardkit.builders._recipes._frame_cuts import SLACK_S, cut_frames
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.tts.codec import Codec
from shardkit.builders._recipes.tts.settings import TtsSettings
from shardkit.builders.media import TooLongError, mel_spectrogram, read_audio

NO_RATE = "a cut or word times, but frames of no stated rate"
_COLUMNS = {"latent": "audio_latent", "token": "audio_token"}
_FLOOR_MAGNITUDE = 1e-5
_USUAL_RATE_HZ = 25  # only ever a ground for doubt


class RawClip(NamedTuple):
    """A clip before any encoding, so that one of the wrong duration costs none.

    values: given frames with two axes, or a signal with one. A signal over max_dur is not read: its duration is inf.
    duration_s: None for given frames without a duration or a rate.
    """

    values: Array
    duration_s: float | None
    type: Literal["latent", "token"]
    time_axis: Literal[0, 1] | None = None  # as it was given
    cut_s: tuple[float, float] | None = None


def resolve(clips: Iterable[Clip], settings: TtsSettings, job: Job) -> tuple[TtsSettings, int]:
    """The settings with the type and time axis of the first usable clip, and the width of its frames."""
    for clip in clips:
        with suppress(InputError):
            raw = read_raw(clip, settings, Job(clip.name))
            is_audio = raw.values.ndim == 1
            if settings.type not in (None, raw.type):
                raise UsageError("type is token, but the inputs are audio: set codec, such as facebook/encodec_24khz")
            if settings.quant_layer and raw.type != "token":
                job.note("quant_layer chooses among codes, so it does nothing to these frames, which are vectors.")
                settings = replace(settings, quant_layer=None)
            if (is_audio and len(raw.values)) or settings.keeps(raw.duration_s):
                width = settings.n_mels if is_audio and not settings.codec else encode(clip, raw, settings)[0].shape[1]
                return replace(settings, type=raw.type, time_axis=raw.time_axis), width
    return settings, 1  # no clip will give a row, and `load` will say why


def columns_of(settings: TtsSettings) -> list[str]:
    """The columns that may hold a clip's frames."""
    usual = [_COLUMNS[settings.type]] if settings.type else list(_COLUMNS.values())
    return [settings.audio_column] if settings.audio_column else usual


def read_raw(clip: Clip, settings: TtsSettings, job: Job) -> RawClip:
    names = columns_of(settings)
    column = clip.first(NPY, *names)
    if clip.sound and (settings.codec or not column):
        rate = Codec(settings.codec).sample_rate if settings.codec else settings.sample_rate
        made = (settings.type or "token") if settings.codec else "latent"
        try:
            audio = read_audio(clip.sound, rate, channel=settings.channel, max_duration_s=settings.max_dur, job=job)
        except TooLongError:
            return RawClip(np.zeros(0, np.float32), math.inf, made)
        return RawClip(audio.samples, audio.duration_s, made, cut_s=audio.cut_s)
    if not column:
        clip.fail("no audio", f"none of {', '.join(names)} or audio is among {', '.join(clip.columns):.200}")
    values = clip.numbers(column)
    codes = column == "audio_token" or (column != "audio_latent" and values.dtype.kind != "f")
    kind = settings.type or ("token" if codes else "latent")
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim not in (1, 2) or not values.size:
        clip.fail("frames of no usable shape", f"it is {values.shape}; give [frames, width] or [1, frames, width]")
    axis = settings.time_axis
    if axis is None and values.ndim == 2:
        axis = 1 if kind == "token" and len(values) < values.shape[1] else 0
    values = values[:, None] if values.ndim == 1 else values.T if axis else values
    if clip.cut_s:
        require_rate(clip, settings)
    length_s = _duration_s(clip, settings, len(values))
    if length_s is None:
        return RawClip(values, None, kind, axis)
    if clip.file(column):
        _check_whose_duration(clip, settings, len(values), length_s)
    kept, cut_s = cut_frames(clip, values, length_s, job)
    return RawClip(kept, len(kept) * length_s / len(values) if cut_s else length_s, kind, axis, cut_s)


def require_rate(clip: Clip, settings: TtsSettings) -> None:
    """For turning seconds into given frames."""
    if not (settings.framerate or clip.has(settings.duration_column)):
        clip.fail(NO_RATE, f"set framerate, or give the seconds of all the frames in {settings.duration_column}")


def _check_whose_duration(clip: Clip, settings: TtsSettings, frames: int, duration_s: float) -> None:
    """A row's duration that equals its cut's may be that of a file that was cut already, or of a part of a file."""
    if not (clip.cut_s and clip.is_own(settings.duration_column)):
        return
    rate_hz = settings.framerate or _USUAL_RATE_HZ
    (start_s, end_s), counted_s = clip.cut_s, frames / rate_hz
    if abs(end_s - start_s - duration_s) <= SLACK_S < counted_s - duration_s and end_s <= counted_s + SLACK_S:
        clip.fail(
            "a cut of frames of unclear rate",
            f"the {frames:,} frames last {duration_s:g} s by {settings.duration_column}, as the cut does, and "
            f"{counted_s:g} s at {rate_hz:g} a second. Set framerate to their rate, and leave "
            f"{settings.duration_column} out",
        )


def _duration_s(clip: Clip, settings: TtsSettings, frames: int) -> float | None:
    if not clip.has(settings.duration_column):
        return frames / settings.framerate if settings.framerate else None
    duration = clip.numbers(settings.duration_column)
    if duration.size != 1 or not np.isfinite(duration).all():
        clip.fail(f"{settings.duration_column} other than one number")
    return float(duration.item())


def encode(clip: Clip, raw: RawClip, settings: TtsSettings) -> tuple[Array, float]:
    """The frames [frames, width], and how many of them make a second, which is NaN if unknown."""
    if raw.values.ndim == 2:
        frames, rate_hz = raw.values, len(raw.values) / (raw.duration_s or math.nan)
    elif settings.codec:
        codec = Codec(settings.codec)
        frames, rate_hz = codec.encode(raw.values, raw.type == "latent"), codec.sample_rate / codec.hop_samples
    elif len(raw.values) < settings.n_fft:
        clip.fail("less audio than one frame")
    else:
        frames, rate_hz = _log_mel(raw.values, settings), settings.sample_rate / settings.hop_length
    if raw.type == "token" and settings.quant_layer:
        if max(settings.quant_layer) >= frames.shape[1]:
            clip.fail("fewer codebooks than quant_layer names", f"it has {frames.shape[1]}")
        frames = frames[:, settings.quant_layer]
    return frames, rate_hz


def _log_mel(signal: Array, settings: TtsSettings) -> Array:
    """As HiFi-GAN's vocoders take it: the natural logarithm of Slaney bands of magnitudes, one frame for each hop."""
    import torch

    mel = mel_spectrogram(
        signal,
        settings.sample_rate,
        n_fft=settings.n_fft,
        hop_length=settings.hop_length,
        n_mels=settings.n_mels,
        fmin_hz=settings.fmin,
        fmax_hz=settings.fmax,
        power=1,
        pad_length=(settings.n_fft - settings.hop_length) // 2,
    )
    return np.asarray(torch.from_numpy(mel).clamp(min=_FLOOR_MAGNITUDE).log())  # NumPy's differs in the last bit
