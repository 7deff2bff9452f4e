"""Tiny-ImageNet: train/CLASS/images/ and val/images/, each with a list of its pictures, and test/images/."""

import re
from collections.abc import Iterator, Sequence

from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import keyed_lines

_NOTES, _BOXES = r"wnids\.txt|words\.txt", r"n\d{8}_boxes\.txt"
_FILES = rf"val_annotations\.txt|{_BOXES}|{_NOTES}"
_WNID = re.compile(r"(?<!\S)n\d{8}")  # a class, by its WordNet id


def _claims(table: Table) -> bool:
    return table.reads(".jpeg") and table.is_named(_FILES) and table.is_text and bool(_WNID.search(table.head[0][1]))


def _folder_class(parts: Sequence[str]) -> str | None:
    if len(parts) < 3 or parts[-2] != "images":
        return None
    if _WNID.fullmatch(parts[-3]):
        return parts[-3]
    return "" if parts[-3] in ("val", "test") and re.fullmatch(rf"{parts[-3]}_\d+\.JPEG", parts[-1]) else None


def _classes(table: Table) -> tuple[str, ...]:
    """Sorted, as the folders are numbered. wnids.txt itself is in no order."""
    listed = next(filter(None, (table.around.open("../" * depth + "wnids.txt") for depth in range(3))), None)
    return tuple(sorted({name for _, name, _ in keyed_lines(listed)}))


def _entries(table: Table) -> Iterator[Entry]:
    finder, split = Finder(table, "images", ""), "train" if table.is_named(_BOXES) else "validation"
    for position, name, rest in () if table.is_named(_NOTES) else keyed_lines(table):
        label = table.filename.partition("_")[0] if split == "train" else "".join(rest.split()[:1])  # then a box
        path = finder.path(name, f"{label}/{name}", f"{label}/images/{name}")  # many users sort them into folders
        yield Entry(position, path, {"label": label}, split)


LAYOUT = Layout(files=_FILES, claims=_claims, entries=_entries, classes=_classes, folder_class=_folder_class)
