"""NIST's CTM: recording, channel, start, duration, word and perhaps a confidence."""

import re
from collections import defaultdict
from contextlib import suppress

from shardkit.builders._sources.transcripts.model import (
    BadTime,
    Cue,
    Parsed,
    Span,
    Unreadable,
    limited,
    line_number,
    seconds,
)
from shardkit.builders._sources.transcripts.splitting import spaced

_NUMBER = r"(?:-?[\d.,]{1,24}(?:[eE][-+]?\d{1,3})?|\*)"
_ROW = re.compile(rf"(\S++)\s++\S++\s++({_NUMBER})\s++({_NUMBER})\s++(\S++)")
_LINE = re.compile(r"^[^\S\n]*+(?!;;|#)(\S[^\n]*)", re.MULTILINE)
_TAGS = re.compile(r"(?<!\\);.*")
_SILENCE = frozenset({"@", "!SIL", "SIL", "sil"})


def recognises(head: str) -> bool:
    """Prose can have two numbers in those places, but not with decimals, and not on most lines."""
    rows = [_ROW.match(line) for line in _LINE.findall(head)[:20]]
    timed = [row for row in rows if row and re.search(r"\d[.,]\d", f"{row[2]} {row[3]}")]
    return 2 * len(timed) > len(rows) - sum(1 for row in rows if row and row not in timed) and bool(timed)


def parse(text: str, recording: str) -> Parsed:
    """The channels of a recording are merged, as its audio is."""
    recordings: defaultdict[str, list[Span]] = defaultdict(list)
    alternative, lost = False, list[BadTime]()
    for line in limited(_LINE.finditer(text)):
        if not (row := _row(line[1])):
            where = "a line" if lost else f"line {line_number(text, line.start())}"  # only the first is shown
            lost.append(BadTime(f"{where} is {line[1]!r:.60}, not: recording channel start duration word"))
            continue
        name, start_s, duration_s, word = row
        if word.upper() in ("<ALT_BEGIN>", "<ALT>", "<ALT_END>"):
            alternative = word.upper() == "<ALT>"
        elif not alternative and word not in _SILENCE:
            recordings[name].append(Span(_TAGS.sub("", word).replace("\\;", ";"), start_s, start_s + duration_s))
    if len(recordings) > 1 and recording not in recordings:
        found = ", ".join(f"{name!r:.40}" for name in list(recordings)[:3])
        detail = f"it has {len(recordings)}, such as {found}, and none is {recording!r}; name the media after one"
        raise Unreadable("transcript of several recordings", detail)
    words = recordings.get(recording) or next(iter(recordings.values()), [])
    if len(lost) > len(words):
        raise lost[0]
    cue = Cue.of(None, None, spaced(sorted(words, key=lambda word: word.start_s or 0.0)))
    return Parsed("CTM", [cue], lost_words=len(lost))


def _row(line: str) -> tuple[str, float, float, str] | None:
    """The recording, start, duration and word. The lines that mark alternatives have * for their times."""
    if row := _ROW.match(line):
        with suppress(BadTime):
            start_s, duration_s = (
                0.0 if time == "*" and row[4][0] == "<" else seconds(time) for time in row.group(2, 3)
            )
            return row[1], start_s or 0.0, duration_s or 0.0, row[4]
    return None
