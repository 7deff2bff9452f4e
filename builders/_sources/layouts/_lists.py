"""Small readers that several layouts share."""

import re
from collections.abc import Iterable, Iterator

from shardkit.builders._sources.cells import class_name
from shardkit.builders._sources.layouts._layout import Table

_CLASS_NUMBER = re.compile("[0-9]{1,5}")


def keyed_lines(table: Table | None) -> Iterator[tuple[int, str, str]]:
    """(line number, first word, the rest) of each line that is not blank. A file that is absent has none."""
    for number, line in table.lines() if table else ():
        if words := line.strip(" \t\x1a").split(None, 1):
            yield number, words[0], words[1].strip() if len(words) > 1 else ""


def by_number(classes: Iterable[tuple[object, str]], first: int = 0) -> tuple[str, ...]:
    """Names at the places of their numbers. A number that is missing keeps its place, so that no other moves."""
    spelled = ((class_name(number), name) for number, name in classes)
    names = {int(number) - first: name for number, name in spelled if _CLASS_NUMBER.fullmatch(number)}
    return tuple(names.get(number, f"class {number}") for number in range(max(names, default=-1) + 1))
