"""What lets the page play each draw of `audio`, with its noise, whatever features the model gets."""

from collections.abc import Mapping
from typing import Any

from shardkit._format.kinds import Kind
from shardkit.readers._dataset import Dataset
from shardkit.readers._loader import Loader
from shardkit.readers._open import open as open_dataset

_HEARD, _NOISES = "its sound, before the filter banks", 64


class AudioFinish:
    """The option `noise` may name a dataset. kinds: of the keys that are not what the build would give."""

    def __init__(self, dataset: Dataset, options: Mapping[str, Any]) -> None:
        self._dataset, self._options, settings = dataset, dict(options), dataset._manifest.finish
        if isinstance(where := options.get("noise"), str):
            self._options["noise"] = next(iter(Loader(open_dataset(where), _NOISES, rank=0, world_size=1, prefetch=0)))
        waveform = Kind("waveform", rate_hz=settings["sample_rate"], mask="attention_mask")
        banks = Kind("spectrogram", time_axis=-2, rate_hz=100, mask="attention_mask")
        self._is_heard = (options.get("features") or settings["extractor"]["features"]) == "waveform"
        self.kinds = {"input_values": waveform if self._is_heard else banks, _HEARD: waveform}

    def __call__(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        batch = self._dataset.finish(stored, **self._options)
        if not self._is_heard:
            plain = self._options | {"features": "waveform", "normalize": False, "bands": None}
            batch[_HEARD] = self._dataset.finish(stored, **plain)["input_values"]
        return batch
