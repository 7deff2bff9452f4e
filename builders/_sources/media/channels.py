"""From a sound's channels to one signal, and why that signal is silent if it is."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardkit._errors import InputError
from shardkit.builders._job import Job
from shardkit.builders._sources.media.container import damaged

if TYPE_CHECKING:
    from av import AudioFrame

Samples = NDArray[np.float32]
Channel = int | Literal["mix", "loudest"]

SILENT_PEAK = 1e-3  # -60 dB. Dither and a lossy decoder's noise stay below it.
_LOST_SHARE = 1 / 300  # -25 dB of the loudest channel. A mix of 7.1 keeps -19 dB of a lone surround.
_STRIDE = 7  # energies need not look at every sample
# ITU-R BS.775's mono downmix. Channels not named here are surrounds.
_WEIGHTS = {"FL": 0.5**0.5, "FR": 0.5**0.5, "FC": 1.0, "LFE": 0.0, "LFE2": 0.0}
_SURROUND_WEIGHT = 0.5


class Mixer:
    """Keeps one channel or, given None, mixes all. It tracks energies, to explain a result that is silent."""

    def __init__(self, name: str, channel: int | None) -> None:
        self._name, self._channel = name, channel
        self._ends_s: list[float] = []
        self._energies: list[tuple[float, float]] = []  # of each block: what was kept, and its loudest channel
        self._totals: dict[int, float] = {}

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
        mono = np.zeros(frame.samples, np.float32)
        with np.errstate(all="ignore"):
            for i, weight in weights.items():
                mono += np.multiply(planes[i], weight / total, dtype=np.float32)
            if not np.isfinite(mono).all():
                raise damaged(self._name, "its audio has samples that are not numbers")
            if len(names) > 1:
                self._remember(end_s, mono, np.square(planes[:, ::_STRIDE] / full_scale).sum(1).tolist(), names)
        return mono

    def _weights(self, names: list[str]) -> dict[int, float]:
        if self._channel is None:
            return {i: 1.0 if len(names) <= 2 else _WEIGHTS.get(name, _SURROUND_WEIGHT) for i, name in enumerate(names)}
        if not 0 <= self._channel < len(names):
            detail = f"channel {self._channel} of {len(names)}, counting from 0"
            raise InputError(self._name, "no such audio channel", detail)
        return {self._channel: 1.0}

    def _remember(self, end_s: float, mono: Samples, energies: list[float], names: list[str]) -> None:
        heard = {i: energy for i, energy in enumerate(energies) if _WEIGHTS.get(names[i]) != 0}
        for i, energy in heard.items():
            self._totals[i] = self._totals.get(i, 0.0) + energy
        loudest = max(heard.values(), default=0.0)
        is_audible = loudest * _STRIDE > len(mono) * SILENT_PEAK**2
        self._ends_s.append(end_s)
        self._energies.append((float(np.square(mono[::_STRIDE], dtype=np.float64).sum()), loudest * is_audible))

    def loudest(self) -> int:
        """The channel with the most energy so far. A subwoofer's does not count."""
        return max(self._totals, key=self._totals.__getitem__, default=0)

    def tell_silence(self, job: Job, start_s: float, end_s: float, peak: float) -> None:
        """Count a stretch as silent if it is, or if mixing or the choice of channel lost nearly all its sound."""
        blocks = self._energies[bisect_right(self._ends_s, start_s) : bisect_left(self._ends_s, end_s) + 1]
        if sum(kept for kept, _ in blocks) < _LOST_SHARE * sum(loudest for _, loudest in blocks):
            cause = "the channels cancel (opposite phase)" if self._channel is None else "the chosen channel is empty"
            job.count(f"silent sounds: {cause}")
            job.warn(f"some sounds are silent because {cause}. --set channel=loudest takes each one's loudest channel.")
        elif peak < SILENT_PEAK:
            job.count("silent sounds: nothing is over -60 dB")
