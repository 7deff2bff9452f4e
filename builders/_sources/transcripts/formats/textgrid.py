"""Praat's TextGrid. The long form is the short one with labels, so both are read as a run of numbers and strings."""

import re
from collections.abc import Iterator
from itertools import pairwise

from shardkit.builders._sources.transcripts.model import (
    MAX_WORDS,
    Cue,
    Parsed,
    Span,
    Unreadable,
    damaged,
    limited,
    line_number,
    seconds,
)
from shardkit.builders._sources.transcripts.splitting import spaced

_VALUE = re.compile(r'"((?:[^"]++|"")*+)"|(?<![^\s=])([-+]?\.?\d[\d.,eE+-]*+)(?![^\s!])|![^\n]*+|\[[^\[\]\n]{0,20}\]')
_WORD_TIER = re.compile(r"(?<![a-z])(?:words?|ort|mots?|wort|wörter|palabras?)(?![a-z])", re.IGNORECASE)
_SOUND_TIER = re.compile(r"(?<![a-z])(?:phon|syll|(?:segments?|mau|kan|tones?)(?![a-z]))", re.IGNORECASE)
_SILENCE = frozenset({"", "sp", "sil", "spn", "SIL", "#", "_"})

_Tier = tuple[str, list[Span]]


def recognises(head: str) -> bool:
    return "ootextfile" in head[:200].lower()


def parse(text: str) -> Parsed:
    tiers = [(name, spans) for name, spans in _interval_tiers(_Values(text)) if spans]
    if words := [span for name, spans in tiers if _WORD_TIER.search(name) for span in spans]:
        # Below a word, ELAN users write notes on it, such as its part of speech.
        words = [span._replace(text=span.text.partition("\n")[0].strip('" ')) for span in words]
        return Parsed("TextGrid", [Cue.of(None, None, spaced(sorted(words, key=lambda word: word.start_s or 0.0)))])
    speakers = [spans for name, spans in tiers if not _SOUND_TIER.search(name)]
    utterances = sorted((span for spans in speakers for span in spans), key=lambda span: span.start_s or 0.0)
    if tiers and (not speakers or _are_layers(utterances)):
        names = ", ".join(f"{name!r:.30}" for name, _ in tiers[:8])
        raise Unreadable("no tier of words", f"its tiers are {names}; name the one to use 'words'")
    return Parsed("TextGrid", (Cue.of(span.start_s, span.end_s, [Span(span.text)]) for span in utterances))


def _are_layers(spans: list[Span]) -> bool:
    """Whether tiers overlap so much that they describe the same speech, and are not speakers who take turns."""
    times = [(span.start_s or 0.0, span.end_s or 0.0) for span in spans]
    overlap_s = reached_s = 0.0
    for (_, end_s), (next_start_s, next_end_s) in pairwise(times):
        reached_s = max(reached_s, end_s)
        overlap_s += max(0.0, min(reached_s, next_end_s) - next_start_s)
    return 3 * overlap_s > sum(end_s - start_s for start_s, end_s in times) > 0


class _Values:
    def __init__(self, text: str) -> None:
        self._text = text
        self._matches = (match for match in limited(_VALUE.finditer(text), 4 * MAX_WORDS) if match.lastindex)

    def _next(self, group: int, wanted: str) -> str:
        match = next(self._matches, None)
        if match is None:
            raise damaged(f"it ends where {wanted} should follow")
        if match.lastindex != group:
            raise damaged(f"line {line_number(self._text, match.start())} has {match[0]!r:.40} in place of {wanted}")
        return match[group]

    def string(self) -> str:
        return self._next(1, "a text in quotes").replace('""', '"').strip()

    def time_s(self) -> float | None:
        return seconds(self._next(2, "a time"))

    def count(self) -> int:
        count = self._next(2, "a count")
        if not count.isdecimal() or len(count) > 9:
            raise damaged(f"{count!r:.40} is not a count")
        return int(count)

    def end(self) -> None:
        if match := next(self._matches, None):
            raise damaged(
                f"line {line_number(self._text, match.start())} is past the stated number of tiers or intervals"
            )


def _interval_tiers(values: _Values) -> Iterator[_Tier]:
    values.string()
    if (kind := values.string()).lower() != "textgrid":
        raise Unreadable("unknown transcript format", f"it is a Praat {kind!r:.40}, not a TextGrid")
    values.time_s(), values.time_s()
    for _ in range(values.count()):
        kind, name, _, _ = values.string(), values.string(), values.time_s(), values.time_s()
        spans = []
        for _ in range(values.count()):
            if kind.lower() == "intervaltier":
                start_s, end_s, label = values.time_s(), values.time_s(), values.string()
                if label not in _SILENCE:
                    spans.append(Span(label, start_s, end_s))
            else:
                values.time_s(), values.string()
        yield name, spans
    values.end()
