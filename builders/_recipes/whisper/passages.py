"""From timed words to passages: the shortest stretches of text whose start and end are known."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from shardkit.builders._recipes.whisper.mel import RATE, WINDOW_S
from shardkit.builders.text import Word

_SURE_PAUSE_S = 1.0  # a cut in so long a gap is safe, whatever the pace
_MOST_CUE_WORDS = 60
_SEARCHED_CHARACTERS = 10_000  # alignment may pass over 500 words
_BETWEEN = r"([\W_]{0,40}?)"
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f]{2}")
_SENTENCE_END = re.compile(r"[.!?…。！？؟।][\W_]*$")


class Passage(NamedTuple):
    """A word with times of its own, or the words of a cue that share its time.

    text: starts with the space, if any, that parts it from the passage before. start, end: in samples.
    """

    text: str
    start: int
    end: int
    words: int

    @property
    def ends_sentence(self) -> bool:
        return _SENTENCE_END.search(self.text[-20:]) is not None


def passages_of(words: Sequence[Word], written: str) -> list[Passage]:
    """`written` is the text that the words came from, or ""."""
    texts = _running_text([word.text for word in words], written)
    edges = [0, *_known_edges(words), len(words)]
    return [
        Passage("".join(texts[a:b]), round(words[a].start_s * RATE), round(words[b - 1].end_s * RATE), b - a)
        for a, b in pairwise(edges)
    ]


def _known_edges(words: Sequence[Word]) -> Iterator[int]:
    """The words before which the sound can be cut, because the time there is stated and not estimated.

    A Word does not name its cue. But the words of a cue share its time at one pace, so a cue ends where one steady
    pace gives way to another.
    """
    steady = [False, *(_is_steady(*pair) for pair in pairwise(words)), False]  # a word and the one before it
    for first, last in list(_interruptions(words, steady)):
        steady[first + 1 : last + 1] = [True] * (last - first)
    for index, (before, word) in enumerate(pairwise(words), 1):
        has_ended = not before.estimated or steady[index - 1]
        has_begun = not word.estimated or steady[index + 1]
        if not steady[index] and ((has_ended and has_begun) or word.start_s - before.end_s >= _SURE_PAUSE_S):
            yield index


def _interruptions(words: Sequence[Word], steady: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """A cue that starts within another cuts one word of that short. Gives the word before, and the last at its pace."""
    for first, (before, word) in enumerate(pairwise(words)):
        if before.estimated and word.estimated and not (steady[first + 1] or steady[first + 2]):
            near = range(first, min(first + _MOST_CUE_WORDS, len(words)))
            alike = (index for index in near if _has_one_pace(before, words[index]))
            yield first, max(index for index in alike if words[index].start_s - before.end_s < WINDOW_S)


def _is_steady(before: Word, word: Word) -> bool:
    return math.isclose(before.end_s, word.start_s, abs_tol=1e-9) and _has_one_pace(before, word)


def _has_one_pace(one: Word, other: Word) -> bool:
    return one.estimated and other.estimated and math.isclose(_letter_s(one), _letter_s(other), rel_tol=1e-6)


def _letter_s(word: Word) -> float:
    """Letters count as they do in the toolkit's estimates."""
    long = sum(c.isdigit() or (c >= "\u3040" and c.isalpha()) for c in word.text[:100])
    short = sum(c < "\u3040" and c.isalpha() for c in word.text[:100])
    return (word.end_s - word.start_s) / (1 + short + 3 * long)


def _running_text(words: Sequence[str], written: str) -> list[str]:
    """Each word with the spaces and marks around it, such as a dash or the ? that French sets apart."""
    texts: list[str] = []
    at = 0
    for index, word in enumerate(words):
        between = None
        start = written.find(word, at, at + len(word) + 40)
        if start >= 0 and not any(map(str.isalnum, written[at:start])):
            between, at = written[at:start], start + len(word)
        elif written:  # words were dropped, or sorted into another order. Three in a row show the place again
            pattern = re.compile(_BETWEEN.join(map(re.escape, words[index : index + 3])))
            if found := pattern.search(written, at, at + _SEARCHED_CHARACTERS):
                at = found.start() + len(word)
        if between is None:
            between = "" if not texts or _UNSPACED.fullmatch(texts[-1][-1] + word[0]) else " "
        closing = _closing(between) if texts else ""
        if closing:
            texts[-1] += closing
        texts.append(between[len(closing) :] + word)
    if not any(map(str.isalnum, written[at:])) and at:
        texts[-1] += written[at:]
    return texts


def _closing(between: str) -> str:
    """The part of the marks between two words that belongs to the first."""
    opening = (i for i, mark in enumerate(between) if mark in "¿¡" or unicodedata.category(mark) in ("Ps", "Pi"))
    return between[: next(opening, None)].rstrip()
