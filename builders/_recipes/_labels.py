"""The classes of a dataset, found from the labels of its inputs."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders import Field, File, Input, Job, narrowest
from shardkit.builders._recipes._types import Array
from shardkit.builders.text import is_null

MAX_CLASSES = 100_000
_LABELS_SAMPLED = 100
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.0*)?")  # spreadsheets and data frames write 1 as 1.0


def sorted_classes(labels: Iterable[str], advice: str) -> list[str]:
    """The different labels, in order. `advice` says what to do if they are too many."""
    names: set[str] = set()
    for label in labels:
        names.add(label)
        if len(names) > MAX_CLASSES:
            raise UsageError(f"the inputs have over {MAX_CLASSES:,} different labels; {advice}")
    return sorted(names)


def stated_classes(inputs: Iterable[Input]) -> tuple[str, ...]:
    """The names of a Hugging Face ClassLabel, in the order of its numbers, if the first input comes with them."""
    first = next(iter(inputs), None)
    classes = first.columns.get("label_classes") if first else None
    return classes if isinstance(classes, tuple) else ()


def folder_name(file: File) -> str:
    """The name of a file's folder. That of a folder given on the command line is not part of the file's name."""
    return PurePosixPath(file.name).parent.name or ("" if file.in_tar else PurePosixPath(file.location).parent.name)


def label_text(cell: object) -> str:
    return "" if is_null(cell) else str(int(cell) if isinstance(cell, bool) else cell).strip()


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
    _warn_of_twins(ordered, job)
    return ordered


def _warn_of_twins(classes: Iterable[str], job: Job) -> None:
    """They are often one class typed twice, but not always: letters have classes "A" and "a"."""
    first: dict[str, str] = {}
    for name in classes:
        if (twin := first.setdefault(" ".join(name.casefold().split()), name)) != name:
            job.warn(f"The labels {twin[:60]!r} and {name[:60]!r} are two classes, but differ only in case or spaces.")
            return


class Labels:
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

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Array]]:
        labels = stored["label"].astype(np.int64)
        yield "label", self.fault, (labels < 0) | (labels > self._highest)
