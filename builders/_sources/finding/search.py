"""Decides what each named or found file is: media, a sidecar, a tar, an input table, a corpus or none of these."""

import gc
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from shardkit._errors import InputError, ShardkitError
from shardkit.builders._sources.columnar import COLUMNAR
from shardkit.builders._sources.compression import split_suffix
from shardkit.builders._sources.decoding import check_encoding
from shardkit.builders._sources.finding.catalogue import Catalogue
from shardkit.builders._sources.finding.embedded import media_column
from shardkit.builders._sources.finding.found_tables import FoundTables
from shardkit.builders._sources.finding.input_table import InputTable
from shardkit.builders._sources.finding.names import clean, readable, suffix_of
from shardkit.builders._sources.finding.patterns import Match, expand
from shardkit.builders._sources.finding.remarks import kind_of
from shardkit.builders._sources.finding.sources import CorpusSource, EmbeddedSource, MediaSource, Source, TarSource
from shardkit.builders._sources.finding.speech_layouts import KALDI, KALDI_FILES
from shardkit.builders._sources.finding.table_reader import MAYBE_TABLES, TABLES
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.finding.walking import Walker, file_in
from shardkit.builders._sources.input import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, Accepts, Input

_UNFINISHED = re.compile(r"\.(part(-Frag\d+(\.part)?)?|crdownload|temp\.\w+)$")
_TABLE_NAME = re.compile(
    r"metadata|labels|captions|manifest|annotations|filelist|cuts|\.trans\.txt$|^(train|val|dev|test)\w*\.(txt|li?st)",
    re.IGNORECASE,
)
_KALDI_JOB = re.compile(r"(^|/)split\d+(utt)?/\d+/$")  # a share of the data folder above it
_BESIDE_SHARDS = re.compile(r"(.*?)(?:\.parquet|_stats\.json)|sizes\.json")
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


def find(specs: Sequence[str], accepts: Accepts, encoding: str | None = None) -> Found:
    """The sources that some paths name. Only tables are opened, and no media or tar.

    Raises if a path names nothing, or if there is no input at all.
    """
    if encoding:
        check_encoding(encoding)
    collecting = gc.isenabled()
    gc.disable()  # a million new objects set off many full collections, which find nothing
    try:
        search = _Search(accepts, encoding)
        found = search.run([os.fspath(spec) for spec in specs])
    finally:
        if collecting:
            gc.enable()
    if not found.sources:
        where = ", ".join(clean(readable(os.fspath(spec))) for spec in specs[:3]) or "an empty list"
        why = "".join(f"; {error}" for error in found.skipped[:3])
        suffixes = search.remarks.passed_over + Counter(kind_of(error.name) for error in found.skipped)
        raise NoInputError(f"found no input in {where}{why}. This recipe reads {_kinds(accepts)}", suffixes)
    return found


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
    found = find(as_specs(paths), accepts, encoding)
    for item in chain(found.skipped, (item for source in found.sources for item in source.inputs())):
        if isinstance(item, InputError):
            raise item
        yield item


def _kinds(accepts: Accepts) -> str:
    return " ".join(sorted(accepts.media | accepts.corpora)) + (", input tables and tars" if accepts.media else "")


class _Search:
    def __init__(self, accepts: Accepts, encoding: str | None) -> None:
        self._accepts, self._catalogue = accepts, Catalogue(accepts, encoding)
        self._sidecars: dict[Folder, set[str]] = {}
        self._unused: list[tuple[str, InputError]] = []  # by location, since a table may yet name one
        self._passed_over: list[str] = []  # locations, likewise
        self._tables: dict[int, list[str]] = {}  # for each argument's sources, the tables found that describe them
        self._walker = Walker(self._catalogue.skipped, self._unused)
        self.remarks = self._catalogue.remarks

    def run(self, specs: list[str]) -> Found:
        catalogue = self._catalogue
        matches = [expand(spec, catalogue.tree, catalogue.skipped) for spec in specs]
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
        for group in groups:
            paths = (s.name.rpartition("/")[0] if isinstance(s, MediaSource) else s.name for s in group)
            self.remarks.look_for_splits(chain(paths, self._tables.get(id(group), ())))
        return Found(catalogue.finish(groups), sorted(skipped, key=lambda error: error.name), [*self.remarks.notes()])

    def _add_tables(self, matches: list[Match]) -> None:
        if not self._accepts.media:
            return
        for folder, filename, name in matches:
            if filename == KALDI:
                self._add_kaldi(folder, name.removesuffix(KALDI))
            if not filename or split_suffix(name)[0] not in TABLES | MAYBE_TABLES:
                continue
            if filename in self._catalogue.taken(folder) or self._is_companion(folder, filename):
                continue
            try:
                table = InputTable(self._catalogue, folder, file_in(folder, filename, name))
            except InputError as error:
                if split_suffix(name)[0] in TABLES:
                    raise
                self._catalogue.taken(folder)[filename] = None
                self._catalogue.skipped.append(error)
                continue
            if table.names_media:
                self._catalogue.taken(folder)[filename] = None
                table.add_inputs()

    def _add_kaldi(self, folder: Folder, prefix: str, root: Folder | None = None) -> None:
        """Add a Kaldi data folder. Unlike other tables that are found it adds inputs, since its sound is elsewhere."""
        taken = self._catalogue.taken(folder)
        if KALDI in taken or self._accepts.media.isdisjoint(AUDIO_SUFFIXES):
            return
        taken.update(dict.fromkeys(KALDI_FILES))
        if not _KALDI_JOB.search(prefix):
            InputTable(self._catalogue, folder, file_in(folder, KALDI, prefix + KALDI), root).add_inputs()
            self._tables.setdefault(id(self._catalogue.current), []).append(prefix + KALDI)

    def _add_files(self, matches: list[Match]) -> None:
        for folder, filename, name in matches:
            if filename and filename not in self._catalogue.taken(folder):
                if self._is_media(name):
                    self._add_media(folder, filename, clean(name))
                elif not self._is_companion(folder, filename):
                    self._add_other(folder, filename, clean(name), named=True)

    def _add_folders(self, matches: list[Match]) -> None:
        for root, filename, prefix in matches:
            if not filename:
                self._catalogue.named.add(root.location[:-1])
                self._add_folder(root, clean(prefix))

    def _add_folder(self, root: Folder, root_prefix: str) -> None:
        walked = list(self._walker.walk(root, root_prefix))
        for folder, prefix, filenames in walked:
            if KALDI in filenames:
                self._add_kaldi(folder, prefix, root)
        start, others = len(self._catalogue.current), list[Match]()
        for folder, prefix, filenames in walked:
            taken, sidecars = self._catalogue.taken(folder), self._sidecars_in(folder)
            for filename in filenames:
                if filename[0] == "." or filename in taken or filename in sidecars:
                    continue
                if self._is_media(filename):
                    self._add_media(folder, filename, prefix + clean(filename))
                elif not self._is_companion(folder, filename):
                    others.append(Match(folder, filename, prefix + clean(filename)))
        tables = FoundTables(self._catalogue, self._catalogue.current[start:] if others else ())
        for folder, filename, name in others:
            if not self._describes(root, Match(folder, filename, name), tables):
                self._add_other(folder, filename, name, named=False)

    def _is_media(self, name: str) -> bool:
        return suffix_of(name) in self._accepts.media and not (".temp." in name and _UNFINISHED.search(name))

    def _sidecars_in(self, folder: Folder) -> set[str]:
        if folder not in self._sidecars:
            self._sidecars[folder] = set(chain.from_iterable(self._catalogue.pairs(folder).values()))
        return self._sidecars[folder]

    def _is_companion(self, folder: Folder, filename: str) -> bool:
        """Whether a file is some media file's sidecar, or a downloader's record of a shard."""
        if suffix_of(filename) in self._accepts.sidecars and filename in self._sidecars_in(folder):
            return True
        record = _BESIDE_SHARDS.fullmatch(filename)
        if record is None or not self._accepts.media:
            return False
        if record[0].endswith(".json") or folder.size(f"{record[1]}.tar"):
            return True
        return bool(folder.size(f"{record[1]}_stats.json")) and not self._holds_media(folder, filename, filename)

    def _holds_media(self, folder: Folder, filename: str, name: str) -> bool:
        """Whether a table has media in its cells. A damaged one is reported when it is read as an input table."""
        with suppress(InputError):
            return media_column(file_in(folder, filename, name), self._accepts) is not None
        return False

    def _add_media(self, folder: Folder, filename: str, name: str) -> None:
        if (size := self._size(folder, filename, name)) is not None:
            self._catalogue.add(folder, self._catalogue.media(folder, filename, name, size))

    def _describes(self, root: Folder, match: Match, tables: FoundTables) -> bool:
        """If a file that was found is a table about the media found with it, give them its cells."""
        folder, filename, name = match
        suffix = split_suffix(filename)[0]
        is_table = suffix in TABLES or (suffix in MAYBE_TABLES and _TABLE_NAME.search(filename))
        if not is_table or not self._accepts.media:
            return False
        try:
            table = InputTable(self._catalogue, folder, file_in(*match), root)
            if table.names_media:
                self._catalogue.taken(folder)[filename] = None
                if tables.describe(table):
                    self._tables.setdefault(id(self._catalogue.current), []).append(name)
        except InputError as error:
            self._catalogue.skipped.append(InputError(name, error.reason, error.detail))
            return True
        return table.names_media

    def _add_other(self, folder: Folder, filename: str, name: str, named: bool) -> None:
        accepts, (suffix, _) = self._accepts, split_suffix(name)
        is_text = named and ".txt" in accepts.corpora and not accepts.media and suffix not in _NOT_TEXT  # train.en
        if _UNFINISHED.search(filename):
            why = "unfinished download", "finish or delete it"
        elif suffix == ".tar" and accepts.media:
            if (size := self._size(folder, filename, name)) is not None:
                self._catalogue.add(folder, TarSource(name, size, folder.location, filename, accepts))
            return
        elif suffix in accepts.corpora or is_text:
            if (size := self._size(folder, filename, name)) is not None:
                self._catalogue.add(folder, CorpusSource(name, size, folder.location, filename, size))
            return
        elif suffix in COLUMNAR and accepts.media and self._holds_media(folder, filename, name):
            size = folder.size(filename) or 0
            self._catalogue.add(folder, EmbeddedSource(name, size, folder.location, filename, accepts))
            return
        elif accepts.media and (suffix in TABLES or (named and suffix in MAYBE_TABLES)):
            why = "names no media file", "an input table needs a column of paths, and a sidecar its media file's name"
        elif suffix in accepts.sidecars:
            why = "belongs to no media file", "give it the name of one, as in clip.mp4 and clip.en" + suffix
        elif named or (suffix == ".zip" and accepts.media):
            why = "not a kind of file that this recipe reads", ""
        else:
            self._passed_over.append(folder.location + filename)
            return
        self._catalogue.taken(folder)[filename] = None
        self._unused.append((folder.location + filename, InputError(name, *why)))

    def _size(self, folder: Folder, filename: str, name: str) -> int | None:
        size = folder.size(filename)
        if size is None:
            self._catalogue.skipped.append(InputError(name, "cannot be read", "it is a broken link, or not a file"))
        return size
