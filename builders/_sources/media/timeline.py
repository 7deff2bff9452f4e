"""The timestamps of a file, from one pass that decodes nothing, and the frames that they put on screen."""

from __future__ import annotations

from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardkit.builders._sources.media.container import Container, damaged
from shardkit.builders._sources.media.header import Header
from shardkit.builders._sources.media.limits import check_duration
from shardkit.builders._sources.media.splices import MAX_STEP_BACK_S

EPSILON_S = 1e-5  # a time that is a frame's own, apart from rounding, shows that frame
_MAX_REORDER = 32  # H.264 and HEVC store a frame after at most 16 later ones, or twice as many fields
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Timeline:
    """Video packets are numbered in the file's order, which is the order of decoding.

    end_s, last_s: where picture and sound end on the player's clock, and where the last stream of any kind does.
    pts, times_s: each packet's timestamp, and its time on the player's clock. Empty if some packet has none.
    keys: the packets at which decoding can start.
    setups: the packets that bring new parameters for the decoder, and so cannot be passed over.
    shown: the packets that reach the screen, by time.
    """

    end_s: float
    last_s: float
    pts: Indices
    times_s: NDArray[np.float64]
    keys: Indices
    setups: Indices
    shown: Indices

    def on_screen(self, times_s: NDArray[np.float64], tolerance_s: float) -> Indices:
        """The packet shown at each time, or the nearest key frame within the tolerance."""
        latest = np.searchsorted(self.times_s[self.shown], times_s + EPSILON_S, "right") - 1
        exact = self.shown[np.maximum(latest, 0)]
        keys = self.shown[np.isin(self.shown, self.keys)] if tolerance_s else self.keys[:0]
        if not len(keys):
            return exact
        key_times_s = self.times_s[keys]
        nearest = np.searchsorted((key_times_s[:-1] + key_times_s[1:]) / 2, times_s)
        is_near = np.abs(key_times_s[nearest] - times_s) <= tolerance_s + EPSILON_S
        return np.where(is_near & ~np.isin(exact, keys), keys[nearest], exact)

    def needed_for(self, wanted: Indices) -> NDArray[np.bool_]:
        """Which packets to decode, up to the last of them: those from each wanted one back to its key frame."""
        key = np.searchsorted(self.keys, wanted, "right") - 1
        # A frame that is stored after a key frame and shown before it depends on the group before.
        key -= self.pts[wanted] < self.pts[self.keys[key]]
        edges = np.zeros(wanted.max() + 2, np.int32)
        np.add.at(edges, self.keys[np.maximum(key, 0)], 1)
        np.add.at(edges, wanted + 1, -1)
        needed = edges.cumsum()[:-1] > 0
        needed[self.setups[self.setups < len(needed)]] = True
        return needed


def scan(container: Container, header: Header) -> Timeline:
    """Read every packet, and raise if they end before the file says that they do."""
    ticks_s = [float(stream.time_base or 0) for stream in container.input.streams]
    ends: list[int | None] = [None] * len(ticks_s)
    stamps, keys, setups, hidden = array("q"), array("q"), array("q"), array("q")
    video, is_stamped = header.video, True
    for packet in container.packets():
        index, pts = packet.stream_index, packet.pts
        if index == video:
            if packet.is_keyframe:
                keys.append(len(stamps))
                if packet.has_sidedata("new_extradata") or packet.has_sidedata("palette"):
                    setups.append(len(stamps))
            if packet.is_discard:  # outside the edit list
                hidden.append(len(stamps))
            is_stamped &= pts is not None
            stamps.append(pts or 0)
        if pts is None:
            pts = packet.dts
        if pts is not None and not packet.is_discard:
            end, known = pts + (packet.duration or 0), ends[index]
            if known is None or end > known:
                ends[index] = end

    ends_s = {i: end * ticks_s[i] - header.origin_s for i, end in enumerate(ends) if end is not None}
    last_s = max(ends_s.values(), default=0.0)
    header.check_end(last_s)
    end_s = max((ends_s[i] for i in ends_s if i in (header.video, header.audio)), default=0.0)
    check_duration(header.name, end_s)

    all_pts = np.array(stamps if is_stamped else [], np.int64)
    times_s = all_pts * (0.0 if video is None else ticks_s[video]) - header.origin_s
    starts = np.array(keys or [0], np.int64)
    shown = _shown(header.name, times_s, starts[0], np.array(hidden, np.int64))
    return Timeline(end_s, last_s, all_pts, times_s, starts, np.array(setups, np.int64), shown)


def _shown(name: str, times_s: NDArray[np.float64], first_key: int, hidden: Indices) -> Indices:
    packets: Indices = np.setdiff1d(np.arange(first_key, len(times_s)), hidden, assume_unique=True)
    if not len(packets):
        return packets
    order = np.argsort(times_s[packets], kind="stable")
    if (order - np.arange(len(order))).max() > _MAX_REORDER:
        step_back_s = -np.diff(times_s[packets]).min()
        if step_back_s > MAX_STEP_BACK_S:
            raise damaged(name, f"the timestamps of its video step back by {step_back_s:.1f} s")
    packets = packets[order]
    # A recording that starts in mid-stream lacks what the frames before its first key frame depend on.
    return np.compress(times_s[packets] >= times_s[first_key], packets)
