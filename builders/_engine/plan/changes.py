"""Compares a run with what its folder holds: a finished dataset, one to append to, or an unfinished build."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardkit._errors import UsageError
from shardkit._format.manifest import Manifest
from shardkit._libraries import changed_values, libraries
from shardkit._storage import Storage
from shardkit._terminal import WARNING, counted, first_few
from shardkit.builders._engine.plan.contents import Proofs, edited_sources, is_among, stamp_of
from shardkit.builders._engine.plan.replacing import file_name, sharing_rows
from shardkit.builders._engine.plan.sources import Planned
from shardkit.builders._engine.plan.state import BuildState
from shardkit.builders._engine.request.request import Request, request_of
from shardkit.builders._private_settings import revealed
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import BundleSource, CorpusSource
from shardkit.builders._store.ledger import Ledger, name_hash, read_ledger
from shardkit.builders._store.removed import Removed, is_beside, read_removed


def changes_from_state(
    state: BuildState, request: Request, sources: Sequence[Source], own: Sequence[Source], progress: bool
) -> list[str]:
    """All that differs from what an unfinished build began with. Only `own` sources are compared by content."""
    if changes := request.changes_from(request_of(state.manifest, state.storage.where)):
        return changes
    ledger, proofs = Ledger(), set[int]()
    for result in state.results(state.finished()):
        ledger |= result.ledger
        proofs.update(result.proofs)
    edited, _ = edited_sources(own, ledger, proofs, progress)
    return changed_values(state.plan.libraries, libraries()) + input_changes(state.inputs(), sources, edited)


def touched_since_prepare(state: BuildState, sources: Sequence[Source]) -> list[str]:
    """The sources that `prepare` opened, and that may have been edited since."""
    stamps = state.prepared_from()
    return [s.name for s in sources if s.name in stamps and not (stamps[s.name] and stamps[s.name] == stamp_of(s))]


def _edited(storage: Storage, sources: Sequence[Source], ledger: Ledger, progress: bool) -> list[str]:
    proofs = Proofs(storage.where)
    edited, new_proofs = edited_sources(sources, ledger, proofs.load(), progress)
    proofs.add(new_proofs)
    return edited


def _cut_as_before(sources: Sequence[Source], ledger: Ledger) -> list[Source]:
    """An older dataset may know a large corpus by the names of its parts, although its recipe reads it whole."""
    cut: list[Source] = []
    for source in sources:
        parts = 0
        while isinstance(source, CorpusSource) and f"{source.name}#{parts:06d}" in ledger:
            parts += 1
        cut += source.cut(parts) if parts and isinstance(source, CorpusSource) else [source]
    return cut


def _was_removed(source: Source, removed: Removed) -> bool:
    """Whether a source that is new or edited has the name or the content of a removed one."""
    if removed.names and name_hash(file_name(source)) in removed.names:
        return True
    return is_among(source, removed.by_size.get(source.size, ()))


def check_same(
    storage: Storage, manifest: Manifest, request: Request, sources: Sequence[Source], progress: bool
) -> None:
    """Raise unless a finished dataset is what this build would make."""
    if changes := request.changes_from(request_of(revealed(manifest, request.settings), storage.where)):
        raise UsageError(
            f"{storage.where} holds a finished dataset, but {'; '.join(changes)}. "
            "Choose another folder, or add --overwrite to replace it"
        )
    ledger = read_ledger(storage, manifest)
    removed, sources = read_removed(storage, manifest), _cut_as_before(sources, ledger)
    sources = [s for s in sources if s.name in ledger or not _was_removed(s, removed)]
    before = {name: entry.fingerprint for name, entry in ledger.items() if entry.fingerprint}
    if changes := input_changes(before, sources, _edited(storage, sources, ledger, progress)):
        raise UsageError(
            f"{storage.where} holds a finished dataset of other inputs ({'; '.join(changes)}). "
            "Use --append to add new ones, --overwrite to replace it, or choose another folder"
        )


class Append(NamedTuple):
    """The plan of an append.

    found: the sources to build. retries: the names of those that failed before, and whose size has not changed.
    replacing: for each file whose old rows are replaced, its sources. shared: those among them that were
    packed into rows together. notes: for this run's summary, and not stored.
    """

    found: Planned
    retries: set[str]
    replacing: dict[str, list[str]]
    shared: list[str]
    notes: list[str]


def plan_append(storage: Storage, manifest: Manifest, found: Planned, replaces: bool, progress: bool) -> Append:
    ledger = read_ledger(storage, manifest)
    named = _cut_as_before(found.sources, ledger)
    used = {name: entry for name, entry in ledger.items() if not entry.failures}
    edited = {*_edited(storage, named, used, progress)}
    edited |= {s.name for s in named if isinstance(s, CorpusSource) and s.name not in ledger and file_name(s) in used}
    gone = read_removed(storage, manifest)
    barred = {s.name for s in named if (s.name in edited or s.name not in used) and _was_removed(s, gone)}
    if lost := [file_name(s) for s in named if isinstance(s, CorpusSource) and s.name in barred and s.name in edited]:
        raise UsageError(
            f"{lost[0]} has changed since {storage.where} lost a row of it, and building it again could bring that "
            "row back. Leave it out, and give its new records in another file. Or delete the removed records from "
            "it, take all its rows out with `shardkit remove --purge`, and append it"
        )
    removed = {file_name(s) for s in named if s.name in barred or (gone and name_hash(file_name(s)) in gone.names)}
    if (edited := edited - barred) and not replaces:
        (changed,) = first_few(sorted(edited), "changed inputs")
        raise UsageError(
            f"an append replaces nothing in {storage.where}, but there are {changed}. "
            "If these are other files of the same names, name the folder above theirs; if not, add --replace"
        )
    files, shared = {file_name(source) for source in named if source.name in edited}, set[str]()
    if edited:
        shared = sharing_rows(storage, manifest, ledger, files, set(map(file_name, named)) - removed)
    replacing = {file: list[str]() for file in sorted(files | shared)}
    # Naming another folder renames inputs, which must not bring them in twice.
    present, absent = {source.name for source in named}, dict[tuple[str, int], set[str]]()
    for name, entry in used.items():
        if entry.content and name not in present:
            absent.setdefault((posixpath.basename(name), entry.size), set()).add(entry.content)
    members = _failed_members(ledger, {source.name for source in named if isinstance(source, BundleSource)})
    sources: list[Source] = []
    for source in named:
        if file_name(source) in replacing:
            replacing[file_name(source)].append(source.name)
            sources.append(source)
        elif source.name in barred:
            continue
        elif source.name not in used:
            if not is_among(source, absent.get((posixpath.basename(source.name), source.size), ())):
                sources.append(source)
        elif isinstance(source, BundleSource):
            waiting = frozenset(members.get(source.name, ()))
            if waiting - source.later:
                sources.append(replace(source, only=waiting - source.later, later=frozenset()))
    retries = {s.name for s in sources if s.name in ledger and ledger[s.name].fingerprint == s.fingerprint}
    notes = first_few(sorted(barred), f"{WARNING}rows of these files were removed, so they were not built again")
    if others := len(shared - files):
        notes.append(f"Also built again: {counted(others, 'input')} that shared rows with the changed ones.")
    if unnamed := sum(bool(entry.fingerprint) and name not in present for name, entry in used.items()):
        notes.append(
            f"This command does not name {counted(unnamed, 'earlier input')}, whose rows stay. To take rows out: "
            f"shardkit remove {shlex.quote(storage.where)} --where \"source = 'NAME'\""
        )
    is_stray = is_beside(barred)
    skipped = [error for error in found.skipped if error.name not in used and not is_stray(error.name)]
    return Append(replace(found, sources=sources, skipped=skipped), retries - edited, replacing, sorted(shared), notes)


def _failed_members(ledger: Ledger, bundles: set[str]) -> dict[str, list[str]]:
    """For each of these bundles, the members that an append should try again."""
    members: dict[str, list[str]] = {}
    for name, entry in ledger.items() if bundles else ():
        if entry.failures and not entry.fingerprint:
            for bundle in bundles.intersection(name[: mark.start()] for mark in re.finditer("[/#]", name)):
                members.setdefault(bundle, []).append(name)
    return members


def input_changes(before: Mapping[str, str], sources: Sequence[Source], edited: Iterable[str] = ()) -> list[str]:
    """How the sources differ from those with the fingerprints `before`."""
    now = {source.name: source.fingerprint for source in sources}
    changed = {name for name, fingerprint in now.items() if before.get(name, fingerprint) != fingerprint}
    return [
        *first_few([name for name in now if name not in before], "new inputs"),
        *first_few([name for name in before if name not in now], "missing inputs"),
        *first_few(sorted(changed.union(edited)), "changed inputs"),
    ]
