"""Filler: the repeats that complete a loader's last batch, where `valid` is False. No loss should count them."""

from collections.abc import Mapping

from shardkit import ops
from shardkit.readers._finishes._types import Tensor

IGNORED = -100  # the label that the cross-entropy of torch and of transformers skips


def unless_filler(values: Tensor, stored: Mapping[str, Tensor], ignored: int = IGNORED) -> Tensor:
    """`values` [B, ...], with `ignored` in the rows of filler. An example from `Dataset.get` is never filler."""
    if "valid" not in stored:
        return values
    return ops.where(stored["valid"].reshape(-1, *[1] * (values.ndim - 1)), values, ignored)
