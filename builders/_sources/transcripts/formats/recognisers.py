"""The JSON of speech recognisers: the Whisper family and Vosk."""

import re
from typing import Any

from shardkit.builders._sources.transcripts.formats.json_values import objects, text_of
from shardkit.builders._sources.transcripts.model import BadTime, Cue, Parsed, Span, cues_of, seconds
from shardkit.builders._sources.transcripts.splitting import spaced

_Entry = dict[str, Any]
_SEGMENT_TEXT = ("text", "content", "word")
_WHISPER_CPP_CONTROL = re.compile(r"\[_\w*\]")


def parse(data: Any) -> Parsed | None:
    if isinstance(data, list):
        return _parse_list(data)
    language = data.get("language") if isinstance(data.get("language"), str) else None
    if isinstance(data.get("transcription"), list):
        result = data.get("result")
        language = text_of(result, "language") if isinstance(result, dict) else None
        segments = objects(data["transcription"], "segments")
        return Parsed("whisper.cpp", cues_of(_whisper_cpp_cue, segments), language=language or None)
    for key in ("segments", "chunks"):
        if isinstance(data.get(key), list):
            segments = objects(data[key], key)
            # OpenAI's service lists the words beside the segments, not in them.
            cues = [_segment_cue(data)] if data.get("words") else cues_of(_segment_cue, segments)
            return Parsed(_whisper_kind(data, segments), cues, language=language)
    if isinstance(data.get("result") or data.get("alternatives"), list):
        return _parse_list([data])
    if isinstance(data.get("words") or data.get("word_segments"), list) or data.keys() == {"text"}:
        return Parsed("Whisper", [_segment_cue(data)], language=language)
    return None


def _parse_list(data: list[Any]) -> Parsed | None:
    first = data[0] if data and isinstance(data[0], dict) else {}
    if not first.keys() & {*_SEGMENT_TEXT, "result", "partial", "alternatives"}:
        return None
    segments = [(objects(entry.get("alternatives"), "alternatives") or [entry])[0] for entry in objects(data, "items")]
    vosk = "content" in first or any("result" in segment for segment in segments)
    return Parsed("Vosk" if vosk else "Whisper", cues_of(_segment_cue, segments))


def _whisper_kind(data: _Entry, segments: list[_Entry]) -> str:
    if "word_segments" in data:
        return "WhisperX"
    word = next((word for segment in segments for word in objects(segment.get("words"), "words")), {})
    return "Vosk" if "conf" in word else "whisper-timestamped" if "text" in word else "Whisper"


def _times(entry: _Entry) -> tuple[float | None, float | None]:
    pair = entry.get("timestamp")
    if isinstance(pair, list) and len(pair) == 2:
        return seconds(pair[0]), seconds(pair[1])
    start_s, end_s = seconds(entry.get("start")), seconds(entry.get("end"))
    if end_s is None and start_s is not None and (duration_s := seconds(entry.get("duration"))) is not None:
        return start_s, start_s + duration_s
    return start_s, end_s


def _word_times(entry: _Entry) -> tuple[float | None, float | None]:
    """A word whose time cannot be read gets an estimated one."""
    try:
        return _times(entry)
    except BadTime:
        return None, None


def _segment_cue(segment: _Entry) -> Cue:
    text = text_of(segment, *_SEGMENT_TEXT)
    entries = objects(segment.get("words") or segment.get("result") or segment.get("word_segments"), "words")
    words = [Span(text_of(entry, "word", "text"), *_word_times(entry)) for entry in entries]
    start_s, end_s = _times(segment)
    if not words:
        return Cue.of(start_s, end_s, [Span(text, start_s, end_s) if "word" in segment else Span(text)])
    # openai-whisper's words bring their own spaces, and one without, such as "-known", continues the word before.
    return Cue.of(start_s, end_s, words if _spell(words, text) else spaced(words))


def _spell(spans: list[Span], text: str) -> bool:
    return "".join(span.text for span in spans).split() == text.split()


def _whisper_cpp_cue(segment: _Entry) -> Cue:
    """Its tokens are parts of words. Without token times, each has offsets of zero or none."""
    text = text_of(segment, "text")
    tokens = [Span(text_of(token, "text"), *_offsets(token)) for token in objects(segment.get("tokens"), "tokens")]
    tokens = [token for token in tokens if not _WHISPER_CPP_CONTROL.fullmatch(token.text)]
    usable = any(token.end_s for token in tokens) and (not text or _spell(tokens, text))
    return Cue.of(*_offsets(segment), tokens if usable else [Span(text)])


def _offsets(entry: _Entry) -> tuple[float | None, float | None]:
    times = entry.get("offsets") or entry.get("timestamps")
    if not isinstance(times, dict):
        return None, None
    return seconds(times.get("from"), 1000), seconds(times.get("to"), 1000)
