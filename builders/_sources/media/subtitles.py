"""Text tracks inside a media file."""

from __future__ import annotations

from typing import Any

from shardkit._failures import InputError
from shardkit._units import format_size
from shardkit.builders._sources.languages import primary_language
from shardkit.builders._sources.media.container import Container
from shardkit.builders._sources.media.header import Header, has_role
from shardkit.builders._sources.media.limits import MAX_SUBTITLE_BYTES

SubtitleEvent = tuple[float, float, str]

_ASS_FIELDS_BEFORE_TEXT = 8


def choose_track(container: Container, language: str | None) -> int | None:
    """The index of the best text track. With a language, one in that language, or else one that names none."""
    tracks = [s for s in container.input.streams.subtitles if s.codec_context and s.codec_context.codec.text_sub]
    if language is not None:
        named = [s for s in tracks if primary_language(s.language or "") == primary_language(language)]
        tracks = named or [s for s in tracks if s.language in (None, "und")]
    # A forced track has only the lines that are spoken in another language.
    best = min(tracks, key=lambda s: (has_role(s, "forced", "comment"), not has_role(s, "default")), default=None)
    return None if best is None else best.index


def read_cues(container: Container, stream: Any, header: Header) -> list[SubtitleEvent]:
    tick_s = float(stream.time_base)
    cues, size = [], 0
    for packet in container.packets(stream.index):
        size += packet.size
        if size > MAX_SUBTITLE_BYTES:
            raise InputError(header.name, "subtitles too large", f"the limit is {format_size(MAX_SUBTITLE_BYTES)}")
        if packet.pts is None:
            continue
        start_s = packet.pts * tick_s - header.origin_s
        for event in stream.codec_context.decode(packet):
            text = event.ass.split(b",", _ASS_FIELDS_BEFORE_TEXT)[-1] or event.text
            if text.strip():
                cues.append((start_s, start_s + (packet.duration or 0) * tick_s, text.decode(errors="replace")))
    return cues
