"""What the folders of the inputs say: their split, and their class."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, Protocol

from shardkit._failures import InputError
from shardkit.builders._sources.cells import class_name
from shardkit.builders._sources.finding.names import clean, is_hidden, readable
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.input import Context, Reading
from shardkit.builders._sources.layouts import all_layouts
from shardkit.builders._sources.splits import TRAIN, mentioned_split, named_splits, plain_split

# What --layout can say of folders that could be read in two ways.
CLASS_FOLDERS, CLASS_PATHS, SPLIT_FOLDERS = FOLDER_LAYOUTS = ("class-folders", "class-paths", "split-folders")
_ONLY_CLASSES = (CLASS_FOLDERS, CLASS_PATHS)
_NO_CLASS = re.compile(r"(jpeg)?(images|imgs|videos|clips|audio|wavs?)", re.IGNORECASE)
_WORDNET_TAR = re.compile(r"n\d{8}")

Parts = tuple[str, ...]


class Placed(Protocol):
    name: str
    folder: str
    context: Context


class Argument(NamedTuple):
    """The sources that one argument gave. Their names start below `base`, which the user named if `is_folder`."""

    base: Parts
    is_folder: bool
    sources: Sequence[Placed]


def parts_of(location: str) -> Parts:
    return tuple(filter(None, clean(readable(location)).split("/")))


class _Place(NamedTuple):
    split: str
    folder_class: str
    class_path: str
    doubt: str


def read_folders(arguments: Sequence[Argument], reading: Reading, folders: dict[str, Folder]) -> None:
    """Give each source the split and the class that its folders say. `folders` are those that were searched."""
    arguments = [argument for argument in arguments if argument.sources]
    outer = _outer_splits(arguments)
    places = [_places(argument, split, reading) for argument, split in zip(arguments, outer, strict=True)]
    names = {place.folder_class for own in places for place in own.values()} - {""}
    are_classes = len(names) > 1 if reading.class_folders is None else reading.class_folders
    of_classes = [location for own in places for location, place in own.items() if place.folder_class]
    classes = _with_empty(names, (folders[each] for each in of_classes if each in folders)) if are_classes else ()
    made: dict[tuple[Context, _Place], Context] = {}
    for argument, own in zip(arguments, places, strict=True):
        folder, before, after = None, None, Context()
        for source in argument.sources:
            if source.folder is not folder or source.context is not before:
                folder, before, place = source.folder, source.context, own[source.folder]
                if (before, place) not in made:
                    made[before, place] = replace(
                        before,
                        split=before.split or place.split,
                        folder_class=place.folder_class if are_classes else "",
                        class_path=place.class_path,
                        folder_classes=classes,
                        doubt="" if before.split else place.doubt,
                    )
                after = made[before, place]
            source.context = after


def _shared_depth(paths: Iterable[Parts]) -> int:
    levels = zip(*paths, strict=False)
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))


def _outer_splits(arguments: Sequence[Argument]) -> list[str]:
    """What each argument is named after. A folder above it, such as ~/dev, counts only if all have such a one."""
    common = _shared_depth(argument.base for argument in arguments)
    above = [next(filter(None, map(plain_split, argument.base[common:])), "") for argument in arguments]
    if all(above):
        return above
    own = named_splits({argument.base[-1] for argument in arguments if argument.is_folder and argument.base})
    return [own.get(argument.base[-1], "") if argument.is_folder and argument.base else "" for argument in arguments]


def folders_below(paths: Iterable[Parts]) -> Mapping[Parts, set[str]]:
    """The names of the folders in each folder, from the paths of files."""
    children = defaultdict[Parts, set[str]](set)
    for path in paths:
        for depth, name in enumerate(path[:-1]):
            children[path[:depth]].add(name)
    return children


def _places(argument: Argument, outer: str, reading: Reading) -> dict[str, _Place]:
    """By the location of each folder that holds sources."""
    samples = {source.folder: source for source in argument.sources}
    paths = {location: tuple(source.name.split("/")) for location, source in samples.items()}
    children = folders_below(paths.values())
    splits = {parent: _splits_among(names, reading) for parent, names in children.items()}
    # Where a table states the split, the name of a folder leaves no doubt.
    unstated = {name for location, path in paths.items() if not samples[location].context.split for name in path[:-1]}
    shared = _shared_depth(path[:-2] for path in paths.values())
    places = {}
    for location, path in paths.items():
        folders, split, doubt = list(path[shared:-1]), "", ""
        for depth, name in enumerate(path[:-1]):
            if split := splits[path[:depth]].get(name, ""):
                if depth >= shared:
                    del folders[depth - shared]
                doubt = _mixture(children[path[:depth]] & unstated, splits[path[:depth]], reading)
                break
        places[location] = _Place(split, *_class_of(path, folders, reading), doubt)
    has_splits, has_classes = (any(place[field] for place in places.values()) for field in (0, 1))
    for location, place in places.items():
        if not has_splits:
            place = place._replace(split=outer)
        if len(paths[location]) == 1 and not (has_classes or has_splits or outer):  # as in `build cats/ dogs/`
            own = parts_of(location)[-1:]
            name, _ = _class_of((*own, *paths[location]), own, reading)
            place = place._replace(folder_class=name, class_path=name)
        places[location] = place
    return places


def _splits_among(names: set[str], reading: Reading) -> dict[str, str]:
    """Among other folders, one called train is a class, like bus and truck."""
    splits = named_splits(names)
    is_mixed = len(splits) < len(names)
    return {} if is_mixed and (set(splits.values()) == {TRAIN} or reading.layout in _ONLY_CLASSES) else splits


def _mixture(names: set[str], splits: dict[str, str], reading: Reading) -> str:
    others = sorted(name for name in names - splits.keys() if not _NO_CLASS.fullmatch(name))
    if not others or reading.layout == SPLIT_FOLDERS:
        return ""
    return (
        f"the folder {max(splits)} lies beside {others[0]}, so it could be a split or a class. Pass --layout "
        f"{SPLIT_FOLDERS} or --layout {CLASS_FOLDERS}, or name only the folders to build"
    )


def _class_of(path: Parts, folders: Sequence[str], reading: Reading) -> tuple[str, str]:
    """A file's class, and the path that it is the end of. `folders` are those of its `path` that are not a split's."""
    if reading.layout not in _ONLY_CLASSES:
        for layout in all_layouts().values():
            if (name := layout.folder_class(path)) is not None:
                return name, name
        folders = [name for name in folders if not _NO_CLASS.fullmatch(name)]
    whole, last = "/".join(folders), "".join(folders[-1:])
    return {CLASS_FOLDERS: (last, last), CLASS_PATHS: (whole, whole)}.get(reading.layout or "", (last, whole))


def _with_empty(names: set[str], folders: Iterable[Folder]) -> tuple[str, ...]:
    """All the classes, if some of their folders are empty. Leaving those out would shift the others' numbers."""
    empty = set()
    for parent in {folder.parent for folder in folders}:
        with suppress(InputError):
            for name in set(parent.listing()[1]) - names:
                files, below = parent.descend(name).listing()
                if not (is_hidden(name) or below or mentioned_split(name)) and all(map(is_hidden, files)):
                    empty.add(name)
    found = sorted(map(class_name, names | empty))
    return tuple(found) if empty and not all(map(str.isdecimal, found)) else ()


def member_context(tar: Context, tar_name: str, path: Parts, below: Callable[[], Mapping[Parts, set[str]]]) -> Context:
    """That of a tar's member. `below` lists the whole tar, so it is called only for a name such as seg_test."""
    reading, folders, split = tar.reading, list(path[:-1]), tar.split

    def split_at(depth: int) -> str:
        if plain_split(name := folders[depth]) or not mentioned_split(name):
            return plain_split(name)
        return _splits_among(below()[path[:depth]], reading).get(name, "")

    depth = None if reading.layout in _ONLY_CLASSES else next(filter(split_at, range(len(folders))), None)
    if depth is not None:
        inner = split_at(depth)
        split = split if split not in ("", TRAIN) else inner
        if inner != TRAIN or depth + 1 < len(folders):  # or it may be the class train
            del folders[: depth + 1]
    name, whole = _class_of(path, folders, reading)
    stem = tar_name.rpartition("/")[2].partition(".")[0]
    if not path[:-1] and (reading.class_folders or _WORDNET_TAR.fullmatch(stem)):  # ImageNet has a tar for each class
        name = whole = stem
    return Context(reading, split, "" if reading.class_folders is False else name, whole)
