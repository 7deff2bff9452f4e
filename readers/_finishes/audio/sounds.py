"""The sounds of a stored batch, in either encoding."""

from collections.abc import Mapping
from typing import NamedTuple

from shardkit import ops
from shardkit.readers._finishes._types import Tensor

BLOCK = 64  # of wave8


class Sounds(NamedTuple):
    """values: float32 [B, width], or [B, width, bands]. lengths: int32 [B, 1], of what is not padding."""

    values: Tensor
    lengths: Tensor

    @property
    def is_real(self) -> Tensor:
        return ops.arange(self.values.shape[1], like=self.lengths) < self.lengths

    def zero_padded(self) -> "Sounds":
        is_real = self.is_real if self.values.ndim == 2 else self.is_real[..., None]
        return Sounds(ops.where(is_real, self.values, 0), self.lengths)

    def mean(self, values: Tensor) -> Tensor:
        """Over the true length of values that are shaped like these. The axis of time stays."""
        totals, counts = Sounds(values, self.lengths).zero_padded().values.sum(1)[:, None], ops.clip(self.lengths, 1)
        return totals / ops.astype(counts if values.ndim == 2 else counts[..., None], "float32")


def sound_types(stored: Mapping[str, Tensor]) -> dict[str, str]:
    """The keys that `stored_sounds` reads, with their types."""
    data = "int16" if "scale" in stored else "uint8"
    types = {"audio": data, "clip": data, "scale": "float32"}
    keys = (*types, "audio/length", "clip/start", "samples")
    return {key: types.get(key, "int32") for key in keys if key in stored}


def stored_sounds(stored: Mapping[str, Tensor]) -> Sounds:
    """Whole utterances, or the windows that the host has copied."""
    data, start = (stored["clip"], stored["clip/start"]) if "clip" in stored else (stored["audio"], 0)
    if "scale" in stored:
        samples, lengths = ops.astype(data, "float32") * stored["scale"][:, None], stored["audio/length"] - start
    else:
        blocks = data if data.ndim == 3 else data[:, : data.shape[1] // BLOCK * BLOCK].reshape(data.shape[0], -1, BLOCK)
        samples, lengths = ops.decode_wave8(blocks), stored["samples"] - start * BLOCK
    return Sounds(samples, ops.clip(lengths[:, None], 0, samples.shape[1])).zero_padded()
