"""Decoding an audio stream to one gapless mono signal on the player's clock."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit.builders._sources.machine import raise_if_not_the_input
from shardkit.builders._sources.media.channels import Mixer, Samples
from shardkit.builders._sources.media.container import Container, damaged
from shardkit.builders._sources.media.header import Header
from shardkit.builders._sources.media.limits import MAX_SILENCE_S, check_duration, check_sample_rate
from shardkit.builders._sources.media.splices import MAX_STEP_BACK_S

if TYPE_CHECKING:
    from av import AudioFrame

RatedSamples = tuple[int, Samples]  # with its rate

_BLOCK_SAMPLES = 2**16
_JITTER_S = 0.04  # timestamps of sound files wander by up to half of this, most of all for Vorbis
_MAX_BAD_PACKETS = 8  # tags and junk around MP3 frames fail as a packet or two


class Track:
    """Samples at the places that their timestamps give: gaps become silence, and overlaps are cut.

    Packets gather in FFmpeg's FIFO, so that NumPy is called once a block and not once a packet.
    """

    def __init__(self, header: Header, channel: int | None) -> None:
        self.end_s = 0.0
        self.mixer = Mixer(header.name, channel)
        self.holes_s: list[float] = []  # where a packet in mid-stream could not be decoded
        self._header = header
        self._av = require("av", "build")
        self._fifo = self._av.AudioFifo()
        self._silence_s = 0.0
        self._to_cut = 0

    def blocks(self, container: Container, stream: Any) -> Iterator[RatedSamples]:
        tick_s, origin_s = float(stream.time_base), self._header.origin_s
        # Beside a picture, the first sample is placed exactly. Alone, it is where the clock starts.
        jitter_s = _JITTER_S if self._header.video is None else 0.0
        checked_rate = None
        for frame in self._frames(container, stream):
            pts, rate = frame.pts, frame.sample_rate
            if rate != checked_rate:
                check_sample_rate(self._header.name, checked_rate := rate)
            if pts is not None and abs(late_s := pts * tick_s - origin_s - self.end_s) > jitter_s:
                yield from self._drain()
                yield from self._step(late_s, rate)
            jitter_s = _JITTER_S
            frame.pts = None  # or the FIFO insists on timestamps that are exact to the sample
            try:
                self._fifo.write(frame)
            except ValueError:  # the rate or the channels changed
                yield from self._drain()
                self._fifo = self._av.AudioFifo()
                self._fifo.write(frame)
            self.end_s += frame.samples / rate
            if self._fifo.samples >= _BLOCK_SAMPLES:
                yield from self._drain()
        yield from self._drain()

    def _frames(self, container: Container, stream: Any) -> Iterator[AudioFrame]:
        decode = stream.codec_context.decode
        failures, is_after_failure = 0, False
        for packet in container.packets(stream.index):
            try:
                frames = decode(packet)
                if is_after_failure and frames and self.end_s:
                    self.holes_s.append(self.end_s)
                is_after_failure &= not frames
                yield from frames
            except self._av.FFmpegError as error:
                raise_if_not_the_input(error, container.name)
                failures, is_after_failure = failures + 1, True
                if failures > _MAX_BAD_PACKETS:
                    raise damaged(container.name, f"its audio cannot be decoded at {self.end_s:.1f} s") from None
        yield from decode(None)
        if failures and not self.end_s:
            raise damaged(container.name, "none of its audio can be decoded")

    def _step(self, late_s: float, rate: int) -> Iterator[RatedSamples]:
        """Bring the signal to a frame that is this much later than its end."""
        if late_s < -MAX_STEP_BACK_S and self.end_s > 0:
            raise damaged(self._header.name, f"the timestamps of its audio step back by {-late_s:.1f} s")
        count = round(late_s * rate)
        self.end_s += count / rate
        self._silence_s += max(late_s, 0)
        if self._silence_s > MAX_SILENCE_S:
            detail = f"{self._silence_s / 60:,.0f} minutes are missing; the limit is {MAX_SILENCE_S // 60}"
            raise InputError(self._header.name, "gaps in the audio too long", detail)
        count -= self._to_cut
        self._to_cut = max(-count, 0)
        for start in range(0, count, _BLOCK_SAMPLES):
            yield rate, np.zeros(min(count - start, _BLOCK_SAMPLES), np.float32)

    def _drain(self) -> Iterator[RatedSamples]:
        frame = self._fifo.read()
        if frame is None:
            return
        check_duration(self._header.name, self.end_s)
        cut = min(self._to_cut, frame.samples)
        self._to_cut -= cut
        if cut < frame.samples:
            yield frame.sample_rate, self.mixer.mono(frame, self.end_s)[cut:]


def resample(blocks: Iterable[RatedSamples], rate: int) -> Iterator[Samples]:
    for source_rate, run in itertools.groupby(blocks, key=lambda block: block[0]):
        if source_rate == rate:
            yield from (samples for _, samples in run)
            continue
        # PyAV's resampler is a reference cycle, which holds its buffers until a garbage collection.
        resampler = require("soxr", "build").ResampleStream(source_rate, rate, 1, "float32")
        yield from filter(len, (_finite(resampler.resample_chunk(samples)) for _, samples in run))
        yield from filter(len, [_finite(resampler.resample_chunk(np.empty(0, np.float32), last=True))])


def _finite(samples: Samples) -> Samples:
    """Resampling can overflow."""
    return samples if np.isfinite(samples).all() else np.nan_to_num(samples, posinf=1, neginf=-1)
