"""Cuts a video's time into segments, playing faster where little is said."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardkit.builders._recipes.reserve.settings import ReserveSettings

END_MARGIN_S = 1.0
_ENOUGH_WORDS = 8
_CROWDED_WORDS = 16
_STAY_SLOW_CHANCE = 0.1


class SegmentSpan(NamedTuple):
    start_s: float
    end_s: float
    speed: int
    words: list[int]  # indices, in spoken order


def cut_segments(
    word_times_s: Sequence[tuple[float, float]], duration_s: float, settings: ReserveSettings, rng: np.random.Generator
) -> list[SegmentSpan]:
    """Adjoining segments from just before the first word until the words or the video end. Words go by their middle."""
    order = sorted(range(len(word_times_s)), key=lambda i: sum(word_times_s[i]))
    middles_s = [sum(word_times_s[i]) / 2 for i in order]
    step_s, limit_s = settings.segment_seconds, duration_s - END_MARGIN_S
    first_s = min(start_s for start_s, _ in word_times_s)
    start_s = round(max(first_s - rng.uniform(0, step_s / 2), 0.0), 2)
    spans, used = [], 0
    while used < len(order) and start_s + step_s <= limit_s:
        for speed in range(1, settings.max_playback_speed + 1):
            end_s = round(start_s + step_s * speed, 6)
            stop = bisect_left(middles_s, end_s)
            if (
                stop - used >= _ENOUGH_WORDS
                or end_s + step_s > limit_s
                or bisect_left(middles_s, end_s + step_s) - used >= _CROWDED_WORDS
                or rng.random() < _STAY_SLOW_CHANCE
            ):
                break
        spans.append(SegmentSpan(start_s, end_s, speed, sorted(order[used:stop])))
        start_s, used = end_s, stop
    return spans
