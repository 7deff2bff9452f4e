"""From text to JSON data, within limits of depth and size."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from shardkit._failures import InputError
from shardkit._format.fields import Array

MAX_NESTING = 100
MAX_CONTAINERS = 2_000_000  # an empty JSON object takes 25 times as much memory as text
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_LONE_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_BLOCK_BYTES = 1 << 22
_IS_MARK = [bytes(byte in marks for byte in range(256)) for marks in (b'[]{}"', b'[]{}",')]
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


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


def _check_brackets(text: str, name: str) -> None:
    """Refuse JSON that is too deep or too large. Python's own depth limit varies with its version and the stack."""
    opened = 0
    for _, depths in structure(io.BytesIO(text.encode(errors="replace"))):
        if depths.max() > MAX_NESTING:
            raise InputError(name, "nested too deeply", f"the limit is {MAX_NESTING} levels")
        if (opened := opened + int(np.count_nonzero(depths[1:] > depths[:-1]))) > MAX_CONTAINERS:
            raise InputError(name, "too large", f"the limit is {MAX_CONTAINERS:,} JSON objects and lists")


def structure(stream: BinaryIO, commas: bool = False) -> Iterator[tuple[Array, Array]]:
    """Block by block: the offsets of the brackets outside strings, and the depth before the first and after each."""
    offset, depth, is_quoted = 0, 0, False
    while block := stream.read(_BLOCK_BYTES):
        if (len(block) - len(block.rstrip(b"\\"))) % 2:  # an escape stays in one block
            block += stream.read(1)
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        places = np.flatnonzero(np.frombuffer(block.translate(_IS_MARK[commas]), bool))
        marks = np.frombuffer(block, np.uint8)[places]
        quoted = np.logical_xor.accumulate(np.append(is_quoted, marks == ord('"')))
        is_outside = ~quoted[1:] & (marks != ord('"'))
        depths = np.cumsum(np.append(depth, _STEPS[marks[is_outside]]))
        yield offset + places[is_outside], depths
        offset, depth, is_quoted = offset + len(block), int(depths[-1]), bool(quoted[-1])
