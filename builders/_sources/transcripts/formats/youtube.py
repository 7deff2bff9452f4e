"""YouTube's json3 and srv3, and its captions as video2dataset stores them."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from xml.parsers import expat

from shardkit.builders._sources.json_text import MAX_NESTING
from shardkit.builders._sources.languages import choose_language
from shardkit.builders._sources.transcripts.formats.json_values import objects, text_of
from shardkit.builders._sources.transcripts.markup import tagged_cue, unescape
from shardkit.builders._sources.transcripts.model import (
    MAX_WORDS,
    NOT_A_TRANSCRIPT,
    BadTime,
    Cue,
    Parsed,
    Span,
    Unreadable,
    cues_of,
    damaged,
    seconds,
    too_long,
)
from shardkit.builders._sources.transcripts.rolling import is_flash
from shardkit.builders._sources.transcripts.timing import usual_duration_s


def _event_cue(start_ms: Any, duration_ms: Any, pieces: list[tuple[str, Any]]) -> Cue:
    """A cue from pieces of (text, offset in ms). The first has no offset; if none has, the cue has no word times."""
    start_s, duration_s = seconds(start_ms, 1000) or 0.0, seconds(duration_ms, 1000)
    timed = any(offset_ms is not None for _, offset_ms in pieces)
    spans: list[Span] = []
    for text, offset_ms in pieces:
        offset_s = seconds(offset_ms, 1000)
        if timed and offset_s is None and text.strip() and not spans:
            offset_s = 0.0
        if spans or text.strip():
            spans.append(Span(unescape(text), None if offset_s is None else round(start_s + offset_s, 3)))
    return Cue.of(start_s, None if duration_s is None else round(start_s + duration_s, 3), spans)


def parse_json3(data: dict[str, Any]) -> Parsed:
    def cue(event: dict[str, Any]) -> Cue:
        pieces = [(text_of(seg, "utf8"), seg.get("tOffsetMs")) for seg in objects(event.get("segs"), "segs")]
        return _event_cue(event.get("tStartMs"), event.get("dDurationMs"), pieces)

    return Parsed("json3", cues_of(cue, objects(data["events"], "events")), captions=True)


def parse_srv3(text: str) -> Parsed:
    reader = _Srv3()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = reader.doctype
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.characters
    if text.count("=") > 5 * MAX_WORDS:  # one element's attributes are all in memory before a handler sees them
        raise too_long()
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise damaged(f"its XML has a fault: {error}") from None
    return Parsed("srv3", reader.cues, captions=True)


class _Srv3:
    def __init__(self) -> None:
        self.cues: list[Cue | BadTime] = []
        self._depth = self._elements = 0
        self._paragraph: dict[str, str] | None = None
        self._pieces: list[tuple[list[str], str | None]] = []

    def doctype(self, name: str, *_: object) -> None:
        if name.lower() == "html":
            raise Unreadable("unknown transcript format", "it is a web page")
        raise Unreadable("XML with a DOCTYPE", "it could declare entities, and srv3 has none")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._depth and tag != "timedtext":
            raise Unreadable("unknown transcript format", f"its XML root is {tag!r:.40}; download srv3, json3 or vtt")
        self._depth += 1
        self._elements += 1
        if self._depth > MAX_NESTING:
            raise Unreadable("nested too deeply", f"the limit is {MAX_NESTING} levels")
        if self._elements > MAX_WORDS:
            raise too_long()
        if tag in ("p", "text"):
            self._paragraph, self._pieces = attributes, [([], None)]
        elif tag == "s":
            self._pieces.append(([], attributes.get("t")))
        elif tag == "br":
            self.characters("\n")

    def characters(self, text: str) -> None:
        if self._paragraph is not None:
            self._pieces[-1][0].append(text)

    def end(self, tag: str) -> None:
        self._depth -= 1
        if tag in ("p", "text") and self._paragraph is not None:
            pieces = [("".join(texts), offset_ms) for texts, offset_ms in self._pieces]
            self.cues += cues_of(partial(_event_cue, self._paragraph.get("t"), self._paragraph.get("d")), [pieces])
            self._paragraph = None


def parse_video2dataset(data: dict[str, Any], language: str | None) -> Parsed:
    """The JSON of a video's first clip holds all its captions, and that of each clip its own, on the video's clock."""
    meta = data.get("yt_meta_dict")
    entries = (meta.get("subtitles") if isinstance(meta, dict) else None) or _clip_subtitles(data)
    if not entries:
        raise Unreadable(NOT_A_TRANSCRIPT, "video2dataset stored no subtitles in it")
    stated = None
    if isinstance(entries, dict):
        stated = choose_language(list(entries), language) or next(iter(entries))
        entries = entries[stated]
    cues = _video2dataset_cues(objects(entries, "subtitles"))
    return Parsed("video2dataset", cues, captions=True, language=stated or None, clip_s=_clip_s(data.get("clips")))


def clip_caption(data: Mapping[str, Any]) -> str:
    """The subtitles of one of video2dataset's clips as one line, in their first language."""
    entries = next(iter(_clip_subtitles(data).values()), [])
    return " ".join(word for entry in entries for word in _video2dataset_cue(entry).text.split())


def _clip_subtitles(data: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """By language, which early versions do not state."""
    found: dict[str, list[dict[str, Any]]] = {}
    for entry in objects(data.get("clip_subtitles"), "subtitles"):
        lines = entry.get("lines")
        for language, own in lines.items() if isinstance(lines, dict) else [("", lines)]:
            found.setdefault(language, []).append(entry | {"lines": own})
    return found


def _video2dataset_cues(entries: list[dict[str, Any]]) -> Iterator[Cue | BadTime]:
    last_s = 0.0
    for cue in cues_of(_video2dataset_cue, entries):
        if isinstance(cue, Cue):
            if is_flash(cue) and cue.end_s is not None:
                # Of rolling captions it keeps only the cues that show a line once it has been said.
                cue.start_s = max(min(last_s, cue.end_s), cue.end_s - 2 * usual_duration_s([cue.text[:100]]))
            last_s = cue.end_s or last_s
        yield cue


def _video2dataset_cue(entry: dict[str, Any]) -> Cue:
    lines = entry.get("lines") or [text_of(entry, "line")]
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise damaged("the lines of a subtitle are not a list of texts")
    return tagged_cue(seconds(entry.get("start")), seconds(entry.get("end")), "\n".join(lines))


def _clip_s(clips: Any) -> tuple[float, float] | None:
    """One span, in seconds or as clock readings; some versions store its Python repr."""
    times = [seconds(time) or 0.0 for time in re.findall(r"\d[\d:.]*", str(clips)[:200])]
    return (times[0], times[1]) if len(times) == 2 else None
