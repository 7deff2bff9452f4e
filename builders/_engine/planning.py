"""Decides what a run has to do: nothing, go on with a stored plan, or prepare the recipe and store a new one."""

import json
import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from shardkit._errors import InputError, MachineError, ShardkitError, UsageError
from shardkit._format.manifest import Manifest, asset_digests
from shardkit.builders._engine import flows
from shardkit.builders._engine.contents import Proofs, edited_sources, files_of, is_among, stamp_of
from shardkit.builders._engine.faults import blame_recipe
from shardkit.builders._engine.flows import Advance, Call, Executor, Flow
from shardkit.builders._engine.ledger import Entry, Ledger, input_changes, read_ledger, some
from shardkit.builders._engine.output import Output
from shardkit.builders._engine.recipes import Blueprint, RecipeType
from shardkit.builders._engine.request import Request, changed_values, libraries, request_of
from shardkit.builders._engine.steps import Patience, Tally, inputs_of
from shardkit.builders._engine.units import UnitResult, failure_key, failure_line
from shardkit.builders._engine.work import FIRST, Work
from shardkit.builders._recipe import Job
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.finding import Found, Source
from shardkit.builders._sources.finding.sources import CorpusSource, TarSource
from shardkit.builders._sources.input import Input

_LEAST_PATIENCE_S = 60  # between two inputs, `prepare` may do work that is neither's
_MAX_LEFT_OUT = 10  # inputs, or one in a hundred if that is more

_Prepared = tuple[dict[str, Any], dict[str, bytes], Tally, dict[str, str]]


@dataclass
class _Inputs:
    """The inputs as `prepare` sees them: without those that crashed it or hung it in an earlier try."""

    sources: Sequence[Source]
    patience: Patience
    left_out: set[str] = field(default_factory=set)

    def __iter__(self) -> Iterator[Input]:
        try:
            for source in self.sources:
                for item in inputs_of(source):
                    if isinstance(item, Input) and item.name not in self.left_out:
                        flows.now_reading(item.name, max(self.patience.with_input(item), _LEAST_PATIENCE_S))
                        yield item
        finally:
            flows.now_reading(None, math.inf)


def _call_prepare(context: tuple[RecipeType, Request], inputs: _Inputs) -> _Prepared:
    recipe, request = context
    job = Job("prepare", request.seed, request.holdout)
    with blame_recipe("preparing"), watch_accesses() as accesses:
        settings, assets = recipe.prepare(recipe.settings_type.from_values(request.settings), inputs, job)
        if not all(isinstance(data, bytes) for data in assets.values()):
            raise ShardkitError("prepare() must give its files as bytes")
        values = settings.to_values()
    sources = inputs.sources if accesses.opened else ()
    read = [source for source in sources if any(file.location in accesses.opened for file in files_of(source))]
    return values, dict(assets), Tally().add(job), {source.name: stamp_of(source) for source in read}


def _prepare_flow(_: object, inputs: _Inputs, __: Advance) -> Flow[_Prepared]:
    while True:
        (result,) = yield [Call(_call_prepare, inputs, "preparing the recipe")]
        if not isinstance(result, InputError):
            settings, assets, tally, stamps = result
            tally.notes += some(sorted(inputs.left_out), "the recipe was prepared without inputs that crashed or hung")
            return settings, assets, tally, stamps
        inputs.left_out.add(result.name)
        if len(inputs.left_out) > max(_MAX_LEFT_OUT, len(inputs.sources) // 100):
            raise MachineError(
                f"{len(inputs.left_out):,} inputs crashed or hung while the recipe was prepared, so the machine seems "
                f"to be at fault. The last was {result}. Check the machine's memory and mounts"
            )


def prepare(
    executor: Executor, recipe: RecipeType, request: Request, sources: Sequence[Source], timeout_s: float | None
) -> tuple[Blueprint, Tally, dict[str, str]]:
    """Also gives the stamps of the sources that it opened. It runs in a worker, since those may be media."""
    inputs = _Inputs(sources, Patience.of(timeout_s, request.settings))
    ((settings, assets, tally, stamps),) = executor.run(_prepare_flow, (recipe, request), [inputs], flows.unwatched)
    blueprint = Blueprint(recipe, settings, assets, request.views, request.seed, request.compressor)
    if blueprint.schema.views < request.views != recipe.default_views:
        tally.notes.append(f"{request.recipe} draws nothing at random here, so each row has one view")
    return blueprint, tally, stamps


def finish_settings(blueprint: Blueprint) -> dict[str, Any]:
    with blame_recipe("giving its finish_settings()"):
        return dict(json.loads(json.dumps(dict(blueprint.recipe.finish_settings()))))


def empty_manifest(blueprint: Blueprint, request: Request) -> Manifest:
    return Manifest(
        blueprint.schema,
        request.recipe,
        dict(blueprint.settings),
        finish_settings(blueprint),
        request.seed,
        libraries(),
        asset_digests(blueprint.assets),
        {"request": asdict(request), **Tally().to_json()},
    )


def extending_manifest(blueprint: Blueprint, request: Request, manifest: Manifest) -> Manifest:
    if blueprint.schema.to_json() != manifest.schema.to_json() or finish_settings(blueprint) != manifest.finish:
        raise UsageError("the recipe no longer has the dataset's fields or finish settings, so it cannot append")
    return replace(manifest, summary=manifest.summary | {"request": asdict(request)})


def first_result(tally: Tally, skipped: Sequence[InputError]) -> UnitResult:
    result = UnitResult(FIRST, [], tally)
    for error in skipped:
        tally.dropped[failure_key(error.reason)] += 1
        result.ledger.setdefault(error.name, Entry("", 0, "", [])).failures.append(error.reason)
    result.report = "".join(failure_line(error, "skipped") for error in skipped)
    return result


def changes_from_work(
    work: Work, request: Request, sources: Sequence[Source], own: Sequence[Source], progress: bool
) -> list[str]:
    """All that differs from what an unfinished build began with. Only `own` sources are compared by content."""
    if changes := request.changes_from(request_of(work.manifest, work.output.where)):
        return changes
    ledger, proofs = Ledger(), set[int]()
    for result in work.results(work.finished()):
        ledger |= result.ledger
        proofs.update(result.proofs)
    edited, _ = edited_sources(own, ledger, proofs, progress)
    return changed_values(work.plan.libraries, libraries()) + input_changes(work.inputs(), sources, edited)


def touched_since_prepare(work: Work, sources: Sequence[Source]) -> list[str]:
    """The sources that `prepare` opened, and that may have been edited since."""
    stamps = work.prepared_from()
    return [s.name for s in sources if s.name in stamps and not (stamps[s.name] and stamps[s.name] == stamp_of(s))]


def _edited(output: Output, sources: Sequence[Source], ledger: Ledger, progress: bool) -> list[str]:
    proofs = Proofs(output.where)
    edited, new_proofs = edited_sources(sources, ledger, proofs.load(), progress)
    proofs.add(new_proofs)
    return edited


def _cut_as_before(sources: Sequence[Source], ledger: Ledger) -> list[Source]:
    """Earlier releases cut a large corpus into parts for every recipe, and a dataset knows it by their names."""
    cut: list[Source] = []
    for source in sources:
        parts = 0
        while isinstance(source, CorpusSource) and f"{source.name}#{parts:06d}" in ledger:
            parts += 1
        cut += source.cut(parts) if parts and isinstance(source, CorpusSource) else [source]
    return cut


def check_same(output: Output, manifest: Manifest, request: Request, sources: Sequence[Source], progress: bool) -> None:
    """Raise unless a finished dataset is what this build would make."""
    if changes := request.changes_from(request_of(manifest, output.where)):
        raise UsageError(f"{output.where} holds a finished dataset, but {'; '.join(changes)}. Choose another folder")
    ledger = read_ledger(output, manifest.version)
    sources = _cut_as_before(sources, ledger)
    before = {name: entry.fingerprint for name, entry in ledger.items() if entry.fingerprint}
    if changes := input_changes(before, sources, _edited(output, sources, ledger, progress)):
        raise UsageError(
            f"{output.where} holds a finished dataset of other inputs ({'; '.join(changes)}). "
            "Use --append to add new ones, or choose another folder"
        )


def new_sources(output: Output, manifest: Manifest, found: Found, progress: bool) -> tuple[Found, set[str]]:
    """What an append has to build, and the names of those sources that failed before and have the same size."""
    ledger = read_ledger(output, manifest.version)
    named = _cut_as_before(found.sources, ledger)
    used = {name: entry for name, entry in ledger.items() if not entry.failures}
    if edited := _edited(output, named, used, progress):
        raise UsageError(
            f"an append replaces nothing in {output.where}, but there are {some(edited, 'changed inputs')[0]}. "
            "If these are other files of the same names, name the folder above theirs; if not, build a new dataset"
        )
    # Naming another folder renames inputs, which must not bring them in twice.
    present, absent = {source.name for source in named}, dict[tuple[str, int], set[str]]()
    for name, entry in used.items():
        if entry.content and name not in present:
            absent.setdefault((posixpath.basename(name), entry.size), set()).add(entry.content)
    members = _failed_members(ledger, {source.name for source in named if isinstance(source, TarSource)})
    sources: list[Source] = []
    for source in named:
        if source.name not in used:
            if not is_among(source, absent.get((posixpath.basename(source.name), source.size), ())):
                sources.append(source)
        elif isinstance(source, TarSource) and source.name in members:
            sources.append(replace(source, only=frozenset(members[source.name])))
    retries = {s.name for s in sources if s.name in ledger and ledger[s.name].fingerprint == s.fingerprint}
    return Found(sources, [error for error in found.skipped if error.name not in used]), retries


def _failed_members(ledger: Ledger, tars: set[str]) -> dict[str, list[str]]:
    """For each of these tars, the members that an append should try again."""
    members: dict[str, list[str]] = {}
    for name, entry in ledger.items() if tars else ():
        tar = name
        while entry.failures and not entry.fingerprint and (tar := posixpath.dirname(tar).rstrip("/")):
            if tar in tars:
                members.setdefault(tar, []).append(name)
    return members
