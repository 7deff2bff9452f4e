"""What an array is likely to be, where nothing says so."""

import re

from shardkit._format.fields import Array
from shardkit._format.kinds import Kind
from shardkit._preview.pictures import CHANNELS
from shardkit._preview.signals import BANDS

_SPECTRAL = re.compile(r"mel|spec|fbank|mfcc|stft|input_features")
_SOUND = re.compile(r"wav|audio|sound|speech|sample|pcm")
_TOKENS = re.compile(r"token|ids$|text|label|caption|src|tgt|target")
_NOT_TOKENS = re.compile(r"mask|seg|type|pos|len|count|doc|stop")
_LEAST_SIDE, _LEAST_SAMPLES, _LEAST_UNNAMED_SAMPLES = 8, 1000, 8000


def guess(key: str, value: Array, has_tokenizer: bool) -> Kind | None:
    name, shape, is_whole = key.lower(), value.shape, value.dtype.kind in "iu"
    if value.dtype.kind in "bc" or "mask" in name:
        return None
    if value.ndim == 1:
        if is_whole and has_tokenizer and _TOKENS.search(name) and not _NOT_TOKENS.search(name):
            return Kind("tokens")
        least = _LEAST_SAMPLES if _SOUND.search(name) else _LEAST_UNNAMED_SAMPLES
        return Kind("waveform") if len(value) >= least and (value.dtype == "int16" or not is_whole) else None
    if value.ndim < 2:
        return None
    if value.ndim == 2 and _SOUND.search(name) and min(shape) <= 2 and max(shape) >= _LEAST_SAMPLES:
        return Kind("waveform")
    if _SPECTRAL.search(name) and min(shape[-2:]) > max(CHANNELS):
        return Kind("spectrogram")
    if _has_colours(shape):
        return Kind("picture" if value.ndim == 3 else "clip")
    fewer, more = sorted(shape[-2:])
    if not is_whole and fewer in BANDS and more > fewer:
        return Kind("spectrogram")
    if _has_channels(shape, 1):
        return Kind("picture" if value.ndim == 3 else "clip")
    if value.dtype == "uint8" and fewer >= _LEAST_SIDE:
        return Kind("picture" if value.ndim == 2 else "clip")
    return None


def _has_colours(shape: tuple[int, ...]) -> bool:
    is_clip_with_channels_first = len(shape) == 4 and shape[0] == 3 and min(shape[-2:]) >= _LEAST_SIDE
    has_alpha = len(shape) >= 3 and shape[-1] == 4 and min(shape[-3:-1]) >= _LEAST_SIDE
    return is_clip_with_channels_first or has_alpha or _has_channels(shape, 3)


def _has_channels(shape: tuple[int, ...], count: int) -> bool:
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    return middle >= _LEAST_SIDE and any(a == count and b >= _LEAST_SIDE for a, b in ((first, last), (last, first)))
