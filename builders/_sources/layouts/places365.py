"""Places365: a scene such as church/indoor lies in a folder for its first letter. Lists give the scenes' numbers."""

import re
from collections.abc import Iterator, Sequence

from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import by_number, keyed_lines
from shardkit.builders._sources.splits import mentioned_split

_CATEGORIES = "categories_places365.txt"
_FILES = r"categories_places365\.txt|places365_(train_standard|train_challenge|val|test)\.txt"
_IN_SCENE = re.compile(r"(?:.*/)?([a-z])/(\1\w+(?:/\w+)?)/(?:\d{8}|sun_[a-z]+)\.\w+")  # SUN397 is laid out alike


def _folder_class(parts: Sequence[str]) -> str | None:
    if parts[-1].startswith(("Places365_val_", "Places365_test_")) and re.fullmatch(r"\w+_(256|large)", parts[-2:][0]):
        return ""
    scene = _IN_SCENE.fullmatch("/".join(parts[-4:]))
    return scene[2] if scene else None


def _classes(table: Table) -> tuple[str, ...]:
    return by_number((number, scene[3:]) for _, scene, number in keyed_lines(table.around.open(_CATEGORIES)))


def _entries(table: Table) -> Iterator[Entry]:
    if table.filename == _CATEGORIES:
        return
    split, scenes = mentioned_split(table.filename), {str(i): scene for i, scene in enumerate(_classes(table))}
    part = {"validation": "val", "test": "test"}.get(split, "data")
    edition = "_challenge" if "challenge" in table.filename else "_standard"  # torchvision adds it
    folders = [f"{part}_{size}{each}" for each in (edition, "") for size in ("256", "large")]
    finder = Finder(table, *folders, "", *(f"../{folder}" for folder in folders))
    for position, name, number in keyed_lines(table):
        cells = {"label": scenes.get(number, number)} if number else {}
        yield Entry(position, finder.path(name.lstrip("/")), cells, split)


LAYOUT = Layout(
    files=_FILES,
    claims=lambda table: table.reads(".jpg") and table.is_named(_FILES),
    entries=_entries,
    classes=_classes,
    folder_class=_folder_class,
)
