"""Made media in which picture and sound both tell the time."""

import os
import struct
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from shardkit.builders import File

_TONES_HZ = np.random.default_rng(0).uniform(200, 3000, 24)
_QUIET = {
    # With AVX-512, x264 writes other bytes on each run unless it is cpu-independent.
    "libx264": {"preset": "veryfast", "x264-params": "scenecut=0:b-adapt=0:bframes=3:cpu-independent=1"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1:scenecut=0"},
    "libvpx": {"deadline": "realtime"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "12", "svtav1-params": "lp=1"},
    "vorbis": {"strict": "experimental"},
}


def as_file(path):
    path = Path(path)
    return File(path.name, str(path), path.stat().st_size)


def subtitles(media):
    """The events of every text track of an open file."""
    recording = media._recording
    return [event for track in recording.header.text_tracks for event in recording.subtitles(track.stream)]


def picture(time_s, height=64, width=96):
    """A 4x4 grid of light and dark cells that spells the time in hundredths of a second."""
    bits = round(time_s * 100) >> np.arange(16).reshape(4, 4) & 1
    cells = bits[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width]
    return np.repeat((60 + 140 * cells).astype(np.uint8)[..., None], 3, axis=2)


def time_shown(pixels):
    height, width, _ = pixels.shape
    centres = pixels[(2 * np.arange(4) + 1) * height // 8][:, (2 * np.arange(4) + 1) * width // 8, 1]
    return int(((centres > 130).ravel() << np.arange(16)).sum()) / 100


def sound(start_s, seconds, rate):
    """A chord that never repeats, so that any tenth of a second of it tells its time."""
    times_s = start_s + np.arange(round(seconds * rate)) / rate
    turns = (np.outer(_TONES_HZ, times_s) % 1).astype(np.float32)
    return np.sin(2 * np.pi * turns).sum(0) / len(_TONES_HZ)


def time_heard(samples, rate, at_s, reach_s=1.5):
    """The time of `sound` that plays at `at_s` of these samples. It must be within reach of that."""
    heard = samples[round(at_s * rate) :][: rate // 10]
    assert len(heard) == rate // 10 and np.abs(heard).max() > 0.01, f"silence at {at_s} s"
    match = np.correlate(sound(at_s - reach_s, 2 * reach_s + 0.1, rate), heard)
    return at_s - reach_s + match.argmax() / rate


class Movie:
    """A file to put streams in. All times are `start_s` earlier than the timestamps that are written."""

    def __init__(self, path, start_s=0.0, format=None, **options):
        self.out = av.open(str(path), "w", format=format, options=options)
        self._start_s, self._writers = start_s, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.out:
            self.out.start_encoding()
            streams = [list(writer) for writer in self._writers]
            queue = [(_order(packets, i), packet) for packets in streams for i, packet in enumerate(packets)]
            self.out.mux([packet for _, packet in sorted(queue, key=lambda pair: pair[0])])
        if sys.platform == "linux":
            # As root, SVT-AV1 gives its caller real-time priority. Every later test and child process would keep it.
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))

    def video(self, times_s, codec="libx264", size=(64, 96), draw=picture, pix_fmt="yuv420p", gop=25, options=None):
        """A frame at each time. Returns the stream, for more settings."""
        stream = self.out.add_stream(codec, rate=25, options={**_QUIET.get(codec, {}), **(options or {})})
        encoder = stream.codec_context
        encoder.height, encoder.width = size
        encoder.pix_fmt, encoder.gop_size, encoder.thread_count = pix_fmt, gop, 1
        tick = Fraction(1, 25 if all(round(t * 100) % 4 == 0 for t in times_s) else 100)
        stream.codec_context.time_base = tick

        def write():
            for time_s in times_s:
                frame = draw(time_s, *size)
                if isinstance(frame, np.ndarray):
                    frame = av.VideoFrame.from_ndarray(frame, format="rgb24").reformat(format=pix_fmt, threads=1)
                frame.pts, frame.time_base = round((self._start_s + time_s) / tick), tick
                yield from stream.encode(frame)
            yield from stream.encode()

        self._writers.append(write())
        return stream

    def audio(self, start_s, end_s, codec="aac", rate=16000, layout="mono", gains=None, gaps=()):
        """`sound`, with a gain a channel. Packets that start in a gap (start_s, end_s) are left out."""
        stream = self.out.add_stream(codec, rate=rate, layout=layout, options=_QUIET.get(codec, {}))
        gains = np.float32(gains or [1] * stream.codec_context.layout.nb_channels)

        def write():
            samples = sound(start_s, end_s - start_s, rate)[:, None] * gains
            for first in range(0, len(samples), rate // 10):
                frame = av.AudioFrame.from_ndarray(samples[first : first + rate // 10].reshape(1, -1), "flt", layout)
                frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                frame.pts = round((self._start_s + start_s) * rate) + first
                yield from stream.encode(frame)
            yield from stream.encode()

        def is_kept(packet):
            return not gaps or not any(a <= packet.pts * packet.time_base - self._start_s < b for a, b in gaps)

        self._writers.append(filter(is_kept, write()))
        return stream

    def subtitles(self, cues, language=None):
        """(start_s, end_s, text) as SubRip in Matroska, or as timed text in MP4."""
        is_mp4 = self.out.format.name in ("mp4", "mov")
        stream = self.out.add_mux_stream("mov_text" if is_mp4 else "subrip", time_base=Fraction(1, 1000))
        if language:
            stream.metadata["language"] = language

        def write():
            for start_s, end_s, text in cues:
                data = text.encode()
                packet = av.Packet(struct.pack(">H", len(data)) + data if is_mp4 else data)
                packet.stream, packet.time_base = stream, Fraction(1, 1000)
                packet.pts = packet.dts = round((self._start_s + start_s) * 1000)
                packet.duration = round((end_s - start_s) * 1000)
                yield packet

        self._writers.append(write())
        return stream


def _order(packets, i):
    return next((p.dts * p.time_base for p in packets[i:] if p.dts is not None), 0)


def steady(start_s, end_s):
    """Frame times at 25 a second."""
    return [i / 25 for i in range(round(start_s * 25), round(end_s * 25))]


def make_video(path, seconds=4.0, video="libx264", audio="aac", start_s=0.0, cues=(), **options):
    """Write `picture` and `sound` from 0 to `seconds`, and return the File. A codec of None leaves that stream out."""
    with Movie(path, start_s, **options) as movie:
        if video:
            movie.video(steady(0, seconds), video)
        if audio:
            layout, rate = ("stereo", 48000) if audio in ("vorbis", "ac3") else ("mono", 16000)
            movie.audio(0, seconds, audio, rate, layout)
        if cues:
            movie.subtitles(cues)
    return as_file(path)
