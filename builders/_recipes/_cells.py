"""What a cell of a table, or a value of a JSON sidecar, says."""

from typing import Any

import numpy as np

from shardkit.builders import InputError
from shardkit.builders.text import is_null


def items_in(cell: Any) -> list[Any]:
    """The values of a cell that holds one or a list of them, without the nulls."""
    items = cell.tolist() if isinstance(cell, np.ndarray) else cell if isinstance(cell, list) else [cell]
    return [item for item in items if not is_null(item)]


def texts_in(cell: Any, name: str) -> list[str]:
    """The texts of a cell, without the blank ones. `name` is the input's, for an error."""
    items = items_in(cell)
    if not all(isinstance(item, str | int | float) for item in items):
        raise InputError(name, "text that is not a string", f"it is {cell!r:.60}; give a text or a list of texts")
    return [text for item in items if (text := str(item).strip())]
