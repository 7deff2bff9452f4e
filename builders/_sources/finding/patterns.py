"""What one argument names: a path, or the matches of its braces and wildcards."""

import fnmatch
import os
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._failures import InputError
from shardkit._storage.errors import DeniedError
from shardkit.builders._sources.finding.names import WEB, clean, is_hidden, readable
from shardkit.builders._sources.finding.tree import Folder, Tree, split_path

MAX_EXPANSIONS = 1_000_000
_BRACES = re.compile(r"\{[^{}]*(,|\.\.)[^{}]*\}")
_WILDCARD = re.compile(r"[*?]|\[.+\]")


class Match(NamedTuple):
    """A file and its name. For a whole folder, `filename` is empty and `name` is the prefix of its files' names."""

    folder: Folder
    filename: str
    name: str


def expand(spec: str, tree: Tree, skipped: list[InputError]) -> list[Match]:
    """The files and folders that one argument names.

    Names are relative to the last folder before a pattern, so they do not depend on what else matches.
    """
    path = spec if os.path.lexists(spec) else os.path.expanduser(spec)
    base, rest = tree.root(path)
    has_pattern = _BRACES.search(rest) or (_WILDCARD.search(rest) and not base.location.startswith(WEB))
    remote_pattern = has_pattern and not base.location.startswith("/") and re.search("[*{]", rest)
    if spec and not remote_pattern and (found := _exact(base, rest)):
        return [found]
    matches = list(_pattern(base, rest, skipped)) if has_pattern else []
    if matches:
        return matches
    shown = clean(readable(spec))
    if has_pattern:
        raise UsageError(f"no file matches {shown}; check the pattern")
    if os.path.exists(path):
        raise UsageError(f"{shown} is a pipe or a device, and inputs are read more than once; save it as a file")
    if base.location.startswith(WEB):
        raise UsageError(
            f"the server has no file {shown!r}; web folders cannot be listed, so name files or an input table"
        )
    raise UsageError(f"there is no file or folder {shown!r}; check the path")


def is_dataset(folder: Folder) -> bool:
    """Whether a folder is a shardkit dataset, finished or not."""
    files, folders = folder.listing()
    if ".build" in folders and {"locks", "plan.json"}.intersection(chain(*folder.descend(".build").listing())):
        return True
    return "zarr.json" in files and ("shards" in folders or "manifests" in folders)


def _exact(base: Folder, path: str) -> Match | None:
    folders, filename = split_path(base, path)
    folder = base.descend(folders)
    try:
        if filename and folder.size(filename) is not None:
            return Match(folder, filename, folder.label(filename))
    except DeniedError:  # S3 says this of a missing key, and so of a folder, under some policies
        if not folder.descend(filename).exists():
            raise
    folder = folder.descend(filename)
    return Match(folder, "", "") if folder.exists() else None


def _pattern(base: Folder, path: str, skipped: list[InputError]) -> Iterator[Match]:
    parts = path.split("/")
    while len(parts) > 1 and not _is_pattern(base, parts[0]):
        base = base.descend(parts.pop(0))
    for choice in _expand_braces("/".join(parts)):
        matches = list(_glob(base, [part for part in choice.split("/") if part not in ("", ".")], "", set(), skipped))
        if not matches and not _WILDCARD.search(choice):
            skipped.append(InputError(clean(choice.partition("?")[0]), "not found", "a brace range or list names it"))
        yield from matches


def _is_pattern(folder: Folder, part: str) -> bool:
    if "*" in part or "{" in part or _WILDCARD.search(part):
        return not folder.descend(part).exists()
    return False


def _expand_braces(pattern: str) -> Iterator[str]:
    bracex = require("bracex", "build")
    try:
        yield from bracex.iexpand(pattern, keep_escapes=True, limit=MAX_EXPANSIONS)
    except (bracex.ExpansionLimitException, RecursionError):
        problem = f"give more than {MAX_EXPANSIONS:,} names, or are nested too deeply"
        raise UsageError(f"the braces in {clean(pattern):.200} {problem}; name their folder") from None


def _may_exist(folder: Folder) -> bool:
    try:
        return folder.exists()
    except InputError:  # the search reports why it cannot be listed
        return True


def _glob(
    folder: Folder, parts: list[str], prefix: str, seen: set[tuple[Folder, int]], skipped: list[InputError]
) -> Iterator[Match]:
    if (folder, len(parts)) in seen:  # through a link
        return
    seen.add((folder, len(parts)))
    if not parts or parts == ["**"]:
        if _may_exist(folder):
            yield Match(folder, "", prefix)
        return
    part, rest = parts[0], parts[1:]
    if folder.location.startswith(WEB) or not _WILDCARD.search(part):
        if not rest and folder.size(part) is not None:
            yield Match(folder, part, prefix + folder.label(part))
        else:
            yield from _glob(folder.descend(part), rest, f"{prefix}{part}/", seen, skipped)
        return
    try:
        files, folders = folder.listing()
        if prefix and is_dataset(folder):
            return
    except InputError as error:
        skipped.append(InputError(clean(prefix or folder.location), error.reason, error.detail))
        return
    if part == "**":
        yield from _glob(folder, rest, prefix, seen, skipped)
    fits = re.compile(f"{fnmatch.translate(part)}|{re.escape(part)}\\Z").match
    for name in () if rest else files:
        if fits(name) and not is_hidden(name):
            yield Match(folder, name, prefix + name)
    for name in folders:
        if fits(name) and not is_hidden(name) and not folder.lies_in(folder.descend(name)):
            yield from _glob(folder.descend(name), parts if part == "**" else rest, f"{prefix}{name}/", seen, skipped)
