"""What a cell of a table, or a value of a JSON sidecar, says."""

import ast
import json
import re
import unicodedata
from contextlib import suppress
from typing import Any

import numpy as np

from shardkit._failures import InputError
from shardkit.builders._sources.numbers import is_null

# A flat list as JSON or Python writes it. Nothing nests, so parsing it is safe.
_ITEM = r"""\s*+(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?\d{1,18})\s*+"""
_LIST = re.compile(rf"\[(?:{_ITEM}(?:,{_ITEM})*+)?\]")
MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.000")  # where points separate thousands, 1.000 is not 1


class Joined(list[Any]):
    """The cells of several rows about one file. Unlike the items of a list, each is read as a cell again."""


def is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else is_null(cell)


def written_list(cell: str) -> list[Any] | None:
    """The list that a cell of a CSV file spells, as ["a", "b"] or as pandas writes it."""
    if _LIST.fullmatch(cell := cell.strip()):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError):
                return list(parse(cell))
    return None


def _items(cell: Any, separators: str, numbers: bool) -> list[Any]:
    if isinstance(cell, Joined):
        return [item for each in cell for item in _items(each, separators, numbers)]
    if isinstance(cell, str):
        listed = written_list(cell)
        if listed is not None and (numbers or all(isinstance(item, str) for item in listed)):
            return listed
        return re.split(f"[{separators}]", cell) if separators else [cell]
    items = cell.tolist() if isinstance(cell, np.ndarray) else cell if isinstance(cell, list | tuple) else [cell]
    return [item for item in items if not is_null(item)]


def texts_in(cell: Any, name: str) -> tuple[str, ...]:
    """The different texts of a cell, which holds one or a list of them. Blank ones are left out.

    Args:
        cell: a value of `item.columns` or of a record. In a CSV file, a list is written as JSON.
        name: the name to show if the cell holds anything else, which is an InputError.

    Example:
        >>> text.texts_in('["A cat.", "A pet."]', "cat.jpg")
        ('A cat.', 'A pet.')
    """
    items = _items(cell, "", numbers=False)
    if not all(isinstance(item, str | int | float) for item in items):
        raise InputError(name, "text that is not a string", f"it is {cell!r:.60}; give a text or a list of texts")
    return tuple(dict.fromkeys(text for item in items if (text := str(item).strip())))


def labels_in(cell: Any, name: str, separators: str = "") -> tuple[str, ...]:
    items = _items(cell, separators, numbers=True)
    if any(isinstance(item, list | dict | bytes) for item in items):
        raise InputError(name, "a label that is not a name or a number", f"it is {cell!r:.60}")
    return tuple(dict.fromkeys(filter(None, map(class_name, items))))


def class_name(label: object) -> str:
    """One spelling of a label: no outer spaces, 1 for 1.0 and for True, and accents joined to their letters.

    Args:
        label: a cell. An empty one gives "".

    Example:
        >>> text.class_name(" cat "), text.class_name("1.0"), text.class_name(None)
        ('cat', '1', '')
    """
    if is_null(label):
        return ""
    text = str(int(label) if isinstance(label, bool) else label).strip()
    name = unicodedata.normalize("NFC", text.replace("\xa0", " "))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", name)
