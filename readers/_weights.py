"""Chooses a dataset or bucket for each slot, in proportion to the weights, without going through earlier slots."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from math import gcd, lcm

import numpy as np

from shardkit._format.fields import Array

_MOST = 2**30  # weights up to this can be multiplied in int64
_NEVER = 3 * 2**61  # later than any position, and within int64


def whole_numbers(weights: Sequence[float | Fraction]) -> list[int]:
    """Whole numbers in the same proportion: exactly if they are small, else to within a billionth of the total."""
    exact = [weight if isinstance(weight, Fraction) else Fraction(str(weight)) for weight in weights]
    scale = lcm(*(weight.denominator for weight in exact))
    whole = [int(weight * scale) for weight in exact]
    divisor, total = gcd(*whole) or 1, sum(whole)
    if total // divisor <= _MOST:
        return [weight // divisor for weight in whole]
    return [max(1, weight * _MOST // total) if weight else 0 for weight in whole]


def _first_half(positions: Array, share: Array, total: Array) -> Array:
    """How many of the first `positions` go to the half of the choices that has `share` of the `total` weight."""
    rounds, rest = np.divmod(positions, np.maximum(total, 1))
    if total.max(initial=0) > 2 * _MOST:
        rest = rest.astype(object)
    return np.asarray(rounds * share + (rest * share // np.maximum(total, 1)).astype(np.int64))


def _counts(positions: Array, sums: Array) -> list[Array]:
    """How many of the first `positions` each choice had, given the running sums of their weights."""
    if len(sums) == 2:
        return [positions]
    half = (len(sums) - 1) // 2
    left = _first_half(positions, sums[half] - sums[0], sums[-1] - sums[0])
    return _counts(left, sums[: half + 1]) + _counts(positions - left, sums[half:])


class WeightedSchedule:
    """Says which choice (a dataset or a bucket) has each position. A phase is a first position, and whole weights.

    The choices are halved again and again, and two halves divide their positions as Bresenham's algorithm draws a line.
    So a count is never further from its share than log2(choices), and is exact after every sum(weights) positions.

    Each lane has its own positions. In every phase, lane n skips the first n x `stagger` positions of the pattern.
    """

    def __init__(self, phases: Sequence[tuple[int, Sequence[int]]], lanes: int = 1, stagger: int = 0) -> None:
        self._starts = np.array([min(start, _NEVER) for start, _ in phases])
        self._sums = np.array([[0, *accumulate(weights)] for _, weights in phases]).T
        self._stagger = stagger
        skips = np.tile(np.arange(lanes) * stagger, (len(phases), 1))
        lengths = np.diff(self._starts, append=self._starts[-1])[:, None]
        skipped = np.array(_counts(skips, self._sums[..., None]))
        taken = np.array(_counts(skips + lengths, self._sums[..., None])) - skipped
        # [choices, phases, lanes]: what each had before the phase, less its part of the positions that are left out.
        self._offsets = np.cumsum(taken, axis=1) - taken - skipped

    def before_phases(self, choice: int) -> list[int]:
        """How many positions of lane 0 a choice had before each phase."""
        return list(self._offsets[choice, :, 0].tolist())

    def at(self, positions: Array, lane: Array | int = 0) -> tuple[Array, Array]:
        """The choice at each position, and how many positions it had before that one."""
        phase = np.searchsorted(self._starts, positions, "right") - 1
        positions = positions - self._starts[phase] + lane * self._stagger
        choices = len(self._offsets)
        # Each position goes to one of the choices from `low` up to `high`.
        low, high = np.zeros_like(positions), np.full_like(positions, choices)
        for _ in range((choices - 1).bit_length()):
            middle, base = (low + high) // 2, self._sums[low, phase]
            share, total = self._sums[middle, phase] - base, self._sums[high, phase] - base
            before = _first_half(positions, share, total)
            first = _first_half(positions + 1, share, total) > before
            low, high = np.where(first, low, middle), np.where(first, middle, high)
            positions = np.where(first, before, positions - before)
        return low, self._offsets[low, phase, lane] + positions
