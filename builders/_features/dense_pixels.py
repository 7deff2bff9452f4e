"""The encoder of dense pixels. docs/encodings.md specifies the bytes; how they are chosen may change."""

from collections.abc import Sequence
from functools import cache
from math import exp, log
from typing import NamedTuple

import numpy as np

from shardkit._encodings import dense_format as code
from shardkit._encodings.bits import pack_bits
from shardkit._errors import UsageError
from shardkit._format.encodings import DENSE_HEADER_BYTES, TILE, dense_bytes, tile_grid
from shardkit._format.fields import Array
from shardkit.builders._features.models import load_torch

PRICE = 0.3  # the squared error, in steps, that one bit is worth. The profiles were learnt at this price.
MAX_WIDTH, MAX_SCALE = 12, 35
_LEAST_STEP, _MOST_STEP = 0.7, 500.0  # with the least, 12 bits still reach the largest coefficient
_BITS_BY_PRICE = -0.14  # about how the logarithm of a picture's bits moves with that of the price
_NEGLIGIBLE = 0.5  # steps. Choosing profiles without smaller coefficients takes half the time.
_SMOOTH_FIRST = 0.25  # errors weigh more in smooth blocks, where a vision model's features notice them most
# A coefficient's size, in steps, is rounded down to one of these. Its error under each profile is then looked up.
SIZES = np.concatenate([np.arange(0, 4, 0.25), 4 * 2 ** np.arange(0, 11.2, 0.125)]).astype(np.float32)


class Transformed(NamedTuple):
    """A picture as its header's parts, and the coefficients [blocks, 64 or 256] and weights of luma and chroma."""

    shown: tuple[int, int]
    mean: Array
    axes: Array
    coefficients: tuple[Array, Array]
    weights: tuple[Array, Array]


class _Choice(NamedTuple):
    error: float
    step: float
    profiles: list[Array]
    better: float  # a factor on the step that may lower the error; 1 if the profiles were learnt from such cases


def encode_dense(frames: Array, ratio: float = 12) -> Array:
    """Encode pictures as dense pixels, which are lossy and `ratio` times smaller. `ops.decode_dense` undoes it.

    Black rows at the bottom and black columns at the right count as padding: they cost no bits, and stay exactly 0.

    Args:
        frames: uint8 RGB, [..., height, width, 3], of any size up to 8192 a side.
        ratio: from 4 to 24.

    Returns uint8 [..., dense_bytes((height, width), ratio)].

    Example:
        >>> media.encode_dense(np.zeros((4, 32, 48, 3), np.uint8), 12).shape
        (4, 384)
    """
    frames = np.asarray(frames)
    if frames.dtype != np.uint8 or frames.ndim < 3 or frames.shape[-1] != 3:
        raise UsageError(f"dense pixels are made from uint8 [..., height, width, 3], not {frames.dtype} {frames.shape}")
    *lead, height, width, _ = frames.shape
    out = np.zeros((*lead, dense_bytes((height, width), ratio)), np.uint8)
    for index in np.ndindex(*lead):
        if frames[index].any():  # an all-black picture is all padding, and is stored as zeros
            out[index] = _encode_picture(frames[index], out.shape[-1])
    return out


def _encode_picture(picture: Array, size: int) -> Array:
    found = transform(picture)
    room = size - DENSE_HEADER_BYTES - sum(map(len, found.coefficients))
    choice = _best_choice(found, 8 * room)
    codes, widths = [], []
    for x, book, profiles in zip(found.coefficients, code.books(), choice.profiles, strict=True):
        all_widths = book.widths[profiles].ravel()
        kept = np.flatnonzero(all_widths != 0)
        widths.append(all_widths[kept])
        spacing = book.scales[profiles].ravel()[kept].astype(np.float32) * np.float32(choice.step * code.SCALE_UNIT)
        half = 1 << (widths[-1] - 1)
        codes.append(np.clip(np.floor(x.ravel()[kept] / spacing).astype(np.int32), -half, half - 1) + half)
    numbers = np.array([*found.shown, round(choice.step / code.STEP_UNIT)], "<u2").view(np.uint8)
    stream = pack_bits(np.concatenate(codes), np.concatenate(widths), room)
    return np.concatenate([numbers, found.mean, found.axes.ravel().view(np.uint8), *choice.profiles, stream])


def transform(picture: Array) -> Transformed:
    """A picture's colour axes, DCT coefficients and block weights. The picture must not be all black."""
    rows, columns = tile_grid((picture.shape[0], picture.shape[1]))
    height = 1 + int(np.flatnonzero(picture.max((1, 2)))[-1])
    width = 1 + int(np.flatnonzero(picture.max(0))[-1]) // 3
    planes = np.moveaxis(picture[:height, :width], 2, 0).astype(np.float32, order="C")
    mean = np.rint(planes.mean((1, 2), keepdims=True))
    planes -= mean
    axes = _colour_axes(planes)
    # An edge against the padding would be costly, so the picture's last pixels are repeated there.
    if planes.shape[1:] != (rows * TILE, columns * TILE):
        planes = np.pad(planes, [(0, 0), (0, rows * TILE - height), (0, columns * TILE - width)], "edge")
    unmix = np.linalg.inv(axes.T * code.AXIS_UNIT).astype(np.float32)
    planes = (unmix @ planes.swapaxes(0, 1)).swapaxes(0, 1)
    luma = planes[0].reshape(rows, 2, 8, columns, 2, 8).transpose(0, 3, 1, 4, 2, 5).reshape(-1, 64)
    chroma = planes[1:].reshape(2, rows, TILE, columns, TILE).swapaxes(2, 3)
    flat, basis = _bases()
    luma, chroma = luma @ flat.T, ((basis @ chroma).reshape(-1, TILE) @ basis.T).reshape(-1, TILE * TILE)

    grid = np.outer(8 * np.arange(2 * rows) < height, 8 * np.arange(2 * columns) < width)
    is_shown = grid.reshape(rows, 2, columns, 2).swapaxes(1, 2).ravel()
    logs = -_SMOOTH_FIRST * np.log(np.square(luma[:, 1:]).mean(1) + 4)
    weights = np.exp(logs - logs[is_shown].mean()) * is_shown
    chroma_weights = np.tile(weights.reshape(-1, 4).mean(1), 2)
    luma[weights == 0], chroma[chroma_weights == 0] = 0, 0
    return Transformed((height, width), mean.ravel().astype(np.uint8), axes, (luma, chroma), (weights, chroma_weights))


@cache
def _bases() -> tuple[Array, Array]:
    return code.flat_dct(8), code.dct(TILE)


def _colour_axes(planes: Array) -> Array:
    """The principal axes of the picture's changes of colour, as int8 [3, RGB]. The first, "luma", varies most."""
    across, down = planes[:, ::7, 2:] - planes[:, ::7, :-2], planes[:, 2::7] - planes[:, :-2:7]
    changes = np.concatenate([across.reshape(3, -1), down.reshape(3, -1)], 1).astype(np.float64)
    usual = code.dct(3)  # fallback axes, for a picture whose colours hardly vary
    axes = np.linalg.eigh(changes @ changes.T + usual.T @ np.diag([3, 2, 1]) @ usual)[1].T[::-1]
    axes *= np.where(axes @ [1, 0.3, 0.1] < 0, -1, 1)[:, None]  # a library may give either sign
    return np.asarray(np.rint(axes / code.AXIS_UNIT), np.int8, order="C")


def guess_step(coefficients: Sequence[Array], bits: float) -> float:
    """About the step at which the picture takes that many bits, by a fitted formula on a sample of it."""
    every = 13
    squares = np.concatenate([x.ravel()[::every] for x in coefficients]) ** 2
    low, high = _LEAST_STEP, _MOST_STEP
    for _ in range(9):
        step = (low * high) ** 0.5
        needed = every * 0.62 * np.log2(1 + squares * np.float32(5 / step**2)).sum()
        low, high = (step, high) if needed > bits else (low, step)
    return high


def _best_choice(found: Transformed, bits: int) -> _Choice:
    first = best = _choose(found, guess_step(found.coefficients, bits), bits)
    for factor in (first.better, 1 / first.better):  # the other way only if the likely one is no better
        while best.better != 1 and _LEAST_STEP <= best.step * factor <= _MOST_STEP:
            other = _choose(found, best.step * factor, bits)
            if other.error >= best.error:
                break
            best = other
        if best is not first:
            break
    return best


def _choose(found: Transformed, step: float, bits: int) -> _Choice:
    """Each block's profile, for the least weighted error within that many bits."""
    step = round(step / code.STEP_UNIT) * code.STEP_UNIT
    tables = _error_tables()
    errors = [table.errors(x, step, _NEGLIGIBLE) for table, x in zip(tables, found.coefficients, strict=True)]
    for own, weights in zip(errors, found.weights, strict=True):
        own *= weights[:, None]
    chosen, price = _fit(errors, [table.lengths for table in tables], bits)
    error = sum(float(own[np.arange(len(own)), best].sum()) for own, best in zip(errors, chosen, strict=True))
    # A high price per bit, or coefficients beyond the profiles' range, call for a larger step; a low price, a smaller.
    better = 1.4 if price > 2.5 * PRICE or error > 1.5 * PRICE * bits else 1 / 1.4 if price < PRICE / 2.5 else 1
    return _Choice(error * step**2, step, [own.astype(np.uint8) for own in chosen], better)


def _fit(errors: Sequence[Array], lengths: Sequence[Array], bits: int) -> tuple[list[Array], float]:
    """The profiles with the least error + price x length, and the price: about the lowest at which they fit."""
    chosen = [np.zeros(len(own), np.intp) for own in errors]  # profile 0 has no bits, so it always fits
    low, high, price, slope, last = PRICE / 256, PRICE * 2**24, PRICE, _BITS_BY_PRICE, None
    for _ in range(24):
        tried = [(own + np.float32(price) * length).argmin(1) for own, length in zip(errors, lengths, strict=True)]
        used = sum(float(length[own].sum(dtype=np.float64)) for own, length in zip(tried, lengths, strict=True))
        if used <= bits:
            chosen, high = tried, price
        else:
            low = price
        if 0.99 * bits <= used <= bits or high < 1.004 * low:
            break
        # The secant method on both logarithms, kept between the last tries.
        excess = log(max(used, 1) / (0.995 * bits))
        if last:
            slope = min((excess - last[1]) / log(price / last[0]), -0.01)
        last, price = (price, excess), price * exp(min(-excess / slope, 5))
        if not low < price < high:
            price = (low * high) ** 0.5
    return chosen, high


def size_numbers(x: Array) -> Array:
    """For each coefficient, in steps, its place among SIZES."""
    sizes = np.abs(x)
    above = 16 + 8 * np.log2(np.maximum(sizes * np.float32(0.25), np.float32(1)))
    return np.asarray(np.minimum(np.minimum(4 * sizes, above), len(SIZES) - 1), np.int32)


@cache
def expected_errors() -> Array:
    """The mean squared error of a coefficient, in steps, as float32 [sizes, widths, scales]."""
    ends = np.append(SIZES[1:], SIZES[-1])
    x = (SIZES[:, None] + (ends - SIZES)[:, None] * (np.arange(16) + 0.5) / 16)[:, None, None]
    half = (2.0 ** np.arange(MAX_WIDTH + 1) / 2)[:, None, None]
    spacing = np.maximum(np.arange(MAX_SCALE + 1), 1)[:, None] * code.SCALE_UNIT
    errors = np.square(x - (np.minimum(np.floor(x / spacing), half - 1) + 0.5) * spacing).mean(3)
    is_even = (x[..., 0] >= 4) & (x[..., -1] < (half * spacing)[..., 0])  # too wide a range for sixteen samples
    return np.asarray(np.where(is_even, spacing[:, 0] ** 2 / 12, errors), np.float32)


class ErrorTable:
    """Gives the squared error that each block would have under each profile of a book."""

    def __init__(self, book: code.Book) -> None:
        self.lengths = book.widths.sum(1).astype(np.float32)
        table = expected_errors()[:, book.widths.T, book.scales.T].swapaxes(0, 1)  # [coefficients, sizes, profiles]
        self._of_zeros = table[:, 0].sum(0)
        self._changes = np.ascontiguousarray(table - table[:, :1]).reshape(-1, len(self.lengths))

    def errors(self, x: Array, step: float = 1, negligible: float = SIZES[1]) -> Array:
        """[blocks, profiles], from the coefficients. Most are under `negligible` steps, and count as 0, at no cost."""
        torch, count, sizes = load_torch(), x.shape[1], np.abs(x).ravel()
        places = np.flatnonzero(sizes >= np.float32(negligible * step))
        rows = size_numbers(sizes[places] * np.float32(1 / step)) + (places & count - 1).astype(np.int32) * len(SIZES)
        firsts = places.searchsorted(np.arange(len(x)) * count).astype(np.int32)
        sums = torch.nn.functional.embedding_bag(*map(torch.from_numpy, (rows, self._changes, firsts)), mode="sum")
        errors: Array = sums.numpy()
        errors += self._of_zeros
        return errors


@cache
def _error_tables() -> list[ErrorTable]:
    return [ErrorTable(book) for book in code.books()]
