"""What the encoder and the decoder of dense pixels share: the header, the transforms and the profiles."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardkit._format.encodings import DENSE_HEADER_BYTES, TILE, TILE_BLOCKS
from shardkit._format.fields import Array
from shardkit._ops import arrays as ops
from shardkit._ops.frameworks import Tensor

STEP_UNIT, AXIS_UNIT, SCALE_UNIT = 1 / 128, 1 / 127, 1 / 8
PROFILES = 256
_PROFILES_FILE = Path(__file__).with_name("dense_profiles.txt")


class Book(NamedTuple):
    """The profiles for one kind of block, as int32 [profiles, coefficients].

    A profile gives each coefficient a `width` in bits, and a `scale`: the distance between its values, in eighths of
    the picture's step.
    """

    widths: Array
    scales: Array


class Parts(NamedTuple):
    """The bytes of B pictures, taken apart.

    shown: int32 [B, 2], the height and width before the padding.
    mean: float32 [B, RGB], from 0 to 1.
    axes: float32 [B, planes, RGB]: what a plane's value of 1 adds to the mean, where a coefficient is
        (2 code + 1 - 2 ** width) x scale.
    profiles: int32 [B, blocks], for each book.
    stream: uint8 [B, bytes].
    """

    shown: Tensor
    mean: Tensor
    axes: Tensor
    profiles: tuple[Tensor, Tensor]
    stream: Tensor


def parts_of(x: Tensor, tiles: int) -> Parts:
    end = DENSE_HEADER_BYTES + TILE_BLOCKS * tiles
    header, profiles = ops.astype(x[:, :DENSE_HEADER_BYTES], "int32"), ops.astype(x[:, DENSE_HEADER_BYTES:end], "int32")
    numbers = header[:, 0:6:2] | header[:, 1:6:2] << 8
    step = ops.astype(numbers[:, 2:], "float32") * (STEP_UNIT * SCALE_UNIT / 2 * AXIS_UNIT / 255)
    axes = (ops.astype((header[:, 9:] ^ 128) - 128, "float32") * step).reshape(-1, 3, 3)
    mean = ops.astype(header[:, 6:9], "float32") * (1 / 255)
    return Parts(numbers[:, :2], mean, axes, (profiles[:, : 4 * tiles], profiles[:, 4 * tiles :]), x[:, end:])


@cache
def books() -> tuple[Book, Book]:
    """For 8x8 blocks of luma, and 16x16 blocks of chroma."""
    lines = [line for line in _PROFILES_FILE.read_bytes().splitlines() if not line.startswith(b"#")]
    return _parsed(lines[:PROFILES]), _parsed(lines[PROFILES:])


def _parsed(lines: list[bytes]) -> Book:
    characters = np.frombuffer(b"".join(lines), np.uint8).reshape(PROFILES, -1).astype(np.int32)
    digits = characters - np.where(characters < ord("a"), ord("0"), ord("a") - 10).astype(np.int32)
    middle = digits.shape[1] // 2  # the space between the two
    return Book(digits[:, :middle], digits[:, middle + 1 :])


def dct(size: int) -> Array:
    """The orthonormal DCT-II, as float32 [frequencies, places]."""
    basis = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True), np.float32)


def flat_dct(size: int) -> Array:
    """The same for a square block whose rows lie end to end."""
    return np.kron(dct(size), dct(size))


def tile_bases() -> Array:
    """[planes, frequencies, places] along either side of a tile."""
    return np.stack([np.kron(np.eye(2, dtype=np.float32), dct(8)), dct(TILE), dct(TILE)])
