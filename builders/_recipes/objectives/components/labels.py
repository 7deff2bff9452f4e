"""Class labels, given as numbers or as names."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from shardkit.builders import Field, Job, narrowest
from shardkit.builders._recipes._labels import sorted_classes
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.objectives.components import Component, Faults

_LABELS_SAMPLED = 100
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.0*)?")  # spreadsheets and data frames write 1 as 1.0


def label_text(cell: object) -> str:
    return "" if cell is None else str(int(cell) if isinstance(cell, bool) else cell).strip()


def _is_number(label: str) -> bool:
    return _NUMBER.fullmatch(label) is not None


def classes_among(labels: Callable[[], Iterable[str]], job: Job) -> tuple[str, ...]:
    """The sorted class names, or none if the first labels are mostly numbers: a stray among those is a fault."""
    sample = list(islice(filter(None, labels()), _LABELS_SAMPLED))
    if 2 * sum(map(_is_number, sample)) >= len(sample):
        return ()
    ordered = tuple(sorted_classes(filter(None, labels()), "is the label column right?"))
    shown = ", ".join(repr(name[:40]) for name in ordered[:10]) + (", ..." if len(ordered) > 10 else "")
    job.note(f"Labels are names, so they are numbered from 0 in sorted order: {shown} ({len(ordered)} in all).")
    return ordered


class Labels(Component):
    """A label is its place among the classes or, if there are none, the whole number that it spells."""

    def __init__(self, classes: tuple[str, ...] = ()) -> None:
        self._numbers = {name: number for number, name in enumerate(classes)}
        self._highest = len(classes) - 1 if classes else 2**31 - 1
        self.dtype = narrowest(0, self._highest)
        self.fault = "not among the classes" if classes else "not a whole number from 0"

    def number(self, label: str) -> int | None:
        if self._numbers:
            return self._numbers.get(label)
        number = int(label.partition(".")[0]) if _is_number(label) else -1
        return number if 0 <= number <= self._highest else None

    def fields(self) -> list[Field]:
        return [Field("label", self.dtype)]

    def finish_settings(self) -> dict[str, Any]:
        return {"classes": list(self._numbers)}  # so that datasets which number them differently do not mix

    def check(self, stored: Mapping[str, Array]) -> Faults:
        labels = stored["label"].astype(np.int64)
        yield "label", self.fault, (labels < 0) | (labels > self._highest)
