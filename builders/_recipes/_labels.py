"""The classes of a dataset, found from the labels of its inputs."""

from collections.abc import Iterable

from shardkit import UsageError
from shardkit.builders import Input

MAX_CLASSES = 100_000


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
