"""Advanced SubStation Alpha, and the SSA before it."""

import re
from collections.abc import Iterator

from shardkit.builders._sources.transcripts.markup import ass_cue
from shardkit.builders._sources.transcripts.model import (
    CLOCK,
    BadTime,
    Cue,
    Parsed,
    cues_of,
    limited,
    line_number,
    seconds,
)

_SECTION = re.compile(r"^ {0,20}\[(?:Script Info|V4\+? Styles|Events)\]", re.IGNORECASE | re.MULTILINE)
_EVENT = re.compile(r"^[ \t]{0,20}(Format|Dialogue) ?:([^\n]*)", re.IGNORECASE | re.MULTILINE)
_USUAL_COLUMNS = ["layer", "start", "end", "style", "name", "marginl", "marginr", "marginv", "effect", "text"]


def recognises(head: str) -> bool:
    return bool(_SECTION.search(head))


def parse(text: str) -> Parsed:
    return Parsed("ASS", _cues(text), captions=True)


def _cues(text: str) -> Iterator[Cue | BadTime]:
    columns, first_fault = _USUAL_COLUMNS, None
    for event in limited(_EVENT.finditer(text)):
        if event[1].lower() == "format":
            named = [column.strip().lower() for column in event[2].split(",", 30)]
            columns = named if {"start", "end", "text"} <= set(named) else columns
            continue
        cells = dict(zip(columns, map(str.strip, event[2].split(",", len(columns) - 1)), strict=False))
        if len(cells) < len(columns) or not all(re.fullmatch(CLOCK, cells[key]) for key in ("start", "end")):
            first_fault = first_fault or BadTime(
                f"line {line_number(text, event.start())} does not have the columns {', '.join(columns)}"
            )
            yield first_fault
        else:
            yield from cues_of(_cue, [cells])


def _cue(cells: dict[str, str]) -> Cue:
    return ass_cue(seconds(cells["start"]) or 0.0, seconds(cells["end"]), cells["text"])
