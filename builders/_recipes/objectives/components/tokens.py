"""Padded token sequences, and marks on their positions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardkit.builders import Field, narrowest
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.objectives.components import Component, Faults
from shardkit.builders._recipes.objectives.components.runs import Runs, ramps
from shardkit.builders._recipes.objectives.components.vocabulary import Vocabulary


def pack_bits(flags: Array) -> Array:
    return np.packbits(flags, axis=-1, bitorder="little")


def unpack_bits(packed: Array, width: int) -> Array:
    return np.unpackbits(packed, axis=-1, count=width, bitorder="little").view(bool)


def bit_bytes(width: int) -> int:
    return -(-width // 8)


@dataclass(frozen=True)
class Tokens(Component):
    """`name` holds ids, padded with PAD, and `<name>_length` their number. With two segments, `<name>_first` is the
    length of the first."""

    vocabulary: Vocabulary
    width: int
    name: str = "tokens"
    two_segments: bool = False

    def fields(self) -> list[Field]:
        counts = ("length", "first") if self.two_segments else ("length",)
        return [
            Field(self.name, narrowest(0, self.vocabulary.size - 1), (self.width,), encoding="tokens"),
            *(Field(f"{self.name}_{count}", narrowest(0, self.width)) for count in counts),
        ]

    def lay_out(self, first: Sequence[Runs | int], second: Sequence[Runs | int] = ()) -> dict[str, Array]:
        """The fields of many rows. Each row is its run of every item in turn, or the item itself if that is an id,
        until the width is reached."""
        count = next(len(item) for item in first if isinstance(item, Runs))
        fields = self.fields()
        ids = np.full((count, self.width), self.vocabulary.pad, fields[0].dtype)
        first_end = _append(ids, np.zeros(count, np.int64), first)
        values = (ids, _append(ids, first_end, second), first_end)
        return {field.name: value.astype(field.dtype, copy=False) for field, value in zip(fields, values, strict=False)}

    def finish_settings(self) -> dict[str, Any]:
        vocabulary = self.vocabulary
        return {self.name: {"pad": vocabulary.pad, "cls": vocabulary.cls, "sep": vocabulary.sep}}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        ids, lengths = stored[self.name], stored[f"{self.name}_length"]
        padding = np.arange(self.width) >= lengths[:, None]
        yield self.name, "an id is outside the vocabulary", (ids >= self.vocabulary.size).any(1)
        yield self.name, "the padding is not PAD", (padding & (ids != self.vocabulary.pad)).any(1)
        yield f"{self.name}_length", f"not in 1..{self.width}", (lengths < 1) | (lengths > self.width)
        if self.two_segments:
            yield f"{self.name}_first", "past the end of the tokens", stored[f"{self.name}_first"] > lengths


def _append(ids: Array, used: Array, items: Sequence[Runs | int]) -> Array:
    count, width = ids.shape
    for item in items:
        runs = (item if isinstance(item, Runs) else Runs.where(np.ones(count, bool), item)).head(width - used)
        places = np.repeat(np.arange(count) * width + used, runs.lengths) + ramps(runs.lengths)
        ids.reshape(-1)[places] = runs.flat()
        used = used + runs.lengths
    return used


@dataclass(frozen=True)
class Starts(Component):
    """A bit for each position of `tokens`, set where a document or a sentence begins."""

    name: str
    width: int

    def fields(self) -> list[Field]:
        return [Field(self.name, np.uint8, (bit_bytes(self.width),), encoding="bits")]

    def check(self, stored: Mapping[str, Array]) -> Faults:
        padding = np.arange(self.width) >= stored["tokens_length"][:, None]
        yield self.name, "one lies in the padding", (unpack_bits(stored[self.name], self.width) & padding).any(1)
