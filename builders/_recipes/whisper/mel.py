"""Whisper's log-mel, up to the last frame that holds any of the sound.

Whisper raises all values to a floor, 8 decades under the largest. The stored levels count from that floor, so the zeros
that pad a batch decode to just what Whisper computes for the silence that it pads with.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit.builders import Field, InputError
from shardkit.builders._recipes._types import Array, Faults
from shardkit.builders.media import encode_mel4, mel4_bytes, mel_spectrogram

RATE, N_FFT, HOP = 16000, 400, 160
WINDOW_S = 30
WINDOW_SAMPLES = WINDOW_S * RATE
WINDOW_FRAMES = WINDOW_SAMPLES // HOP

_DECADES, _LEAST_DECADE, _TOP_LEVEL = 8, -10, 255
_MEL4_FRAMES = 50  # that are encoded together
_MOST_TAIL_FRAMES = 2  # whose middle is after the sound's end, but which reach back into it


def _scaled(decades: float) -> float:
    """As the model takes it."""
    return (decades + 4) / 4


class Mel:
    def __init__(self, bands: int, encoding: str) -> None:
        self._bands, self._encoding = bands, encoding
        self._item_frames = _MEL4_FRAMES if encoding == "mel4" else 1

    def fields(self) -> list[Field]:
        is_float = self._encoding == "float16"
        width = mel4_bytes((_MEL4_FRAMES, self._bands)) if self._encoding == "mel4" else self._bands
        levels = Field(
            "mel",
            "float16" if is_float else "uint8",
            (None, width),
            max_length=WINDOW_FRAMES // self._item_frames,
            encoding=None if is_float else self._encoding,
        )
        return [levels, Field("mel_floor", "float32"), Field("frames", "int32")]

    def finish_settings(self) -> dict[str, Any]:
        mel4_shape = [_MEL4_FRAMES, self._bands] if self._encoding == "mel4" else None
        step = (_scaled(_DECADES) - _scaled(0)) / _TOP_LEVEL
        return {"window_frames": WINDOW_FRAMES, "level_step": step, "mel4_shape": mel4_shape}

    def values(self, name: str, samples: Array) -> dict[str, Any]:
        """`frames` are those of the attention mask."""
        # The transform reflects a signal's end, and must find silence there unless that is the end of the 30 s.
        padded = np.pad(samples, (0, min(N_FFT, WINDOW_SAMPLES - len(samples))))
        count = min(-(-(len(samples) + N_FFT // 2) // HOP), WINDOW_FRAMES)
        power = mel_spectrogram(padded, RATE, n_fft=N_FFT, hop_length=HOP, n_mels=self._bands)[:count]
        if not np.isfinite(power).all():
            raise InputError(name, "samples out of range", "they must be from about -1 to 1")
        decades = np.log10(np.maximum(power, 10.0**_LEAST_DECADE))
        floor = max(float(decades.max()) - _DECADES, _LEAST_DECADE)
        levels = ((decades - floor) * (_TOP_LEVEL / _DECADES)).clip(0, _TOP_LEVEL)
        return {"mel": self._encoded(levels), "mel_floor": _scaled(floor), "frames": -(-len(samples) // HOP)}

    def _encoded(self, levels: Array) -> Array:
        if self._encoding == "float16":
            return levels.astype(np.float16)
        whole = np.rint(levels).astype(np.uint8)
        if self._encoding == "mel8":
            return whole
        whole = np.pad(whole, [(0, -len(whole) % _MEL4_FRAMES), (0, 0)])
        return encode_mel4(whole.reshape(-1, _MEL4_FRAMES, self._bands))

    def check(self, stored: Mapping[str, Array]) -> Faults:
        frames, floor, levels = stored["frames"], stored["mel_floor"], stored["mel"]
        yield "frames", f"not from 1 to {WINDOW_FRAMES}", (frames < 1) | (frames > WINDOW_FRAMES)
        least, most = (-(-np.minimum(frames + n, WINDOW_FRAMES) // self._item_frames) for n in (1, _MOST_TAIL_FRAMES))
        yield "mel", "its length does not fit `frames`", (stored["mel/length"] < least) | (stored["mel/length"] > most)
        silence = _scaled(_LEAST_DECADE)
        yield "mel_floor", "under that of silence, or not finite", ~(np.isfinite(floor) & (floor >= silence))
        if self._encoding == "float16":
            yield "mel", f"a level is not from 0 to {_TOP_LEVEL}", ~((levels >= 0) & (levels <= _TOP_LEVEL)).all((1, 2))
        if self._encoding != "mel4":
            is_low = (levels.max((1, 2)) < _TOP_LEVEL) & (floor > silence)
            yield "mel", f"its peak is not {_DECADES} decades over its floor", is_low
