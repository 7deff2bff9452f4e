"""The text of a row that has only one."""

from collections.abc import Mapping
from typing import Any

from shardkit.builders import InputError, Job, Row


def one_text(row: Row, cells: Mapping[str, Any], job: Job) -> str:
    """In `Recipe.update`: the new text, or else the stored one."""
    text, *others = cells.get("text") or (row.origin["text"],)
    if others:
        raise InputError(job.name, "several texts", "a row of this recipe has one")
    return str(text)
