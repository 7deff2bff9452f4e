"""mel4: 8-bit spectrograms in half the bytes. Each group of values has its own range, and takes bits by need."""

import sys
from math import prod

import numpy as np

from shardkit._encodings.bits import gather_bits, pack_bits, select_bits, words_of
from shardkit._encodings.decoders import DECODERS, Decoder
from shardkit._encodings.decoding import decode
from shardkit._errors import UsageError
from shardkit._format.encodings import MEL_GROUP, mel4_bytes
from shardkit._format.fields import Array
from shardkit._ops import arrays as ops
from shardkit._ops import on_jax
from shardkit._ops.frameworks import Tensor

_MAX_WIDTH, _HEADER_BYTES = 8, 3


def encode_mel4(mels: Array) -> Array:
    """Encode 8-bit spectrograms in half their bytes, with a small loss. `ops.decode_mel4` undoes it. Zeros stay 0.

    Args:
        mels: uint8 [..., frames, bands].

    Returns uint8 [..., mel4_bytes((frames, bands))].

    Example:
        >>> media.encode_mel4(np.zeros((4, 188, 64), np.uint8)).shape
        (4, 6016)
    """
    mels = np.asarray(mels)
    if mels.dtype != np.uint8 or mels.ndim < 2:
        raise UsageError(f"mel4 is made from uint8 [..., frames, bands], not {mels.dtype} {mels.shape}")
    *lead, frames, bands = mels.shape
    out = np.empty((*lead, mel4_bytes((frames, bands))), np.uint8)
    for index in np.ndindex(*lead):
        out[index] = _encode(mels[index].ravel(), out.shape[-1])
    return out


def _encode(values: Array, size: int) -> Array:
    groups = np.pad(values, (0, -len(values) % MEL_GROUP), "edge").reshape(-1, MEL_GROUP)
    lows, room = groups.min(1), size - _HEADER_BYTES * len(groups)
    above = (groups - lows[:, None]).astype(np.float32)
    most = np.exp2(np.arange(_MAX_WIDTH + 1, dtype=np.float32))[:, None] - 1
    steps = np.ceil(above.max(1) / (most + 0.5)).clip(1, 255)  # [widths, groups]
    # Rounding whole numbers to a step loses (step ** 2 - 1) / 12 of each on average, and nothing of the lowest.
    errors = (np.square(steps) - 1) / 12 * np.count_nonzero(above, axis=1)
    errors[0] = np.square(above).sum(1)
    # The bits go where they save most. A group's savings are made to fall, so that it gets its bits in order.
    savings = np.maximum.accumulate((errors[:-1] - errors[1:])[::-1])[::-1]
    given = np.argsort(-savings, axis=None, stable=True)[: room * 8 // MEL_GROUP]
    widths = np.bincount(given % len(groups), minlength=len(groups))
    steps = steps[widths, np.arange(len(groups))]
    codes = np.minimum(np.rint(above / steps[:, None]), most[widths]).astype(np.int64)
    stream = pack_bits(codes.ravel(), widths.repeat(MEL_GROUP), room)
    return np.concatenate([lows, steps.astype(np.uint8), widths.astype(np.uint8), stream])


def decode_mel4(x: Tensor, shape: tuple[int, int]) -> Tensor:
    """Decode mel4, to the same values in NumPy, JAX and torch.

    Args:
        x: what `media.encode_mel4` made: uint8 [..., mel4_bytes(shape)].
        shape: the spectrograms' (frames, bands), as they were encoded.

    Returns uint8 [..., frames, bands].

    Example:
        >>> stored = media.encode_mel4(np.full((188, 64), 7, np.uint8))
        >>> int(ops.decode_mel4(stored, (188, 64)).max())
        7
    """
    frames, bands = shape
    if x.shape[-1] != mel4_bytes(shape):
        raise UsageError(f"mel4 of {frames}x{bands} values has {mel4_bytes(shape)} bytes, not {x.shape[-1]}")
    return decode("mel4", x, (frames, bands), (frames, bands), "uint8")


def _portable(x: Tensor, shape: tuple[int, ...], dtype: str) -> Tensor:
    count = x.shape[1] * 2 // MEL_GROUP
    lows, steps, widths = (ops.astype(x[:, part * count : (part + 1) * count], "int32") for part in range(3))
    widths = ops.clip(widths, high=_MAX_WIDTH)
    starts = MEL_GROUP * (ops.astype(widths.cumsum(1), "int32") - widths)
    codes = on_jax.by_platform(_gathered, x[:, _HEADER_BYTES * count :], starts, widths, tpu=_selected)
    values = ops.astype(ops.clip(lows[..., None] + steps[..., None] * codes, high=255), dtype)
    return values.reshape(x.shape[0], -1)[:, : prod(shape)].reshape(x.shape[0], *shape)


def _gathered(stream: Tensor, starts: Tensor, widths: Tensor) -> Tensor:
    places = starts[..., None] + widths[..., None] * ops.arange(MEL_GROUP, like=stream)
    return gather_bits(words_of(stream), places, widths[..., None])


def _selected(stream: Tensor, starts: Tensor, widths: Tensor) -> Tensor:
    offsets = widths[:, None] * ops.arange(MEL_GROUP, like=stream)[:, None]
    codes = select_bits(stream, starts, offsets, widths[:, None], (MEL_GROUP - 1) * _MAX_WIDTH)
    # Or the compiler would do the selections in the layout of the result, at ten times the cost.
    return sys.modules["jax"].lax.optimization_barrier(codes).swapaxes(1, 2)


def _in_numpy(x: Array, shape: tuple[int, ...], out: Array) -> None:
    out[...] = _portable(x, shape, "uint8")


DECODERS["mel4"] = Decoder(_portable, _in_numpy, 50_000)
