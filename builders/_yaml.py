"""Reads YAML into dicts, lists and text.

YAML's own rules for unquoted values read 1e-4 as text, the language `no` as false and 010 as eight. So such values are
kept as `Bare` text, and the setting's type decides what they mean.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardkit._errors import UsageError, require

MAX_NESTING = 32
MAX_CHARACTERS = 1_000_000  # with each alias counted as all that it stands for
_STANDARD_TAG = re.compile(r"!|tag:yaml.org,2002:(str|int|float|bool|null|seq|map|python/tuple)")


@dataclass(frozen=True)
class Bare:
    """An unquoted value."""

    text: str

    def __repr__(self) -> str:
        return self.text


def read_yaml(text: str) -> Any:
    yaml = require("yaml", "build")
    try:
        reader = _Reader(yaml, yaml.parse(text, yaml.SafeLoader))
        documents = [document for document in reader.documents() if document != Bare("")]
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise UsageError(f"not valid YAML: {where}{' '.join(str(problem).split())[:200]}") from None
    if len(documents) > 1:
        raise UsageError("holds several YAML documents; keep one")
    return documents[0] if documents else {}


class _Reader:
    def __init__(self, yaml: Any, events: Iterator[Any]) -> None:
        self._yaml, self._events = yaml, events
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its characters, and how deep it is
        self._count = self._deepest = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, self._yaml.NodeEvent):
                yield self._value(event, 0)

    def _value(self, event: Any, depth: int) -> Any:
        where = f"line {event.start_mark.line + 1}"
        if isinstance(event, self._yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise UsageError(f"{where}: the alias *{event.anchor} has no finished anchor before it")
            value, count, height = self._anchors[event.anchor]
            self._spend(count, depth + height)
            return value
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise UsageError(f"{where}: the tag {event.tag} is not supported; write the value itself")
        count, deepest, self._deepest = self._count, self._deepest, depth
        self._spend(1 + len(getattr(event, "value", "")), depth)
        if isinstance(event, self._yaml.ScalarEvent):
            value = event.value if event.style else Bare(event.value)
        elif isinstance(event, self._yaml.SequenceStartEvent):
            value = [item for item, _ in self._items(depth)]
        else:
            value = self._table(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _items(self, depth: int) -> Iterator[tuple[Any, int]]:
        """The values up to the end of a list or table, each with its line."""
        while not isinstance(event := next(self._events), self._yaml.CollectionEndEvent):
            yield self._value(event, depth + 1), event.start_mark.line + 1

    def _table(self, depth: int) -> dict[str, Any]:
        table: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        items = self._items(depth)
        for (key, line), (value, _) in zip(items, items, strict=False):
            if key == Bare("<<"):
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, dict):
                        raise UsageError(f"line {line}: << can merge only tables")
                    merged = other | merged
            elif not isinstance(key, Bare | str):
                raise UsageError(f"line {line}: a key must be a name")
            elif str(key) in table:
                raise UsageError(f"line {line}: {str(key)[:80]} is set twice; keep one")
            else:
                table[str(key)] = value
        return merged | table

    def _spend(self, count: int, depth: int) -> None:
        self._count, self._deepest = self._count + count, max(self._deepest, depth)
        if depth > MAX_NESTING:
            raise UsageError(f"nested too deeply; the limit is {MAX_NESTING} levels")
        if self._count > MAX_CHARACTERS:
            raise UsageError(f"holds more than {MAX_CHARACTERS:,} characters once its aliases are expanded")
