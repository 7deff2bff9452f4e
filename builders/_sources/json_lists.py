"""One part of a JSON list. Lists of a gigabyte are usual for conversations, so no worker parses a whole one."""

import os
import re
from functools import lru_cache
from typing import Any

import numpy as np

from shardkit._format.fields import Array
from shardkit.builders._sources.decoding import decode_text
from shardkit.builders._sources.files import File
from shardkit.builders._sources.json_text import parse_json

_BLOCK_BYTES = 1 << 22
_LIST_START = re.compile(rb"(\xef\xbb\xbf)?\s*\[")
_IS_MARK, _STEPS = np.zeros(256, bool), np.zeros(256, np.int8)
_IS_MARK[list(b'[]{}",')], _STEPS[list(b"[{")], _STEPS[list(b"]}")] = True, 1, -1


def items_within(file: File, start: int, end: int | None, encoding: str | None) -> tuple[int, list[Any]] | None:
    """The items that follow a separator in this range of bytes, and the first one's number.

    None unless the file is one whole list, in an encoding in which a byte below 128 is always ASCII.
    """
    changed = os.stat(file.location).st_mtime_ns if os.path.isfile(file.location) else None
    if (separators := _separators(file, changed)) is None:
        return None
    first, stop = np.searchsorted(separators[:-1], [start, file.size if end is None else end]).tolist()
    with file.open() as stream:
        stream.seek(int(separators[first]) + 1)
        data = stream.read(max(int(separators[stop] - separators[first]) - 1, 0))
    name = f"{file.name}, from item {first + 1:,} on"
    return first, parse_json(f"[{decode_text(data, name, encoding)}]", name)


@lru_cache(4)
def _separators(file: File, _changed: int | None) -> Array | None:
    """Where the list's own brackets and commas are."""
    found, offset, depth, outside, is_quoted = [], 0, 0, 0, False
    with file.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            if b"\0" in block or not (offset or _LIST_START.match(block)):
                return None
            if (len(block) - len(block.rstrip(b"\\"))) % 2:  # an escape stays in one block
                block += stream.read(1)
            data = np.frombuffer(block.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
            places = np.flatnonzero(_IS_MARK[data])
            quoted = np.logical_xor.accumulate(np.append(is_quoted, data[places] == ord('"')))
            places = places[~quoted[1:] & (data[places] != ord('"'))]
            depths = np.cumsum(np.append(depth, _STEPS[data[places]]))
            if (outside := outside + int((depths[:-1] <= 0).sum())) > 1:  # something follows the list
                return None
            found.append(offset + places[np.maximum(depths[:-1], depths[1:]) == 1])
            offset, depth, is_quoted = offset + len(block), int(depths[-1]), bool(quoted[-1])
    return np.concatenate(found) if found and not (depth or is_quoted) else None
