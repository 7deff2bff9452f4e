"""UrbanSound8K: slices in audio/foldN/. Their times say where they were in a recording on Freesound."""

from collections.abc import Iterator

from shardkit.builders._sources.cells import class_name
from shardkit.builders._sources.columns import GROUP
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import by_number

_COLUMNS = ("slice_file_name", "fsid", "fold", "classid", "class")
_CELLS = {"class": "label", "fsid": GROUP, "fold": "fold", "salience": "salience", "split": "split",
          "start": "freesound_start", "end": "freesound_end"}  # fmt: skip
_NOTES = r"UrbanSound8K_README\.txt|FREESOUNDCREDITS\.txt"


def _claims(table: Table) -> bool:
    return table.reads(".wav") and (table.is_named(_NOTES) or table.has_columns(*_COLUMNS))


def _records(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    return iter(()) if table.is_named(_NOTES) else table.records(*_COLUMNS)


def _entries(table: Table) -> Iterator[Entry]:
    finder = Finder(table, "", "..")
    for position, row in _records(table):
        path = finder.path(f"fold{class_name(row['fold'])}/{row['slice_file_name']}", row["slice_file_name"])
        yield Entry(position, path, {ours: row[theirs] for theirs, ours in _CELLS.items() if theirs in row})


LAYOUT = Layout(
    files=rf".*\.csv|{_NOTES}",
    claims=_claims,
    entries=_entries,
    classes=lambda table: by_number((row["classid"], row["class"]) for _, row in _records(table.quiet())),
)
