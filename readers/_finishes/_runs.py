"""Sequences that are stored as the lengths of their runs."""

from shardkit._arrays import Ops, Tensor


def locate(ops: Ops, lengths: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Lay runs of these lengths [B, R] end to end. For each of `width` positions, give its run and its place in it.

    Both are int32 [B, width]. Empty runs are passed over. Positions past the end belong to run R - 1.
    """
    count = lengths.shape[1]
    starts = ops.cast(lengths.cumsum(1), "int32") - lengths
    position = ops.arange(width)[None]
    run = ops.full((lengths.shape[0], width), 0, "int32")
    # A binary search, since comparing each position with each run would take [B, width, R] of memory.
    for bit in reversed(range((count - 1).bit_length())):
        later = ops.clip(run + (1 << bit), high=count - 1)
        run = ops.where(ops.take_along(starts, later, 1) <= position, later, run)
    return run, position - ops.take_along(starts, run, 1)


def pick(ops: Ops, values: Tensor, index: Tensor) -> Tensor:
    """Each row's values [B, W] at its indices [B, N], as int32. An index out of range gives some value of no use."""
    values = ops.fit(ops.cast(values, "int32"), max(1, values.shape[1]))
    return ops.take_along(values, ops.clip(index, 0, values.shape[1] - 1), 1)
