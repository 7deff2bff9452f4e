"""Kinetics' tables, whose rows give a video's id and a cut, and no file name."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from shardkit.builders._sources.columns import plain_name

_ID = "youtube_id"
_CUT = {"time_start": "youtube_start", "time_end": "youtube_end"}  # and the names under which they cut nothing


def id_column(cells: Sequence[str]) -> int | None:
    """The place of the id, if these cells are the header of such a table."""
    names = list(map(plain_name, cells))
    return names.index(_ID) if {_ID, *_CUT} <= set(names) else None


def clip_names(video_id: str, header: Sequence[str], cells: Sequence[Any]) -> Iterator[str]:
    """What the usual downloaders call a row's clip, without a suffix. Some give each class a folder."""
    row = dict(zip(map(plain_name, header), cells, strict=True))
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        name = "_".join([video_id, *(f"{int(float(row[column])):06d}" for column in _CUT)])
        yield name
        yield from (f"{folder}/{name}" for folder in dict.fromkeys([row["label"], str(row["label"]).replace(" ", "_")]))


def time_fault(header: Sequence[str], cells: Sequence[Any]) -> str:
    """Words to add to "not found", if a row's times cannot be part of a clip's name."""
    for name, cell in zip(header, cells, strict=True):
        if plain_name(name) in _CUT:
            try:
                int(float(cell))
            except (TypeError, ValueError, OverflowError):
                return f", and its {name}, {cell!r:.40}, is not a number of seconds"
    return ""


def without_cut(header: Sequence[str]) -> tuple[str, ...]:
    """The header with its time columns renamed, so that they cut nothing: the file is already the clip."""
    return tuple(_CUT.get(plain_name(name), name) for name in header)
