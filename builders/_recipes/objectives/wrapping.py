"""Prose that was wrapped at a fixed width, as in Project Gutenberg's books and in e-mail."""

import re
from collections.abc import Sequence

LINES_JUDGED, _LEAST_LINES = 1000, 30
_WIDEST = 130
_UNSPACED = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"  # Chinese and Japanese, with their punctuation
_UNSPACED_BREAK = re.compile(rf"(?<=[{_UNSPACED}])\n(?=[{_UNSPACED}])")
_CLOSERS = "\"'”’)\\]_*」』"
_ENDS_SENTENCE = re.compile(rf"[.!?…。！？][{_CLOSERS}]*$")
_SENTENCE_END = re.compile(rf"(?:[.!?…][{_CLOSERS}]{{0,3}} (?=[\"'“‘(\[_]?(\w))|[。！？][{_CLOSERS}]{{0,3}})")
_ABBREVIATION = re.compile(r"(?<![\w'’])(?:Mr|Mrs|Ms|Dr|St|Prof|Rev|Capt|Gen|Col|No|Fig|vs|cf|e\.g|i\.e|[A-HJ-Z])$")


def is_wrapped(lines: Sequence[str]) -> bool:
    """Whether most lines that are not blank stop just short of one width, in mid-sentence."""
    lines = [line.rstrip() for line in lines[:LINES_JUDGED]]
    if len(lines) < _LEAST_LINES:
        return False
    width = sorted(map(len, lines))[len(lines) * 95 // 100]
    broken = [line for line in lines if len(line) >= 0.8 * width and not _ENDS_SENTENCE.search(line)]
    # Sentences end inside the lines of wrapped prose, and not in those of a list of titles or captions.
    has_sentences = 10 * sum(bool(_SENTENCE_END.search(line)) for line in broken) >= len(broken)
    return width <= _WIDEST and 2 * len(broken) > len(lines) and has_sentences


def unwrapped(lines: Sequence[str]) -> str:
    return _UNSPACED_BREAK.sub("", "\n".join(map(str.strip, lines))).replace("\n", " ")


def sentences_of(paragraph: str) -> list[str]:
    """A sentence ends at . ! or ? unless a small letter follows, or the word is an initial or a usual abbreviation."""
    sentences, start = [], 0
    for end in _SENTENCE_END.finditer(paragraph):
        is_short_form = end[0][0] == "." and _ABBREVIATION.search(paragraph, max(end.start() - 5, 0), end.start())
        if not (is_short_form or (end[1] or "").islower()):
            sentences.append(paragraph[start : end.end()].strip())
            start = end.end()
    return list(filter(None, [*sentences, paragraph[start:].strip()]))
