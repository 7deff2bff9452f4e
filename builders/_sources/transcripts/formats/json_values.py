"""Parts of a JSON document, checked as they are taken."""

from typing import Any

from shardkit.builders._sources.transcripts.model import MAX_WORDS, damaged, too_long


def objects(value: Any, what: str) -> list[dict[str, Any]]:
    """A list of objects, which may be absent."""
    if value is None:
        return []
    if isinstance(value, list) and len(value) > MAX_WORDS:
        raise too_long()
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise damaged(f"its {what} are not a list of objects")
    return value


def text_of(entry: dict[str, Any], *keys: str) -> str:
    """The text under the first of these keys that the object has."""
    for key in keys:
        value = entry.get(key)
        if isinstance(value, list | dict | bool):
            raise damaged(f"a {key!r} in it is not text")
        if value is not None:
            return str(value)
    return ""
