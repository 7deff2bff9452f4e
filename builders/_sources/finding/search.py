"""Decides what each named or found file is: media, a sidecar, a tar, an input table, a corpus or none of these."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from shardkit._errors import ShardkitError, UsageError
from shardkit._failures import InputError
from shardkit.builders._sources.columnar import COLUMNAR
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.decoding import check_encoding
from shardkit.builders._sources.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, Accepts
from shardkit.builders._sources.finding.catalogue import Catalogue
from shardkit.builders._sources.finding.embedded import media_column
from shardkit.builders._sources.finding.folders import FOLDER_LAYOUTS, Argument, parts_of, read_folders
from shardkit.builders._sources.finding.found_tables import NO_TABLES, USUAL_NAME, FoundTables
from shardkit.builders._sources.finding.input_table import GENERAL, OWN, InputTable, layouts_for
from shardkit.builders._sources.finding.locating import Located
from shardkit.builders._sources.finding.names import clean, readable, suffix_of
from shardkit.builders._sources.finding.patterns import Match, expand
from shardkit.builders._sources.finding.remarks import kind_of
from shardkit.builders._sources.finding.sources import Source
from shardkit.builders._sources.finding.table_reader import MAYBE_TABLES, TABLES
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.finding.walking import Walker, file_in
from shardkit.builders._sources.input import Input, Reading
from shardkit.builders._sources.layouts import all_layouts
from shardkit.builders._sources.machine import without_collections
from shardkit.builders._sources.splits import TRAIN, mentioned_split, named_splits

_UNFINISHED = re.compile(r"\.(part(-Frag\d+(\.part)?)?|crdownload|temp\.\w+)$")
_NOT_TEXT = (
    VIDEO_SUFFIXES
    | AUDIO_SUFFIXES
    | IMAGE_SUFFIXES
    | {".tar", ".zip", ".pdf", ".npy", ".npz", ".pt", ".bin", ".tfrecord", ".xlsx"}
)


@dataclass(frozen=True)
class Found:
    """The result of a search.

    sources: sorted by name.
    skipped: files that looked relevant but are not used, with the reason.
    notes: for the build's summary.
    """

    sources: Sequence[Source]
    skipped: list[InputError]
    notes: Sequence[str] = ()


class NoInputError(ShardkitError):
    """A search found nothing to build. `suffixes` counts the files that it saw, by suffix."""

    def __init__(self, message: str, suffixes: Counter[str] | None = None) -> None:
        super().__init__(message)
        self.suffixes = suffixes or Counter()


def as_specs(paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[str]:
    """One path or several, as a list."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def layout_names() -> list[str]:
    """All that `--layout` takes."""
    return [*all_layouts(), *FOLDER_LAYOUTS, GENERAL, NO_TABLES]


def find(specs: Sequence[str], accepts: Accepts, reading: Reading | None = None) -> Found:
    """The sources that some paths name. Tables are opened, but no tar, and media only if a layout must.

    Raises if a path names nothing, or if there is no input at all.
    """
    reading = reading or Reading()
    if reading.encoding:
        check_encoding(reading.encoding)
    if reading.layout not in (None, *layout_names()):
        raise UsageError(f"there is no layout {reading.layout!r:.60}; there are {', '.join(sorted(layout_names()))}")
    with without_collections():
        search = _Search(accepts, reading)
        found = search.run([os.fspath(spec) for spec in specs])
    if not found.sources:
        where = ", ".join(clean(readable(os.fspath(spec))) for spec in specs[:3]) or "an empty list"
        why = "".join(f"; {error}" for error in found.skipped[:3])
        suffixes = search.remarks.passed_over + Counter(kind_of(error.name) for error in found.skipped)
        raise NoInputError(f"found no input in {where}{why}. This recipe reads {_kinds(accepts)}", suffixes)
    return found


def lone_split(sources: Sequence[Source]) -> str:
    """The split that all inputs are named after, if it is not train. Usually the first input settles that."""
    first = ""
    for source in sources:
        with suppress(InputError):  # the build reports it
            for split in source.splits():
                if split in ("", TRAIN) or split != (first := first or split):
                    return ""
    return first


def find_inputs(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], accepts: Accepts, encoding: str | None = None
) -> Iterator[Input]:
    """The inputs that a build would find, in the build's order.

    Use it to read files that a setting names, or to try out a recipe's `load`.
    A file that a build would skip and report is raised as an InputError.

    Args:
        paths: folders, files, patterns, input tables or tars, local or remote.
        accepts: the kinds of file to take.
        encoding: the text encoding of input tables that are not Unicode, such as "cp1252".

    Example:
        >>> accepts = Accepts(media=media.VIDEO_SUFFIXES, sidecars=text.TRANSCRIPT_SUFFIXES)
        >>> [item.name for item in find_inputs("videos", accepts)]
        ['talk.mp4']
    """
    found = find(as_specs(paths), accepts, reading := Reading(encoding))
    reading.as_train = lone_split(found.sources)
    for item in chain(found.skipped, (item for source in found.sources for item in source.inputs())):
        if isinstance(item, InputError):
            raise item
        yield item


def _kinds(accepts: Accepts) -> str:
    return " ".join(sorted(accepts.media | accepts.corpora)) + (", input tables and tars" if accepts.media else "")


def _argument(matches: list[Match], sources: list[Source]) -> Argument:
    folder, filename, name = matches[0]
    parts = parts_of(folder.location)
    return Argument(parts[: max(len(parts) - name.count("/"), 0)], not (filename or name), sources)


class _Search:
    def __init__(self, accepts: Accepts, reading: Reading) -> None:
        self._accepts, self._catalogue = accepts, Catalogue(accepts, reading)
        self._reads_tables = reading.layout != NO_TABLES  # those that are found in a folder
        self._sidecars: dict[Folder, set[str]] = {}
        self._unused: list[tuple[str, InputError]] = []  # by location, since a table may yet name one
        self._passed_over: list[str] = []  # locations, likewise
        self._walker = Walker(self._catalogue.skipped)
        self.remarks = self._catalogue.remarks

    def run(self, specs: list[str]) -> Found:
        catalogue = self._catalogue
        matches = [expand(spec, catalogue.tree, catalogue.skipped) for spec in specs]
        named = [match for match in chain(*matches) if match.filename and not self._is_media(match.name)]
        catalogue.arguments = {match.folder.location + match.filename for match in named}
        self._note_splits(named)
        groups: list[list[Source]] = [[] for _ in specs]
        # Input tables go first, and then folders, so that a file which is named twice gets its cells.
        for step in (self._add_tables, self._add_folders, self._add_files):
            for group, found in zip(groups, matches, strict=True):
                catalogue.current = group
                step(found)
        skipped = catalogue.skipped + [error for location, error in self._unused if location not in catalogue.named]
        folders = {error.name: error for error in skipped if error.name.endswith("/")}  # one may be met several ways
        skipped = [error for error in skipped if folders.get(error.name, error) is error]
        self.remarks.passed_over.update(kind_of(each) for each in self._passed_over if each not in catalogue.named)
        arguments = [
            _argument(found, catalogue.with_repeats(group)) for found, group in zip(matches, groups, strict=True)
        ]
        read_folders(arguments, catalogue.reading, self._walker.walked)
        return Found(catalogue.finish(groups), sorted(skipped, key=lambda error: error.name), [*self.remarks.notes()])

    def _note_splits(self, files: list[Match]) -> None:
        """Find the splits that tables, tars and corpora are named after. Names that say train need no witness."""
        by_suffix: dict[str, set[str]] = {}
        for _, filename, _ in files:
            by_suffix.setdefault(split_suffix(filename)[0], set()).add(filename)
        names = set(chain(*by_suffix.values()))
        for neighbours in (names, *by_suffix.values()):
            self._catalogue.file_splits |= named_splits(neighbours)
        self._catalogue.file_splits |= {name: TRAIN for name in names if mentioned_split(name) == TRAIN}

    def _add_tables(self, matches: list[Match]) -> None:
        if not self._accepts.media and len(matches) > 1:  # the shards of a corpus are not opened
            return
        for folder, filename, name in matches:
            suffix = split_suffix(name)[0]
            if not filename or self._is_media(name) or not (suffix in TABLES | MAYBE_TABLES or layouts_for(filename)):
                continue
            if filename in self._catalogue.taken[folder] or self._is_sidecar(folder, filename):
                continue
            try:
                table = InputTable(self._catalogue, folder, file_in(folder, filename, name))
            except InputError as error:
                if not self._accepts.media:  # the build reports it, as a corpus
                    continue
                if suffix in TABLES:
                    raise
                self._catalogue.taken[folder][filename] = None
                self._catalogue.skipped.append(error)
                continue
            if table.names_media:
                self._catalogue.taken[folder][filename] = None
                table.add_inputs()

    def _add_files(self, matches: list[Match]) -> None:
        for folder, filename, name in matches:
            if filename and filename not in self._catalogue.taken[folder]:
                if self._is_media(name):
                    self._add_media(folder, filename, clean(name))
                elif not self._is_sidecar(folder, filename):
                    self._add_other(folder, filename, clean(name), named=True)

    def _add_folders(self, matches: list[Match]) -> None:
        for root, filename, prefix in matches:
            if not filename:
                self._catalogue.named.add(root.location[:-1])
                self._add_folder(root, clean(prefix))

    def _add_folder(self, root: Folder, root_prefix: str) -> None:
        catalogue, media, others = self._catalogue, list[tuple[Folder, str, list[str]]](), list[Match]()
        for folder, prefix, filenames in self._walker.walk(root, root_prefix):
            taken, sidecars, own = catalogue.taken[folder], self._sidecars_in(folder), list[str]()
            for filename in filenames:
                if filename[0] == "." or filename in taken or filename in sidecars:
                    continue
                if self._is_media(filename):
                    own.append(filename)
                else:
                    others.append(Match(folder, filename, prefix + clean(filename)))
            media.append((folder, prefix, own))
        self._note_splits(others)
        tables = [table for match in others if (table := self._table_at(root, match))]
        for table in tables:
            if table.layout and table.layout.reaches_out:
                table.add_inputs()
        start = len(catalogue.current)
        for folder, prefix, filenames in media:
            taken = catalogue.taken[folder]
            for filename in filenames:
                if filename not in taken:
                    self._add_media(folder, filename, prefix + clean(filename))
        self._describe([table for table in tables if not (table.layout and table.layout.reaches_out)], start)
        for folder, filename, name in others:
            if filename not in catalogue.taken[folder]:
                self._add_other(folder, filename, name, named=False)

    def _table_at(self, root: Folder, match: Match) -> InputTable | None:
        """A file that was found, if it is a table of media."""
        (folder, filename, name), catalogue = match, self._catalogue
        if (not self._accepts.media and OWN not in layouts_for(filename)) or not self._reads_tables:
            return None
        suffix = split_suffix(filename)[0]
        is_usual = suffix in MAYBE_TABLES and (USUAL_NAME.search(filename) or filename in catalogue.file_splits)
        if not (suffix in TABLES or is_usual or layouts_for(filename)):
            return None
        table: InputTable | None
        try:
            table = InputTable(catalogue, folder, file_in(*match), root, is_general=suffix in TABLES or bool(is_usual))
            if not table.names_media:
                return None
            if table.layout is OWN:
                raise InputError(name, "is a list of inputs", "name it in place of its folder to use it")
        except InputError as error:
            self._unused.append((folder.location + filename, InputError(name, error.reason, error.detail)))
            table = None
        catalogue.taken[folder][filename] = None
        return table

    def _describe(self, tables: list[InputTable], start: int) -> None:
        """Give the tables' cells to the sources from `start` on."""
        catalogue = self._catalogue
        found = FoundTables(catalogue, catalogue.current[start:] if tables else ())
        for table in tables:
            try:
                is_complete = found.describe(table) and table.layout and table.layout.is_complete
            except InputError as error:
                catalogue.skipped.append(InputError(table.name, error.reason, error.detail))
            else:
                found.complete += [table.name] if is_complete else []
        if found.complete:
            catalogue.current[start:] = found.without_unlisted(catalogue.current[start:])

    def _is_media(self, name: str) -> bool:
        return suffix_of(name) in self._accepts.media and not (".temp." in name and _UNFINISHED.search(name))

    def _sidecars_in(self, folder: Folder) -> set[str]:
        if folder not in self._sidecars:
            self._sidecars[folder] = set(chain.from_iterable(self._catalogue.pairs(folder).values()))
        return self._sidecars[folder]

    def _is_sidecar(self, folder: Folder, filename: str) -> bool:
        return suffix_of(filename) in self._accepts.sidecars and filename in self._sidecars_in(folder)

    def _holds_media(self, folder: Folder, filename: str, name: str) -> bool:
        """Whether a table has media in its cells. A damaged one is reported when it is read as an input table."""
        with suppress(InputError):
            return (
                media_column(file_in(folder, filename, name), self._accepts, self._catalogue.reading.columns)
                is not None
            )
        return False

    def _add_media(self, folder: Folder, filename: str, name: str) -> None:
        if (size := self._size(folder, filename, name)) is not None:
            self._catalogue.add(folder, self._catalogue.media(folder, filename, name, size))

    def _add_other(self, folder: Folder, filename: str, name: str, named: bool) -> None:
        accepts, (suffix, _) = self._accepts, split_suffix(name)
        is_text = named and ".txt" in accepts.corpora and not accepts.media and suffix not in _NOT_TEXT  # train.en
        is_corpus = is_text or (suffix in accepts.corpora and not (suffix == ".tar" and accepts.media))
        is_table = suffix in TABLES | MAYBE_TABLES if named else suffix in TABLES and self._reads_tables
        if _UNFINISHED.search(filename):
            why = "unfinished download", "finish or delete it"
        elif is_corpus or (
            accepts.media and (suffix == ".tar" or (suffix in COLUMNAR and self._holds_media(folder, filename, name)))
        ):
            if (size := self._size(folder, filename, name)) is not None:
                self._catalogue.add_whole(Located(folder, filename, size, name), is_corpus)
            return
        elif accepts.media and is_table:
            why = (
                "names no media file",
                "an input table needs a column of paths (see --column path=NAME), and a sidecar its media file's name",
            )
        elif suffix in accepts.sidecars:
            why = "belongs to no media file", "give it the name of one, as in clip.mp4 and clip.en" + suffix
        elif named or (suffix == ".zip" and accepts.media):
            why = "not a kind of file that this recipe reads", ""
        else:
            self._passed_over.append(folder.location + filename)
            return
        self._catalogue.taken[folder][filename] = None
        self._unused.append((folder.location + filename, InputError(name, *why)))

    def _size(self, folder: Folder, filename: str, name: str) -> int | None:
        size = folder.size(filename)
        if size is None:
            self._catalogue.skipped.append(InputError(name, "cannot be read", "it is a broken link, or not a file"))
        return size
