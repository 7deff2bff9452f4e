"""A whole video or audio file, on the clock of a player."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit.builders._sources.files import File
from shardkit.builders._sources.machine import temporary_files
from shardkit.builders._sources.media.audio import Track, resample
from shardkit.builders._sources.media.channels import Samples
from shardkit.builders._sources.media.container import Container
from shardkit.builders._sources.media.header import read_header
from shardkit.builders._sources.media.limits import MAX_FRAME_PIXELS, check_picture
from shardkit.builders._sources.media.picture import Fit, FrameConverter, Pixels
from shardkit.builders._sources.media.subtitles import SubtitleEvent, read_cues
from shardkit.builders._sources.media.timeline import Timeline, scan
from shardkit.builders._sources.media.video import pick_frames, play_frames, starts_cleanly

_NEAR_ZERO_S = 0.1
_FETCH_BYTES = 8 * 2**20


class Recording:
    """An open media file. Each pass reads it from the start. It stays open until `closing` is closed."""

    def __init__(self, file: File, closing: ExitStack) -> None:
        self._file = file
        self._is_remote = is_url(file.location) and file.data is None
        self._unread: Container | None = None
        with ExitStack() as self._open:
            self._raw = self._open.enter_context(file.open())
            self._unread = self._container()
            self.header = read_header(self._unread)
            self._open = closing.enter_context(self._open.pop_all())

    @property
    def duration_s(self) -> float:
        if self.header.stated_s is not None and abs(self.header.origin_s) < _NEAR_ZERO_S:
            return self.header.stated_s
        return self._timeline.end_s

    def frames(
        self, index: int, times_s: NDArray[np.float64], fit: Fit | None, tolerance_s: float
    ) -> Iterator[Pixels | None]:
        """The frames of stream `index` at these times, with None for each that is damaged."""
        self._check_picture()
        timeline, strict, done = self._timeline, self._needs_strict_decoder, 0
        with self._pass() as container:
            stream = container.stream(index, strict)
            converter = FrameConverter(self._file.name, stream, fit)
            for frame in pick_frames(container, stream, self.header, timeline, times_s, tolerance_s):
                done += 1
                yield converter.convert(frame)
        if done < len(times_s):
            with self._pass() as container:
                for played in play_frames(container, container.stream(index, strict), self.header, times_s[done:]):
                    yield None if played is None else converter.convert(played)

    @cached_property
    def _needs_strict_decoder(self) -> bool:
        """Only a strict HEVC decoder tells of damage. But some cameras write a harmless oddity into every frame."""
        if self.header.video is None or self.header.video_codec != "hevc":
            return False
        with self._pass() as container:
            return starts_cleanly(container, container.stream(self.header.video, strict=True))

    def audio(self, track: Track, sample_rate: int) -> Iterator[Samples]:
        if self.header.audio is None:
            raise InputError(self._file.name, "no audio", "it has no audio stream")
        with self._pass() as container:
            yield from resample(track.blocks(container, container.stream(self.header.audio)), sample_rate)
        if self.header.falls_short(track.end_s):
            # Audio may end before another stream does, which only the timeline can tell.
            self.header.check_end(track.end_s if self.header.format == "flac" else self._timeline.last_s)
        if track.end_s <= 0:
            raise InputError(self._file.name, "no audio", "its audio stream is empty")

    @cached_property
    def loudest_channel(self) -> int:
        track = Track(self.header, None)
        for _ in self.audio(track, self.header.sample_rate):
            pass
        return track.mixer.loudest()

    def subtitles(self, index: int) -> list[SubtitleEvent]:
        """(start_s, end_s, text) of each event of a text track. The text has ASS markup."""
        with self._pass() as container:
            return read_cues(container, container.stream(index), self.header)

    @cached_property
    def _timeline(self) -> Timeline:
        with self._pass() as container:
            return scan(container, self.header)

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
        """A container at the start of the file. One that has read only the header is reused."""
        if probe and self._unread:
            container, self._unread = self._unread, None
            return container
        container = Container(self._file, self._raw, probe)
        self._open.callback(container.input.close)
        return container

    def _check_picture(self) -> None:
        header = self.header
        if not header.width:  # some decoders forget a size that is over the limit
            with self._container(probe=False) as container:
                header = read_header(container)
        check_picture(header.name, header.width, header.height, MAX_FRAME_PIXELS)
