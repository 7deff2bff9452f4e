"""Cuts a long recording between passages, into windows that fit the model."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardkit.builders import Job
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.whisper.labels import MAX_TOKENS
from shardkit.builders._recipes.whisper.mel import RATE, WINDOW_S, WINDOW_SAMPLES
from shardkit.builders._recipes.whisper.passages import Passage
from shardkit.builders._recipes.whisper.phrases import Phrase

LONG_CUE = f"words in cues of over {WINDOW_S} s or {MAX_TOKENS} tokens"

# In samples.
_MARGIN = RATE // 2  # of a pause, kept beside a window's words, since their times may be a little off
_CUT_WITHIN = 8 * RATE  # how much of a window is given up for a better place to cut
_CLEAR_PAUSE = RATE * 3 // 10
_PHRASE_PAUSE = RATE // 2
_LONG_PHRASE = 10 * RATE


class Window(NamedTuple):
    """start, end: in samples."""

    start: int
    end: int
    passages: Sequence[Passage]

    @property
    def text(self) -> str:
        return "".join(passage.text for passage in self.passages).strip()

    @property
    def words(self) -> int:
        return sum(passage.words for passage in self.passages)

    def phrases(self) -> list[Phrase]:
        """Each is a cue or, among timed words, ends with a sentence or at a pause."""
        phrases, first = [], 0
        for stop, passage in enumerate(self.passages, 1):
            if stop == len(self.passages) or _ends_phrase(self.passages[first], passage, self.passages[stop]):
                own = Window(self.passages[first].start, min(passage.end, self.end), self.passages[first:stop])
                phrases.append(Phrase(own.text, own.start - self.start, own.end - self.start))
                first = stop
        return phrases


def _ends_phrase(first: Passage, passage: Passage, following: Passage) -> bool:
    is_cue = max(passage.words, following.words) > 1
    is_long = following.end - first.start > _LONG_PHRASE
    return is_cue or is_long or passage.ends_sentence or following.start - passage.end >= _PHRASE_PAUSE


class Cutter:
    """length: the recording's, in samples. has_room: whether a window's labels are few enough."""

    def __init__(self, passages: Sequence[Passage], length: int, has_room: Callable[[Window], bool]) -> None:
        self._passages, self._length, self._has_room = passages, length, has_room

    def windows(self, job: Job) -> Iterator[Window]:
        """In order, and without overlap."""
        first = 0
        while first < len(self._passages):
            stop = self._stop(first)
            window = self._window(first, stop)
            if window.end - window.start > WINDOW_SAMPLES or not self._has_room(window):
                job.drop(LONG_CUE, window.words)
            elif window.end <= window.start:
                job.drop("words that take no time", window.words)
            else:
                yield window
            first = stop

    def _stop(self, first: int) -> int:
        """Where the window that starts with a passage ends. It has at least that one."""
        start = self._start(first)
        stops = range(first + 1, len(self._passages) + 1)
        stops = stops[: bisect_left(stops, True, key=lambda stop: self._end(stop) - start > WINDOW_SAMPLES)]
        stops = stops[:MAX_TOKENS]
        if stops and not self._has_room(self._window(first, stops[-1])):
            stops = stops[: bisect_left(stops, True, key=lambda stop: not self._has_room(self._window(first, stop)))]
        if not stops:
            return first + 1
        if stops[-1] == len(self._passages):
            return stops[-1]
        earliest = max(self._end(stops[-1]) - _CUT_WITHIN, (start + self._end(stops[-1])) // 2)
        return max((stop for stop in reversed(stops) if self._end(stop) >= earliest), key=self._clearness)

    def _clearness(self, stop: int) -> int:
        """A pause is the safest place for a cut: words that touch may overlap, or be timed a little early or late."""
        before, after = self._passages[stop - 1], self._passages[stop]
        pause = after.start - before.end
        return min(pause, _CLEAR_PAUSE) + (before.ends_sentence or pause >= 2 * _MARGIN) * _CLEAR_PAUSE // 2

    def _start(self, first: int) -> int:
        start = self._passages[first].start
        return max(start - _MARGIN, (self._passages[first - 1].end + start) // 2 if first else 0)

    def _end(self, stop: int) -> int:
        end, is_last = self._passages[stop - 1].end, stop == len(self._passages)
        return min(end + _MARGIN, self._length if is_last else (end + self._passages[stop].start) // 2)

    def _window(self, first: int, stop: int) -> Window:
        """The margins give way to a cue that takes nearly all of the 30 s."""
        passages = self._passages[first:stop]
        start = min(max(self._start(first), passages[-1].end - WINDOW_SAMPLES), passages[0].start)
        end = max(min(self._end(stop), start + WINDOW_SAMPLES), passages[-1].end)
        return Window(start, end, passages)


def with_sound(windows: Iterable[Window], blocks: Iterator[Array]) -> Iterator[tuple[Window, Array]]:
    """Holds one window of sound at a time. A window that the sound does not fill gets fewer samples."""
    block, at = np.zeros(0, np.float32), 0  # `at` is where the block starts
    for window in windows:
        parts = [block[max(window.start - at, 0) : window.end - at]]
        while at + len(block) < window.end and (following := next(blocks, None)) is not None:
            block, at = following, at + len(block)
            if at + len(block) > window.start:
                parts.append(block[max(window.start - at, 0) : window.end - at])
        yield window, np.nan_to_num(np.concatenate(parts), posinf=1, neginf=-1)  # resampling can overflow
