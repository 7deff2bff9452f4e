"""Decoding the frames that are on screen at given times.

Skipping a packet costs a thousandth of decoding it, and unlike a seek it is exact in every format. So a seek is used
only to reach a distant first frame, as of a cut, and the timeline then shows where it landed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardkit._extras import require
from shardkit.builders._sources.machine import raise_if_not_the_input
from shardkit.builders._sources.media.container import Container, damaged
from shardkit.builders._sources.media.header import Header
from shardkit.builders._sources.media.limits import MAX_FRAME_PIXELS, check_picture
from shardkit.builders._sources.media.timeline import EPSILON_S, Indices, Timeline

if TYPE_CHECKING:
    from av import VideoFrame

_ONLY_DECODING_TIMES = {"avi", "asf"}
_SEEKABLE = {"mov", "matroska"}
_SEEK_PACKETS = 2000  # the fewest that are worth a seek
_MAX_HELD_FRAMES = 17  # encoders put at most 16 B-frames between two others
_B_FRAME = 3  # FFmpeg's number for it


def pick_frames(
    container: Container,
    stream: Any,
    header: Header,
    timeline: Timeline,
    times_s: NDArray[np.float64],
    tolerance_s: float,
) -> Iterator[VideoFrame]:
    """The fast way: decode only what each frame depends on.

    It stops early if the packets' timestamps do not identify the frames, or if a frame is damaged.
    """
    if not len(timeline.shown) or _lacks_display_times(stream, header):
        return
    wanted = timeline.on_screen(times_s, tolerance_s)
    due = deque(timeline.pts[wanted].tolist())
    # A frame may depend on later ones that are damaged, so it is held until all that were decoded before it are out.
    horizons = deque(np.maximum.accumulate(timeline.pts)[wanted].tolist())
    held: deque[VideoFrame] = deque()
    try:
        for frame in _decode_needed(container, stream, timeline, wanted):
            if frame.pts is None or frame.is_corrupt or (due and frame.pts > due[0]):
                return
            while due and frame.pts == due[0]:
                held.append(frame)
                due.popleft()
            while held and (horizons[0] <= frame.pts or len(held) > _MAX_HELD_FRAMES):
                horizons.popleft()
                yield held.popleft()
            if not horizons:
                return
        yield from held
    except require("av", "build").FFmpegError as error:
        raise_if_not_the_input(error, container.name)


def starts_cleanly(container: Container, stream: Any) -> bool:
    """Whether the first key frame and the packet after it decode without an error."""
    try:
        for packet in islice(dropwhile(lambda packet: not packet.is_keyframe, container.packets(stream.index)), 2):
            stream.codec_context.decode(packet)
    except require("av", "build").FFmpegError as error:
        raise_if_not_the_input(error, container.name)
        return False
    return True


def _decode_needed(container: Container, stream: Any, timeline: Timeline, wanted: Indices) -> Iterator[VideoFrame]:
    decoder = stream.codec_context
    whole = set(wanted.tolist())
    needed = timeline.needed_for(wanted)
    first, packets = _packets_towards(container, stream, timeline, int(needed.argmax()))
    is_running = False
    for number, (is_needed, packet) in enumerate(zip(needed[first:].tobytes(), packets, strict=False), first):
        if is_needed:
            decoder.skip_frame = "DEFAULT" if number in whole else "NONREF"
            yield from decoder.decode(packet)
        elif is_running:
            # Draining gives up the frames held back for reordering, without decoding any that follow them.
            yield from decoder.decode(None)
            decoder.flush_buffers()
        is_running = bool(is_needed)
    yield from decoder.decode(None)


def _packets_towards(container: Container, stream: Any, timeline: Timeline, goal: int) -> tuple[int, Iterator[Any]]:
    """The packets from one at or before `goal`, and its number. There are none if a seek went astray."""
    earlier = timeline.keys[timeline.keys < goal]
    if not len(earlier) or earlier[-1] < _SEEK_PACKETS or container.format not in _SEEKABLE:
        return 0, container.packets(stream.index)
    container.input.seek(int(timeline.pts[earlier[-1]]), stream=stream)
    packets = container.packets(stream.index)
    head = next(packets, None)
    places = np.flatnonzero(timeline.pts == getattr(head, "pts", None))
    return (int(places[0]), chain([head], packets)) if len(places) == 1 and places[0] <= goal else (0, iter(()))


def play_frames(
    container: Container, stream: Any, header: Header, times_s: NDArray[np.float64]
) -> Iterator[VideoFrame | None]:
    """The slow way: decode everything, and trust only the frames' own timestamps. A damaged frame is None."""
    due = deque(times_s.tolist())
    showing, has_begun = None, False
    for time_s, frame in _timed(_judged(_decode_all(container, stream)), stream, header):
        while due[0] + EPSILON_S < time_s:
            yield showing if has_begun else frame
            due.popleft()
            if not due:
                return
        showing, has_begun = frame, True
    if not has_begun:
        raise damaged(header.name, "no frame of its video can be decoded")
    for _ in due:
        yield showing


class _Lost(NamedTuple):
    """A packet that gave no frame, with its timestamp."""

    pts: int | None


def _decode_all(container: Container, stream: Any) -> Iterator[VideoFrame | _Lost]:
    decoder, decoding_error = stream.codec_context, require("av", "build").FFmpegError
    has_begun = False
    for packet in chain(container.packets(stream.index), [None]):
        try:
            frames = decoder.decode(packet)
        except decoding_error as error:
            raise_if_not_the_input(error, container.name)
            check_picture(container.name, decoder.width, decoder.height, MAX_FRAME_PIXELS)
            if has_begun or getattr(packet, "is_keyframe", False):  # else the recording may start between key frames
                yield _Lost(getattr(packet, "pts", None))
            continue
        has_begun |= bool(frames)
        yield from frames


def _judged(decoded: Iterator[VideoFrame | _Lost]) -> Iterator[tuple[VideoFrame | _Lost, bool]]:
    """Each frame, and whether it is undamaged.

    A decoder hides a hole, and marks only the frame that has it. The damage reaches the frames up to the next key
    frame, and the B-frames just before it. Damage that decodes as valid data is not marked: that is most damage in
    VP8 and VP9, and some in H.264, HEVC and AV1.
    """
    held: list[VideoFrame | _Lost] = []
    is_sound, lost_pts = True, None
    for frame in decoded:
        held.append(frame)
        if isinstance(frame, _Lost):
            is_sound, lost_pts = False, frame.pts
        elif frame.is_corrupt:
            is_sound = False
        elif frame.key_frame and (lost_pts is None or frame.pts is None or frame.pts > lost_pts):
            yield from ((earlier, is_sound) for earlier in held[:-1])
            held, is_sound = [frame], True
        if isinstance(frame, _Lost) or frame.pict_type != _B_FRAME or len(held) >= _MAX_HELD_FRAMES:
            yield from ((each, is_sound) for each in held)
            held = []
    yield from ((each, is_sound) for each in held)


def _timed(
    frames: Iterator[tuple[VideoFrame | _Lost, bool]], stream: Any, header: Header
) -> Iterator[tuple[float, VideoFrame | None]]:
    tick_s, step_s = float(stream.time_base), 1 / float(stream.guessed_rate or 25)
    by_dts = _lacks_display_times(stream, header)
    origin_s: float | None = None if by_dts else header.origin_s
    time_s = -step_s
    for frame, is_sound in frames:
        if isinstance(frame, _Lost):  # it comes in the order of decoding, so its own time may lie ahead
            yield time_s + step_s, None
            continue
        stamp = frame.dts if by_dts else frame.pts
        if stamp is None:
            time_s += step_s
        else:
            if origin_s is None:  # each frame bears the time of a later packet, by the decoder's fixed delay
                origin_s = stamp * tick_s
            time_s = stamp * tick_s - origin_s
        yield time_s, frame if is_sound else None


def _lacks_display_times(stream: Any, header: Header) -> bool:
    return header.format in _ONLY_DECODING_TIMES and stream.codec_context.has_b_frames
