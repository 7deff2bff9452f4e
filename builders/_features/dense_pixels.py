"""The encoder of dense pixels. docs/format.md specifies the bytes; how they are chosen may change."""

from collections.abc import Sequence
from functools import cache
from math import exp, log, prod
from typing import Any, NamedTuple

import numpy as np

from shardkit._encodings import dense_format as code
from shardkit._errors import UsageError
from shardkit._format.array_file import aligned_bytes
from shardkit._format.encodings import DENSE_HEADER_BYTES, TILE, dense_bytes, tile_grid
from shardkit._format.fields import Array
from shardkit.builders._features.dense_loops import call

STEP = 5.0  # of a picture at constant quality. benchmarks/accuracy.py shows whether pretrained models notice.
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
            found = transform(_without_padding(frames[index]), (height, width))
            stored = _within(found, out.shape[-1])
            out[index][: len(stored)] = stored
    return out


def at_constant_quality(picture: Array, max_bytes: int, step: float = STEP) -> Array:
    """uint8 [height, width, 3] in as many bytes as the step needs or, if those are too many, in `max_bytes`."""
    step = round(step / code.STEP_UNIT) * code.STEP_UNIT
    found = transform(picture, (picture.shape[0], picture.shape[1]))
    each = zip(_choosers(), found.coefficients, found.weights, strict=True)
    profiles = [chooser.choose(x, weights, step) for chooser, x, weights in each]
    if _bits(profiles) > _room(found, max_bytes):
        return _within(found, max_bytes)
    return _packed(found, step, profiles)


def _within(found: Transformed, size: int) -> Array:
    choice = _best_choice(found, _room(found, size))
    return _packed(found, choice.step, choice.profiles)


def _without_padding(picture: Array) -> Array:
    height = len(picture) if picture[-1].any() else 1 + int(np.flatnonzero(picture.max((1, 2)))[-1])
    return picture[:height, : 1 + int(np.flatnonzero(picture.max(0))[-1]) // 3]


def _room(found: Transformed, size: int) -> int:
    """The bits that so many bytes leave for the stream."""
    return 8 * (size - DENSE_HEADER_BYTES - sum(map(len, found.coefficients)))


def _bits(profiles: Sequence[Array]) -> int:
    return sum(chooser.bits(own) for chooser, own in zip(_choosers(), profiles, strict=True))


def _packed(found: Transformed, step: float, profiles: Sequence[Array]) -> Array:
    (luma, chroma), size = _choosers(), -(-_bits(profiles) // 8)
    stream = np.zeros(size + 8, np.uint8)
    luma.pack(found.coefficients[0], profiles[0], step, stream, 0)
    chroma.pack(found.coefficients[1], profiles[1], step, stream, luma.bits(profiles[0]))
    numbers = np.array([*found.shown, round(step / code.STEP_UNIT)], "<u2").view(np.uint8)
    return np.concatenate([numbers, found.mean, found.axes.ravel().view(np.uint8), *profiles, stream[:size]])


def transform(picture: Array, size: tuple[int, int]) -> Transformed:
    """A picture's colour axes, DCT coefficients and block weights. Its tiles cover `size`, which may be larger."""
    (rows, columns), (height, width, _), picture = tile_grid(size), picture.shape, np.ascontiguousarray(picture)
    call("colour_sums", picture, height, width, sums := np.empty((4, 3)))
    mean, axes = np.rint(sums[0], dtype=np.float32), _colour_axes(sums[1:])
    unmix = np.linalg.inv(axes.T * code.AXIS_UNIT).astype(np.float32, order="C")
    planes, strip = _aligned((3, rows * columns, TILE * TILE)), _aligned((3 * TILE, (columns + 1) * TILE))
    call("transform", picture, height, width, rows, columns, mean, unmix, _bases(), strip, planes)
    luma, chroma = planes[0].reshape(-1, 64), planes[1:].reshape(-1, TILE * TILE)

    grid = np.outer(8 * np.arange(2 * rows) < height, 8 * np.arange(2 * columns) < width)
    is_shown = grid.reshape(rows, 2, columns, 2).swapaxes(1, 2).ravel()
    logs = -_SMOOTH_FIRST * np.log(np.vecdot(luma[:, 1:], luma[:, 1:]) / 63 + 4)
    weights = np.exp(logs - logs[is_shown].mean()) * is_shown
    chroma_weights = np.tile(weights.reshape(-1, 4) @ np.full(4, 0.25, np.float32), 2)
    luma[weights == 0], chroma[chroma_weights == 0] = 0, 0
    return Transformed((height, width), mean.astype(np.uint8), axes, (luma, chroma), (weights, chroma_weights))


@cache
def _bases() -> Array:
    """As the loop `transform` takes them."""
    return np.concatenate([code.dct(side).T.ravel() for side in (TILE, 8)])


@cache
def _usual_products() -> Array:
    """These give the axes of a picture whose colours hardly vary."""
    return np.asarray(code.dct(3).T @ np.diag([3, 2, 1]) @ code.dct(3))


def _colour_axes(products: Array) -> Array:
    """The principal axes of the picture's changes of colour, as int8 [3, RGB]. The first, "luma", varies most."""
    axes = np.linalg.eigh(products + _usual_products())[1].T[::-1]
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
    choosers = _choosers()
    each = zip(choosers, found.coefficients, found.weights, strict=True)
    errors = [chooser.errors(x, weights, step, _NEGLIGIBLE) for chooser, x, weights in each]
    chosen, price = _fit(errors, bits)
    error = sum(chooser.total(own, best) for chooser, own, best in zip(choosers, errors, chosen, strict=True))
    # A high price per bit, or coefficients beyond the profiles' range, call for a larger step; a low price, a smaller.
    better = 1.4 if price > 2.5 * PRICE or error > 1.5 * PRICE * bits else 1 / 1.4 if price < PRICE / 2.5 else 1
    return _Choice(error * step**2, step, chosen, better)


def _fit(errors: Sequence[Array], bits: int) -> tuple[list[Array], float]:
    """The profiles with the least error + price x length, and the price: about the lowest at which they fit."""
    chosen = [np.zeros(len(own), np.uint8) for own in errors]  # profile 0 has no bits, so it always fits
    low, high, price, slope, last = PRICE / 256, PRICE * 2**24, PRICE, _BITS_BY_PRICE, None
    for _ in range(24):
        tried = [chooser.cheapest(own, price) for chooser, own in zip(_choosers(), errors, strict=True)]
        used = _bits(tried)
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


class ProfileChooser:
    """Chooses profiles from a book, and packs their codes. Errors are squared, and in steps.

    A block's error under each profile is that of a block `of_zeros`, plus the `changes` [sizes, coefficients, profiles]
    that each coefficient makes. There the profiles are sorted by length. `numbers` gives a coefficient's place among
    SIZES, from its quarters of a step.
    """

    def __init__(self, book: code.Book) -> None:
        self._lengths = book.widths.sum(1)
        order: Array = self._lengths.argsort(kind="stable").astype(np.uint8)
        self._order = order
        self._sorted_lengths, self._places = np.float32(self._lengths[order]), order.argsort()
        errors, kinds = expected_errors().reshape(len(SIZES), -1), (book.widths * (MAX_SCALE + 1) + book.scales)[order]
        spaced = np.pad(kinds.T, [(0, 0), (0, 16)])  # rows that are a power of two apart would crowd in the cache
        changes = (errors - errors[:1]).take(spaced, 1, _aligned((len(SIZES), *spaced.shape)), "clip")
        numbers = size_numbers(np.arange(4 * SIZES[-1] + 1) / 4).astype(np.uint8)
        likely_bits = 2 * np.log2(np.maximum(SIZES + 0.125, 0.5)) + 0.3  # fitted to photographs
        self._sizes = numbers, len(numbers) - 1, likely_bits
        self._errors, self._codes = (errors[0, kinds].sum(1), changes), _in_fours(book)

    def _given(self, x: Array, weights: Array, step: float, negligible: float) -> tuple[Any, ...]:
        return x, weights, *x.shape, step, negligible, *self._sizes, np.empty(x.shape[1], np.int64), *self._errors

    def errors(self, x: Array, weights: Array, step: float = 1, negligible: float = SIZES[1]) -> Array:
        """The weighted error of each block under each profile. Coefficients under `negligible` steps count as 0."""
        errors = _aligned((len(x), code.PROFILES))
        call("all_errors", *self._given(x, weights, step, negligible), errors)
        return errors

    def cheapest(self, errors: Array, price: float) -> Array:
        """Each block's profile at that price of a bit."""
        call("choose_among_all", errors, len(errors), self._sorted_lengths, price, chosen := np.empty(len(errors), "B"))
        return self._order.take(chosen)

    def choose(self, x: Array, weights: Array, step: float = STEP) -> Array:
        """Each block's profile at PRICE."""
        chosen = np.empty(len(x), np.uint8)
        call("choose", *self._given(x, weights, step, _NEGLIGIBLE), self._sorted_lengths, PRICE, chosen)
        return self._order.take(chosen)

    def total(self, errors: Array, profiles: Array) -> float:
        return float(errors[np.arange(len(errors)), self._places.take(profiles)].sum())

    def bits(self, profiles: Array) -> int:
        return int(self._lengths.take(profiles).sum())

    def pack(self, x: Array, profiles: Array, step: float, stream: Array, start: int) -> None:
        call("pack", x, profiles, *x.shape, step, *self._codes, stream, start)


def _in_fours(book: code.Book) -> tuple[Array, Array, Array]:
    """The constants of the loop `pack`. Coefficients without bits fill a profile's last four."""
    places, fours = np.argsort(book.widths == 0, 1, kind="stable"), -(-np.count_nonzero(book.widths, 1) // 4)
    kept = np.arange(places.shape[1]) < 4 * fours[:, None]
    widths, scales = (np.take_along_axis(each, places, 1)[kept] for each in book)
    ends = widths.reshape(-1, 4).cumsum(1).ravel()
    ranges = 1 / (np.maximum(scales, 1) * code.SCALE_UNIT), 2.0**widths / 2, 2**widths - 1
    return np.append(0, fours.cumsum()), np.stack([places[kept], ends], 1).astype("B"), np.stack(ranges, 1).astype("f")


def _aligned(shape: tuple[int, ...]) -> Array:
    return aligned_bytes(4 * prod(shape)).view(np.float32).reshape(shape)


@cache
def _choosers() -> list[ProfileChooser]:
    return [ProfileChooser(book) for book in code.books()]
