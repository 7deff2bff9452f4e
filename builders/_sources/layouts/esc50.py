"""ESC-50: meta/esc50.csv numbers the classes, and names the recording from which each clip was taken."""

from collections.abc import Iterator

from shardkit.builders._sources.columns import GROUP
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import by_number

_COLUMNS = ("filename", "target", "category", "src_file")


def _entries(table: Table) -> Iterator[Entry]:
    finder = Finder(table, "", "audio/audio")  # the second is Kaggle's
    for position, name, cells in table.rows(*_COLUMNS):
        yield Entry(position, finder.path(name.strip()), cells, derived=((GROUP, cells["src_file"]),))


LAYOUT = Layout(
    files=r".*\.csv",
    claims=lambda table: table.reads(".wav") and table.has_columns(*_COLUMNS),
    entries=_entries,
    classes=lambda table: by_number((row["target"], row["category"]) for _, row in table.quiet().records(*_COLUMNS)),
)
