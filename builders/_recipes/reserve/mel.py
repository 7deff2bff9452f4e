"""The original's log-mel spectrogram, as 8-bit values with a scale."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardkit.builders import Field
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.segments import SegmentSpan
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders.media import encode_mel4, mel4_bytes, mel_filters, stft

_LOWEST_HZ = 20.0
_CAP_PERCENTILE = 99


def field(settings: ReserveSettings) -> Field:
    """The field that holds a row's mels."""
    shape = settings.spec_size, settings.num_mels
    stored = (mel4_bytes(shape),) if settings.mel_encoding == "mel4" else shape
    return Field("mel", np.uint8, (settings.num_segments, *stored), encoding=settings.mel_encoding)


def store_mels(mels: Array, settings: ReserveSettings) -> Array:
    return encode_mel4(mels) if settings.mel_encoding == "mel4" else mels


class VideoMels:
    """The mel of each segment, from one pass over a video's sound.

    The sound must be divided by the peak of the whole video, which is known only at its end. Mel power is
    proportional to the square of the sound, so that division is made afterwards, and no samples are kept.
    """

    def __init__(
        self, blocks: Iterable[Array], spans: Sequence[SegmentSpan], settings: ReserveSettings, spool: Spool
    ) -> None:
        self._spool, self._peak = spool, 1.0
        extents = [(int(settings.sample_rate * span.start_s), settings.segment_samples * span.speed) for span in spans]
        self._places = [
            spool.put(_mel_power(samples, settings, span.speed))
            for samples, span in zip(_slices(self._as_16_bit(blocks), extents), spans, strict=True)
        ]

    def _as_16_bit(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Rounded as the original's sound was, so that a decoder's noise in silence is not raised to full scale."""
        for block in blocks:
            samples = np.rint(np.clip(block, -1, 32767 / 32768) * np.float32(32768))
            self._peak = max(self._peak, float(np.abs(samples).max(initial=0)))
            yield samples

    def get(self, index: int) -> tuple[Array, float]:
        """A segment's uint8 [frames, bands], and the scale to divide it by."""
        log_mel = np.log1p(self._spool.get(self._places[index]) * np.float32(10 / self._peak**2))
        scale = 255 / max(_percentile(log_mel.ravel(), _CAP_PERCENTILE), 1.0)
        return np.minimum(log_mel * np.float32(scale), 255).astype(np.uint8), scale


def _percentile(values: Array, percent: float) -> float:
    """As `np.percentile`, whose selection of several ranks at once takes five times as long as this sort."""
    return float(np.interp((len(values) - 1) * percent / 100, np.arange(len(values)), np.sort(values)))


def _slices(blocks: Iterator[Array], extents: Sequence[tuple[int, int]]) -> Iterator[Array]:
    """Cut (start, length) slices with rising starts from a signal that is zero past its end. Reads all of it."""
    held: list[tuple[int, Array]] = []
    read = 0
    for start, length in extents:
        held = [(at, block) for at, block in held if at + len(block) > start]
        while read < start + length and (block := next(blocks, None)) is not None:
            if read + len(block) > start:
                held.append((read, block))
            read += len(block)
        samples = np.zeros(length, np.float32)
        for at, block in held:
            part = block[max(start - at, 0) : max(start + length - at, 0)]
            samples[max(at - start, 0) :][: len(part)] = part
        yield samples
    for _ in blocks:
        pass


def _mel_power(samples: Array, settings: ReserveSettings, speed: int) -> Array:
    import torch

    n_fft = settings.fft_window_size * speed
    spectrum = stft(samples, n_fft, settings.fft_hop_length * speed, periodic=False)
    filters = mel_filters(settings.sample_rate, n_fft, settings.num_mels, fmin_hz=_LOWEST_HZ)
    # Squaring the real and imaginary parts is several times quicker than the magnitude in `mel_spectrogram`.
    squares = torch.view_as_real(torch.from_numpy(spectrum)).square_()
    power: Array = ((squares[..., 0] + squares[..., 1]) @ torch.from_numpy(filters)).numpy()
    return power
