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
    """Time 0 is where the earliest stream starts, as in a player; subtitles count from there too.

    Each call of `frames`, `audio` or `subtitles` is a pass of its own, so they may be mixed freely.
    A fault of the file is an InputError, raised at the latest by the pass that meets it.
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
        self.least_audio_s = self._header.least_audio_s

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

    def frames(self, times_s: Sequence[float], tolerance_s: float = 0.0, fit: Fit | None = None) -> Iterator[Pixels]:
        """The picture on screen at each time, as uint8 [H, W, 3], all of one size. Times must not fall.

        Before the first frame it is the first, and after the last the last. A key frame within `tolerance_s` is
        taken instead, which is far cheaper. `fit` maps the displayed (height, width) to the size to convert to.
        """
        index = self._header.video
        if index is None:
            raise InputError(self._file.name, "no video", "it has no video stream")
        times = np.asarray(times_s, np.float64)
        if not np.isfinite(times).all() or (np.diff(times) < 0).any():
            raise ValueError("frame times must be finite and in order")
        if not len(times):
            return
        self._check_picture()
        timeline, done = self._timeline, 0
        with self._pass() as container:
            stream = container.stream(index)
            screen = FrameConverter(self._file.name, stream, fit)
            for frame in pick_frames(container, stream, self._header, timeline, times, tolerance_s):
                done += 1
                yield screen.show(frame)
        if done < len(times):
            with self._pass() as container:
                for frame in play_frames(container, container.stream(index), self._header, times[done:]):
                    yield screen.show(frame)

    def audio(self, rate: int, channel: int | None = None) -> Iterator[Samples]:
        """Blocks of one gapless mono float32 signal, from time 0 to where the audio ends. `None` mixes down."""
        if self._header.audio is None:
            raise InputError(self._file.name, "no audio", "it has no audio stream")
        track = Track(self._header, channel)
        with self._pass() as container:
            yield from resample(track.blocks(container, container.stream(self._header.audio)), rate)
        if self._header.falls_short(track.end_s):
            # Audio may end before another stream does, which only the timeline can tell.
            self._header.check_end(track.end_s if self._header.format == "flac" else self._timeline.last_s)
        if track.end_s <= 0:
            raise InputError(self._file.name, "no audio", "its audio stream is empty")

    def subtitles(self, language: str | None = None) -> list[SubtitleEvent]:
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
    """Read a file's header. Use the result in a `with` block."""
    return Media(file)
