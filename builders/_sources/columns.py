"""What the columns of a table of media mean, by their names."""

import re
from functools import lru_cache
from typing import Any

from shardkit.builders._sources.input import TRANSCRIPT_SUFFIXES, Accepts

# Each column's names in common use, the surest first.
PATH = ("path", "file_name", "filename", "file", "filepath", "file_path", "audio_filepath", "audio_path", "audio_file",
        "video_path", "image_path", "wav_filename", "wav_path", "fname", "wav", "audio", "video", "image")  # fmt: skip
ALIASES = {
    "text": ("text", "caption", "captions", "sentence", "transcription", "normalized_text"),
    "label": ("label", "labels", "category", "class"),
    "transcript": ("transcript", "transcript_path", "subtitles"),
}
CLASSES = "label_classes"  # all the names that `label` can have, in the order of their numbers

TableRow = tuple[int, Any, tuple[str, ...], tuple[Any, ...]]  # position, path, names of the other cells, those cells


def plain_name(name: str) -> str:
    return re.sub("[ -]", "_", name.strip(" #").lower())


@lru_cache(maxsize=256)
def canonical(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The header with our standard names added, and the index of the column that each added name copies.

    For example, a `caption` column is also given as `text`.
    """
    keys = [plain_name(name) for name in names]
    header = [key if key in ALIASES and key not in names else name for name, key in zip(names, keys, strict=True)]
    copies = []
    for ours, aliases in ALIASES.items():
        index = next((keys.index(alias) for alias in aliases if alias in keys), None)
        if index is not None and ours not in header:
            header.append(ours)
            copies.append(index)
    return tuple(header), tuple(copies)


def table_row(position: int, path: Any, record: dict[str, Any]) -> TableRow:
    header, copies = canonical(tuple(record))
    cells = tuple(record.values())
    return position, path, header, cells + tuple(cells[index] for index in copies) if copies else cells


def roles_of(accepts: Accepts) -> set[str]:
    """Which of "text" and "label" a recipe takes from a table."""
    reads_text = "text" in accepts.columns or accepts.sidecars & TRANSCRIPT_SUFFIXES
    return {"label"}.intersection(accepts.columns) | ({"text"} if reads_text else set())
