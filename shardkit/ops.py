"""Array operations for a `finish` that is written once, and runs on NumPy, JAX (under `jit` too) and torch arrays.

These are the operations that the frameworks spell differently. The rest is common to them: operators, indexing,
`.shape`, `.reshape`, `.sum(axis)`, `.cumsum(axis)`, `.any(axis)` and `.all(axis)`. Cast stored integers to int32 first:
in torch, uint16 lacks operators, and a uint8 index is a mask.

Each function returns arrays of the framework and on the device that it was given. The module needs no extra, and
imports no framework. For computed indices, prefer `take_along_axis`, `take_slices` and `interpolate` to indexing: they
work on a JAX mesh, and are fast on a TPU.
"""

from shardkit._encodings.block import decode_block, decode_block_planes
from shardkit._encodings.dense import decode_dense, decode_dense_planes
from shardkit._encodings.dense_cropping import decode_dense_crops
from shardkit._encodings.dense_sizes import dense_size
from shardkit._encodings.mel4 import decode_mel4
from shardkit._encodings.patches import from_patches
from shardkit._encodings.wave8 import decode_wave8
from shardkit._ops.arrays import (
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
    transpose,
    where,
)
from shardkit._ops.crops import NORMALIZATIONS, Crops, random_box, resized_crop
from shardkit._ops.draws import integers, uniform
from shardkit._ops.gathers import interpolate, take_along_axis, take_slices
from shardkit._ops.lanczos import lanczos
from shardkit._ops.sound import change_speed, kaldi_fbank

__all__ = [
    "NORMALIZATIONS",
    "Crops",
    "amax",
    "arange",
    "argsort",
    "asarray",
    "astype",
    "broadcast_to",
    "change_speed",
    "clip",
    "concatenate",
    "decode_block",
    "decode_block_planes",
    "decode_dense",
    "decode_dense_crops",
    "decode_dense_planes",
    "decode_mel4",
    "decode_wave8",
    "dense_size",
    "flip",
    "from_patches",
    "full",
    "integers",
    "interpolate",
    "kaldi_fbank",
    "lanczos",
    "pad_or_trim",
    "random_box",
    "resized_crop",
    "stack",
    "take_along_axis",
    "take_slices",
    "transpose",
    "uniform",
    "where",
]
