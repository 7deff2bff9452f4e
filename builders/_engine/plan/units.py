"""Cuts the sources of a build into units, each of which is built, saved and resumed as a whole."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from shardkit._format.hashing import stable_hash
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.splits import SPLITS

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


def shard_name(split: str, generation: int, unit: int, place: int) -> str:
    return f"{split}-{generation}-{unit:06d}-{place:03d}"


def generation_of(shard: str) -> int | None:
    """The generation in a shard's name, or None if a build did not name the shard."""
    match = re.fullmatch(rf"(?:{'|'.join(SPLITS)})-(\d+)-\d+-\d+(\.[0-9a-f]{{16}})?", shard)
    return int(match[1]) if match else None


def renamed(shard: str, *because: object) -> str:
    """The name of a shard that takes another's place. No name is used twice, since old versions still list it."""
    return f"{shard.partition('.')[0]}.{stable_hash(shard, *because):016x}"
