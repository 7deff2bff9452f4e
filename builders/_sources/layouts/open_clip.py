"""open_clip's tables. By default its trainer takes a picture from `filepath`, and its caption from `title`."""

from collections.abc import Iterator

from shardkit.builders._sources.columns import ALIASES
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

_COLUMNS = ("filepath", "title")


def _claims(table: Table) -> bool:
    if not table.reads(".jpg") or not table.has_columns(*_COLUMNS):
        return False
    return not table.has_any_column(*_COLUMNS, among=ALIASES["text"])  # beside a caption, a title is only a title


def _entries(table: Table) -> Iterator[Entry]:
    for position, path, cells in table.rows(*_COLUMNS):
        yield Entry(position, path, cells | {"text": cells["title"]})


LAYOUT = Layout(files=r".*\.[ct]sv(\.\w+)?", claims=_claims, entries=_entries)
