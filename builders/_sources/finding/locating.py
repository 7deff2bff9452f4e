"""Where the files that a table names are."""

import posixpath
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from shardkit._storage import is_url
from shardkit._storage.errors import DeniedError
from shardkit.builders._sources.files import File
from shardkit.builders._sources.finding.names import WEB, clean, loose, readable, suffix_of
from shardkit.builders._sources.finding.tree import Folder, Tree, split_path

# Where LJSpeech, Common Voice, ESC-50 and others keep the files that their tables name without a folder.
_USUAL_FOLDERS = ("wavs", "wav", "clips", "audio", "images", "Images", "videos", "../audio", "../images")


class Located(NamedTuple):
    folder: Folder
    filename: str
    size: int
    name: str

    @property
    def file(self) -> File:
        return File(self.name, self.folder.location + self.filename, self.size)


class Locator:
    """Finds a file that a table names: beside the table, then in the working directory, then in the usual folders.

    within: the folder in which the table was found, if the user did not name it. URLs outside it are not followed.
    """

    def __init__(self, tree: Tree, home: Folder, table: str, media: frozenset[str], within: Folder | None) -> None:
        self._tree, self._home, self._media, self._within = tree, home, media, within.location if within else ""
        self._is_local, self._is_web = home.location.startswith("/"), home.location.startswith(WEB)
        self._split = table.partition(".")[0].rpartition("_")[2]  # COCO's captions_val2017.json
        # By the folder part of a path: the folders that it may mean, each with what its files' names begin with.
        self._first_places: dict[str, list[tuple[Folder, str]]] = {}
        self._other_places: dict[str, list[tuple[Folder, str]]] = {}
        self._spellings: dict[Folder, dict[str, str]] = {}

    def exists(self, cell: str) -> bool:
        if "." not in cell and (self._is_web or is_url(cell)):
            return False
        return self.locate(cell) is not None

    def locate(self, cell: str) -> Located | None:
        if "://" in cell and is_url(cell):
            return self._at_address(cell)
        cut = cell.rfind("/") + 1
        folders, filename = cell[:cut], cell[cut:]
        spelled = quote(filename) if self._is_web else filename
        if folders not in self._first_places:
            self._first_places[folders] = self._first_place(folders)
        for folder, prefix in self._first_places[folders]:
            if filename and (size := folder.size(spelled)) is not None:
                return Located(folder, spelled, size, prefix + clean(filename))
        if folders not in self._other_places:
            self._other_places[folders] = [] if folders.startswith("/") else self._fallbacks(folders)
        for folder, prefix in self._other_places[folders]:
            if (size := folder.size(filename)) is not None:
                return Located(folder, filename, size, prefix + clean(filename))
        return self._misspelled(folders, filename) or (self.locate(cell.replace("\\", "/")) if "\\" in cell else None)

    def _misspelled(self, folders: str, filename: str) -> Located | None:
        places = self._first_places[folders] + self._other_places[folders]
        for folder, prefix in places:
            actual = self._spelling(folder).get(loose(filename).strip())
            if actual and (size := folder.size(actual)) is not None:
                return Located(folder, actual, size, prefix + clean(actual))
        return None

    def _at_address(self, url: str) -> Located | None:
        if not url.startswith(self._within) or not url.lower().startswith(self._schemes):
            return None
        base, rest = self._tree.root(url)
        folders, filename = split_path(base, rest)
        folder = base.descend(folders)
        try:
            size = folder.size(filename) if filename else None
        except DeniedError:
            return None
        name = self._prefix(folder) + clean(folder.label(filename))
        return None if size is None else Located(folder, filename, size, name)

    @cached_property
    def _schemes(self) -> tuple[str, ...]:
        """A table from elsewhere may not name this machine's files."""
        remote = (*WEB, "s3://", "gs://", "hf://")
        return (*remote, "file://") if self._is_local else remote

    def _first_place(self, folders: str) -> list[tuple[Folder, str]]:
        if not folders.startswith("/"):
            return [(self._home.descend(quote(folders) if self._is_web else folders), _as_prefix(folders))]
        folder = self._tree.root(folders)[0].descend(folders)
        return [(folder, self._prefix(folder))] if self._is_local else []

    def _fallbacks(self, folders: str) -> list[tuple[Folder, str]]:
        places = []
        if self._is_local:
            folder = self._tree.working.descend(folders)
            places.append((folder, self._prefix(folder) if folder.lies_in(self._home) else _as_prefix(folders)))
        paths = [f"{usual}/{folders}" for usual in self._usual]
        places += [(self._home.descend(path), _as_prefix(path)) for path in paths]
        return [place for place in places if place[0].exists()]

    @cached_property
    def _usual(self) -> list[str]:
        names = (*_USUAL_FOLDERS, self._split, f"../{self._split}")
        return [name for name in names if self._split and self._home.descend(name).exists()]

    def _prefix(self, folder: Folder) -> str:
        """A name's folders, for an absolute path: relative to the table, or else just the last. Both survive a move."""
        if folder.lies_in(self._home):
            return clean(readable(folder.location).removeprefix(readable(self._home.location)))
        return "" if folder.parent is folder else clean(readable(folder.location).split("/")[-2]) + "/"

    def _spelling(self, folder: Folder) -> dict[str, str]:
        """A folder's files by loose name, and its media also by name without suffix. Outer spaces do not count."""
        if folder not in self._spellings:
            files = list(folder.files())[::-1]
            stems = {loose(name.rpartition(".")[0]).strip(): name for name in files if suffix_of(name) in self._media}
            self._spellings[folder] = stems | {loose(name).strip(): name for name in files}
        return self._spellings[folder]


def _as_prefix(folders: str) -> str:
    return "".join(f"{clean(part)}/" for part in posixpath.normpath(folders).split("/") if part not in (".", ".."))
