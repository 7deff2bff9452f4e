"""The files that the records of a corpus name."""

import os
from collections.abc import Callable

from shardkit._errors import UsageError
from shardkit.builders._sources.files import File
from shardkit.builders._sources.finding.locating import Locator
from shardkit.builders._sources.finding.tree import Tree, split_path
from shardkit.builders._sources.input import Input


def file_finder(item: Input, folder: str | None = None) -> Callable[[str], File | None]:
    """A function that finds the file at a path in a record, as for an input table, or gives None.

    It looks beside the corpus, then in the working directory, then in the usual folders, such as `images`. An address
    is followed only if it lies in the corpus's folder.

    Args:
        item: a corpus, or a part of one.
        folder: a path or an address, to take the place of the corpus's folder.

    Example:
        >>> text.file_finder(table)("videos/talk.srt").name
        'videos/talk.srt'
    """
    tree = Tree()
    base, path = tree.root(f"{os.path.expanduser(folder)}/" if folder else item._location or item.file.location)
    folders, filename = split_path(base, path)
    home = base.descend(folders)
    if folder and home.location.startswith("/") and not home.exists():
        raise UsageError(f"there is no folder {folder!r}, in which to find the files that {item.file.name} names")
    locator = Locator(tree, home, filename, frozenset(), home)

    return lambda path: place.file if (place := locator.locate(path)) else None
