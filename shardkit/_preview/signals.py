"""Spectrograms and waveforms, with time across."""

from collections.abc import Mapping

import numpy as np

from shardkit import ops
from shardkit._format.fields import Array
from shardkit._format.kinds import Kind
from shardkit._preview.charts import axis, chart, curve, number
from shardkit._preview.images import heat_map
from shardkit._preview.markup import Markup, join, remark, tag
from shardkit._preview.player import Player

MOST_PLANES = 4
BANDS = (40, 64, 80, 128)


def guess_time_axis(shape: tuple[int, ...]) -> int:
    """The axis whose size is no usual number of bands, or else the longer."""
    rows, columns = shape[-2:]
    if (rows in BANDS) != (columns in BANDS):
        return -1 if rows in BANDS else -2
    return -1 if columns > rows else -2


def value_range(values: Array) -> str:
    finite = values[np.isfinite(values)]
    found = f"values from {number(float(finite.min()))} to {number(float(finite.max()))}" if finite.size else ""
    return found + (f" and {values.size - finite.size:,} that are NaN or infinite" * (finite.size < values.size))


def spectrograms(key: str, value: Array, kind: Kind, example: Mapping[str, Array], encoding: str | None) -> Markup:
    if encoding == "mel4" and kind.size:
        value, time_axis = ops.decode_mel4(value, (kind.size[0], kind.size[1])), -2
    else:
        time_axis = kind.time_axis or guess_time_axis(value.shape)
    planes = value.reshape(-1, *value.shape[-2:]).astype(np.float32)
    planes = planes if time_axis == -2 else planes.swapaxes(1, 2)
    copies = len(planes) if (planes == planes[0]).all() else 1
    planes, (frames, bands) = planes[:1] if copies > 1 else planes, planes.shape[1:]
    count, padding = _unpadded(planes.swapaxes(0, 1), kind, example, "frames")
    below, seconds = _time(count, kind, "frames"), count / kind.rate_hz if kind.rate_hz else None
    drawn = [
        chart(tag("div", heat_map(plane.T[::-1], key), css="track", data_seconds=seconds), below, str(bands - 1), "0")
        for plane in planes[:MOST_PLANES, :count]
    ]
    said = remark(
        kind.time_axis is None and f"guessed that time is the axis of {frames:,}",
        copies > 1 and f"all {copies:,} are the same",
        len(planes) > MOST_PLANES and f"the first {MOST_PLANES} of {len(planes):,} are shown",
        value_range(planes[:, :count]),
        padding,
    )
    return join([*drawn, said])


def waveform(value: Array, kind: Kind, example: Mapping[str, Array], player: Player) -> Markup:
    if value.ndim not in (1, 2):
        raise ValueError("it should have one axis, or two with channels")
    channels = value.T if value.ndim == 2 and len(value) < value.shape[1] else value.reshape(len(value), -1)
    count, padding = _unpadded(channels, kind, example, "samples")
    samples = np.nan_to_num(channels[:count].astype(np.float64), posinf=0, neginf=0).mean(1)
    if kind.rate_hz:
        limits = np.iinfo(value.dtype) if value.dtype.kind in "iu" else None
        half, middle = ((limits.max - limits.min + 1) / 2, (limits.max + limits.min + 1) / 2) if limits else (1, 0)
        button = player.button((samples - middle) / half, kind.rate_hz)
    else:
        button = Markup("to hear it, give its kind a rate_hz")
    said = remark(button, channels.shape[1] > 1 and f"the mean of {channels.shape[1]} channels", padding)
    return tag("div", curve(samples, _time(count, kind, "samples"), "curve track"), said, css="heard")


def _time(count: int, kind: Kind, items: str) -> Markup:
    return axis(0, count / kind.rate_hz, "s") if kind.rate_hz else axis(0, count, items, whole=True)


def _unpadded(values: Array, kind: Kind, example: Mapping[str, Array], items: str) -> tuple[int, str]:
    """How many of the first axis to draw, and what to say of the rest."""
    mask, total = example.get(kind.mask or ""), len(values)
    if mask is not None and mask.shape == (total,):
        real, why = mask != 0, f"which {kind.mask} marks as padding"
    else:
        last = values[-1].ravel()[0]
        real, why = (values != last).reshape(total, -1).any(1), f"which are all {number(float(last))}"
    count = int(np.flatnonzero(real)[-1]) + 1 if real.any() else total
    if total - count < 2:
        return total, ""
    return count, f"without the last {total - count:,} {items}, {why}"
