"""From text to JSON data, within limits of depth and size."""

import json
import re
from typing import Any

import numpy as np

from shardkit._failures import InputError

MAX_NESTING = 100
MAX_CONTAINERS = 2_000_000  # an empty JSON object takes 25 times as much memory as text
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def parse_json(text: str, name: str) -> Any:
    """Parse JSON, or raise an InputError that says where it is wrong. The limit of nesting is 100 levels.

    Half a surrogate pair, which UTF-8 cannot hold, becomes "?".

    Args:
        text: the JSON.
        name: the name to show in errors.

    Example:
        >>> file = item.sidecar(".info.json")
        >>> text.parse_json(text.read_text(file), file.name)["title"]
        'A talk'
    """
    if text.count("[") + text.count("{") > MAX_NESTING:
        _check_brackets(text, name)
    if _SURROGATE.search(text):
        text = _LONE_SURROGATE.sub(lambda match: match[1] or "?", text)
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(name, "not valid JSON", f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except ValueError:
        raise InputError(name, "not valid JSON", "it holds a number of thousands of digits") from None


_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _check_brackets(text: str, name: str) -> None:
    """Refuse JSON that is too deep or too large. Python's own depth limit varies with its version and the stack."""
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    steps = _STEPS[marks] * ~np.logical_xor.accumulate(marks == ord('"'))
    if np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise InputError(name, "nested too deeply", f"the limit is {MAX_NESTING} levels")
    if np.count_nonzero(steps > 0) > MAX_CONTAINERS:
        raise InputError(name, "too large", f"the limit is {MAX_CONTAINERS:,} JSON objects and lists")
