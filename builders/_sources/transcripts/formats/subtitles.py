"""WebVTT and SRT.

A cue runs from its line of times to the next, because real files have blank lines inside cues and none between them.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from shardkit.builders._sources.transcripts.markup import tagged_cue, without_markup
from shardkit.builders._sources.transcripts.model import (
    CLOCK,
    BadTime,
    Cue,
    Parsed,
    Span,
    bounded,
    cues_of,
    limited,
    seconds,
)

_GAP = r"[^\S\n]{0,20}+"
_ARROW = r"(?:-{1,3} ?>|[–—]>|--&gt;|→)"
_TIMES = rf"(-?{CLOCK}){_GAP}{_ARROW}{_GAP}(-?{CLOCK})"
# Whisper prints its times in square brackets, with the text on the same line.
_GOOD_TIMING = rf"\[{_TIMES}\]|{_TIMES}(?!\S)[^\n]*"
# What would be read as words otherwise: an arrow beside a number, two times, or a time with no word after it.
_STAMP = r"(?=[\dOolI.]{1,10}[:,])[\dOolI]{1,2}[:.;][\dOolI]{1,2}[:,.;]\d[\d:,.]{2,12}+"
_BROKEN_TIMING = (
    rf"(?:\d[^\n]{{0,20}}-->|[^\n]{{0,20}}--> ?\d+:|[^\w\n]{{0,3}}{_STAMP}[^\w\n]{{1,12}}{_STAMP}"
    r"|(?:\d\d?:\d\d:\d\d[,.]\d*+|\d\d:\d\d[,.]\d{3})[^\w\n]{0,12}[\d:,.]{0,12}$)[^\n]*"
)
_TIMING = re.compile(rf"^{_GAP}(?:{_GOOD_TIMING})", re.MULTILINE)
_ANY_TIMING = re.compile(rf"^{_GAP}(?:{_GOOD_TIMING}|{_BROKEN_TIMING})", re.MULTILINE)
_BLOCK = re.compile(r"\n[^\S\n]*+\n(?:NOTE(?!\S)|(?:STYLE|REGION)[^\S\n]*+(?=\n))[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")
_LANGUAGE = re.compile(r"^lang(?:uage)?: ?([\w-]{2,20})", re.IGNORECASE | re.MULTILINE)
_UNDERLINED = re.compile(r"([^<]*)<u>([^<]+)</u>([^<]*)")

_Raw = tuple[float | None, float | None, str]


def recognises(head: str) -> bool:
    return head[:6].upper() == "WEBVTT" or bool(_TIMING.search(head))


def parse(text: str) -> Parsed:
    vtt = text.lstrip()[:6].upper() == "WEBVTT"
    if vtt:
        text = _BLOCK.sub(_without_comment, text)
    timings = list(limited(_ANY_TIMING.finditer(text)))
    header = text[: timings[0].start()] if timings else text
    language = _LANGUAGE.search(header[:200]) if vtt else None
    cues = _cues(_raw_cues(text, timings, header, vtt))
    return Parsed("WebVTT" if vtt else "SRT", cues, captions=True, language=language[1] if language else None)


def _without_comment(block: re.Match[str]) -> str:
    """Blank lines in place of a NOTE, STYLE or REGION block. A cue that follows with no blank line is kept."""
    cue = _TIMING.search(block[0])
    end = cue.start() if cue else len(block[0])
    return "\n" * block[0].count("\n", 0, end) + block[0][end:]


def _raw_cues(text: str, timings: list[re.Match[str]], header: str, vtt: bool) -> Iterator[_Raw | BadTime]:
    number = header.rstrip().rpartition("\n")[2].strip()
    line, counted = 1, 0
    for index, timing in enumerate(timings):
        stop = timings[index + 1].start() if index + 1 < len(timings) else None
        body, number = _without_identifier(bounded(text[timing.end() : stop]), number, vtt, last=stop is None)
        times = [time for time in timing.groups() if time]
        try:
            if not times:
                line, counted = line + text.count("\n", counted, timing.start()), timing.start()
                raise BadTime(f"line {line} is {timing[0]!r:.60}; write times as 00:01:02.500 --> 00:01:04.000")
            start_s, end_s = (0.0 if time[0] == "-" else seconds(time) for time in times)
        except BadTime as fault:
            yield fault.with_traceback(None)
        else:
            yield start_s, end_s, body.strip()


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


def _cues(raw_cues: Iterable[_Raw | BadTime]) -> Iterator[Cue | BadTime]:
    lost: list[BadTime] = []

    def readable() -> Iterator[_Raw]:
        for raw in raw_cues:
            if isinstance(raw, BadTime):
                lost.append(raw)
            else:
                yield raw

    yield from _without_repeats(readable())
    yield from lost


def _without_repeats(raw_cues: Iterable[_Raw]) -> Iterator[Cue | BadTime]:
    """Whisper's --highlight_words repeats a caption for each of its words, with that word underlined."""
    for _, same in groupby(raw_cues, lambda raw: raw[2].replace("<u>", "").replace("</u>", "")):
        group = list(same)
        lit = [(start_s, end_s, _UNDERLINED.fullmatch(text)) for start_s, end_s, text in group if "<u>" in text]
        words = [(start_s, end_s, match) for start_s, end_s, match in lit if match]
        if len({match.start(2) for _, _, match in words}) > 1:
            for start_s, end_s, match in words:
                yield Cue.of(start_s, end_s, [Span(without_markup(match[2]), start_s, end_s)])
        else:
            yield from cues_of(lambda raw: tagged_cue(*raw), group)
