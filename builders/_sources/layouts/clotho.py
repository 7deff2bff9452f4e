"""Clotho: a folder of sounds, a table of five captions each, and a table of sources for each of its three parts."""

import re
from collections.abc import Iterator

from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

_SPLITS = {"development": "train", "validation": "validation", "evaluation": "test"}
_CAPTIONS = re.compile(rf"(?:clotho_captions_)?({'|'.join(_SPLITS)})\.csv")
_SOURCES = r"clotho_metadata_\w+\.csv"  # not UTF-8


def _claims(table: Table) -> bool:
    has_captions = table.is_named(_CAPTIONS.pattern) and table.has_columns("file_name", "caption_1")
    return table.reads(".wav") and (has_captions or table.is_named(_SOURCES))


def _entries(table: Table) -> Iterator[Entry]:
    if table.is_named(_SOURCES):
        return
    part = named[1] if (named := _CAPTIONS.fullmatch(table.filename.lower())) else "audio"
    # The part's own folder goes first, since two parts may have files of one name.
    folders = (part, f"clotho_audio_files/{part}", f"clotho_audio_{part}/{part}", f"clotho_audio_{part}")
    finder = Finder(table, *folders, *(f"../{folder}" for folder in folders), "")
    for position, name, cells in table.rows("file_name", "caption_1"):  # some names begin with a space
        yield Entry(position, finder.path(name), cells, _SPLITS.get(part, ""))


LAYOUT = Layout(files=f"{_CAPTIONS.pattern}|{_SOURCES}", claims=_claims, entries=_entries)
