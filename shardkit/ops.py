"""Array operations for a `finish` that is written once, and runs on NumPy, JAX (under `jit` too) and torch arrays.

These are the operations that the frameworks spell differently. The rest is common to them: operators, indexing,
`.shape`, `.reshape`, `.sum(axis)`, `.cumsum(axis)`, `.any(axis)` and `.all(axis)`. Cast stored integers to int32 first:
in torch, uint16 lacks operators, and a uint8 index is a mask.
"""

from shardkit._arrays import (
    amax,
    arange,
    argsort,
    asarray,
    astype,
    broadcast_to,
    clip,
    concatenate,
    flip,
    full,
    pad_or_trim,
    stack,
    take_along_axis,
    transpose,
    where,
)
from shardkit._pixels import decode_block, from_patches

__all__ = [
    "amax",
    "arange",
    "argsort",
    "asarray",
    "astype",
    "broadcast_to",
    "clip",
    "concatenate",
    "decode_block",
    "flip",
    "from_patches",
    "full",
    "pad_or_trim",
    "stack",
    "take_along_axis",
    "transpose",
    "where",
]
