"""Captions that show a line again as it scrolls up, or grow word by word."""

import re
from itertools import pairwise
from typing import NamedTuple

from shardkit.builders._sources.transcripts.model import Cue
from shardkit.builders._sources.transcripts.timing import usual_duration_s

_NOT_SPACE = re.compile(r"\S")
_MAX_ROWS = 4  # of a roll-up caption on television
_FLASH_S = 0.0105  # YouTube shows each finished line alone for 10 ms


class _Carry(NamedTuple):
    """How many characters at the start of a cue were already on screen, and whether they are whole lines."""

    characters: int
    whole_lines: bool


def is_flash(cue: Cue) -> bool:
    return cue.start_s is not None and cue.end_s is not None and 0 < cue.end_s - cue.start_s <= _FLASH_S


def _is_hold(before: Cue, cue: Cue) -> bool:
    """Whether a cue that repeats the one before only keeps it on screen. Older captions do so for up to a second."""
    if is_flash(cue) or (len(before.marks) > 1 and not cue.marks):
        return True
    if cue.start_s is None or cue.end_s is None or before.start_s is None:
        return False
    # Too brief to be said in, and far briefer than when it was said.
    return cue.end_s - cue.start_s < min(usual_duration_s(cue.text[:100].split()), cue.start_s - before.start_s) / 2


def unroll(cues: list[Cue]) -> None:
    """Blank out what each cue carries over from the one before.

    One pair of cues cannot tell scrolling from a speaker who says a line twice, but a whole file can: it rolls
    throughout or not at all.
    """
    carries = [_carry(before, cue) for before, cue in pairwise(cues)]
    lines = sum(_scrolls(before, cue, carry) for (before, cue), carry in zip(pairwise(cues), carries, strict=True))
    parts = sum(not carry.whole_lines for carry in carries if carry.characters)
    grows = parts >= 3 and 2 * parts >= len(carries)
    if grows or 3 * lines >= len(carries):
        for cue, carry in zip(cues[1:], carries, strict=True):
            if grows or carry.whole_lines:
                cue.text = " " * carry.characters + cue.text[carry.characters :]


def _scrolls(before: Cue, cue: Cue, carry: _Carry) -> bool:
    """Whether this pair of cues suggests rolling captions. A chorus repeats lines too, but adds none below them."""
    return carry.whole_lines and (
        is_flash(cue)
        or (cue.text != before.text and not _ends(cue, carry.characters))
        or bool(before.marks[1:] and not cue.marks)
    )


def _carry(before: Cue, cue: Cue) -> _Carry:
    shown = [line for line in map(str.strip, before.text.split("\n")) if line][-_MAX_ROWS:]
    for top in range(len(shown)):
        at = _end_of(shown[top:], cue.text)
        if not at or (len(cue.marks) > 1 and at > cue.marks[1].first):
            continue  # words with times of their own are new
        if _ends(cue, at) and top == 0 and not _is_hold(before, cue):
            continue  # nothing scrolled, so it is said again
        rest = cue.text[at:].partition("\n")[0]
        if not (rest[:1].isascii() and rest[:1].isalnum()):
            return _Carry(at, not rest.strip())
    return _Carry(0, False)


def _ends(cue: Cue, at: int) -> bool:
    return not cue.text[at:].strip()


def _end_of(lines: list[str], text: str) -> int:
    """Where these lines end if the text starts with them, however they are spaced; else 0."""
    at = 0
    for word in " ".join(lines).split():
        following = _NOT_SPACE.search(text, at)
        if not following or not text.startswith(word, following.start()):
            return 0
        at = following.start() + len(word)
    return at
