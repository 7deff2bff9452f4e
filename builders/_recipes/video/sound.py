"""The log-mel of each stored frame's stretch of time. Each is placed by its own time, so the sound cannot drift."""

from collections.abc import Iterable

import numpy as np

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.video.settings import VideoSettings
from shardkit.builders.media import mel_spectrogram

SAMPLE_RATE = 16000
LEAST_LOG, LOG_STEP = -10.0, 0.05  # a stored level n means a power of 10 ** (LEAST_LOG + n * LOG_STEP)
_WINDOW = 400
_STEPS_A_SECOND = 100


def steps_a_frame(settings: VideoSettings) -> int:
    return max(round(_STEPS_A_SECOND / settings.fps), 1)


class FrameMels:
    """Reads the sound only as far as it is asked for. Past its end there is silence."""

    def __init__(self, blocks: Iterable[Array], settings: VideoSettings) -> None:
        self._blocks, self._settings, self._steps = iter(blocks), settings, steps_a_frame(settings)
        self._hop = int(SAMPLE_RATE / settings.fps / self._steps)
        self._held, self._first = np.zeros(_WINDOW, np.float32), -_WINDOW

    def of(self, frame: int) -> Array:
        """uint8 [steps, bands]. Frames must be asked for in rising order."""
        length = (self._steps - 1) * self._hop + _WINDOW
        middle = (frame + 0.5) / self._settings.fps * SAMPLE_RATE
        samples = self._samples(round(middle - length / 2), length)
        mel = mel_spectrogram(
            samples, SAMPLE_RATE, n_fft=_WINDOW, hop_length=self._hop, n_mels=self._settings.mel_bands, pad_length=0
        )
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
