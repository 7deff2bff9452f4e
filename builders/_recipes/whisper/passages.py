"""From timed words to passages: the shortest stretches of text whose start and end are known."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from shardkit.builders._recipes.whisper.mel import RATE
from shardkit.builders.text import Word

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
    edges = [0, *_known_edges(words), len(words)]
    texts = _running_text([word.text for a, b in pairwise(edges) for word in _cue_by_cue(words[a:b])], written)
    return [
        Passage("".join(texts[a:b]), round(words[a].start_s * RATE), round(words[b - 1].end_s * RATE), b - a)
        for a, b in pairwise(edges)
    ]


def _cue_by_cue(words: Sequence[Word]) -> list[Word]:
    """By its times, a cue that is shown during another would stand in the middle of that one."""
    return sorted(words, key=lambda word: word.shared_s or (word.start_s, word.end_s))


def _known_edges(words: Sequence[Word]) -> Iterator[int]:
    """The words before which the sound can be cut, because no cue's estimated times run across that place."""
    lasts = {word.shared_s: index for index, word in enumerate(words)}
    open_until = 0
    for index, word in enumerate(words[:-1]):
        if word.shared_s:
            open_until = max(open_until, lasts[word.shared_s])
        if open_until <= index:
            yield index + 1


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
