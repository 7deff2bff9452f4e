"""WebVTT and SRT.

A cue runs from its line of times to the next, because real files have blank lines inside cues and none between them.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from shardkit.builders._sources.transcripts.markup import tagged_cue, without_markup
from shardkit.builders._sources.transcripts.model import (
    CLOCK,
    Cue,
    Parsed,
    Span,
    bounded,
    damaged,
    limited,
    line_number,
    seconds,
)

_GAP = r"[^\S\n]{0,20}+"
_ARROW = r"(?:-{1,3} ?>|[–—]>|--&gt;|→)"
_TIMES = rf"(-?{CLOCK}){_GAP}{_ARROW}{_GAP}(-?{CLOCK})"
# Whisper prints its times in square brackets, with the text on the same line.
_TIMING = re.compile(rf"^{_GAP}(?:\[{_TIMES}\]|{_TIMES}(?!\S)[^\n]*)", re.MULTILINE)
_BROKEN_TIMING = re.compile(
    rf"^{_GAP}(?:\d[^\n]{{0,20}}-->|[^\n]{{0,20}}--> ?\d+:|\d\d:\d\d:\d\d[,.]\d*+ ?-*$)[^\n]*", re.MULTILINE
)
_BLOCK = re.compile(r"\n[^\S\n]*+\n(?:NOTE(?!\S)|(?:STYLE|REGION)[^\S\n]*+(?=\n))[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")
_LANGUAGE = re.compile(r"^lang(?:uage)?: ?([\w-]{2,20})", re.IGNORECASE | re.MULTILINE)
_UNDERLINED = re.compile(r"([^<]*)<u>([^<]+)</u>([^<]*)")

_Raw = tuple[float | None, float | None, str]


def recognises(head: str) -> bool:
    return head[:6].upper() == "WEBVTT" or bool(_TIMING.search(head))


def parse(text: str) -> Parsed:
    timings = list(limited(_TIMING.finditer(text)))
    header = text[: timings[0].start()] if timings else text
    vtt = header.lstrip()[:6].upper() == "WEBVTT"
    _check_times(text, 0, _BLOCK.sub(_blank_lines, header) if vtt else header)
    language = _LANGUAGE.search(header[:200]) if vtt else None
    cues = _cues(_raw_cues(text, timings, header, vtt))
    return Parsed("WebVTT" if vtt else "SRT", cues, captions=True, language=language[1] if language else None)


def _blank_lines(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def _check_times(text: str, offset: int, body: str) -> None:
    """A line of times that was not understood would otherwise be read as words."""
    if broken := _BROKEN_TIMING.search(body):
        line = line_number(text, offset) + line_number(body, broken.start()) - 1
        raise damaged(f"line {line} is {broken[0]!r:.60}; write times as 00:01:02.500 --> 00:01:04.000")


def _raw_cues(text: str, timings: list[re.Match[str]], header: str, vtt: bool) -> Iterator[_Raw]:
    number = header.rstrip().rpartition("\n")[2].strip()
    for index, timing in enumerate(timings):
        stop = timings[index + 1].start() if index + 1 < len(timings) else None
        body = bounded(text[timing.end() : stop])
        if vtt:
            body = _BLOCK.sub(_blank_lines, body)
        _check_times(text, timing.end(), body)
        body, number = _without_identifier(body, number, vtt, last=stop is None)
        start, end = (time for time in timing.groups() if time)
        yield 0.0 if start[0] == "-" else seconds(start), 0.0 if end[0] == "-" else seconds(end), body.strip()


def _without_identifier(body: str, number: str, vtt: bool, last: bool) -> tuple[str, str]:
    """Split off the line that names the next cue. A caption may be a number too."""
    rest, _, line = body.rstrip().rpartition("\n")
    line = line.strip()
    set_apart = "\n" in rest and not rest.rpartition("\n")[2].strip()
    touches_times = not last and body[len(body.rstrip()) :].count("\n") == 1
    if line.isdecimal() and len(line) < 10:
        counts_on = number.isdecimal() and len(number) < 10 and int(line) == int(number) + 1
        if (touches_times and (set_apart or counts_on)) or (set_apart and counts_on and rest.strip()):
            return rest, line
    elif vtt and set_apart and touches_times:
        return rest, line
    return body, ""


def _cues(raw_cues: Iterable[_Raw]) -> Iterator[Cue]:
    """Whisper's --highlight_words repeats a caption for each of its words, with that word underlined."""
    for _, same in groupby(raw_cues, lambda raw: raw[2].replace("<u>", "").replace("</u>", "")):
        group = list(same)
        lit = [(start_s, end_s, _UNDERLINED.fullmatch(text)) for start_s, end_s, text in group if "<u>" in text]
        words = [(start_s, end_s, match) for start_s, end_s, match in lit if match]
        if len({match.start(2) for _, _, match in words}) > 1:
            for start_s, end_s, match in words:
                yield Cue.of(start_s, end_s, [Span(without_markup(match[2]), start_s, end_s)])
        else:
            yield from (tagged_cue(*raw) for raw in group)
