"""Deals an endless run of turns to several takers in given shares, in closed form."""

from collections.abc import Sequence
from fractions import Fraction
from math import gcd, lcm

import numpy as np

from shardkit._format.fields import Array

_MOST = 2**30  # weights up to this can be multiplied in int64


def whole_numbers(weights: Sequence[float | Fraction]) -> list[int]:
    """Whole numbers in the same proportion: exactly if they are small, else to within a billionth of the total."""
    exact = [weight if isinstance(weight, Fraction) else Fraction(str(weight)) for weight in weights]
    scale = lcm(*(weight.denominator for weight in exact))
    whole = [int(weight * scale) for weight in exact]
    divisor, total = gcd(*whole) or 1, sum(whole)
    if total // divisor <= _MOST:
        return [weight // divisor for weight in whole]
    return [max(1, weight * _MOST // total) if weight else 0 for weight in whole]


def _counts(turns: Array, weights: Sequence[int]) -> list[Array]:
    """How many of the first `turns` each taker had. Halves divide their turns as a line is drawn on a grid, so a
    count is never further from its share than log2(takers), and is exact after every sum(weights) turns."""
    if len(weights) == 1:
        return [turns]
    half = len(weights) // 2
    share, total = sum(weights[:half]), sum(weights) or 1
    rounds, rest = np.divmod(turns, total)
    left = rounds * share + ((rest if total <= 2 * _MOST else rest.astype(object)) * share // total).astype(np.int64)
    return _counts(left, weights[:half]) + _counts(turns - left, weights[half:])


class Deal:
    """Phases, each with its first turn and its whole-number weights."""

    def __init__(self, phases: Sequence[tuple[int, Sequence[int]]]) -> None:
        self._phases = phases

    def counts(self, turns: Array, skip: Array | int = 0) -> Array:
        """[takers, turns]: what each had before each turn. Every phase leaves out the first `skip` of its pattern."""
        skip = np.broadcast_to(skip, turns.shape)
        ends = [start for start, _ in self._phases[1:]]
        total = np.zeros((len(self._phases[0][1]), len(turns)), np.int64)
        for (start, weights), end in zip(self._phases, [*ends, None], strict=True):
            if start < turns.max(initial=0):
                total += _counts(np.clip(turns, start, end) - start + skip, weights)
                if skip.any():
                    total -= _counts(skip, weights)
        return total

    def at(self, turns: Array, skip: Array | int = 0) -> tuple[Array, Array]:
        """Who takes each turn, and how many they had before it."""
        before = self.counts(turns, skip)
        taker = (self.counts(turns + 1, skip) - before).argmax(axis=0)
        return taker, before[taker, np.arange(len(turns))]
