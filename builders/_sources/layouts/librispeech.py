"""LibriSpeech: PART/SPEAKER/CHAPTER/, with a line for each file in SPEAKER-CHAPTER.trans.txt."""

import re
from collections.abc import Iterator

from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import keyed_lines
from shardkit.builders._sources.splits import mentioned_split

_TRANSCRIPT = r".*\.trans\.txt"
_NOTES = r"(books|chapters|license|readme|speakers)\.txt"
_PART = re.compile(r"(train|dev|test)-.+")  # as train-clean-100
_UTTERANCE = re.compile(r"(\w+)-\w+-\w+")


def _claims(table: Table) -> bool:
    is_note = table.is_named(_NOTES) and all(map(table.around.open, ("SPEAKERS.TXT", "CHAPTERS.TXT")))
    return table.reads(".flac") and (is_note or table.is_named(_TRANSCRIPT))


def _entries(table: Table) -> Iterator[Entry]:
    if table.is_named(_NOTES):
        return
    part = _PART.fullmatch("".join(table.around.folders[-3:-2]))
    split = mentioned_split(part[1]) if part else ""
    for number, name, text in keyed_lines(table):
        utterance = _UTTERANCE.fullmatch(name)
        yield Entry(number, name, {"text": text}, split, (("speaker", utterance[1]),) if utterance else ())


LAYOUT = Layout(files=f"{_TRANSCRIPT}|{_NOTES}", claims=_claims, entries=_entries)
