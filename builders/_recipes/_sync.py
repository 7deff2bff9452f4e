"""Whether the words are where the sound is: the lag at which the two agree best, and how well they then do."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shardkit.builders import Input, InputError, Job, setting
from shardkit.builders._recipes._types import Array
from shardkit.builders.text import TranscriptSettings, Word, timed_words

_MAX_OFFSET_S = 10.0
_FRAME_S = 0.02
_TREND_S = 2.0  # slower changes, of music or of who speaks, say nothing of the lag
_RANGE_DB = 35.0  # anything this far below the loud frames is a pause
_PEAK_S = 0.4  # half the width of a true peak
_SURE = 0.15
_SURE_S = 60.0  # of sound, for which that confidence is enough to move words
_LEAST_S = 10.0  # less speech than this fits somewhere by chance
TOLERATED_S = 0.5


@dataclass(frozen=True)
class SyncSettings(TranscriptSettings):
    fix_sync: bool | None = setting(
        None, f"move a transcript by its measured offset from the sound; unset does so past {TOLERATED_S} s"
    )

    _may_differ = frozenset({"fix_sync"})


class Sync(NamedTuple):
    """offset_s: how much later the words are than their sound. confidence: from 0 to 1, the correlation at that
    offset less the best at any other."""

    offset_s: float = 0.0
    confidence: float = 0.0

    @property
    def is_sure(self) -> bool:
        return self.confidence >= _SURE

    def is_applied(self, fix_sync: bool | None) -> bool:
        """Whether the words are moved, with this value of the setting."""
        return self.is_sure and fix_sync is not False and abs(self.offset_s) > (0 if fix_sync else TOLERATED_S)

    def origin(self) -> dict[str, float]:
        return {"sync_offset_s": self.offset_s, "sync_confidence": self.confidence}


def in_step(
    item: Input,
    settings: SyncSettings,
    job: Job,
    duration_s: float,
    words: list[Word],
    sound: Iterable[Array],
    sample_rate: int,
) -> tuple[list[Word], Sync]:
    """The words of `timed_words`, moved to their sound if they are out of step, and what was measured.

    All the blocks of `sound` are read. To use them again without decoding, see `Spool.tee`.
    """
    loudness = Loudness(sample_rate)
    deque(loudness.listen(sound), maxlen=0)
    sync = loudness.sync_of(words)
    is_applied = sync.is_applied(settings.fix_sync)
    job.note(f"sync: offset {sync.offset_s:+.2f} s, confidence {sync.confidence:.2f}{', fixed' * is_applied}")
    if not is_applied:
        if sync.is_applied(None):
            job.count(f"transcripts that are over {TOLERATED_S} s from their sound")
            job.warn(
                f"some transcripts are over {TOLERATED_S} s from their sound. The report has each offset, "
                "and --set fix_sync=true applies them."
            )
        return words, sync
    if sync.offset_s > 0:  # the last words of a late transcript seemed to lie past the end
        more = timed_words(item, settings, Job(item.name), duration_s + sync.offset_s)
        job.dropped -= Counter({"words past the end of the media": max(len(more) - len(words), 0)})
        words = more
    kept = moved(words, sync.offset_s, duration_s)
    if not kept:
        raise InputError(item.name, "transcript lies outside the media")
    job.count("transcripts that were moved to their sound")
    job.drop("words that lie outside the media once they are moved", len(words) - len(kept))
    return kept, sync


class Loudness:
    """The energy of a sound, frame by frame, taken from its blocks as they pass on to other work."""

    def __init__(self, sample_rate: int) -> None:
        self._size = max(round(sample_rate * _FRAME_S), 2)
        self._frame_s = self._size / sample_rate
        self._energies = [np.zeros(0, np.float32)]

    def listen(self, blocks: Iterable[Array]) -> Iterator[Array]:
        left = np.zeros(0, np.float32)
        for block in blocks:
            samples = np.concatenate([left, block])
            whole = len(samples) - len(samples) % self._size
            frames, left = samples[:whole].reshape(-1, self._size), samples[whole:]
            self._energies.append(np.einsum("ij,ij->i", frames, frames))
            yield block

    def sync_of(self, words: Sequence[Word]) -> Sync:
        energy = np.nan_to_num(np.concatenate(self._energies)).astype(np.float64)
        reach = round(_MAX_OFFSET_S / self._frame_s)
        said = self._said(words, len(energy) + reach)
        if not energy.any() or min(said.sum(), len(energy)) * self._frame_s < _LEAST_S:
            return Sync()
        floor = np.percentile(energy[energy > 0], 95) * 10 ** (-_RANGE_DB / 10)
        heard, said = self._detrended(np.log(energy + floor)), self._detrended(said)
        size = 1 << (len(said) + reach).bit_length()
        products = np.fft.irfft(np.fft.rfft(said, size) * np.fft.rfft(heard, size).conj(), size)
        lags = np.arange(-reach, reach + 1)
        correlations = products[lags] / max(float(np.linalg.norm(heard) * np.linalg.norm(said)), 1e-9)
        best = int(correlations.argmax())
        others = correlations[np.abs(lags - lags[best]) * self._frame_s > _PEAK_S]
        confidence = correlations[best] - max(others.max(), 0)
        sync = Sync(round(float(lags[best] * self._frame_s), 2), round(max(float(confidence), 0.0), 2))
        # Chance agreement grows as the sound gets shorter, and must not move words that are in step.
        is_chance = sync.confidence < _SURE * (_SURE_S / (len(energy) * self._frame_s)) ** 0.5
        return Sync() if is_chance and sync.is_applied(None) else sync

    def _said(self, words: Sequence[Word], count: int) -> Array:
        """1 for the frames within a word, and 0 for the others."""
        edges = np.rint(np.array([(word.start_s, word.end_s) for word in words]) / self._frame_s).clip(0, count)
        starts, ends = (np.bincount(side, minlength=count + 1) for side in edges.astype(np.int64).T)
        return np.cumsum(starts - ends)[:count].astype(np.float64)

    def _detrended(self, values: Array) -> Array:
        half = round(_TREND_S / self._frame_s / 2)
        totals = np.cumsum(np.pad(values, (half + 1, half), "edge"))
        return np.asarray(values - (totals[2 * half + 1 :] - totals[: -2 * half - 1]) / (2 * half + 1))


def moved(words: Sequence[Word], offset_s: float, duration_s: float) -> list[Word]:
    """The words that much earlier, without those that then lie outside the media."""
    times = ((word, word.start_s - offset_s, word.end_s - offset_s) for word in words)
    return [
        replace(word, start_s=max(start_s, 0.0), end_s=min(end_s, duration_s))
        for word, start_s, end_s in times
        if end_s >= 0 and start_s < duration_s
    ]
