"""The classes of a dataset, and the numbers that its labels are stored as."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders import Census, Field, Input, InputError, Job, Row, narrowest
from shardkit.builders._recipes._types import Array
from shardkit.builders.text import class_name

MAX_CLASSES = 100_000


def classes_of(found: Census, job: Job, as_names: bool = False) -> tuple[str, ...]:
    """With `as_names`, labels that are numbers are listed too, from 0 to the highest."""
    if found.doubt:
        raise UsageError(found.doubt)
    if as_names and not found.classes:
        numbers = (int(label) for label in found.labels if label.isdecimal())
        return tuple(map(str, range(1 + max((n for n in numbers if n < MAX_CLASSES), default=-1))))
    tell_classes(found.classes, job)
    return found.classes


def _first_names(classes: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in classes[:10]) + (", ..." if len(classes) > 10 else "")


def tell_classes(classes: Sequence[str], job: Job) -> None:
    if classes:
        shown = _first_names(classes)
        job.note(f"Labels are names, and are numbered from 0 in this order: {shown} ({len(classes)} in all).")
    # Twins are often one class typed twice, but not always: letters have classes "A" and "a".
    first: dict[str, str] = {}
    for name in classes:
        if (twin := first.setdefault(" ".join(name.casefold().split()), name)) != name:
            job.warn(f"The labels {twin[:60]!r} and {name[:60]!r} are two classes, but differ only in case or spaces.")
            return


def new_classes(classes: Iterable[str], inputs: Iterable[Input]) -> tuple[str, ...]:
    """The labels of an append that the dataset lacks. The name of a folder that the user named may be just a date."""
    labels: set[str] = set()
    for item in inputs:
        with suppress(InputError):  # `load` will report it
            labels.update(item.labels if "/" in item.name or item.label_source != "folder names" else ())
    return tuple(sorted(labels.difference(map(class_name, classes))))


def extended_classes(classes: tuple[str, ...], inputs: Iterable[Input], job: Job) -> tuple[str, ...]:
    """New classes are numbered after the old ones, which keep their numbers."""
    new = new_classes(classes, inputs) if classes else ()
    if new:
        shown = _first_names(new)
        job.warn(f"There are new classes, numbered from {len(classes)}: {shown}. A model needs outputs for them.")
    return classes + new


class Labels:
    """A label is its place among the classes or, if there are none, the whole number that it spells.

    With `is_multi`, a row has a 0 or a 1 for each class.
    """

    def __init__(self, classes: tuple[str, ...] = (), is_multi: bool = False) -> None:
        self._classes, self._is_multi = classes, is_multi
        self._numbers = {class_name(name): number for number, name in enumerate(classes)}
        self._highest = 1 if is_multi else len(classes) - 1 if classes else 2**31 - 1
        self.dtype = narrowest(0, self._highest)
        self.fault = "not among the classes" if classes else "not a whole number from 0"

    def number(self, label: str) -> int | None:
        if self._numbers:
            return self._numbers.get(label)
        digits = label.removeprefix("+")
        return int(digits) if digits.isdecimal() and len(digits) < 19 and int(digits) <= self._highest else None

    def of(self, item: Input, job: Job) -> tuple[Any, str | list[str]]:
        """An input's stored label, and what its origin says of that."""
        labels = item.labels
        if not labels and not (self._is_multi and "label" in item.columns):
            raise InputError(
                item.name, "no label", "give an input table with a label column, or a folder for each class"
            )
        job.count(f"labels from {item.label_source}", len(labels))
        return self.of_labels(labels, item.name)

    def of_labels(self, labels: Sequence[str], name: str) -> tuple[Any, str | list[str]]:
        if len(labels) != 1 and not self._is_multi:
            reason = "several labels" if labels else "no label"
            raise InputError(name, reason, f"it has {list(labels)!r:.60}, and a row takes one class")
        numbers = [self.number(label) for label in labels]
        if None in numbers:
            unknown = labels[numbers.index(None)]
            raise InputError(name, f"label {self.fault}", f"it is {unknown[:60]!r}; see the setting classes")
        if self._is_multi:
            return np.isin(np.arange(len(self._classes)), np.array(numbers)), list(labels)
        return numbers[0], labels[0]

    def updated(self, labels: Sequence[str], job: Job) -> Row:
        value, label = self.of_labels(labels, job.name)
        return Row({"label": value}, {"label": label})

    def fields(self) -> list[Field]:
        return [Field("label", self.dtype, (len(self._classes),) if self._is_multi else ())]

    def finish_settings(self) -> dict[str, Any]:
        return {"classes": list(self._classes)}  # so that datasets which number them differently do not mix

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Any]]:
        labels = stored["label"].astype(np.int64).reshape(len(stored["label"]), -1)
        yield "label", self.fault, ((labels < 0) | (labels > self._highest)).any(1)
