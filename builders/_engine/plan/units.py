"""Cuts the sources of a build into units, each of which is built, saved and resumed as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from shardkit.builders._sources.finding import Source

MAX_UNIT_SOURCES = 10_000


@dataclass
class Unit:
    index: int
    sources: Sequence[Source]

    @property
    def size(self) -> int:
        return sum(source.weight + 1 for source in self.sources)


def cut_units(sources: Sequence[Source], unit_size: int) -> list[Unit]:
    """Runs of about `unit_size` bytes. A small last run joins the one before, since packing loses some in each unit."""
    starts, size = [0], 0
    for place, source in enumerate(sources):
        if (size >= unit_size and not source.follows) or place - starts[-1] >= MAX_UNIT_SOURCES:
            starts.append(place)
            size = 0
        size += source.weight
    if len(starts) > 1 and 2 * size < unit_size and 2 * (len(sources) - starts[-1]) < MAX_UNIT_SOURCES:
        starts.pop()
    return [Unit(index, sources[start:end]) for index, (start, end) in enumerate(pairwise([*starts, len(sources)]))]
