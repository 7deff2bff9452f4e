"""Records of JSON Lines, and of JSON files that hold one list of records."""

import re
from collections.abc import Iterator
from typing import Any

from shardkit._failures import InputError
from shardkit._units import format_size
from shardkit.builders._sources.compression import open_expanded
from shardkit.builders._sources.decoding import decode_text
from shardkit.builders._sources.files import File
from shardkit.builders._sources.json_text import parse_json
from shardkit.builders._sources.text_lines import Line, Reject

JSON = frozenset({".jsonl", ".ndjson", ".json"})
MAX_JSON_BYTES = 256_000_000  # COCO's training captions have 92 MB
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
