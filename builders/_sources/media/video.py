"""Decoding the frames that are on screen at given times.

Nothing here seeks. Passing over a packet costs a thousandth of decoding it, and unlike a seek it lands exactly, in
every format.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import require
from shardkit.builders._sources.machine import raise_if_not_the_input
from shardkit.builders._sources.media.container import Container, damaged
from shardkit.builders._sources.media.header import Header
from shardkit.builders._sources.media.limits import MAX_FRAME_PIXELS, check_picture
from shardkit.builders._sources.media.timeline import EPSILON_S, Indices, Timeline

if TYPE_CHECKING:
    from av import VideoFrame

_ONLY_DECODING_TIMES = {"avi", "asf"}


def pick_frames(
    container: Container,
    stream: Any,
    header: Header,
    timeline: Timeline,
    times_s: NDArray[np.float64],
    tolerance_s: float,
) -> Iterator[VideoFrame]:
    """The fast way: decode only what each frame depends on.

    It stops early if the packets' timestamps do not tell the frames, or a frame does not come out sound.
    """
    if not len(timeline.shown) or _lacks_display_times(stream, header):
        return
    wanted = timeline.on_screen(times_s, tolerance_s)
    due = deque(timeline.pts[wanted].tolist())
    try:
        for frame in _decode_needed(container, stream, timeline, wanted):
            if frame.pts is None or frame.pts > due[0] or frame.is_corrupt:
                return
            while frame.pts == due[0]:
                yield frame
                due.popleft()
                if not due:
                    return
    except require("av", "build").FFmpegError as error:
        raise_if_not_the_input(error, container.name)


def _decode_needed(container: Container, stream: Any, timeline: Timeline, wanted: Indices) -> Iterator[VideoFrame]:
    decoder = stream.codec_context
    whole = set(wanted.tolist())
    is_running = False
    for number, (is_needed, packet) in enumerate(
        zip(timeline.needed_for(wanted).tobytes(), container.packets(stream.index), strict=False)
    ):
        if is_needed:
            decoder.skip_frame = "DEFAULT" if number in whole else "NONREF"
            yield from decoder.decode(packet)
        elif is_running:
            # Draining gives up the frames held back for reordering, without decoding any that follow them.
            yield from decoder.decode(None)
            decoder.flush_buffers()
        is_running = bool(is_needed)
    yield from decoder.decode(None)


def play_frames(
    container: Container, stream: Any, header: Header, times_s: NDArray[np.float64]
) -> Iterator[VideoFrame]:
    """The slow way: decode everything, and believe only the frames."""
    due = deque(times_s.tolist())
    showing = None
    for time_s, frame in _timed(_decode_all(container, stream), stream, header):
        while due[0] + EPSILON_S < time_s:
            yield showing or frame
            due.popleft()
            if not due:
                return
        showing = frame
    if showing is None:
        raise damaged(header.name, "no frame of its video can be decoded")
    for _ in due:
        yield showing


def _decode_all(container: Container, stream: Any) -> Iterator[VideoFrame]:
    decoder, decoding_error = stream.codec_context, require("av", "build").FFmpegError
    has_begun = False
    for packet in container.packets(stream.index):
        try:
            frames = decoder.decode(packet)
        except decoding_error as error:
            raise_if_not_the_input(error, container.name)
            check_picture(container.name, decoder.width, decoder.height, MAX_FRAME_PIXELS)
            if has_begun:  # before that, it may be a recording that starts between key frames
                raise damaged(container.name, f"its video cannot be decoded near byte {packet.pos or 0:,}") from None
            continue
        has_begun |= bool(frames)
        yield from frames
    yield from decoder.decode(None)


def _timed(frames: Iterator[VideoFrame], stream: Any, header: Header) -> Iterator[tuple[float, VideoFrame]]:
    tick_s, step_s = float(stream.time_base), 1 / float(stream.guessed_rate or 25)
    by_dts = _lacks_display_times(stream, header)
    origin_s: float | None = None if by_dts else header.origin_s
    time_s = -step_s
    for frame in frames:
        stamp = frame.dts if by_dts else frame.pts
        if stamp is None:
            time_s += step_s
        else:
            if origin_s is None:  # each frame bears the time of a later packet, by the decoder's fixed delay
                origin_s = stamp * tick_s
            time_s = stamp * tick_s - origin_s
        yield time_s, frame


def _lacks_display_times(stream: Any, header: Header) -> bool:
    return header.format in _ONLY_DECODING_TIMES and stream.codec_context.has_b_frames
