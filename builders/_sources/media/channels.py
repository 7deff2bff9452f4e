"""From a sound's channels to one signal, which is not silent unless they all are."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardkit._failures import InputError
from shardkit.builders._sources.media.container import damaged

if TYPE_CHECKING:
    from av import AudioFrame

Samples = NDArray[np.float32]
Channel = int | Literal["mix", "loudest"]

SILENT_PEAK = 1e-3  # -60 dB. Dither and a lossy decoder's noise stay below it.
_LOST_SHARE = 1 / 300  # -25 dB of the loudest channel. A mix of 7.1 keeps -19 dB of a lone surround.
_STRIDE = 7  # energies need not look at every sample
_SLICE = 256  # how many of those samples share one energy
_LEAST_JUDGED = 4096  # in fewer samples, ordinary channels can cancel by chance
# ITU-R BS.775's mono downmix. Channels not named here are surrounds.
_WEIGHTS = {"FL": 0.5**0.5, "FR": 0.5**0.5, "FC": 1.0, "LFE": 0.0, "LFE2": 0.0}
_SURROUND_WEIGHT = 0.5


@dataclass(frozen=True)
class _Block:
    """energies: of each channel but a subwoofer's, for each slice of time. cancels: one replaced their mix."""

    start_s: float
    end_s: float
    slice_s: float
    energies: dict[int, NDArray[np.float64]]
    cancels: bool


class Mixer:
    """Keeps one channel or, given None, mixes all. In a block where they cancel, the loudest replaces the mix."""

    def __init__(self, name: str, channel: int | None) -> None:
        self._name, self._channel = name, channel
        self._blocks: list[_Block] = []
        self._stand_in: int | None = None

    def mono(self, frame: AudioFrame, end_s: float) -> Samples:
        names = [each.name for each in frame.layout.channels]
        planes: NDArray[Any] = frame.to_ndarray()
        if not frame.format.is_planar:
            planes = planes.reshape(-1, len(names)).T
        if planes.dtype == np.uint8:
            planes = (planes ^ 0x80).view(np.int8)
        full_scale = 1.0 if planes.dtype.kind == "f" else 2.0 ** (8 * planes.itemsize - 1)

        weights = self._weights(names)
        total = (sum(weights.values()) or 1.0) * full_scale
        if len(names) == 1 and planes.dtype.kind != "f":  # most speech
            return np.asarray(np.multiply(planes[0], 1 / total, dtype=np.float32))
        mono = np.zeros(frame.samples, np.float32)
        with np.errstate(all="ignore"):
            for i, weight in weights.items():
                mono += np.multiply(planes[i], weight / total, dtype=np.float32)
            if not np.isfinite(mono).all():
                raise damaged(self._name, "its audio has samples that are not numbers")
            if len(names) == 1:
                return mono
            squares = np.square(planes[:, ::_STRIDE] / full_scale, dtype=np.float64)
            slices = np.add.reduceat(squares, np.arange(0, squares.shape[1], _SLICE), axis=1)
            energies = {i: slices[i] for i, name in enumerate(names) if _WEIGHTS.get(name) != 0}
            if self._channel is None:
                self._choose_stand_in(mono, {i: float(each.sum()) for i, each in energies.items()})
            if self._stand_in is not None:
                mono = np.divide(planes[self._stand_in], full_scale, dtype=np.float32)
        start_s, slice_s = end_s - len(mono) / frame.sample_rate, _SLICE * _STRIDE / frame.sample_rate
        self._blocks.append(_Block(start_s, end_s, slice_s, energies, self._stand_in is not None))
        return mono

    def _weights(self, names: list[str]) -> dict[int, float]:
        if self._channel is None:
            return {i: 1.0 if len(names) <= 2 else _WEIGHTS.get(name, _SURROUND_WEIGHT) for i, name in enumerate(names)}
        if not 0 <= self._channel < len(names):
            detail = f"channel {self._channel} of {len(names)}, counting from 0"
            raise InputError(self._name, "no such audio channel", detail)
        return {self._channel: 1.0}

    def _choose_stand_in(self, mix: Samples, totals: dict[int, float]) -> None:
        """A block that is too quiet or too short to tell is treated like the one before."""
        if self._stand_in not in totals:
            self._stand_in = None
        loudest = max(totals.values(), default=0.0)
        if loudest * _STRIDE <= len(mix) * SILENT_PEAK**2 or (len(mix) < _LEAST_JUDGED and self._blocks):
            return
        if np.square(mix[::_STRIDE], dtype=np.float64).sum() >= _LOST_SHARE * loudest:
            self._stand_in = None
        elif self._stand_in is None or totals[self._stand_in] < loudest / 2:  # changing over would click
            self._stand_in = next(i for i, total in totals.items() if total >= loudest / 2)

    def cancels(self, start_s: float, end_s: float) -> bool:
        """Whether a channel replaced the mix in a part of this stretch."""
        return any(block.cancels for block in self._within(start_s, end_s))

    def loudest(self, start_s: float = 0.0, end_s: float = math.inf) -> int:
        """The channel with the most energy in a stretch. A subwoofer's does not count."""
        totals = self._totals(start_s, end_s)
        return max(totals, key=totals.__getitem__, default=0)

    def is_empty(self, start_s: float, end_s: float) -> bool:
        """Whether the channel that is kept has next to none of the sound of a stretch."""
        totals = self._totals(start_s, end_s)
        loudest = max(totals.values(), default=0.0)
        kept = totals.get(self._channel, loudest) if self._channel is not None else loudest
        return kept < _LOST_SHARE * loudest and loudest > _SLICE * SILENT_PEAK**2

    def _within(self, start_s: float, end_s: float) -> list[_Block]:
        first = bisect_right(self._blocks, start_s, key=lambda block: block.end_s)
        return self._blocks[first : bisect_left(self._blocks, end_s, key=lambda block: block.start_s)]

    def _totals(self, start_s: float, end_s: float) -> dict[int, float]:
        """Only slices that lie wholly in the stretch count: in a call, the other speaker may be just outside it."""
        totals: dict[int, float] = {}
        for block in self._within(start_s, end_s):
            first = max(math.ceil((start_s - block.start_s) / block.slice_s - 1e-6), 0)
            stop = None if end_s >= block.end_s else int((end_s - block.start_s) / block.slice_s)
            for i, slices in block.energies.items():
                totals[i] = totals.get(i, 0.0) + float(slices[first:stop].sum())
        return totals
