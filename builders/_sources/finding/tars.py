"""The inputs in a tar, such as a WebDataset shard."""

import json
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any, BinaryIO

from shardkit._failures import InputError
from shardkit._units import format_size
from shardkit.builders._job import Job
from shardkit.builders._sources.compression import open_expanded
from shardkit.builders._sources.files import Accepts, File
from shardkit.builders._sources.finding.folders import Parts, folders_below, member_context
from shardkit.builders._sources.finding.names import clean, is_hidden, suffix_of
from shardkit.builders._sources.finding.remarks import kind_of
from shardkit.builders._sources.finding.sidecars import bare_stem, pair
from shardkit.builders._sources.input import Context, Input
from shardkit.builders._sources.json_text import parse_json
from shardkit.builders._sources.other_cells import CellJob, single_values

MAX_HELD_BYTES = 500_000_000  # of one member of a compressed tar, which has to be held in memory
_MAX_HEADER_BYTES = 1_000_000
_MAX_KINDS = 20  # a suffix may be a number
_MAX_DESCRIPTION_BYTES = 10_000_000
_UNREAD = "files in tars that this recipe does not read ({})"

_Described = dict[str, dict[str, Any]]  # what each sample's JSON file holds, by that file's name without its suffix


class _Header(tarfile.TarInfo):
    """Raises at a damaged header or a truncated file, which tarfile would take for the end of the archive."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        return cls._checked(super().frombuf, buf, encoding, errors)

    @classmethod
    def _frombuf(cls, buf: Any, encoding: str, errors: str, **options: Any) -> Any:  # what newer Pythons call
        return cls._checked(super()._frombuf, buf, encoding, errors, **options)  # type: ignore[misc]

    @staticmethod
    def _checked(parse: Any, buf: bytes, *arguments: Any, **options: Any) -> Any:
        if len(buf) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it ends early")
        try:
            header = parse(buf, *arguments, **options)
        except tarfile.HeaderError:
            if any(buf):
                raise tarfile.ReadError("a header is not valid") from None
            raise
        if header.size < 0 or (not header.isreg() and header.size > _MAX_HEADER_BYTES):
            raise tarfile.ReadError("a header has an impossible size")
        return header


def tar_inputs(file: File, accepts: Accepts, job: Job | None, context: Context) -> Iterator[Input | InputError]:
    """The inputs and faults of a tar, in its order. A damaged tar still gives the inputs before the damage."""
    faults: list[InputError] = []
    names: Counter[str] = Counter()
    described: _Described = {}
    context_of = _contexts(file, accepts, context)
    try:
        with open_expanded(file) as stream:
            members = _members(file, stream, accepts, faults, job, described)
            # Only WebDataset's rule, that a sample's files lie together, lets a compressed tar stream.
            whole = stream.seekable()
            for _, group in groupby(members, lambda member: whole or bare_stem(member.name)):
                for item in _paired(list(group), accepts, names, context_of):
                    stem = item.name.rpartition(".")[0]
                    if isinstance(job, CellJob) and isinstance(item, Input) and stem in described:
                        job.keep(item.name, described.pop(stem))
                    yield item
    except InputError as error:
        faults.append(error)
    if job and ".json" not in accepts.sidecars:
        job.drop(_UNREAD.format(".json"), len(described))
    if not names and not faults:
        faults.append(InputError(file.name, "holds no input", f"this recipe reads {' '.join(sorted(accepts.media))}"))
    yield from faults


def tar_splits(file: File, accepts: Accepts, context: Context) -> Iterator[str]:
    """The split of each input, without listing the whole tar first."""
    context_of = _contexts(file, accepts, context)
    with open_expanded(file) as stream:
        members = _members(file, stream, accepts, [], None, {})
        yield from (context_of(member).split for member in members if member.suffix in accepts.media)


def _contexts(tar: File, accepts: Accepts, context: Context) -> Callable[[File], Context]:
    """A function that gives a member's context, which those of one folder share."""
    by_folder: dict[Parts, Context] = {}

    def path_of(member: File) -> Parts:
        return tuple(member.name[len(tar.name) + 1 :].split("/"))

    @cache
    def below() -> Mapping[Parts, set[str]]:
        with open_expanded(tar) as stream:
            members = _members(tar, stream, accepts, [], None, {})
            return folders_below(path_of(member) for member in members if member.suffix in accepts.media)

    def context_of(member: File) -> Context:
        path = path_of(member)
        if path[:-1] not in by_folder:
            by_folder[path[:-1]] = member_context(context, tar.name, path, below)
        return by_folder[path[:-1]]

    return context_of


def _members(
    file: File, stream: BinaryIO, accepts: Accepts, faults: list[InputError], job: Job | None, described: _Described
) -> Iterator[File]:
    seekable, wanted, last = stream.seekable(), accepts.media | accepts.sidecars, "its start"
    mode: Any = "r:" if seekable else "r|"
    try:
        with tarfile.open(None, mode, stream, tarinfo=_Header, encoding="utf-8") as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                parts = [part for part in member.name.split("/") if part not in ("", ".", "..")]
                last = clean("/".join(parts))
                if member.isdir() or any(map(is_hidden, parts)):
                    continue
                name, data = f"{file.name}/{last}", None
                stem = name.rpartition(".")[0]
                if isinstance(job, CellJob) and _may_describe(member) and (content := tar.extractfile(member)):
                    described |= _description(stem, data := content.read())
                if suffix_of(last) not in wanted:
                    if job and not (data and stem in described):
                        job.drop(_UNREAD.format(kind_of(last) if len(job.dropped) < _MAX_KINDS else "others"))
                    continue
                if not member.isreg() or member.issparse():
                    faults.append(InputError(name, "is a link or a sparse file in a tar", "pack it with tar -h"))
                elif seekable:
                    if member.offset_data + member.size > file.size:
                        raise tarfile.ReadError("it ends early")
                    yield File(name, file.location, member.size, member.offset_data)
                elif member.size > MAX_HELD_BYTES:
                    limit = f"the limit in a compressed tar is {format_size(MAX_HELD_BYTES)}; decompress the tar"
                    faults.append(InputError(name, "too large", limit))
                elif content := tar.extractfile(member):
                    yield File(name, file.location, member.size, data=content.read() if data is None else data)
            if tar.fileobj and any(tar.fileobj.read(1 << 16)):
                raise tarfile.ReadError("data follows its end mark, as when tars are joined with `cat`")
    except (tarfile.TarError, OSError, ValueError, OverflowError, IndexError, RecursionError) as error:
        faults.append(InputError(file.name, "damaged or cut tar", f"{error}, at or after {last}"))
    except InputError as error:
        faults.append(error)


def _may_describe(member: tarfile.TarInfo) -> bool:
    is_plain = member.isreg() and not member.issparse()
    return is_plain and suffix_of(member.name) == ".json" and member.size <= _MAX_DESCRIPTION_BYTES


def _description(stem: str, data: bytes) -> _Described:
    """The scalar cells of a sample's JSON object, by stem. Empty if the file is not a JSON object."""
    with suppress(InputError, UnicodeError):
        found = parse_json(data.decode(json.detect_encoding(data)), stem)
        if isinstance(found, dict) and (cells := single_values(found)):
            return {stem: cells}
    return {}


def _paired(
    members: list[File], accepts: Accepts, names: Counter[str], context_of: Callable[[File], Context]
) -> Iterator[Input | InputError]:
    folders: dict[str, dict[str, File]] = {}
    for member in members:
        folder, _, filename = member.name.rpartition("/")
        folders.setdefault(folder, {})[filename] = member
    pairs = {folder: pair(sorted(files), accepts) for folder, files in folders.items()}
    used = {f"{folder}/{name}" for folder, found in pairs.items() for group in found.values() for name in group}
    repeated = {name for name, count in Counter(member.name for member in members).items() if count > 1}
    for member in members:
        folder, _, filename = member.name.rpartition("/")
        if suffix_of(filename) not in accepts.media:
            if member.name not in used:
                yield InputError(member.name, "belongs to no media file", "none of that name is beside it in the tar")
            continue
        names[member.name] += 1
        if member.name in repeated or names[member.name] > 1:
            name = f"{member.name}#{names[member.name]}"
            yield InputError(name, "is in the tar more than once", "give each sample a key of its own")
        else:
            sidecars = tuple(folders[folder][name] for name in pairs[folder].get(filename, ()))
            yield Input(member.name, member, sidecars, {}, None, context_of(member))
