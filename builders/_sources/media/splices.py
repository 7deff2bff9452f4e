"""Streams that were joined end to end, as `cat a.ts b.ts` does. Their timestamps start again, and a player plays on."""

from collections.abc import Iterable, Iterator
from typing import Any

JOINABLE_FORMATS = {"mpegts", "mpeg", "ogg", "flv"}
MAX_STEP_BACK_S = 0.5


def run_on(packets: Iterable[Any], ticks_s: dict[int, float]) -> Iterator[Any]:
    """Move the timestamps after each joint to follow those before it, by one amount for all the streams.

    `ticks_s` has the time base of each audio and video stream. The streams reach a joint a few packets apart.
    """
    shifts_s = dict.fromkeys(ticks_s, 0.0)
    last_s: dict[int, float] = {}
    newest_shift_s, end_s = 0.0, -float("inf")
    for packet in packets:
        index, pts, dts = packet.stream_index, packet.pts, packet.dts
        if index in ticks_s and dts is not None:
            tick_s = ticks_s[index]
            if dts * tick_s < last_s.get(index, -float("inf")) - MAX_STEP_BACK_S:
                if shifts_s[index] == newest_shift_s:  # the first stream to arrive
                    newest_shift_s = end_s - dts * tick_s
                shifts_s[index] = newest_shift_s
            last_s[index] = dts * tick_s
            shift = round(shifts_s[index] / tick_s)
            packet.dts = dts + shift
            if pts is not None:
                packet.pts = pts + shift
                end_s = max(end_s, (pts + shift + (packet.duration or 0)) * tick_s)
        yield packet
