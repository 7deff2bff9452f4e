"""The best path of a text through CTC scores, in memory that does not depend on the length of the audio.

Plain forced alignment needs a matrix of frames by letters, 20 GB for an hour, and assumes that text and speech agree.
This search keeps a moving band of states and the last two minutes of history. Between words it may also wait through
speech that the text lacks, or jump over words that nobody says. A jump must fit the band: after more than about 500
such words in a row, it loses its place and skips the rest.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]
Indices = NDArray[np.int64]

_BAND = 6144  # states: two a letter
_BEHIND = 1024
_BLOCK_FRAMES = 250
_HELD_BLOCKS = 24
# Costs are in nats below a frame's best label. A word that is half misheard still costs less than leaving it out.
_WRONG_LABEL = 6.0
_UNWRITTEN_LABEL = 2.5
_SKIPPED_STATE = 1.0
_JUMP = 6.0
# A long passage is cheaper by the letter, or the speech after it would leave the band before the jump had paid off.
_LONG_JUMP, _LONG_SKIPPED_STATE = 150.0, 0.05
_JUMPS = ((_JUMP, _SKIPPED_STATE), (_LONG_JUMP, _LONG_SKIPPED_STATE))
_NEVER = -1e9


class _Block(NamedTuple):
    """The search's history for one block of frames, from which the path is traced back.

    low: the first state of the band.
    entry: where the band's first state came from before the first frame.
    steps: for each frame and state of the band, how many states back its best predecessor lies.
    likeliest: each frame's best label.
    """

    low: int
    entry: int
    steps: NDArray[np.uint16]
    likeliest: Indices


class Search:
    """A Viterbi search for one text. States alternate between a gap and a letter; a junction is a gap between words."""

    def __init__(self, words: Sequence[Sequence[int]], blank: int, separator: int | None) -> None:
        letters = np.array([letter for word in words for letter in word], np.int64)
        self._junctions = 2 * np.cumsum([0, *map(len, words)])
        self._labels = np.full(2 * len(letters) + 1, blank)
        self._labels[1::2] = letters
        self._labels[self._junctions] = -1  # the column that _costs adds
        self._leap = np.full(len(self._labels), _NEVER, np.float32)
        self._leap[3::2][letters[1:] != letters[:-1]] = 0
        self._quiet = [blank] if separator is None else [blank, separator]

    def word_frames(self, chunks: Iterable[Scores], allowed: Indices | None = None) -> tuple[Indices, Scores]:
        """Each word's first frame and the one after its last, or -1 twice if it is skipped; and the share of its
        letters that the model would have written there by itself.

        chunks: logits, [frames, labels] each.
        allowed: for each word, about the first and last frame at which it may lie; both never decrease.
        """
        found = np.full((len(self._junctions) - 1, 2), -1)
        agreed = np.zeros(len(self._labels), np.float32)
        at = reached = 0
        for path, likeliest in self._paths(chunks, allowed):
            # A stretch that was settled early can turn out to have run ahead.
            onward = np.maximum.accumulate(np.maximum(path, reached))
            frames = np.flatnonzero((path % 2 == 1) & (path == onward))
            words = np.searchsorted(self._junctions, path[frames]) - 1
            new, first = np.unique(words, return_index=True)
            found[new, 0] = np.where(found[new, 0] < 0, at + frames[first], found[new, 0])
            np.maximum.at(found[:, 1], words, at + frames + 1)
            agreed[path[frames][self._labels[path[frames]] == likeliest[frames]]] = 1
            at, reached = at + len(path), int(onward[-1])
        return found, 2 * np.add.reduceat(agreed, self._junctions[:-1]) / np.diff(self._junctions)

    def _paths(self, chunks: Iterable[Scores], allowed: Indices | None) -> Iterator[tuple[Indices, Indices]]:
        """The state and the best label of each frame, a block at a time."""
        held: deque[_Block] = deque()
        low, scores, at = 0, np.zeros(1, np.float32), 0
        for costs in self._costs(chunks):
            new_low, high = self._band(low, low + int(scores.argmax()), allowed, at, at + len(costs))
            scores, entry = _shifted(scores, low, new_low, high)
            low, at = new_low, at + len(costs)
            held.append(_Block(low, entry, self._advance(scores, low, costs), costs.argmax(1)))
            if len(held) == _HELD_BLOCKS + _HELD_BLOCKS // 2:
                for path in _trace(held, low + int(scores.argmax()))[: _HELD_BLOCKS // 2]:
                    yield path, held.popleft().likeliest
        # Words after the last state are skipped, and cost as much as any others.
        left = len(self._labels) - 1 - low - np.arange(len(scores))
        for path in _trace(held, low + int((scores - _jump_costs(left)).argmax())):
            yield path, held.popleft().likeliest

    def _costs(self, chunks: Iterable[Scores]) -> Iterator[Scores]:
        for logits in chunks:
            costs = np.maximum(logits - logits.max(1, keepdims=True), -_WRONG_LABEL)
            between = np.maximum(costs[:, self._quiet].max(1), -_UNWRITTEN_LABEL)
            costs = np.column_stack([costs, between])
            for start in range(0, len(costs), _BLOCK_FRAMES):
                yield costs[start : start + _BLOCK_FRAMES]

    def _band(self, low: int, best: int, allowed: Indices | None, start: int, stop: int) -> tuple[int, int]:
        """The states to search during these frames. The first is a junction."""
        first_word = int(np.searchsorted(self._junctions, max(low, best - _BEHIND), "right")) - 1
        last_word = len(self._junctions) - 1
        if allowed is not None:
            first_word = max(first_word, int(np.searchsorted(allowed[:, 1], start)))
            last_word = max(first_word, int(np.searchsorted(allowed[:, 0], stop)))
        low = int(self._junctions[first_word])
        return low, min(low + _BAND, int(self._junctions[last_word]) + 1)

    def _advance(self, scores: Scores, low: int, costs: Scores) -> NDArray[np.uint16]:
        """Move the scores on through a block, in place."""
        labels, leap = self._labels[low : low + len(scores)], self._leap[low + 2 : low + len(scores)]
        junctions = np.flatnonzero(labels < 0)
        tolls = [(start, (per_state * junctions).astype(np.float32)) for start, per_state in _JUMPS]
        steps = np.zeros((len(costs), len(scores)), np.uint16)
        for step, frame in zip(steps, costs, strict=True):
            one, two, between = scores[:-1].copy(), scores[:-2] + leap, scores[junctions]
            step[1:] = one > scores[1:]
            np.maximum(scores[1:], one, out=scores[1:])
            np.putmask(step[2:], two > scores[2:], 2)
            np.maximum(scores[2:], two, out=scores[2:])
            for start, toll in tolls:
                paid = between + toll
                best = np.maximum.accumulate(paid)
                jumped = best - toll - start
                better = jumped > scores[junctions]
                sources = np.maximum.accumulate(junctions * (paid == best))
                targets = junctions[better]
                scores[targets], step[targets] = jumped[better], targets - sources[better]
            scores += frame[labels]
        return steps


def _jump_costs(states: Indices) -> NDArray[np.float64]:
    costs: NDArray[np.float64] = np.min([start + per_state * states for start, per_state in _JUMPS], 0)
    return costs


def _shifted(scores: Scores, low: int, new_low: int, high: int) -> tuple[Scores, int]:
    """The scores in a new band. The states that it leaves behind may jump to its first."""
    shifted = np.full(high - new_low, _NEVER, np.float32)
    kept = scores[new_low - low : high - low]
    shifted[: len(kept)] = kept
    entry = new_low
    if new_low > low:
        behind = scores[: new_low - low]
        jumped = behind - _jump_costs(new_low - low - np.arange(len(behind)))
        if jumped.max() > shifted[0]:
            shifted[0], entry = jumped.max(), low + int(jumped.argmax())
    return np.maximum(shifted - shifted.max(), _NEVER), entry


def _trace(blocks: Sequence[_Block], state: int) -> list[Indices]:
    paths = []
    for low, entry, steps, _ in reversed(blocks):
        path = np.empty(len(steps), np.int64)
        for frame in range(len(steps) - 1, -1, -1):
            path[frame] = state
            state -= int(steps[frame, state - low])
        state = entry if state == low else state
        paths.append(path)
    return paths[::-1]
