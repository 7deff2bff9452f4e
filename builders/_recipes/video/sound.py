"""The log-mel of each stored frame's stretch of time. Each is placed by its own time, so the sound cannot drift."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.video.settings import VideoSettings

SAMPLE_RATE = 16000
LEAST_LOG, LOG_STEP = -10.0, 0.05  # a stored level n means a power of 10 ** (LEAST_LOG + n * LOG_STEP)
_WINDOW = 400
_STEPS_A_SECOND = 100


def steps_a_frame(settings: VideoSettings) -> int:
    return max(round(_STEPS_A_SECOND / settings.fps), 1)


def _filters(bands: int) -> Array:
    """Slaney's, as [frequencies, bands]. `media.mel_filters` has the same, but would load torch into each worker."""
    by_mel = np.log(6.4) / 27  # the scale is linear up to 15 mels, which is 1 kHz, and logarithmic above
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / by_mel, bands + 2)
    edges_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * by_mel))
    corners, at_hz = sliding_window_view(edges_hz, 3), np.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE)
    return np.stack([np.interp(at_hz, own, [0, 2 / (own[2] - own[0]), 0]) for own in corners], 1)


class FrameMels:
    """Reads the sound only as far as it is asked for. Past its end there is silence."""

    def __init__(self, blocks: Iterable[Array], settings: VideoSettings) -> None:
        self._blocks, self._settings, self._steps = iter(blocks), settings, steps_a_frame(settings)
        self._hop = int(SAMPLE_RATE / settings.fps / self._steps)
        self._held, self._first = np.zeros(_WINDOW, np.float32), -_WINDOW
        self._hann, self._filters = np.hanning(_WINDOW + 1)[:-1], _filters(settings.mel_bands)

    def of(self, frame: int) -> Array:
        """uint8 [steps, bands]. Frames must be asked for in rising order."""
        length = (self._steps - 1) * self._hop + _WINDOW
        middle = (frame + 0.5) / self._settings.fps * SAMPLE_RATE
        samples = self._samples(round(middle - length / 2), length)
        spectra = np.fft.rfft(sliding_window_view(samples, _WINDOW)[:: self._hop] * self._hann)
        mel = np.square(np.abs(spectra)) @ self._filters
        levels = (np.log10(np.maximum(mel, 10**LEAST_LOG)) - LEAST_LOG) / LOG_STEP
        return np.asarray(np.rint(levels).clip(0, 255), np.uint8)

    def _samples(self, start: int, length: int) -> Array:
        while self._first + len(self._held) < start + length and (block := next(self._blocks, None)) is not None:
            passed = min(start - self._first, len(self._held))
            self._held, self._first = np.concatenate([self._held[passed:], block]), self._first + passed
        samples = self._held[start - self._first :][:length]
        return np.pad(samples, (0, length - len(samples)))

    def close(self) -> None:
        """The reader counts silent and damaged sound once it reaches the end."""
        for _ in self._blocks:
            pass
