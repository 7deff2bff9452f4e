"""Prose that was wrapped at a fixed width, as in Project Gutenberg's books and in e-mail."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

_LINES_JUDGED, _CHARACTERS_JUDGED, _LEAST_BREAKS = 1000, 250_000, 3
_WIDEST = 130
_UNSPACED = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"  # Chinese and Japanese, with their punctuation
_UNSPACED_BREAK = re.compile(rf"(?<=[{_UNSPACED}])\n(?=[{_UNSPACED}])")
_CLOSERS = "\"'”’)\\]_*」』"
_ENDS_SENTENCE = re.compile(rf"[.!?…。！？][{_CLOSERS}]*$")
_SENTENCE_END = re.compile(rf"(?:[.!?…][{_CLOSERS}]{{0,3}} (?=[\"'“‘(\[_]?(\w))|[。！？][{_CLOSERS}]{{0,3}})")
_ABBREVIATION = re.compile(r"(?<![\w'’])(?:Mr|Mrs|Ms|Dr|St|Prof|Rev|Capt|Gen|Col|No|Fig|vs|cf|e\.g|i\.e|[A-HJ-Z])$")


def is_wrapped(lines: Iterable[str]) -> bool:
    """Whether, at a text's start, most line breaks within paragraphs come just short of one width, in mid-sentence."""
    paragraphs = paragraphs_of(_head(lines))
    breaks = [pair for paragraph in paragraphs for pair in pairwise(paragraph)]
    if not breaks:
        return False
    widths = sorted(len(line) for paragraph in paragraphs for line in paragraph)
    width = widths[len(widths) * 95 // 100]
    broken = [(line, after) for line, after in breaks if len(line) >= 0.8 * width and not _ENDS_SENTENCE.search(line)]
    if width > _WIDEST or len(broken) < _LEAST_BREAKS or 2 * len(broken) <= len(breaks):
        return False
    # Titles, captions, verses and snippets may be of one length too. But they have no sentences, or each starts anew.
    sentences = sum(bool(_SENTENCE_END.search(line)) for line, _ in broken)
    sentences += sum(len(each) > 1 and bool(_ENDS_SENTENCE.search(each[-1])) for each in paragraphs)
    continued = sum(after.isupper() or not _starts_anew(after) for _, after in broken)
    return 10 * sentences >= len(broken) and 3 * continued >= len(broken)


def _head(lines: Iterable[str]) -> list[str]:
    head, characters = [], 0
    for line in lines:
        head.append(line.rstrip())
        characters += len(line)
        if len(head) == _LINES_JUDGED or characters >= _CHARACTERS_JUDGED:
            break
    return head


def _starts_anew(line: str) -> bool:
    first = next(filter(str.isalnum, line), "")
    return first.isupper() or first.isdigit()


def paragraphs_of(lines: Iterable[str]) -> list[list[str]]:
    """The runs of lines between blank lines."""
    return [list(run) for has_text, run in groupby(lines, lambda line: bool(line.strip())) if has_text]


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
