"""From wide colours and high dynamic range to what an ordinary screen shows: BT.709 in 8 bits."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# These numbers are those of ITU-T H.273, which FFmpeg uses too.
_PQ = 16  # a transfer curve. HLG, the other HDR one, is made to be shown as it is.
_BT709, _BT2020, _P3_D65 = 1, 9, 12  # primaries
MATRIX_NAMES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 11: "SMPTE 2085", 14: "ICtCp"}

_TO_BT709 = {
    _BT709: np.eye(3),
    _BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]),
    _P3_D65: np.array([[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0982]]),
}
_WHITE_NITS, _PEAK_NITS = 203, 1000  # ITU-R BT.2408
_SCREEN_GAMMA = 2.4  # ITU-R BT.1886
_ROWS_AT_ONCE = 64


def needs_conversion(transfer: int, primaries: int) -> bool:
    return transfer == _PQ or primaries in (_BT2020, _P3_D65)


def to_bt709(codes: NDArray[Any], transfer: int, primaries: int) -> NDArray[np.uint8]:
    """From 16-bit RGB. HDR10 is tone-mapped by Reinhard's curve. FFmpeg's own way takes seconds a file to set up."""
    is_pq = transfer == _PQ
    lights: NDArray[Any] = _pq_light() if is_pq else _screen_light()
    matrix = _TO_BT709.get(primaries, _TO_BT709[_BT2020]).astype(lights.dtype)
    out = np.empty(codes.shape, np.uint8)
    for top in range(0, len(codes), _ROWS_AT_ONCE):
        light = np.maximum(np.einsum("yxc,dc->yxd", lights[codes[top : top + _ROWS_AT_ONCE]], matrix), 0)
        if is_pq:
            light = light * (1 + light * (_WHITE_NITS / _PEAK_NITS) ** 2) / (1 + light)
        out[top : top + _ROWS_AT_ONCE] = np.rint(255 * np.minimum(light, 1) ** (1 / (2.2 if is_pq else _SCREEN_GAMMA)))
    return out


@cache
def _screen_light() -> NDArray[np.float32]:
    """The light of each 16-bit code. FFmpeg widens a level by shifting it, so its white is 255 * 256."""
    return ((np.arange(2**16) / (255 * 256)) ** _SCREEN_GAMMA).astype(np.float32)


@cache
def _pq_light() -> NDArray[np.float64]:
    """SMPTE ST 2084: the light of each 16-bit code, with 1 for paper white."""
    power = np.linspace(0, 1, 2**16) ** (32 / 2523)
    light: NDArray[np.float64] = (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)
    return light * 10_000 / _WHITE_NITS
