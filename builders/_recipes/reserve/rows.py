"""Segments, and the packing of them into rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from shardkit.builders import Job, Row
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.mel import store_mels
from shardkit.builders._recipes.reserve.settings import ReserveSettings

FRONT_CHANCE = 0.8  # that segments are taken from the front of a video and not from its back
LEFT_OVER = "segments left over after the last whole row"
META_BYTES = {"youtube_id": 11, "meta": 256}
_POOLED_VIDEOS_PER_SEGMENT = 10


@dataclass(slots=True)
class Video:
    """`key` tells videos apart. `header` holds the tokens of the title, description and tags."""

    key: str
    id: str
    title: str
    meta: str
    header: Array


@dataclass(slots=True)
class Segment:
    """`token_s` is the middle of each token's word, from the segment's start and divided by its speed."""

    video: Video
    image: Array
    mel: Array
    mel_scale: float
    tokens: Array
    token_s: Array
    origin: dict[str, Any]


def make_row(segments: Sequence[Segment], settings: ReserveSettings, group: str | None = None, **given: Any) -> Row:
    """`given` replaces values that a TFRecord brings with it."""
    first = segments[0].video
    values = {
        "images": np.stack([segment.image for segment in segments]),
        "mel": store_mels(np.stack([segment.mel for segment in segments]), settings),
        "mel_scale": [segment.mel_scale for segment in segments],
        "speed": [segment.origin["speed"] for segment in segments],
        "video_src_index": np.cumsum([False, *(a.video.key != b.video.key for a, b in pairwise(segments))]),
        "duration_s": [segment.origin["end_s"] - segment.origin["start_s"] for segment in segments],
        "token_counts": [len(segment.tokens) for segment in segments],
        "tokens": np.concatenate([segment.tokens for segment in segments]),
        "token_s": np.concatenate([segment.token_s for segment in segments]),
        "header": first.header,
        "own_text": [],
    }
    if settings.encode_meta:
        for (name, size), text in zip(META_BYTES.items(), (first.id, first.meta), strict=True):
            values[name] = np.frombuffer(text.encode(errors="replace")[:size].ljust(size, b"\0"), np.uint8)
    origin = {
        "id": first.id,
        "title": first.title,
        "meta": first.meta,
        "segments": [{**s.origin, "id": s.video.id, "title": s.video.title} for s in segments],
    }
    return Row(values | given, origin, group)


def pack_remainders(remainders: Iterable[Sequence[Segment]], settings: ReserveSettings, job: Job) -> Iterator[Row]:
    """Join what is left of several videos, cutting as few of them as it can."""
    size = settings.num_segments
    with Spool() as spool:
        pool: list[list[int]] = []

        def take_row() -> Row:
            return make_row([spool.get(place) for place in _take(pool, size, job.rng)], settings)

        for remainder in remainders:
            pool.append([spool.put(segment) for segment in remainder])
            if len(pool) > _POOLED_VIDEOS_PER_SEGMENT * size:
                yield take_row()
        while sum(map(len, pool)) >= size:
            yield take_row()
        job.drop(LEFT_OVER, sum(map(len, pool)))


def _take(pool: list[list[int]], size: int, rng: np.random.Generator) -> list[int]:
    """Remove `size` items: whole remainders, longest first, and then part of one that no longer fits."""
    taken: list[int] = []
    too_long = []
    for remainder in sorted(pool, key=len, reverse=True):
        if len(taken) + len(remainder) <= size:
            taken += remainder
        else:
            too_long.append(remainder)
    pool[:] = too_long
    if missing := size - len(taken):
        donor = pool[rng.integers(len(pool))]
        part = slice(missing) if rng.random() < FRONT_CHANCE else slice(-missing, None)
        taken += donor[part]
        del donor[part]
    return taken
