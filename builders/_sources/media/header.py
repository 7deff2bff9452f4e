"""What a file says of itself: which streams a player takes, where its clock starts, and how long it runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from shardkit.builders._sources.media.container import Container
from shardkit.builders._sources.media.limits import check_duration
from shardkit.builders._sources.media.truncation import cut_short

# FFmpeg works out the duration of these from the bit rate, the size or the last bytes, and can be far off.
_NO_STATED_DURATION = {"mp3", "aac", "ac3", "eac3", "amr", "mpeg", "mpegts", "avi"}
_MAX_PRIMING_S = 0.5
STATED_SLACK_S = 2.0  # sound files state up to a second or so too much


class TextTrack(NamedTuple):
    """is_partial: it is forced, and so has only a film's foreign lines, or it is a commentary."""

    stream: int
    language: str | None
    is_partial: bool


@dataclass(frozen=True)
class Header:
    """`video` and `audio` are stream indices. `origin_s` is the timestamp at which a player's clock shows 0.

    least_audio_s: how long the audio lasts at least, if the file is whole. 0 where another stream may be the longest.
    text_tracks: the subtitle tracks that hold text, with the default one first.
    """

    name: str
    format: str
    video: int | None
    audio: int | None
    origin_s: float
    stated_s: float | None
    width: int
    height: int
    sample_rate: int
    channels: int
    least_audio_s: float
    video_codec: str
    audio_language: str | None
    text_tracks: list[TextTrack]

    def falls_short(self, end_s: float) -> bool:
        """Whether data that ends at `end_s` is shorter than the header states."""
        slack_s = 0.001 if self.format == "flac" else STATED_SLACK_S  # FLAC counts its samples
        # Some formats count their duration from timestamp 0, and some from the first frame.
        return self.stated_s is not None and end_s + max(self.origin_s, 0) + slack_s < self.stated_s

    def check_end(self, end_s: float) -> None:
        if self.falls_short(end_s):
            raise cut_short(self.name, f"it states {self.stated_s:.2f} s, and its data ends at {end_s:.2f} s")


def read_header(container: Container) -> Header:
    source, format_name = container.input, container.format
    pictures = [s for s in source.streams.video if not _has_role(s, "attached_pic", "timed_thumbnails")]
    # The largest picture of a broadcast may belong to another programme than its first sound.
    video = min(pictures, key=lambda s: _video_rank(s, by_size=format_name != "mpegts"), default=None)
    audio = min(source.streams.audio, key=_audio_rank, default=None)

    origin_s = (source.start_time or 0) / 1e6
    if -_MAX_PRIMING_S < origin_s < 0:  # an encoder's run-up, which is not played
        origin_s = 0.0
    stated_s = source.duration / 1e6 if source.duration and source.duration > 0 else None
    # Matroska has no durations for streams, unless FFmpeg made them up.
    guessed = format_name == "matroska" and any(s.duration for s in (video, audio) if s is not None)
    if guessed or format_name in _NO_STATED_DURATION:
        stated_s = None
    if stated_s is not None:
        check_duration(container.name, stated_s - max(origin_s, 0))
    is_alone = (
        video is None and len(source.streams.audio) == 1 and not (source.streams.subtitles or source.streams.data)
    )
    return Header(
        name=container.name,
        format=format_name,
        video=getattr(video, "index", None),
        audio=getattr(audio, "index", None),
        origin_s=origin_s,
        stated_s=stated_s,
        width=_coded(video, "width"),
        height=_coded(video, "height"),
        sample_rate=_coded(audio, "sample_rate"),
        channels=_coded(audio, "channels"),
        least_audio_s=max(stated_s - abs(origin_s) - STATED_SLACK_S, 0) if stated_s and is_alone else 0.0,
        video_codec=video.codec_context.name if video and video.codec_context else "",
        audio_language=_language(audio),
        text_tracks=[
            TextTrack(s.index, _language(s), _has_role(s, "forced", "comment"))
            for s in sorted(source.streams.subtitles, key=lambda s: not _has_role(s, "default"))
            if s.codec_context and s.codec_context.codec.text_sub
        ],
    )


def _language(stream: Any) -> str | None:
    """None for the codes that mean undetermined, several, uncoded and no speech."""
    return stream.language if stream and stream.language not in ("", "und", "mul", "mis", "zxx") else None


def _coded(stream: Any, name: str) -> int:
    """0 without such a stream, or without a decoder for it."""
    return int(getattr(stream.codec_context, name)) if stream and stream.codec_context else 0


def _has_role(stream: Any, *roles: str) -> bool:
    return any(stream.disposition & type(stream.disposition)[role] for role in roles)


def _video_rank(stream: Any, by_size: bool) -> tuple[bool, bool, bool, int]:
    pixels = _coded(stream, "width") * _coded(stream, "height") if by_size else 0
    return stream.codec_context is None, stream.frames == 1, not _has_role(stream, "default"), -pixels


def _audio_rank(stream: Any) -> tuple[bool, bool, bool]:
    is_playable = _coded(stream, "sample_rate") > 0
    return not is_playable, not _has_role(stream, "default"), _has_role(stream, "comment", "visual_impaired")
