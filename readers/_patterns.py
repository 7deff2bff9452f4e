"""Packs a histogram of lengths, and not the rows, so the work does not grow with their number (Krell and others, 2021).

Saved loader states depend on the result, and every host must get the same one. So floats meet only in operations that
round alike on every processor: no matrix product, and no sum of NumPy's.
"""

import heapq
from collections import Counter
from collections.abc import Mapping
from itertools import count

import numpy as np

from shardkit._format.fields import Array

Pattern = tuple[int, ...]  # the lengths of the places in a pack, longest first
Histogram = Mapping[int, int]  # how many rows have each length

_MOST_LENGTHS, _MOST_CAPACITY, _MOST_PIVOTS = 48, 4096, 300  # of the linear program, which bounds its time
_NEAR_ENOUGH = 1.003
_FEW_ROWS = 1000


def patterns_of(histogram: Histogram, capacity: int) -> dict[Pattern, int]:
    """How many packs have each pattern. There is one place for each row, and the n-th longest place fits the n-th
    longest row."""
    best, most = _packed(histogram, capacity), len(histogram)
    # A row changes places only with others of its length. So few rows get fewer lengths, while that costs no pack.
    while sum(histogram.values()) <= _FEW_ROWS and (most := most * 3 // 4):
        coarser = _packed(_merged(histogram, most), capacity)
        if coarser.total() > best.total():
            break
        best = coarser
    return dict(sorted(best.items(), reverse=True))


def _packed(histogram: Histogram, capacity: int) -> Counter[Pattern]:
    fewest = _fewest(histogram, capacity)
    for packs in (fewest, fewest + fewest // 200, fewest + fewest // 66):
        spread = _spread(histogram, capacity, packs)
        if spread.total() <= packs:
            return spread
    return min(spread, _solved(_merged(histogram, _MOST_LENGTHS), capacity), key=Counter.total)


def _fewest(histogram: Histogram, capacity: int) -> int:
    return max(1, -(-sum(length * rows for length, rows in histogram.items()) // capacity))


def _spread(histogram: Histogram, capacity: int, packs: int) -> Counter[Pattern]:
    """Deals the rows, longest first, to the emptiest of so many packs, and adds more only for those that fit nowhere.

    Each pack so gets long and short rows, and none very many. It needs short rows to fill the last gaps.
    """
    turns = count()
    groups: list[tuple[int, int, int, Pattern]] = [(0, next(turns), packs, ())]  # of equal packs, by what they hold
    for length, left in sorted(histogram.items(), reverse=True):
        each = max(1, left // packs)
        while left:
            if groups[0][0] + length <= capacity:
                used, _, size, pattern = heapq.heappop(groups)
                times = min(left, each, (capacity - used) // length)
            else:
                times = min(left, capacity // length)
                used, size, pattern = 0, left // times, ()
            given = min(size, left // times)
            heapq.heappush(groups, (used + times * length, next(turns), given, pattern + (length,) * times))
            if given < size:
                heapq.heappush(groups, (used, next(turns), size - given, pattern))
            left -= given * times
    found = Counter[Pattern]()
    for _, _, size, pattern in groups:
        found[pattern] += size
    del found[()]
    return found


def _merged(histogram: Histogram, most: int) -> Histogram:
    """Until there are only so many lengths, the rows that lose the least by it are rounded up to the next one."""
    lengths, rows = np.array(sorted(histogram.items())).T
    while len(lengths) > most:
        cheapest = int((np.diff(lengths) * rows[:-1]).argmin())
        rows[cheapest + 1] += rows[cheapest]
        lengths, rows = np.delete(lengths, cheapest), np.delete(rows, cheapest)
    return dict(zip(lengths.tolist(), rows.tolist(), strict=True))


def _solved(histogram: Histogram, capacity: int) -> Counter[Pattern]:
    """Solves the cutting-stock problem by the simplex method (Gilmore and Gomory, 1961), and spreads what is left."""
    lengths, rows = np.array(sorted(histogram.items())).T
    unit = -(-capacity // _MOST_CAPACITY)
    sizes, room = -(-lengths // unit), capacity // unit
    patterns = [[kind] * (capacity // length) for kind, length in enumerate(lengths.tolist())]
    # The inverse of the patterns' matrix, bordered by each pattern's packs and by each length's price, in packs.
    table, prices = np.zeros((len(rows) + 1, len(rows) + 1)), 1 / (capacity // lengths)
    table[:-1, :-1], table[:-1, -1], table[-1] = np.diag(prices), rows * prices, [*prices, (rows * prices).cumsum()[-1]]
    bound = float(_fewest(histogram, capacity))
    for _ in range(_MOST_PIVOTS):
        worth, pattern = _dearest(sizes, table[-1, :-1], room)
        bound = max(bound, table[-1, -1] / max(worth, 1))
        if table[-1, -1] <= bound * _NEAR_ENOUGH:
            break
        column = table[:, pattern].cumsum(1)[:, -1]
        column[-1] -= 1
        shrinking = np.flatnonzero(column[:-1] > 1e-9)
        leaving = shrinking[(table[shrinking, -1] / column[shrinking]).argmin()]
        line = table[leaving] / column[leaving]
        table -= column[:, None] * line
        table[leaving], patterns[leaving] = line, pattern
    found = Counter[Pattern]()
    for pattern, share in zip(patterns, table[:-1, -1].tolist(), strict=True):
        packs = min(int(share), *(int(rows[kind]) // times for kind, times in Counter(pattern).items()))
        found[tuple(sorted(lengths[pattern].tolist(), reverse=True))] += max(packs, 0)
        np.subtract.at(rows, pattern, max(packs, 0))
    left = dict(zip(lengths.tolist(), rows.tolist(), strict=True))
    return found + _spread(left, capacity, _fewest(left, capacity))


def _dearest(sizes: Array, prices: Array, room: int) -> tuple[float, list[int]]:
    """The knapsack problem: the highest price of rows that fit the room, and their places in the rising `sizes`."""
    best = np.zeros(room + 1)  # for each room
    for size, price in zip(sizes.tolist(), prices.tolist(), strict=True):
        while size <= room and price > best[size]:
            np.maximum(best[size:], best[:-size] + price, out=best[size:])
            size, price = 2 * size, 2 * price
    pattern, left = [], room
    while best[left] > 0:
        pattern.append(int(np.where(sizes <= left, best[np.maximum(left - sizes, 0)] + prices, 0).argmax()))
        left -= sizes[pattern[-1]]
    return float(best[room]), pattern
