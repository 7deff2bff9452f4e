"""The inner loops of the encoder of dense pixels. Importing this loads Numba and their code, so do it only to encode.

Numba compiles again only when a function's own file changes. So all that these loops use is here, or is an argument.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shardkit._errors import require
from shardkit._format.fields import Array

numba, ir = require("numba", "build"), require("llvmlite.ir", "build")
_cgutils, _extending = require("numba.core.cgutils", "build"), require("numba.extending", "build")
_trailing_zeros = require("numba.cpython.unsafe.numbers", "build").trailing_zeros

Function = Callable[..., Any]
_RUN, _PROFILES = 64, 256
u1, u4, i4, f4, f8, intp = numba.uint8, numba.uint32, numba.int32, numba.float32, numba.float64, numba.intp
_PICTURE = numba.types.Array(u1, 3, "C", readonly=True)
_at = np.uint64  # an index without a sign needs no test for counting from the end


class Tables(NamedTuple):
    """A book, as the loops that choose need it. Its profiles are sorted by length."""

    lengths: Array
    of_zeros: Array  # each profile's error on a block of zeros
    changes: Array  # [coefficients, sizes, profiles]: what one coefficient adds to that
    size_numbers: Array  # for a coefficient in quarters of a step, its place among the sizes
    likely_bits: Array  # for each size


_BOOK = numba.types.NamedTuple([f4[::1], f4[::1], f4[:, :, ::1], u1[::1], f4[::1]], Tables)


def _compiled(*types: Any) -> Callable[[Function], Function]:
    """Compile for these types of arguments, at once, and keep the code on disk where that can be done."""

    def compile_(function: Function) -> Any:
        options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
        try:
            return numba.njit(types, cache=True, **options)(function)
        except Exception:  # no folder can be written, the disk is full, or what was kept is damaged
            return numba.njit(types, **options)(function)

    return compile_


_inlined: Callable[[Function], Function] = numba.njit(inline="always")


class _Vectors:
    """Writes LLVM's vector code for float32, for the three operations that Numba leaves 2 to 4 times slower.

    They take contiguous arrays as flat ones, and test no bounds. LLVM fits the vectors to any processor.
    """

    def __init__(self, context: Any, builder: Any, lanes: int) -> None:
        self._context, self._builder, self._type = context, builder, ir.VectorType(ir.FloatType(), lanes)

    def place(self, kind: Any, array: Any, start: Any) -> Any:
        data = self._context.make_array(kind)(self._context, self._builder, array).data
        return self._builder.gep(data, [ir.IntType(64)(start) if isinstance(start, int) else start])

    def load(self, *place: Any) -> Any:
        return self._builder.load(self._builder.bitcast(self.place(*place), self._type.as_pointer()), align=4)

    def store(self, vector: Any, *place: Any) -> None:
        self._builder.store(vector, self._builder.bitcast(self.place(*place), self._type.as_pointer()), align=4)

    def repeated(self, number: Any) -> Any:
        first = self._builder.insert_element(self._type(None), number, ir.IntType(32)(0))
        return self._builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), self._type.count)(None))


def _product_code(_: Any, out: Any, left: Any, right: Any, start: Any, stride: Any) -> Any:
    """out = left @ right, all 16x16. The rows of `right` begin at `start`, and are `stride` apart."""

    def code(context: Any, builder: Any, _: Any, given: Any) -> None:
        vectors, fused = _Vectors(context, builder, 16), ["contract"]
        for first in range(0, 16, 4):  # four sums fill the registers
            sums: dict[int, Any] = {}
            for k in range(16):
                row = vectors.load(right, given[2], builder.add(given[3], builder.mul(given[4], given[4].type(k))))
                for n in range(first, first + 4):
                    factor = vectors.repeated(builder.load(vectors.place(left, given[1], 16 * n + k)))
                    term = builder.fmul(factor, row, flags=fused)
                    sums[n] = builder.fadd(sums[n], term, flags=fused) if k else term
            for n, total in sums.items():
                vectors.store(total, out, given[0], 16 * n)

    return numba.void(out, left, right, intp, intp), code


def _beyond_code(_: Any, values: Any, start: Any, limit: Any) -> Any:
    """A uint64 whose bit n says whether abs(values[start + n]) >= limit."""

    def code(context: Any, builder: Any, _: Any, given: Any) -> Any:
        vectors = _Vectors(context, builder, _RUN)
        run, limits = vectors.load(values, *given[:2]), vectors.repeated(builder.fmul(given[2], given[2]))
        return builder.bitcast(builder.fcmp_ordered(">=", builder.fmul(run, run), limits), ir.IntType(_RUN))

    return numba.uint64(values, intp, f4), code


def _add_runs_code(_: Any, sums: Any, table: Any, first: Any, starts: Any, count: Any) -> Any:
    """sums += table[first + start :][:64], for each start in starts[:count]."""

    def code(context: Any, builder: Any, _: Any, given: Any) -> None:
        vectors = _Vectors(context, builder, _RUN)
        total = _cgutils.alloca_once_value(builder, vectors.load(sums, given[0], 0))  # LLVM keeps it in registers
        with _cgutils.for_range(builder, given[4]) as loop:
            start = builder.add(given[2], builder.load(vectors.place(starts, given[3], loop.index)))
            builder.store(builder.fadd(builder.load(total), vectors.load(table, given[1], start)), total)
        vectors.store(builder.load(total), sums, given[0], 0)

    return numba.void(sums, table, intp, starts, intp), code


_product, _beyond, _add_runs = map(_extending.intrinsic, (_product_code, _beyond_code, _add_runs_code))


@_compiled(_PICTURE)
def colour_sums(picture: Array) -> tuple[Any, Any]:
    """Of every seventh row: the sums of the colours, and the 3x3 sums of products of their changes across and down."""
    height, width, _ = picture.shape
    red = green = blue = rr = rg = rb = gg = gb = bb = np.int64(0)
    for y in range(0, height, 7):
        row, below = picture[y], picture[min(y + 2, height - 1)]
        for x in range(width):
            r, g, b = np.int64(row[x, 0]), np.int64(row[x, 1]), np.int64(row[x, 2])
            red, green, blue, right = red + r, green + g, blue + b, _at(min(x + 2, width - 1))
            r1, g1, b1 = row[right, 0] - r, row[right, 1] - g, row[right, 2] - b
            r2, g2, b2 = below[x, 0] - r, below[x, 1] - g, below[x, 2] - b
            rr, rg, rb = rr + r1 * r1 + r2 * r2, rg + r1 * g1 + r2 * g2, rb + r1 * b1 + r2 * b2
            gg, gb, bb = gg + g1 * g1 + g2 * g2, gb + g1 * b1 + g2 * b2, bb + b1 * b1 + b2 * b2
    return (red, green, blue), ((rr, rg, rb), (rg, gg, gb), (rb, gb, bb))


@_compiled(_PICTURE, f4[::1], f4[:, ::1], f4[:, :, :, ::1], f4[:, :, :, ::1])
def transform(picture: Array, mean: Array, unmix: Array, bases: Array, out: Array) -> None:
    """Fill [plane, row, column, 256] with each tile's coefficients. `bases`: each plane's DCT, and its transpose.

    An edge against the padding would be costly, so the picture's last pixels are repeated there.
    """
    (height, width, _), (_, rows, columns, _) = picture.shape, out.shape
    stride = 16 * columns + 16  # rows that are a power of two apart would share their places in the cache
    strip = np.empty((3, 16, stride), np.float32)
    half, whole = np.empty(256, np.float32), np.empty(256, np.float32)
    (a, b, c), (d, e, f), (g, h, i), (mean_r, mean_g, mean_b) = unmix[0], unmix[1], unmix[2], mean
    for row in range(rows):
        for y in range(16):
            line, first, second, third = picture[min(16 * row + y, height - 1)], strip[0, y], strip[1, y], strip[2, y]
            levels = line.reshape(3 * width)
            for x in range(width):
                red, green, blue = levels[3 * x] - mean_r, levels[3 * x + 1] - mean_g, levels[3 * x + 2] - mean_b
                first[x] = a * red + b * green + c * blue
                second[x] = d * red + e * green + f * blue
                third[x] = g * red + h * green + i * blue
            for x in range(width, 16 * columns):
                first[x], second[x], third[x] = first[x - 1], second[x - 1], third[x - 1]
        for plane in range(3):
            for column in range(columns):
                tile = out[plane, row, column]
                _product(half, bases[plane, 0], strip, 16 * (plane * stride + column), stride)
                _product(tile if plane else whole, half, bases[plane, 1], 0, 16)
                if not plane:  # its four blocks, one after another
                    for n in range(32):
                        start = n // 16 * 128 + n % 8 * 16 + n // 8 % 2 * 8
                        for k in range(8):
                            tile[8 * n + k] = whole[start + k]


@_inlined
def _find(x: Array, block: int, step: float, least: float, book: Any, starts: Array) -> tuple[int, Any]:
    """Note where `changes` has each coefficient of at least `least` steps. Returns their count and likely bits."""
    count, sizes, _ = book.changes.shape
    found, likely, quarters, last = 0, np.float32(0), np.float32(4 / step), np.float32(len(book.size_numbers) - 1)
    for run in range(0, count, _RUN):
        marks = _beyond(x, block * count + run, least * step)
        while marks:
            k = _at(run) + _trailing_zeros(marks)
            marks &= marks - _at(1)
            size = book.size_numbers[_at(np.int32(min(abs(x[block, k]) * quarters, last)))]
            starts[_at(found)] = (np.intp(k) * sizes + size) * _PROFILES
            found, likely = found + 1, likely + book.likely_bits[size]
    return found, likely


@_inlined
def _cheapest(ranks: Array, count: int) -> int:
    """Given the bits of positive floats, which sort as the floats do. The last eight give way to the place."""
    rank = np.int32(2**31 - 1)
    for n in range(count):
        rank = min(rank, np.int32(ranks[n] & -256 | n))
    return int(rank & 255)


@_compiled(f4[:, ::1], f4[::1], f8, f8, _BOOK, f4[:, ::1])
def all_errors(x: Array, weights: Array, step: float, least: float, book: Any, out: Array) -> None:
    """Fill [blocks, profiles] with the weighted errors. Coefficients under `least` steps count as 0, at no cost."""
    starts, sums = np.empty(x.shape[1], np.intp), np.empty(_RUN, np.float32)
    for block in range(len(x)):
        found, _ = _find(x, block, step, least, book, starts)
        for first in range(0, _PROFILES, _RUN):
            for n in range(_RUN):
                sums[n] = book.of_zeros[_at(first + n)]
            _add_runs(sums, book.changes, first, starts, found)
            for n in range(_RUN):
                out[block, _at(first + n)] = sums[n] * weights[block]


@_compiled(f4[:, ::1], f4[::1], f4, u1[::1])
def choose_among_all(errors: Array, lengths: Array, price: float, chosen: Array) -> tuple[float, float]:
    """Give each block the profile with the least error + price x length. Returns the sums of errors and of bits."""
    costs, error, bits = np.empty(_PROFILES, np.float32), 0.0, 0.0
    ranks = costs.view(np.int32)
    for block in range(len(errors)):
        for n in range(_PROFILES):
            costs[n] = errors[block, n] + price * lengths[n]
        chosen[block] = best = _cheapest(ranks, _PROFILES)
        error, bits = error + float(errors[block, best]), bits + float(lengths[best])
    return error, bits


@_compiled(f4[:, ::1], f4[::1], f8, f8, f8, _BOOK, u1[::1])
def choose(x: Array, weights: Array, step: float, least: float, price: float, book: Any, chosen: Array) -> float:
    """Nearly the same as the two above, for one price, in a third of the time. Returns the sum of bits.

    A block tries the 64 profiles around its likely bits, and the others only if none of those does well.
    """
    starts, costs, lengths = np.empty(x.shape[1], np.intp), np.empty(_RUN, np.float32), book.lengths
    ranks, bits = costs.view(np.int32), 0.0
    for block in range(len(x)):
        chosen[block] = 0
        if weights[block] == 0:
            continue
        found, likely = _find(x, block, step, least, book, starts)
        own_price, lowest, middle = np.float32(price / weights[block]), np.inf, 0
        likely = max(likely - np.float32(0.5 * found) * np.log2(own_price), np.float32(0))
        for shift in (7, 6, 5, 4):  # to the nearest 16, which fill a line of the processor's cache
            middle += (lengths[middle + (1 << shift) - 8] < likely) << shift
        for first in (min(max(middle - _RUN // 2, 0), _PROFILES - _RUN), 0, _RUN, 2 * _RUN, 3 * _RUN):
            for n in range(_RUN):
                costs[n] = book.of_zeros[_at(first + n)] + own_price * lengths[_at(first + n)]
            _add_runs(costs, book.changes, first, starts, found)
            best = _cheapest(ranks, _RUN)
            if costs[best] < lowest:
                lowest, chosen[block] = float(costs[best]), first + best
            if lowest - book.of_zeros[0] <= own_price * (1.5 * likely + 3 * found + 8):
                break
        bits += lengths[chosen[block]]
    return bits


@_compiled(f4[:, ::1], u1[::1], f8, u4[::1], u4[:, ::1], f4[::1], u4[::1], intp)
def pack(
    x: Array, profiles: Array, step: float, firsts: Array, entries: Array, fineness: Array, words: Array, start: int
) -> int:
    """Add the blocks' codes to a stream that has `start` bits, and return how many it has then.

    For the coefficients that have bits, profile after profile, `entries` holds the place, the width and half the number
    of codes, and `fineness` the codes to a step. `firsts` says where each profile begins. `words` needs one to spare.
    """
    word, filled, by_step = _at(start >> 5), _at(start & 31), np.float32(1 / step)
    held = _at(words[word])
    for block in range(len(x)):
        for n in range(firsts[profiles[block]], firsts[profiles[block] + _at(1)]):
            half = np.int64(entries[n, 2])
            level = np.int64(np.floor(x[block, entries[n, 0]] * fineness[n] * by_step))
            held |= _at(min(max(level, -half), half - 1) + half) << filled
            filled += entries[n, 1]
            words[word] = held
            word, held, filled = word + (filled >> _at(5)), held >> (filled & _at(32)), filled & _at(31)
    words[word] = held
    return int(32 * np.intp(word) + np.intp(filled))
