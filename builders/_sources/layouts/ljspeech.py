"""Tables without a header, as LJSpeech's `id|text|normalized text`, and the file lists of models trained on it."""

import re
from collections.abc import Iterator, Sequence

from shardkit._errors import UsageError
from shardkit.builders._sources import delimited
from shardkit.builders._sources.files import TRANSCRIPT_SUFFIXES
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.splits import mentioned_split

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
_NAME = re.compile(r"[\w -]{1,40}")
_UNSPACED = "\u0e00"  # from Thai on, a script may put no spaces between words


def _head(table: Table) -> list[list[str]]:
    """The first rows, without empty cells at their ends."""
    return [[cell.strip() for cell in line.rstrip("| ").split("|")] for _, line in table.head]


def _claims(table: Table) -> bool:
    if not table.reads(".wav") or not table.is_text:
        return False
    rows = _head(table)
    pairs = [row for row in rows if len(row) in (2, 3) and "\t" not in row[0]]
    if 2 * len(pairs) <= len(rows) or all(_NUMBER.fullmatch(cell) for row in pairs for cell in row[1:]):
        return False
    if any(cell.lower().endswith(tuple(TRANSCRIPT_SUFFIXES)) for cell in pairs[0][1:]):
        return False
    named = [row for row in pairs if table.is_media(row[0]) or table.around.has_media(row[0])]
    return bool(named) and (named[0] is rows[0] or (len(rows[0]) > 1 and any(map(str.isdigit, rows[0][0]))))


def _are_names(cells: Sequence[str], beside: Sequence[str]) -> bool:
    """Whether a column holds speakers or classes: short cells that repeat, are one word, or are dwarfed by others."""
    if not all(map(_NAME.fullmatch, cells)):
        return False
    is_spaced = max("".join(cells)) < _UNSPACED
    are_small = all(" " not in cell or 2 * len(cell) <= len(other) for cell, other in zip(cells, beside, strict=True))
    return 2 * len(set(cells)) <= len(cells) or (is_spaced and are_small)


def _columns(table: Table) -> tuple[str, ...]:
    rows = [row for row in _head(table) if len(row) == 3]
    if not rows:
        return ("text",)
    second, third = [row[1] for row in rows], [row[2] for row in rows]
    if any(row[1].casefold() == row[2].casefold().rstrip(".?!") for row in rows):
        return "text", "normalized_text"
    second_names, third_names = _are_names(second, third), _are_names(third, second)
    if second_names and third_names:
        raise UsageError(
            f"{table.file.name} has no header, and either {second[0]!r} or {third[0]!r} may be the text of its first "
            "row. Pass --layout table with --column text=2 or --column text=3"
        )
    if second_names:
        return "speaker", "text"  # as for VITS
    return "text", "label" if third_names else "normalized_text"


def _entries(table: Table) -> Iterator[Entry]:
    columns = _columns(table)
    split = mentioned_split(table.filename) if "filelist" in table.filename else ""
    for position, row in delimited.read_rows(table.lines(), delimited.Dialect("|", len(columns) + 1, literal=True)):
        if len(row) > len(columns) + 1:
            table.reject(position, delimited.TOO_MANY_CELLS)
        else:
            cells = dict(zip(columns, [*map(str.strip, row[1:]), "", ""], strict=False))
            # A last cell is a class to recipes that store those, and a speaker in StyleTTS 2's lists.
            yield Entry(position, row[0], cells, split, (("speaker", cells["label"]),) if "label" in cells else ())


LAYOUT = Layout(
    files=r".*\.[ct]sv|(.*(metadata|filelist|manifest).*|(train|val|dev|test)\w*)\.(txt|li?st)",
    claims=_claims,
    entries=_entries,
)
