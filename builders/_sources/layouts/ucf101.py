"""UCF101: a folder for each class, and three pairs of lists that each divide all the videos."""

import re
from collections.abc import Iterator

from shardkit.builders._sources.columns import GROUP
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import by_number, keyed_lines

_CLASSES = "classInd.txt"
_LIST = r"(train|test)list0([1-3])\.txt"
_CLIP = re.compile(r"v_(\w+_g\d+)_c\d+\.\w+")  # the clips of a group are from one video
_FOLDERS = ("", "../UCF-101", "UCF-101", "../../UCF101/UCF-101", "../../UCF-101", "../UCF101", "../videos", "..")


def _claims(table: Table) -> bool:
    if not table.reads(".avi"):
        return False
    if table.is_named(_LIST):
        return table.around.open(_CLASSES) is not None or (table.is_text and bool(_CLIP.search(table.head[0][1])))
    return table.filename == _CLASSES


def _classes(table: Table) -> tuple[str, ...]:
    return by_number(((number, name) for _, number, name in keyed_lines(table.around.open(_CLASSES))), first=1)


def _group(filename: str) -> str:
    return clip[1] if (clip := _CLIP.fullmatch(filename)) else ""


def _entries(table: Table) -> Iterator[Entry]:
    split, number = listed.groups() if (listed := re.fullmatch(_LIST, table.filename.lower())) else ("", "1")
    if table.filename == _CLASSES or any(table.around.takes(f"{split}list0{n}.txt") for n in range(1, int(number))):
        return
    finder = Finder(table, *_FOLDERS)
    for position, path, _ in keyed_lines(table):  # only the training lists have numbers, and those count from 1
        folder, _, name = path.rpartition("/")
        derived = ((GROUP, group),) if (group := _group(name)) else ()
        found = finder.path(path, name, path.rpartition(".")[0])  # also without folders, or converted
        yield Entry(position, found, {"label": folder.rpartition("/")[2]}, split, derived)


LAYOUT = Layout(files=rf"classInd\.txt|{_LIST}", claims=_claims, entries=_entries, classes=_classes, group=_group)
