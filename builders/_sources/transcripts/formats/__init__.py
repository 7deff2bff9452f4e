"""One parser for each family of formats, chosen by content."""

import re

from shardkit.builders._sources.json_text import MAX_CONTAINERS, parse_json
from shardkit.builders._sources.transcripts.formats import ass, ctm, recognisers, subtitles, textgrid, youtube
from shardkit.builders._sources.transcripts.markup import unescape
from shardkit.builders._sources.transcripts.model import NO_WORDS, NOT_A_TRANSCRIPT, Cue, Parsed, Span, Unreadable

_HEAD_CHARACTERS = 20_000
_JSON = re.compile(r'\{\s*["}]|\[\s*[{\[\]"]')
_NEXT_DOCUMENT = re.compile(r"\}[^\S\n]*\n\s*\{")
_XML = re.compile(r"<(?:\?xml|!DOCTYPE|timedtext|html|tt[ :>]|transcript>)", re.IGNORECASE)
_TIMED_LINE = re.compile(r"^[\[({]?(?:\d{1,2}:\d\d|\d[\d.]{0,20}[\s,}{]{1,8}\d[\d.]{0,20}[\s,}])", re.MULTILINE)
_TIMED_SUFFIXES = (".vtt", ".srt", ".ass", ".ssa", ".json", ".json3", ".srv3", ".textgrid", ".ctm", ".xml")


def parse(text: str, name: str, language: str | None, recording: str) -> Parsed:
    """`language` and `recording` choose within a file that holds several."""
    head = text.lstrip()[:_HEAD_CHARACTERS]
    if not head:
        raise Unreadable(NO_WORDS, "the file is empty")
    if _JSON.match(head):
        return _parse_json(text, name, language)
    if _XML.match(head):
        return youtube.parse_srv3(text.lstrip())
    if textgrid.recognises(head):
        return textgrid.parse(text)
    if ass.recognises(head):
        return ass.parse(text)
    if subtitles.recognises(head):
        return subtitles.parse(text)
    if ctm.recognises(head):
        return ctm.parse(text, recording)
    if name.lower().endswith(_TIMED_SUFFIXES):
        raise Unreadable("unknown transcript format", f"it starts with {head[:40]!r}; name plain text .txt")
    # Read as plain text, the times of a format that we do not know would become words.
    if len(_TIMED_LINE.findall(head)) >= max(2, len(re.findall(r"\n\S", head)) / 4):
        raise Unreadable("unknown transcript format", "its lines start with times; convert it to SRT or WebVTT")
    return plain(text)


def plain(text: str) -> Parsed:
    return Parsed("text", [Cue.of(None, None, [Span(unescape(text))])])


def _parse_json(text: str, name: str, language: str | None) -> Parsed:
    if text.lstrip().startswith("{") and _NEXT_DOCUMENT.search(text):
        # Vosk prints one document after another. The pattern cannot occur inside one, which would need a comma.
        text = "[" + _NEXT_DOCUMENT.sub("},\n{", text, count=MAX_CONTAINERS) + "]"
    data = parse_json(text, name)
    if isinstance(data, dict) and "events" in data:
        return youtube.parse_json3(data)
    if isinstance(data, dict) and "yt_meta_dict" in data:
        return youtube.parse_video2dataset(data, language)
    if parsed := recognisers.parse(data):
        return parsed
    raise Unreadable(NOT_A_TRANSCRIPT, "its JSON has no segments, words or caption events")
