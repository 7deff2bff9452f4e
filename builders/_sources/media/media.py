"""A video or audio file as a recipe sees it: all of it, or the cut that a table's row names."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Self

import numpy as np

from shardkit._failures import InputError
from shardkit.builders._job import Job
from shardkit.builders._sources.cuts import Cut
from shardkit.builders._sources.files import File
from shardkit.builders._sources.media.audio import Track
from shardkit.builders._sources.media.channels import SILENT_PEAK, Channel, Samples
from shardkit.builders._sources.media.container import damaged
from shardkit.builders._sources.media.picture import Fit, Pixels
from shardkit.builders._sources.media.recording import Recording
from shardkit.builders._sources.media.stretches import DecodedSound, stretch
from shardkit.builders._sources.sharing import shared

_CUT_SLACK_S = 0.5  # as far as Kaldi lets a segment overshoot its recording


class Media:
    """An open video or audio file, as `open_media` returns it.

    Time 0 is where the earliest stream starts, as in a player; subtitles count from there too. If the file has a
    `cut`, time 0 is the cut's start, and only the cut is read. You may call `frames` and `audio` in any order.
    A bad file raises an InputError, when it is opened or when the bad part is read.

    has_video, has_audio: whether it has such a stream.
    sample_rate: the rate of its audio, in Hz.
    cut_s: the (start, end) of the cut, in seconds from the start of the whole file. None if the whole file is read.

    Example:
        >>> with media.open_media(item.file) as video:
        ...     video.has_video, video.sample_rate
        (True, 16000)
    """

    def __init__(self, file: File, job: Job | None = None) -> None:
        self._file, self._job = file, job
        with ExitStack() as closing:
            self._recording = shared(file, "recording", partial(Recording, file)) or Recording(file, closing)
            self.cut_s = None if file.cut is None else self._place(file.cut)
            self._closing = closing.pop_all()
        header = self._recording.header
        self.has_video, self.has_audio = header.video is not None, header.audio is not None
        self.sample_rate = header.sample_rate

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def _place(self, cut: Cut) -> tuple[float, float] | None:
        if cut.fault:
            raise InputError(self._file.name, "bad cut", cut.fault)
        length_s = self._recording.duration_s
        start_s, end_s = cut.start_s, length_s if cut.end_s is None else cut.end_s
        # Kinetics, AudioSet and UrbanSound8K say where in a longer recording each of their clips was.
        misfit_s = abs(end_s - start_s - length_s)
        if start_s and misfit_s <= _CUT_SLACK_S and misfit_s < end_s - length_s:
            if self._job:
                self._job.count("files taken whole, since they last as long as their cut")
            return None
        if start_s >= length_s or end_s > length_s + _CUT_SLACK_S:
            raise InputError(
                self._file.name,
                "cut outside the media",
                f"it is from {start_s:g} to {end_s:g} s, and the file lasts {length_s:.2f} s. Times are seconds, "
                "unless their column ends in _ms. To take whole files, rename the columns",
            )
        return (start_s, min(end_s, length_s)) if start_s or end_s < length_s else None

    @property
    def duration_s(self) -> float:
        """The length of the file, or of its cut, in seconds. If the header lacks a sure one, the file is scanned."""
        return self._recording.duration_s if self.cut_s is None else self.cut_s[1] - self.cut_s[0]

    @property
    def _least_audio_s(self) -> float:
        """How long the audio lasts at least, if the file is whole."""
        start_s, end_s = self._span_s
        return max(min(self._recording.header.least_audio_s, end_s) - start_s - 1e-3, 0.0)

    def frames(
        self, times_s: Sequence[float], size: tuple[int, int] | Fit | None = None, *, tolerance_s: float = 0.0
    ) -> Iterator[Pixels]:
        """The picture on screen at each time, upright and with square pixels, as uint8 RGB [height, width, 3].

        A damaged frame raises an InputError. Use `frames_or_none` to continue past it.

        Args:
            times_s: in rising order. A time before the first frame gives the first, and one after the last the last.
            size: the (height, width) to stretch each frame to, which is quicker than resizing afterwards. To keep the
                shape, give a function from the displayed height and width to such a pair. None keeps the size.
            tolerance_s: take a key frame instead if one is within this many seconds, which is far cheaper.

        Example:
            >>> with media.open_media(item.file) as video:
            ...     np.stack(list(video.frames([0.0, 0.5, 1.0], size=(32, 48)))).shape
            (3, 32, 48, 3)
        """
        for place, frame in enumerate(self.frames_or_none(times_s, size, tolerance_s=tolerance_s)):
            if frame is None:
                raise damaged(self._file.name, f"its video cannot be decoded at {times_s[place]:.1f} s")
            yield frame

    def frames_or_none(
        self, times_s: Sequence[float], size: tuple[int, int] | Fit | None = None, *, tolerance_s: float = 0.0
    ) -> Iterator[Pixels | None]:
        """As `frames`, but with None for each frame that damage has reached, up to the next key frame.

        Args:
            times_s: as for `frames`.
            size: as for `frames`.
            tolerance_s: as for `frames`.

        Example:
            >>> with media.open_media(item.file) as video:
            ...     sum(frame is None for frame in video.frames_or_none([0.0, 1.0]))
            0
        """
        index = self._recording.header.video
        if index is None:
            raise InputError(self._file.name, "no video", "it has no video stream")
        times = np.asarray(times_s, np.float64)
        if not np.isfinite(times).all() or (np.diff(times) < 0).any():
            raise ValueError("frame times must be finite and in order")
        fit = size if size is None or callable(size) else lambda _height, _width: (size[0], size[1])
        if not len(times):
            return
        if self.cut_s:
            start_s, end_s = self.cut_s
            times = np.clip(times + start_s, start_s, max(start_s, end_s - 1e-3))
            tolerance_s = min(tolerance_s, times[0] - start_s, end_s - 1e-3 - times[-1])
        yield from self._recording.frames(index, times, fit, max(tolerance_s, 0.0))

    def audio(self, sample_rate: int, *, channel: Channel = "mix") -> Iterator[Samples]:
        """The sound in blocks of mono float32 samples, for a recording too long for `read_audio`.

        Joined, the blocks run from time 0 to the end of the audio, with silence in any gap.

        Args:
            sample_rate: the rate to resample to, in Hz.
            channel: as for `read_audio`. Here 0, like "loudest", decodes a file of several channels twice.

        Example:
            >>> with media.open_media(item.file) as video:
            ...     round(sum(len(block) for block in video.audio(8000)) / 8000)
            2
        """
        if self._may_give_way(channel):
            track, blocks = self._sound(sample_rate, channel)
            deque(blocks, maxlen=0)
            channel = self._stand_in(track) or channel
        track, blocks = self._sound(sample_rate, channel)
        peak = 0.0
        for block in blocks:
            if peak < SILENT_PEAK:
                peak = max(peak, float(np.abs(block).max(initial=0)))
            yield block
        self._tell(track, peak)

    @property
    def _span_s(self) -> tuple[float, float]:
        return self.cut_s or (0.0, math.inf)

    def _may_give_way(self, channel: Channel) -> bool:
        """Channel 0 is the default of some recipes. Any other, or one that a table names, was asked for."""
        cut = self._file.cut
        return channel == 0 and self._recording.header.channels > 1 and (cut is None or cut.channel is None)

    def _stand_in(self, track: Track) -> int | None:
        """The channel to take instead, if the one that `track` has decoded is empty."""
        if not track.mixer.is_empty(*self._span_s):
            return None
        if self._job:
            self._job.count("sounds whose channel 0 is empty, so the loudest was taken")
        return track.mixer.loudest(*self._span_s)

    def _tell(self, track: Track, peak: float) -> None:
        if (job := self._job) is None:
            return
        start_s, end_s = self._span_s
        if track.mixer.cancels(start_s, end_s):
            job.count("sounds whose channels cancel (opposite phase), so one was taken")
        if track.mixer.is_empty(start_s, end_s):
            job.count("silent sounds: the chosen channel is empty")
            job.warn("some sounds are silent because the chosen channel is empty. Choose another, or mix them.")
        elif peak < SILENT_PEAK:
            job.count("silent sounds: nothing is over -60 dB")
        job.drop("stretches of damaged audio", sum(start_s <= at_s < end_s for at_s in track.holes_s))

    def _sound(self, sample_rate: int, channel: Channel) -> tuple[Track, Iterator[Samples]]:
        recording, cut = self._recording, self._file.cut
        if cut and cut.channel is not None:
            channel = cut.channel
        number = None if channel == "mix" else recording.loudest_channel if channel == "loudest" else channel
        track = Track(recording.header, number)
        blocks = recording.audio(track, sample_rate)
        if self.cut_s is None:
            return track, blocks
        first, stop = (round(time_s * sample_rate) for time_s in self.cut_s)
        decoded = shared(self._file, (sample_rate, number), lambda closing: (track, DecodedSound(blocks, closing)))
        return (decoded[0], decoded[1].stretch(first, stop)) if decoded else (track, stretch(blocks, first, stop))


def open_media(file: File, job: Job | None = None) -> Media:
    """Open a video or audio file, reading only its header. Use the result in a `with` block.

    Args:
        file: `item.file` or a sidecar.
        job: counts silent sounds, those for which another channel was taken, and stretches of damaged audio.

    Example:
        >>> with media.open_media(item.file, job) as video:
        ...     round(video.duration_s)
        2
    """
    return Media(file, job)
