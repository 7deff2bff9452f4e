"""Sequences that are stored as the lengths of their runs."""

from shardkit import ops
from shardkit.readers._finishes._types import Tensor


def locate(lengths: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Lay runs of these lengths [B, R] end to end. For each of `width` positions, give its run and its place in it.

    Both are int32 [B, width]. Empty runs are passed over. Positions past the end belong to run R - 1.
    """
    count = lengths.shape[1]
    starts = ops.astype(lengths.cumsum(1), "int32") - lengths
    position = ops.arange(width, like=lengths)[None]
    run = ops.full((lengths.shape[0], width), 0, "int32", like=lengths)
    # A binary search, since comparing each position with each run would take [B, width, R] of memory.
    for bit in reversed(range((count - 1).bit_length())):
        later = ops.clip(run + (1 << bit), high=count - 1)
        run = ops.where(ops.take_along_axis(starts, later, 1) <= position, later, run)
    return run, position - ops.take_along_axis(starts, run, 1)


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Each row's values [B, W] at its indices [B, N], as int32. An index out of range gives some value of no use."""
    values = ops.pad_or_trim(ops.astype(values, "int32"), max(1, values.shape[1]), axis=1)
    return ops.take_along_axis(values, ops.clip(index, 0, values.shape[1] - 1), 1)
