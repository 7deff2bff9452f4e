"""wave8: sound in 8 bits a sample, as overlapping cosine transforms. docs/format.md gives the bytes.

Each narrow band has its own step, so the error follows the spectrum. That of a code for single samples, such as mu-law,
is white, and drowns the weak high bands that models listen to.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from shardkit._errors import UsageError
from shardkit._format.encodings import WAVE_BLOCK as BLOCK
from shardkit._format.fields import Array
from shardkit._ops import arrays
from shardkit._ops.constants import constant, matmul
from shardkit._ops.frameworks import Tensor

_BAND = 8  # coefficients that share a step. Each byte holds a code, and one of the 8 bits of that step's level
_MOST = 63
_UNIT_LEVEL = 248  # that of a step of 1. Eight levels double it


def _basis() -> Array:
    """The MDCT's with a Kaiser-Bessel-derived window: [coefficients, the samples of two blocks]."""
    kaiser = np.kaiser(BLOCK + 1, 3 * np.pi).cumsum()
    rising = np.sqrt(kaiser[:-1] / kaiser[-1])
    phases = np.outer(np.arange(BLOCK) + 0.5, np.arange(2 * BLOCK) + 0.5 + BLOCK / 2) * np.pi / BLOCK
    return np.asarray(np.sqrt(2 / BLOCK) * np.cos(phases) * np.concatenate([rising, rising[::-1]]), np.float32)


def encode_wave8(samples: ArrayLike) -> Array:
    """A mono sound in 8 bits a sample, with an error about 40 dB below the sound in every band.

    Returns uint8 [blocks, 64]: a block for each 64 samples, and one more. Any run of blocks can be decoded alone.

    Args:
        samples: floats, from -1 to 1 at full scale.

    Example:
        >>> media.encode_wave8(np.zeros(16000, np.float32)).shape
        (251, 64)
    """
    sound = np.asarray(samples)
    if sound.ndim != 1 or sound.dtype.kind != "f":
        raise UsageError(f"encode_wave8 takes a mono sound of floats, not {sound.dtype} {list(sound.shape)}")
    padded = np.zeros((-(-len(sound) // BLOCK) + 2) * BLOCK, np.float32)
    padded[BLOCK : BLOCK + len(sound)] = sound
    frames = np.ascontiguousarray(sliding_window_view(padded, 2 * BLOCK)[::BLOCK])
    bands = (constant(_basis, like=frames) @ frames.T).reshape(-1, _BAND, len(frames))  # time last, for quick loops
    peaks = np.maximum(np.abs(bands).max(1, keepdims=True), 1e-20)
    levels = (np.ceil(8 * np.log2(peaks / _MOST)) + _UNIT_LEVEL).clip(0, 255)
    bands *= np.exp2((_UNIT_LEVEL - levels) / 8)
    codes = np.rint(bands, out=bands).clip(-_MOST, _MOST, out=bands).astype(np.int8).view(np.uint8)
    bits = levels.astype(np.uint8) >> np.arange(_BAND, dtype=np.uint8)[:, None] & 1
    return np.ascontiguousarray((codes + codes + bits).reshape(BLOCK, -1).T)


def decode_wave8(blocks: Tensor) -> Tensor:
    """The samples of what `media.encode_wave8` stored. Blocks of zeros, as in a batch's padding, are silence.

    Args:
        blocks: uint8 [batch, n, 64].

    Returns float32 [batch, (n - 1) x 64]. Sample 0 of a run that starts at block k is sample k x 64 of the sound.

    Example:
        >>> ops.decode_wave8(media.encode_wave8(np.full(128, 0.5))[None])[0, 60:63].round(1).tolist()
        [0.5, 0.5, 0.5]
    """
    if blocks.ndim != 3 or blocks.shape[2] != BLOCK:
        raise UsageError(f"decode_wave8 takes uint8 [batch, blocks, {BLOCK}], not the shape {list(blocks.shape)}")
    size, count = blocks.shape[:2]
    data = arrays.astype(blocks, "int32").reshape(size, count, BLOCK // _BAND, _BAND)
    levels = arrays.astype(((data & 1) << arrays.arange(_BAND, like=data)).sum(3), "float32")
    codes = arrays.astype((data >> 1 ^ 64) - 64, "float32")
    coefficients = (codes * 2.0 ** ((levels[..., None] - _UNIT_LEVEL) / 8)).reshape(size, count, BLOCK)
    frames = matmul(coefficients, constant(_basis, like=data))
    return (frames[:, :-1, BLOCK:] + frames[:, 1:, :BLOCK]).reshape(size, (count - 1) * BLOCK)
