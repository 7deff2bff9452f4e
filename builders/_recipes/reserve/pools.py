"""The tokens that a shard's random_text is drawn from. No passage serves two splits."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from shardkit.builders import Field, Row
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.vocabulary import END, START, Vocabulary

_POOL, _PARTS = "random_text.bin", "random_text.json"  # the tokens of --text, and each split's range of them
_SPLITS = ("train", "validation", "test")
_SPLIT = Field("split", np.uint8, per="basis")  # an index into _SPLITS, since views are not told their split
_HELD_OUT_SHARE = 0.1


def pool_assets(pool: Array, held_out: Sequence[str]) -> dict[str, bytes]:
    """Each held-out split gets a tenth from the pool's end, and train gets the rest."""
    size = int(len(pool) * _HELD_OUT_SHARE)
    edges = [0, *(len(pool) - size * left for left in range(len(held_out), -1, -1))]
    parts = {split: edges[index : index + 2] for index, split in enumerate(["train", *held_out])}
    return {_POOL: pool.tobytes(), _PARTS: json.dumps(parts).encode()}


class Pools:
    def __init__(self, settings: ReserveSettings, vocabulary: Vocabulary, assets: Mapping[str, bytes]) -> None:
        self._pool = np.frombuffer(assets[_POOL] if settings.text else b"", vocabulary.dtype)
        self._parts: dict[str, list[int]] = json.loads(assets.get(_PARTS, b"{}"))  # older datasets have none

    def fields(self) -> list[Field]:
        return [_SPLIT] if self._parts else []

    def marked(self, row: Row, split: str) -> Row:
        """The row with the values of `fields`."""
        return replace(row, values={**row.values, _SPLIT.name: _SPLITS.index(split)}) if self._parts else row

    def of_shard(self, rows: Sequence[Row]) -> Array:
        """The split's part of --text or, if it has none, the words of these rows, which are all of one split."""
        pool = self._pool
        if self._parts:
            start, stop = self._parts.get(_SPLITS[int(rows[0].values[_SPLIT.name])], (0, 0))
            pool = pool[start:stop]
        return (
            pool
            if len(pool)
            else np.concatenate([ids for row in rows for ids in ([START], row.values["tokens"], [END])])
        )
