"""From the text of one caption, in HTML-like or ASS markup, to spans of plain text."""

import html
import re
from collections.abc import Iterator

from shardkit.builders._sources.transcripts.model import CLOCK, Cue, Span, bounded, limited, seconds

# Every repeat is bounded or stops at its own opening bracket, so no input makes these quadratic.
_TIMESTAMP = re.compile(rf"<({CLOCK})>")
_BROKEN_TIMESTAMP = re.compile(r"<\d{1,4}:[\w:.,]{1,20}>")
_READING_AID = re.compile(r"<r[tp]\b[^<>]{0,100}>[^<]*", re.IGNORECASE)
_BREAK = re.compile(r"<br\s?/?>|\\N", re.IGNORECASE)
_TAG = re.compile(r"</?[A-Za-z][^<>]{0,500}>|\{(?:\\|[A-Za-z]:)[^{}]{0,500}\}")
_ENTITY = re.compile(r"&(?:amp;)?(#?\w{1,31};)")  # YouTube escapes some captions twice
_OVERRIDE = re.compile(r"\{([^{}]*)\}")
_KARAOKE = re.compile(r"\\(?:k[fo]?|K)(\d{1,7})")
_DRAWING = re.compile(r"\\p(\d)")


def unescape(text: str) -> str:
    return _ENTITY.sub(lambda match: html.unescape("&" + match[1]), bounded(text)) if "&" in text else text


def without_markup(text: str) -> str:
    if "<" in text or "{" in text or "\\" in text:
        text = _TAG.sub("", _BREAK.sub("\n", _READING_AID.sub("", text))).replace("\\h", " ")
    return unescape(text)


def tagged_cue(start_s: float | None, end_s: float | None, text: str) -> Cue:
    """A cue of WebVTT or SRT. A timestamp inside it starts the text that follows."""
    spans, at, time_s = [], 0, start_s
    text = _BROKEN_TIMESTAMP.sub(lambda match: match[0] if _TIMESTAMP.match(match[0]) else "", bounded(text))
    for match in limited(_TIMESTAMP.finditer(text)):
        spans.append(Span(without_markup(text[at : match.start()]), time_s))
        at, time_s = match.end(), seconds(match[1])
    return Cue.of(start_s, end_s, [*spans, Span(without_markup(text[at:]), time_s if spans else None)])


def ass_cue(start_s: float, end_s: float | None, text: str) -> Cue:
    """A cue of ASS, where braces hold styles, comments, karaoke durations and the switch to vector drawing."""
    return Cue.of(start_s, end_s, _ass_spans(start_s, bounded(text)))


def _ass_spans(start_s: float, text: str) -> Iterator[Span]:
    at, drawing, sung_cs = 0, False, 0
    times: tuple[float, float] | tuple[None, None] = (None, None)
    for match in _OVERRIDE.finditer(text + "{}"):
        yield Span("" if drawing else without_markup(text[at : match.start()]), *times)
        at = match.end()
        if switches := _DRAWING.findall(match[1]):
            drawing = switches[-1] != "0"
        for duration_cs in map(int, _KARAOKE.findall(match[1])):
            times = (start_s + sung_cs / 100, start_s + (sung_cs + duration_cs) / 100)
            sung_cs += duration_cs
