"""Text tracks inside a media file."""

from __future__ import annotations

from typing import Any

from shardkit._failures import InputError
from shardkit._units import format_size
from shardkit.builders._sources.media.container import Container
from shardkit.builders._sources.media.header import Header
from shardkit.builders._sources.media.limits import MAX_SUBTITLE_BYTES

SubtitleEvent = tuple[float, float, str]

_ASS_FIELDS_BEFORE_TEXT = 8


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
