"""Drawings with axes: histograms, curves, strips of runs, and words in time."""

from collections.abc import Iterable, Mapping
from math import ceil, floor, log10
from typing import Any

import numpy as np

from shardkit._format.fields import Array
from shardkit._preview.markup import Markup, join, tag
from shardkit._terminal import counted

_MOST_TICKS, _LEAST_BINS, _MOST_BINS, _CURVE_COLUMNS, _LISTED_RUNS = 8, 8, 24, 700, 3
STRIP_VALUES = 6  # that have a colour in the style sheet


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 and abs(value) < 1e9 else f"{value + 0.0:.3g}"


def axis(low: float, high: float, unit: str = "", *, whole: bool = False, most: int = _MOST_TICKS) -> Markup:
    """Round numbers from `low`, at the left edge, to `high`. The last has the unit."""
    if not high > low:
        return Markup()
    rough = max((high - low) / most, 1 if whole else 0)
    step = next(size for factor in (1, 2, 5, 10) if (size := factor * 10.0 ** floor(log10(rough))) >= rough)
    ticks = [index * step for index in range(ceil(low / step), floor(high / step + 1e-9) + 1)]
    labels = (f"{tick:,.{max(-floor(log10(step)), 0)}f}" + (f" {unit}" if tick == ticks[-1] else "") for tick in ticks)
    places = (f"left:{(tick - low) / (high - low):.2%}" for tick in ticks)
    return tag("div", *(tag("span", text, style=css) for text, css in zip(labels, places, strict=True)), css="axis")


def chart(drawing: Markup, below: Markup, top: str = "", bottom: str = "") -> Markup:
    """`top` and `bottom` label the ends of the upright axis."""
    return tag("div", tag("div", tag("span", top), tag("span", bottom), css="scale"), drawing, below, css="chart")


def histogram(name: str, values: Array, unit: str, things: str, resolution: float = 1) -> Markup:
    """things: what has a value each, in the singular. resolution: the least width of a bar."""
    if values.min() == values.max():
        return tag("figure", tag("figcaption", tag("b", name), f" always {number(values[0])} {unit}"))
    units = np.rint(values / resolution).astype(np.int64)
    low, high = int(units.min()), int(units.max())
    step = (high - low) // _MOST_BINS + 1
    spare = max(_LEAST_BINS - (high - low + 1), 0) // 2
    low = max(low - spare, min(low, 0)) if resolution == 1 else low - spare
    counts = np.bincount((units - low) // step, minlength=_LEAST_BINS)
    bars = []
    for index, count in enumerate(counts.tolist()):
        first, last = (number((low + index * step + more) * resolution) for more in (0, step - 1))
        title = f"{counted(count, things)} at {first}{f' to {last}' * (step > 1)} {unit}"
        bars.append(tag("i", style=f"height:{count / counts.max():.1%}", title=title))
    edges = ((low - 0.5 + more) * resolution for more in (0, step * len(counts)))
    below = axis(next(edges), next(edges), unit, whole=resolution == 1, most=5)
    spread = f"{number(values.min())} to {number(values.max())}"
    caption = tag("figcaption", tag("b", name), f" {spread}, mean {number(values.mean())}")
    return tag("figure", caption, chart(tag("div", *bars, css="histogram"), below, counted(counts.max(), things), "0"))


def curve(values: Array, below: Markup, css: str = "curve") -> Markup:
    """Where a column holds many values, the line goes through their lowest and their highest."""
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    low, high = finite.min(), finite.max()
    heights = np.rint((high / 2 - finite / 2) / (high / 2 - low / 2 or 1) * 100).astype(int)
    starts = np.unique(np.linspace(0, len(values), _CURVE_COLUMNS, endpoint=False).astype(int))
    ranges = zip(np.minimum.reduceat(heights, starts), np.maximum.reduceat(heights, starts), strict=True)
    points = " ".join(f"{x}.5,{top} {x}.5,{bottom}" for x, (top, bottom) in enumerate(ranges))
    line = tag("svg", tag("polyline", points=points), viewBox=f"0 -2 {len(starts)} 104", preserveAspectRatio="none")
    return chart(tag("div", line, css=css), below, number(high), number(low))


def strip(values: Array) -> Markup:
    """Whole numbers with few different values: a colour for each, and a legend that says where they are."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    lengths, shown = np.diff(starts, append=len(values)), np.unique(values).tolist()
    colours = {value: f"value{index}" for index, value in enumerate(shown, 0 not in shown or shown[0] < 0)}
    runs = list(zip(values[starts].tolist(), starts.tolist(), lengths.tolist(), strict=True))
    legend = []
    for value in shown:
        own = [f"{start}–{start + size - 1}" if size > 1 else str(start) for v, start, size in runs if v == value]
        count = counted((values == value).sum(), "place")
        places = f"at {', '.join(own)} ({count})" if len(own) <= _LISTED_RUNS else f"in {count}, in {len(own)} runs"
        legend.append(tag("span", tag("i", css=colours[value]), tag("b", value), f" {places}"))
    pieces = (tag("i", css=colours[value], style=f"flex:{size}") for value, _, size in runs)
    return join([tag("div", *pieces, css="strip"), tag("p", *legend, css="legend")])


def stretch(first: float, last: float) -> str:
    """CSS for a stretch of a drawing, given in shares of its width."""
    left, right = np.clip([first, last], 0, 1)
    return f"left:{left:.2%};width:{max(right - left, 0):.2%}"


def timed_words(words: Iterable[Mapping[str, Any]], start_s: float, end_s: float) -> Markup:
    """Each under a bar as long as it lasts. The page's script puts them in lanes, since only it knows their widths."""
    spans = []
    for word in words:
        place = stretch(*((word[key] - start_s) / (end_s - start_s) for key in ("start_s", "end_s")))
        css, title = "word estimated" if word.get("estimated") else "word", f"{word['start_s']} to {word['end_s']} s"
        spans.append(tag("span", tag("bdi", word["text"]), css=css, style=place, title=title))
    return tag("div", *spans, css="words")
