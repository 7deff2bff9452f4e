"""A video or audio file, on the clock of a player."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Self

import numpy as np

from shardkit._errors import InputError
from shardkit._storage import is_url
from shardkit.builders._sources.input import File
from shardkit.builders._sources.machine import temporary_files
from shardkit.builders._sources.media.audio import Samples, Track, resample
from shardkit.builders._sources.media.container import Container
from shardkit.builders._sources.media.header import read_header
from shardkit.builders._sources.media.limits import (
    MAX_FRAME_PIXELS,
    check_picture,
)
from shardkit.builders._sources.media.picture import Fit, FrameConverter, Pixels
from shardkit.builders._sources.media.subtitles import SubtitleEvent, choose_track, read_cues
from shardkit.builders._sources.media.timeline import Timeline, scan
from shardkit.builders._sources.media.video import pick_frames, play_frames

_NEAR_ZERO_S = 0.1
_FETCH_BYTES = 8 * 2**20


class Media:
    """An open video or audio file, as `open_media` returns it.

    Time 0 is where the earliest stream starts, as in a player; subtitles count from there too. Each call of `frames`
    or `audio` reads the file anew, so they may be mixed freely. A fault of the file is an InputError, raised at the
    latest by the call that meets it.

    has_video, has_audio: whether it has such a stream. sample_rate: that of its audio, in Hz.

    Example:
        >>> with media.open_media(item.file) as video:
        ...     video.has_video, video.sample_rate
        (True, 16000)
    """

    def __init__(self, file: File) -> None:
        self._file = file
        self._is_remote = is_url(file.location) and file.data is None
        self._unread: Container | None = None
        with ExitStack() as self._open:
            self._raw = self._open.enter_context(file.open())
            self._unread = self._container()
            self._header = read_header(self._unread)
            self._open = self._open.pop_all()
        self.has_video = self._header.video is not None
        self.has_audio = self._header.audio is not None
        self.sample_rate = self._header.sample_rate

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @property
    def duration_s(self) -> float:
        """What the file states. If it states none, or an ambiguous one, its packets are read to find out."""
        if self._header.stated_s is not None and abs(self._header.origin_s) < _NEAR_ZERO_S:
            return self._header.stated_s
        return self._timeline.end_s

    def frames(
        self, times_s: Sequence[float], size: tuple[int, int] | Fit | None = None, *, tolerance_s: float = 0.0
    ) -> Iterator[Pixels]:
        """The picture on screen at each time, upright and with square pixels, as uint8 RGB [height, width, 3].

        Args:
            times_s: in rising order. A time before the first frame gives the first, and one after the last the last.
            size: the (height, width) to stretch each frame to, which is quicker than resizing afterwards. To keep the
                shape, give a function from the displayed height and width to such a pair. None keeps the size.
            tolerance_s: a key frame this near to a time is taken instead, which is far cheaper.

        Example:
            >>> with media.open_media(item.file) as video:
            ...     np.stack(list(video.frames([0.0, 0.5, 1.0], size=(32, 48)))).shape
            (3, 32, 48, 3)
        """
        index = self._header.video
        if index is None:
            raise InputError(self._file.name, "no video", "it has no video stream")
        times = np.asarray(times_s, np.float64)
        if not np.isfinite(times).all() or (np.diff(times) < 0).any():
            raise ValueError("frame times must be finite and in order")
        fit = size if size is None or callable(size) else lambda _height, _width: (size[0], size[1])
        if not len(times):
            return
        self._check_picture()
        timeline, done = self._timeline, 0
        with self._pass() as container:
            stream = container.stream(index)
            converter = FrameConverter(self._file.name, stream, fit)
            for frame in pick_frames(container, stream, self._header, timeline, times, tolerance_s):
                done += 1
                yield converter.convert(frame)
        if done < len(times):
            with self._pass() as container:
                for frame in play_frames(container, container.stream(index), self._header, times[done:]):
                    yield converter.convert(frame)

    def audio(self, sample_rate: int, *, channel: int | None = None) -> Iterator[Samples]:
        """The sound in blocks of mono float32 samples, for a recording too long for `read_audio`.

        Joined, the blocks run from time 0 to the end of the audio, with silence in any gap.

        Args:
            sample_rate: in Hz. Another rate is resampled.
            channel: the channel to keep, from 0. None mixes all down.

        Example:
            >>> with media.open_media(item.file) as video:
            ...     round(sum(len(block) for block in video.audio(8000)) / 8000)
            2
        """
        if self._header.audio is None:
            raise InputError(self._file.name, "no audio", "it has no audio stream")
        track = Track(self._header, channel)
        with self._pass() as container:
            yield from resample(track.blocks(container, container.stream(self._header.audio)), sample_rate)
        if self._header.falls_short(track.end_s):
            # Audio may end before another stream does, which only the timeline can tell.
            self._header.check_end(track.end_s if self._header.format == "flac" else self._timeline.last_s)
        if track.end_s <= 0:
            raise InputError(self._file.name, "no audio", "its audio stream is empty")

    def _subtitles(self, language: str | None = None) -> list[SubtitleEvent]:
        """(start_s, end_s, text) of the best text track, or [] if there is none. The text has ASS markup."""
        self._unread = self._container()
        index = choose_track(self._unread, language)
        if index is None:
            return []
        with self._pass() as container:
            return read_cues(container, container.stream(index), self._header)

    @cached_property
    def _timeline(self) -> Timeline:
        with self._pass() as container:
            return scan(container, self._header)

    def _pass(self) -> Container:
        """A container for reading the whole file. A remote one is fetched once, however many passes follow."""
        if self._is_remote:
            with temporary_files():
                copy = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._raw.seek(0)
            while block := self._raw.read(_FETCH_BYTES):
                with temporary_files():
                    copy.write(block)
                    copy.flush()
            self._raw, self._unread, self._is_remote = copy, None, False
        return self._container()

    def _container(self, probe: bool = True) -> Container:
        """One that stands at the start of the file."""
        if probe and self._unread:
            container, self._unread = self._unread, None
            return container
        container = Container(self._file, self._raw, probe)
        self._open.callback(container.input.close)
        return container

    def _check_picture(self) -> None:
        header = self._header
        if not header.width:  # some decoders forget a size that is over the limit
            with self._container(probe=False) as container:
                header = read_header(container)
        check_picture(header.name, header.width, header.height, MAX_FRAME_PIXELS)


def open_media(file: File) -> Media:
    """Open a video or audio file, reading only its header. Use the result in a `with` block.

    Args:
        file: `item.file` or a sidecar.

    Example:
        >>> with media.open_media(item.file) as video:
        ...     round(video.duration_s)
        2
    """
    return Media(file)
