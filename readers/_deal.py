"""Deals an endless run of turns to several takers in given shares, in closed form."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from math import gcd, lcm

import numpy as np

from shardkit._format.fields import Array

_MOST = 2**30  # weights up to this can be multiplied in int64
_NEVER = 3 * 2**61  # later than any turn, and within int64


def whole_numbers(weights: Sequence[float | Fraction]) -> list[int]:
    """Whole numbers in the same proportion: exactly if they are small, else to within a billionth of the total."""
    exact = [weight if isinstance(weight, Fraction) else Fraction(str(weight)) for weight in weights]
    scale = lcm(*(weight.denominator for weight in exact))
    whole = [int(weight * scale) for weight in exact]
    divisor, total = gcd(*whole) or 1, sum(whole)
    if total // divisor <= _MOST:
        return [weight // divisor for weight in whole]
    return [max(1, weight * _MOST // total) if weight else 0 for weight in whole]


def _first_half(turns: Array, share: Array, total: Array) -> Array:
    """How many of the first `turns` go to the half of the takers that has `share` of the `total` weight."""
    rounds, rest = np.divmod(turns, np.maximum(total, 1))
    if total.max(initial=0) > 2 * _MOST:
        rest = rest.astype(object)
    return np.asarray(rounds * share + (rest * share // np.maximum(total, 1)).astype(np.int64))


def _counts(turns: Array, sums: Array) -> list[Array]:
    """How many of the first `turns` each taker had, given the running sums of their weights."""
    if len(sums) == 2:
        return [turns]
    half = (len(sums) - 1) // 2
    left = _first_half(turns, sums[half] - sums[0], sums[-1] - sums[0])
    return _counts(left, sums[: half + 1]) + _counts(turns - left, sums[half:])


class Deal:
    """Phases, each with its first turn and its whole-number weights.

    The takers are halved again and again, and two halves divide their turns as a line is drawn on a grid. So a count is
    never further from its share than log2(takers), and is exact after every sum(weights) turns.

    Each lane has turns of its own. In every phase, lane n leaves out the first n x `stagger` turns of the pattern.
    """

    def __init__(self, phases: Sequence[tuple[int, Sequence[int]]], lanes: int = 1, stagger: int = 0) -> None:
        self._starts = np.array([min(start, _NEVER) for start, _ in phases])
        self._sums = np.array([[0, *accumulate(weights)] for _, weights in phases]).T
        self._stagger = stagger
        skips = np.tile(np.arange(lanes) * stagger, (len(phases), 1))
        lengths = np.diff(self._starts, append=self._starts[-1])[:, None]
        skipped = np.array(_counts(skips, self._sums[..., None]))
        taken = np.array(_counts(skips + lengths, self._sums[..., None])) - skipped
        # [takers, phases, lanes]: what each had before the phase, less its part of the turns that are left out.
        self._offsets = np.cumsum(taken, axis=1) - taken - skipped

    def before_phases(self, taker: int) -> list[int]:
        """How many turns of lane 0 a taker had before each phase."""
        return list(self._offsets[taker, :, 0].tolist())

    def at(self, turns: Array, lane: Array | int = 0) -> tuple[Array, Array]:
        """Who takes each turn, and how many they had before it."""
        phase = np.searchsorted(self._starts, turns, "right") - 1
        turns = turns - self._starts[phase] + lane * self._stagger
        takers = len(self._offsets)
        low, high = np.zeros_like(turns), np.full_like(turns, takers)  # the takers among whom each turn falls
        for _ in range((takers - 1).bit_length()):
            middle, base = (low + high) // 2, self._sums[low, phase]
            share, total = self._sums[middle, phase] - base, self._sums[high, phase] - base
            before = _first_half(turns, share, total)
            first = _first_half(turns + 1, share, total) > before
            low, high = np.where(first, low, middle), np.where(first, middle, high)
            turns = np.where(first, before, turns - before)
        return low, self._offsets[low, phase, lane] + turns
