"""Records of JSON Lines, and of JSON files that hold one list of records."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from shardkit._failures import InputError
from shardkit._format.fields import Array
from shardkit._units import format_size
from shardkit.builders._sources.compression import open_expanded
from shardkit.builders._sources.decoding import decode_text
from shardkit.builders._sources.files import File
from shardkit.builders._sources.json_text import parse_json, structure
from shardkit.builders._sources.text_lines import Line, Reject

JSON = frozenset({".jsonl", ".ndjson", ".json"})
MAX_JSON_BYTES = 256_000_000  # COCO's training captions have 92 MB
_HEAD_BYTES = 1 << 16
_LIST_START = re.compile(rb"(\xef\xbb\xbf)?\s*\[")
_DOCUMENT_START = re.compile(r'\s*(\[\s*[{"\]]|[\[{]\s*$)')


def json_lines(lines: Iterator[Line], name: str, reject: Reject) -> Iterator[tuple[int, dict[str, Any]]]:
    for position, line in lines:
        try:
            record = parse_json(line, name)
        except InputError:
            if line.strip(" \t\x1a"):
                reject(position, "lines that are not valid JSON")
            continue
        if isinstance(record, dict):
            yield position, record
        else:
            reject(position, "records that are not JSON objects")


def is_one_document(first_line: str) -> bool:
    """Whether a file that begins with this line is one list or indented object, rather than a record a line."""
    return _DOCUMENT_START.match(first_line) is not None


def read_document(file: File, encoding: str | None) -> Any:
    with open_expanded(file) as stream:
        data = b"" if file.size > MAX_JSON_BYTES else stream.read(file.size if stream.seekable() else MAX_JSON_BYTES)
        if stream.read(1):
            advice = f"the limit for one JSON document is {format_size(MAX_JSON_BYTES)}; save it as JSON Lines"
            raise InputError(file.name, "too large", advice)
    return parse_json(decode_text(data, file.name, encoding), file.name)


def listed_records(document: Any, reject: Reject, first: int = 0) -> Iterator[tuple[int, dict[str, Any]]]:
    """The records of a list, of an object that holds one list of records, or the object itself."""
    if isinstance(document, dict):
        lists = [value for value in document.values() if isinstance(value, list) and value]
        document = lists[0] if len(lists) == 1 and isinstance(lists[0][0], dict) else [document]
    for position, record in enumerate(document if isinstance(document, list) else [document], first):
        if isinstance(record, dict):
            yield position, record
        else:
            reject(position, "records that are not JSON objects")


def items_within(file: File, start: int, end: int | None, encoding: str | None) -> tuple[int, list[Any]] | None:
    """The items that follow a separator in this range of bytes, and the first one's number.

    Lists of a gigabyte are usual for conversations, so no worker parses a whole one. None unless the file is one whole
    list, in an encoding in which a byte below 128 is always ASCII.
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
    found, outside, is_closed = [], 0, False
    with file.open() as stream:
        if b"\0" in (head := stream.read(_HEAD_BYTES)) or not _LIST_START.match(head):
            return None
        stream.seek(0)
        for places, depths in structure(stream, commas=True):
            if (outside := outside + int((depths[:-1] <= 0).sum())) > 1:  # something follows the list
                return None
            found.append(places[np.maximum(depths[:-1], depths[1:]) == 1])
            is_closed = depths[-1] == 0
    return np.concatenate(found) if is_closed else None
