"""What the sidecars of a media file say about it: its captions, its label, and the cells of its JSON file."""

import re
from collections.abc import Sequence
from typing import Any

from shardkit.builders._sources.columns import Chosen, with_roles
from shardkit.builders._sources.decoding import read_text
from shardkit.builders._sources.files import File
from shardkit.builders._sources.json_text import parse_json
from shardkit.builders._sources.layouts import all_layouts

_MAX_BYTES = 16_000_000
_TAGS = ("", ".meta", ".metadata", ".caption", ".captions")  # a.info.json and a.en.txt say other things
_TIMED = frozenset({"segments", "words", "chunks", "result", "events"})  # the `text` beside these is a transcript
_BOX = re.compile(r"\d+(\s+-?\d*\.?\d+(e-?\d+)?){4,}")  # YOLO's class, and its coordinates
_ENDS_SENTENCE = re.compile(r"[.!?。！？][\"'”’)]*$")


def sidecar_text(media: File, sidecars: Sequence[File], suffixes: Sequence[str], encoding: str | None) -> str:
    """The text of the sidecar that has the media file's own name and the first of these suffixes, or ""."""
    files = {file.name.rpartition("/")[2].lower(): file for file in sidecars}
    name = media.name.rpartition("/")[2].lower()
    wanted = (stem + tag + suffix for suffix in suffixes for tag in _TAGS for stem in (name.rpartition(".")[0], name))
    file = next((files[each] for each in wanted if each in files), None) if files else None
    return read_text(file, encoding, max_bytes=_MAX_BYTES).strip() if file else ""


def json_cells(text: str, name: str, chosen: Chosen) -> dict[str, Any]:
    """A JSON sidecar as a row of a table."""
    record = parse_json(text, name) if text else None
    if not isinstance(record, dict):
        return {}
    for layout in all_layouts().values():
        record = record | (layout.describes(record) or {})
    if not _TIMED.isdisjoint(record):
        record.pop("text", None)
    return dict(zip(*with_roles(record, chosen), strict=True))


def captions_in(text: str) -> tuple[str, ...]:
    """Each line of a text file is a caption, unless the file is prose: it has paragraphs, or one wrapped sentence."""
    lines = [line.strip() for line in text.split("\n")]
    if all(_BOX.fullmatch(line) for line in lines if line):
        return ()
    is_wrapped = (
        lines[0][:1].isupper()
        and all(line[:1].islower() for line in lines[1:])
        and [bool(_ENDS_SENTENCE.search(line)) for line in lines] == [False] * (len(lines) - 1) + [True]
    )
    has_paragraphs = "" in lines and any(map(_ENDS_SENTENCE.search, lines))
    return (
        (" ".join(filter(None, lines)),) if is_wrapped or has_paragraphs else tuple(dict.fromkeys(filter(None, lines)))
    )
