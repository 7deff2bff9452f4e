"""Decides what a run has to do: nothing, go on with a stored plan, or prepare the recipe and store a new one."""

import json
import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from shardkit._errors import InputError, ShardkitError, UsageError
from shardkit._format.manifest import Manifest, asset_digests
from shardkit.builders._engine import flows
from shardkit.builders._engine.faults import blame_recipe
from shardkit.builders._engine.flows import Advance, Call, Executor, Flow
from shardkit.builders._engine.ledger import (
    Entry,
    Ledger,
    content_digest,
    files_of,
    has_changed,
    input_changes,
    ledger_file,
    read_ledger,
    some,
)
from shardkit.builders._engine.output import Output
from shardkit.builders._engine.recipes import Blueprint, RecipeType
from shardkit.builders._engine.request import Request, changed_values, libraries, request_of
from shardkit.builders._engine.steps import Patience, Tally, inputs_of
from shardkit.builders._engine.units import UnitResult, failure_key, failure_line
from shardkit.builders._engine.work import FIRST, Work, modified_ns
from shardkit.builders._recipe import Job
from shardkit.builders._sources.finding import Found, Source
from shardkit.builders._sources.input import Input

_LEAST_PATIENCE_S = 60  # between two inputs, `prepare` may do work that is neither's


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


def _call_prepare(context: tuple[RecipeType, Request], inputs: _Inputs) -> tuple[dict[str, Any], Any, Tally]:
    recipe, request = context
    job = Job("prepare", request.seed, request.holdout)
    with blame_recipe("preparing"):
        settings, assets = recipe.prepare(recipe.settings_type.from_values(request.settings), inputs, job)
        if not all(isinstance(data, bytes) for data in assets.values()):
            raise ShardkitError("prepare() must give its files as bytes")
        return settings.to_values(), dict(assets), Tally().add(job)


def _prepare_flow(_: object, inputs: _Inputs, __: Advance) -> Flow[tuple[dict[str, Any], Any, Tally]]:
    while True:
        (result,) = yield [Call(_call_prepare, inputs, "preparing the recipe")]
        if not isinstance(result, InputError):
            settings, assets, tally = result
            tally.notes += some(sorted(inputs.left_out), "the recipe was prepared without inputs that crashed or hung")
            return settings, assets, tally
        inputs.left_out.add(result.name)


def prepare(
    executor: Executor, recipe: RecipeType, request: Request, sources: Sequence[Source], timeout_s: float | None
) -> tuple[Blueprint, Tally]:
    """It runs in a worker, since it may open media."""
    inputs = _Inputs(sources, Patience.of(timeout_s, request.settings))
    ((settings, assets, tally),) = executor.run(_prepare_flow, (recipe, request), [inputs], flows.unwatched)
    blueprint = Blueprint(recipe, settings, assets, request.views, request.seed, request.compressor)
    if blueprint.schema.views < request.views != recipe.default_views:
        tally.notes.append(f"{request.recipe} draws nothing at random here, so each row has one view")
    return blueprint, tally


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


def _edited(sources: Sequence[Source], ledger: Ledger, since_ns: int) -> list[str]:
    return [s.name for s in sources if s.name in ledger and has_changed(s, ledger[s.name], since_ns)]


def changes_from_work(work: Work, request: Request, sources: Sequence[Source]) -> list[str]:
    """All that differs from what an unfinished build began with."""
    if changes := request.changes_from(request_of(work.manifest, work.output.where)):
        return changes
    ledger = {name: entry for result in work.results(work.finished()) for name, entry in result.ledger.items()}
    edited = _edited(sources, ledger, work.began_ns())
    return changed_values(work.plan.libraries, libraries()) + input_changes(work.inputs(), sources, edited)


def check_same(output: Output, manifest: Manifest, request: Request, sources: Sequence[Source]) -> None:
    """Raise unless a finished dataset is what this build would make."""
    if changes := request.changes_from(request_of(manifest, output.where)):
        raise UsageError(f"{output.where} holds a finished dataset, but {'; '.join(changes)}. Choose another folder")
    ledger = read_ledger(output, manifest.version)
    before = {name: entry.fingerprint for name, entry in ledger.items() if entry.fingerprint}
    if changes := input_changes(before, sources, _edited(sources, ledger, modified_ns(output, ledger_file(1)))):
        raise UsageError(
            f"{output.where} holds a finished dataset of other inputs ({'; '.join(changes)}). "
            "Use --append to add new ones, or choose another folder"
        )


def new_sources(output: Output, manifest: Manifest, found: Found) -> tuple[Found, bool]:
    """What an append has to build, and whether it is only inputs that failed before and have not changed."""
    ledger = read_ledger(output, manifest.version)
    used = {name: entry for name, entry in ledger.items() if not entry.failures}
    if edited := _edited(found.sources, used, modified_ns(output, ledger_file(1))):
        raise UsageError(
            f"an append replaces nothing in {output.where}, but there are {some(edited, 'changed inputs')[0]}. "
            "If these are other files of the same names, name the folder above theirs; if not, build a new dataset"
        )
    # Naming another folder renames inputs, which must not bring them in twice.
    present = {source.name for source in found.sources}
    gone = {(posixpath.basename(name), e.size, e.content) for name, e in used.items() if name not in present}
    likely = {(name, size) for name, size, content in gone if content}

    def is_new(source: Source) -> bool:
        key = posixpath.basename(source.name), source.size
        return source.name not in used and not (key in likely and (*key, content_digest(files_of(source))) in gone)

    sources = list(filter(is_new, found.sources))
    only_retries = all(s.name in ledger and ledger[s.name].fingerprint == s.fingerprint for s in sources)
    return Found(sources, [error for error in found.skipped if error.name not in used]), only_retries
