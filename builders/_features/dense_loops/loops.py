"""The loops, for Numba to compile. An array is a pointer to its first value, so nothing here tests a bound."""

from typing import Any

import numpy as np

from shardkit.builders._features.dense_loops.vectors import (
    Function,
    add,
    beyond,
    load8,
    load16,
    load64,
    lowest,
    numba,
    prefetch,
    store,
    times,
    trailing_zeros,
)

Pointer = Any
OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_RUN, _PROFILES, _SPACED = 64, 256, 272  # the last is a row of `changes`
_helper: Function = numba.njit(forceinline=True, **OPTIONS)


def colour_sums(picture: Pointer, height: int, width: int, out: Pointer) -> None:
    """Of a sample of pixels: their mean colour, and the 3x3 sums of products of its changes across and down."""
    count = red = green = blue = rr = rg = rb = gg = gb = bb = 0
    for y in range(0, height, 7):
        down = 3 * width * min(2, height - 1 - y)
        for x in range(0, width, 3):
            at, right = 3 * (y * width + x), 3 * min(2, width - 1 - x)
            r, g, b = numba.int64(picture[at]), numba.int64(picture[at + 1]), numba.int64(picture[at + 2])
            count, red, green, blue = count + 1, red + r, green + g, blue + b
            for other in (at + right, at + down):
                dr, dg, db = picture[other] - r, picture[other + 1] - g, picture[other + 2] - b
                rr, rg, rb, gg, gb, bb = (
                    rr + dr * dr,
                    rg + dr * dg,
                    rb + dr * db,
                    gg + dg * dg,
                    gb + dg * db,
                    bb + db * db,
                )
    out[0], out[1], out[2] = red / count, green / count, blue / count
    out[3], out[4], out[5], out[6], out[7], out[8], out[9], out[10], out[11] = rr, rg, rb, rg, gg, gb, rb, gb, bb


def transform(
    picture: Pointer, height: int, width: int, rows: int, columns: int, mean: Pointer, unmix: Pointer, bases: Pointer,
    strip: Pointer, out: Pointer,
) -> None:  # fmt: skip
    """Fill `out` [plane, tile, 256] with coefficients. A tile's four blocks of luma follow one another.

    bases: the DCT of 16 and then that of 8, each as [places, frequencies]. strip: room for [48, 16 columns + 16].
    """
    stride = 16 * columns + 16  # rows that are a power of two apart would share their places in the cache
    for row in range(rows):
        for y in range(16):  # an edge against the padding would be costly, so the last pixels are repeated there
            _unmix(picture, 3 * width * min(16 * row + y, height - 1), width, mean, unmix, strip, y * stride, stride)
        for column in range(columns):
            tile = 256 * (row * columns + column)
            for block in range(4):
                corner = 8 * (block // 2 * stride + 2 * column + block % 2)
                _dct8(strip, corner, stride, bases, 256, out, tile + 64 * block)
            for plane in (1, 2):
                corner = 16 * (plane * stride + column)
                _dct16(strip, corner, stride, bases, 0, out, tile + 256 * plane * rows * columns)


@_helper
def _unmix(
    picture: Pointer, start: int, width: int, mean: Pointer, unmix: Pointer, strip: Pointer, at: int, stride: int
) -> None:
    """One row of pixels as a row of each plane."""
    a, b, c, d, e, f, g, h, i = unmix[0], unmix[1], unmix[2], unmix[3], unmix[4], unmix[5], unmix[6], unmix[7], unmix[8]
    mean_r, mean_g, mean_b, second, third = mean[0], mean[1], mean[2], at + 16 * stride, at + 32 * stride
    for x in range(width):
        pixel = start + 3 * x
        red, green, blue = picture[pixel] - mean_r, picture[pixel + 1] - mean_g, picture[pixel + 2] - mean_b
        strip[at + x] = a * red + b * green + c * blue
        strip[second + x] = d * red + e * green + f * blue
        strip[third + x] = g * red + h * green + i * blue
    for first in (at, second, third):
        last = strip[first + width - 1]
        for x in range(width, stride - 16):
            strip[first + x] = last


def _dct(side: int, load: Function) -> Any:
    @_helper
    def product(
        left: Pointer,
        start: int,
        down: int,
        across: int,
        right: Pointer,
        first: int,
        stride: int,
        out: Pointer,
        at: int,
    ) -> None:
        """Four rows at a time, which fill the registers. `out` may be `left`."""
        for row in range(0, side, 4):
            own, run = start + row * down, load(right, first)
            a, b = times(run, left[own]), times(run, left[own + down])
            c, d = times(run, left[own + 2 * down]), times(run, left[own + 3 * down])
            for k in range(1, side):
                own, run = start + row * down + k * across, load(right, first + k * stride)
                a, b = add(a, times(run, left[own])), add(b, times(run, left[own + down]))
                c, d = add(c, times(run, left[own + 2 * down])), add(d, times(run, left[own + 3 * down]))
            store(out, at + row * side, a)
            store(out, at + (row + 1) * side, b)
            store(out, at + (row + 2) * side, c)
            store(out, at + (row + 3) * side, d)

    def dct(strip: Pointer, corner: int, stride: int, bases: Pointer, basis: int, out: Pointer, at: int) -> None:
        product(bases, basis, 1, side, strip, corner, stride, out, at)
        product(out, at, side, 1, bases, basis, side, out, at)

    return _helper(dct)


_dct8, _dct16 = _dct(8, load8), _dct(16, load16)


@_helper
def _find(
    x: Pointer, start: int, count: int, step: Any, least: Any, tables: Any, first: int, starts: Pointer
) -> tuple[int, Any]:
    """Note where `changes` has each of a block's coefficients of `least` steps or more. Returns how many there are,
    and about how many bits they are worth. The run of profiles from `first` is likely to be wanted next."""
    numbers, last, likely_bits, changes = tables
    found, likely, quarters = 0, np.float32(0), np.float32(4) / step
    for run in range(0, count, _RUN):
        marks = beyond(load64(x, start + run), least * step)
        while marks:
            k = run + trailing_zeros(marks)
            marks &= marks - np.uint64(1)
            size = numbers[min(numba.int64(abs(x[start + k]) * quarters), last)]
            starts[found] = (size * count + k) * _SPACED
            for line in range(0, _RUN, 16):
                prefetch(changes, starts[found] + first + line)
            found, likely = found + 1, likely + likely_bits[size]
    return found, likely


@_helper
def _with_changes(errors: Any, changes: Pointer, first: int, starts: Pointer, found: int) -> Any:
    for n in range(found):
        errors = add(errors, load64(changes, first + starts[n]))
    return errors


def all_errors(
    x: Pointer, weights: Pointer, blocks: int, count: int, step: float, least: float, numbers: Pointer, last: int,
    likely_bits: Pointer, starts: Pointer, of_zeros: Pointer, changes: Pointer, out: Pointer,
) -> None:  # fmt: skip
    """Fill [blocks, profiles] with the weighted errors. `ProfileChooser` explains the arrays."""
    for block in range(blocks):
        found, _ = _find(x, block * count, count, step, least, (numbers, last, likely_bits, changes), 0, starts)
        for first in range(0, _PROFILES, _RUN):
            errors = _with_changes(load64(of_zeros, first), changes, first, starts, found)
            store(out, block * _PROFILES + first, times(errors, weights[block]))


def choose_among_all(errors: Pointer, blocks: int, lengths: Pointer, price: float, chosen: Pointer) -> None:
    """Give each block the profile with the least error + price x length."""
    for block in range(blocks):
        best = 2**31
        for first in range(0, _PROFILES, _RUN):
            costs = add(load64(errors, block * _PROFILES + first), times(load64(lengths, first), price))
            best = min(best, lowest(costs, first))
        chosen[block] = best & 255


def choose(
    x: Pointer, weights: Pointer, blocks: int, count: int, step: float, least: float, numbers: Pointer, last: int,
    likely_bits: Pointer, starts: Pointer, of_zeros: Pointer, changes: Pointer, lengths: Pointer, price: float,
    chosen: Pointer,
) -> None:  # fmt: skip
    """Nearly the same as the two above, for one price, in half the time.

    A block tries the 64 profiles around its likely bits, and the others only if none of those does well.
    """
    tables, near = (numbers, last, likely_bits, changes), 0
    for block in range(blocks):
        best = 0
        if weights[block] > 0:
            found, likely = _find(x, block * count, count, step, least, tables, near, starts)
            own_price, best, middle = np.float32(price / weights[block]), 2**31, 0
            logarithm = own_price.view(np.int32) / 2**23 - 127  # to the base 2, nearly
            likely = max(likely - 0.5 * found * logarithm, 0)
            enough = np.float32(of_zeros[0] + own_price * (1.5 * likely + 3 * found + 8)).view(np.int32)
            for shift in (7, 6, 5, 4):  # to the nearest 16, which fill a line of the processor's cache
                middle += (lengths[middle + (1 << shift) - 8] < likely) << shift
            near = min(max(middle - _RUN // 2, 0), _PROFILES - _RUN)
            for first in (near, 0, _RUN, 2 * _RUN, 3 * _RUN):
                costs = add(load64(of_zeros, first), times(load64(lengths, first), own_price))
                best = min(best, lowest(_with_changes(costs, changes, first, starts, found), first))
                if best <= enough:
                    break
        chosen[block] = best & 255


def pack(
    x: Pointer, profiles: Pointer, blocks: int, count: int, step: float, firsts: Pointer, places: Pointer,
    ranges: Pointer, stream: Pointer, start: int,
) -> None:  # fmt: skip
    """Add the blocks' codes to a stream that has `start` bits. It needs 8 bytes to spare.

    The coefficients that have bits come in fours, profile after profile; `firsts` says where each profile begins.
    places: for each, its place in the block and where its bits end among the four. ranges: its codes to a step, half
    their number, and the highest.
    """
    by_step, at, filled = np.float32(1) / step, start >> 3, start & 7
    held = numba.int64(stream[at])
    for block in range(blocks):
        own = block * count
        for four in range(firsts[profiles[block]], firsts[profiles[block] + 1]):
            codes = shift = 0
            for k in range(4):
                n = 4 * four + k
                level = x[own + places[2 * n]] * by_step * ranges[3 * n] + ranges[3 * n + 1]
                codes |= numba.int64(min(max(level, np.float32(0)), ranges[3 * n + 2])) << shift
                shift = places[2 * n + 1]
            held, filled = held | codes << filled, filled + shift
            for n in range(8):
                stream[at + n] = held >> 8 * n
            at, held, filled = at + (filled >> 3), held >> (filled & 56), filled & 7
