"""Many token sequences in one array, so that cutting and laying out cost no Python for each token or row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from shardkit.builders._recipes._types import Array

TOKENS_AT_ONCE = 2**18


def ramps(lengths: Array) -> Array:
    """0..n-1 for each n, end to end."""
    steps: Array = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return steps


@dataclass(frozen=True, slots=True)
class Runs:
    """Run i is ids[starts[i] : starts[i] + lengths[i]]."""

    ids: Array
    starts: Array
    lengths: Array

    @classmethod
    def adjacent(cls, ids: Array, lengths: Array) -> Self:
        return cls(ids, lengths.cumsum() - lengths, lengths)

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> Self:
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        return cls.adjacent(np.fromiter(chain.from_iterable(lists), np.int32, lengths.sum()), lengths)

    @classmethod
    def where(cls, present: Array, token: int) -> Self:
        """One token, or nothing."""
        return cls(np.array([token], np.int32), np.zeros(len(present), np.int64), present.astype(np.int64))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Array | slice) -> "Runs":
        return Runs(self.ids, self.starts[index], self.lengths[index])

    def flat(self) -> Array:
        if self.lengths.max(initial=0) > TOKENS_AT_ONCE:  # an index for each token would take 24 bytes
            return np.concatenate([self.ids[a : a + n] for a, n in zip(self.starts, self.lengths, strict=True)])
        ids: Array = self.ids[np.repeat(self.starts, self.lengths) + ramps(self.lengths)]
        return ids

    def head(self, limit: Array | int) -> "Runs":
        return Runs(self.ids, self.starts, np.minimum(self.lengths, limit))

    def wrapped(self, first: int, last: int) -> "Runs":
        lengths = self.lengths + 2
        ends = lengths.cumsum()
        ids = np.full(lengths.sum(), -1, np.int32)
        ids[ends - lengths], ids[ends - 1] = first, last
        ids[ids < 0] = self.flat()
        return Runs.adjacent(ids, lengths)

    def cut(self, width: int) -> tuple["Runs", Array, Array]:
        """Consecutive pieces of at most `width`, with the run that each comes from and its number within that run."""
        counts = -(-self.lengths // width)
        owners, numbers = np.repeat(np.arange(len(self)), counts), ramps(counts)
        skipped = numbers * width
        pieces = Runs(self.ids, self.starts[owners] + skipped, self.lengths[owners] - skipped)
        return pieces.head(width), owners, numbers

    def merged(self, groups: Sequence[Sequence[int]]) -> "Runs":
        """One run for each group of run numbers. No group may be empty."""
        members = Runs.from_lists(groups)
        chosen = self[members.ids]
        return Runs.adjacent(chosen.flat(), np.add.reduceat(chosen.lengths, members.starts))
