"""`build` and `finalize`."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from shardkit._errors import InputError, ShardkitError, UsageError
from shardkit._format.folder import load_asset
from shardkit._format.manifest import Manifest
from shardkit._terminal import Progress, counted
from shardkit.builders._engine import planning
from shardkit.builders._engine.executors import make_executor
from shardkit.builders._engine.failures import FailureLimit
from shardkit.builders._engine.faults import FailedError, explain_machine_faults
from shardkit.builders._engine.flows import Executor
from shardkit.builders._engine.ledger import some, squeeze
from shardkit.builders._engine.locks import WORK
from shardkit.builders._engine.output import Output, output_at
from shardkit.builders._engine.recipes import Blueprint, RecipeType
from shardkit.builders._engine.request import (
    Choices,
    Request,
    append_notes,
    appending_request,
    changed_values,
    libraries,
    new_request,
)
from shardkit.builders._engine.steps import Context, Patience, Tally
from shardkit.builders._engine.summary import (
    NoRowsError,
    Summary,
    conclude,
    failures_in,
    summarise_finished,
    summarise_part,
)
from shardkit.builders._engine.units import Unit, build_unit, cut_units, generation_of
from shardkit.builders._engine.work import FIRST, Work, check_ours, report_file, unfinished
from shardkit.builders._sources.decoding import check_encoding
from shardkit.builders._sources.finding import Found, Source, find
from shardkit.builders._sources.finding.sources import TarSource

Path = str | os.PathLike[str]
_CONTROLS = 8


def build(
    inputs: Path | Sequence[Path],
    out: Path,
    *,
    recipe: str | RecipeType | None = None,
    settings: Mapping[str, Any] | None = None,
    config: Path | None = None,
    views: int | None = None,
    seed: int | None = None,
    holdout: float | None = None,
    compressor: str | None = None,
    shard_size: int | str | None = None,
    unit_size: int | str | None = None,
    workers: int | None = None,
    executor: str = "local",
    address: str | None = None,
    part: str | None = None,
    timeout: float | None = None,
    strict: bool = False,
    max_failed: int | float | str | None = None,
    append: bool = False,
    restart: bool = False,
    progress: bool = False,
) -> Summary:
    """Build a dataset, or finish one that was interrupted. The keywords are the options of `shardkit build`.

    recipe: a name, "module:Class" or a class. settings: override those in the file `config`.
    workers: processes, by default one a core. With 0 the work is done in this process, without isolation.
    max_failed: a count of inputs, or a fraction of them. If more cannot be used, the build stops.

    What is left as None takes its default ("reserve", seed 0, no holdout, "auto", "256MB") or, with `append`, the
    dataset's own value.
    """
    choices = Choices(recipe, settings, config, views, seed, holdout, compressor, shard_size, unit_size)
    options = Options(workers, executor, address, part, timeout, strict, append, restart, progress, max_failed)
    return run_build(as_specs(inputs), out, choices, options)


@dataclass(frozen=True)
class Options:
    """What changes how a build runs, and not its bytes."""

    workers: int | None = None
    executor: str = "local"
    address: str | None = None
    part: str | None = None
    timeout_s: float | None = None
    strict: bool = False
    append: bool = False
    restart: bool = False
    progress: bool = False
    max_failed: int | float | str | None = None

    def __post_init__(self) -> None:
        FailureLimit.parse(self.max_failed)
        if self.timeout_s is not None and not (isinstance(self.timeout_s, int | float) and self.timeout_s > 0):
            raise UsageError(f"timeout is {self.timeout_s!r}; give a positive number of seconds")
        if self.share and self.restart:
            raise UsageError("one part cannot restart a build; leave out --restart, and remove the unfinished folder")

    @property
    def share(self) -> tuple[int, int] | None:
        """The part's index and the count. Schedulers count from 0 or from 1, so N/N is another name for 0/N."""
        if self.part is None:
            return None
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", str(self.part))
        if not match or not int(match[1]) <= int(match[2]) > 0:
            raise UsageError(f"part is {self.part!r}; give I/N, with I from 0 to N-1 or from 1 to N")
        return int(match[1]) % int(match[2]), int(match[2])

    def start(self, warm: int = 0) -> closing[Executor]:
        return closing(make_executor(self.executor, self.workers, self.address, warm))


def run_build(specs: Sequence[str], out: Path, choices: Choices, options: Options) -> Summary:
    output = output_at(out)
    with explain_machine_faults(output.where):
        check_ours(output)
        if output.versions() and not (
            options.append or output.names(WORK)
        ):  # needs no lock, so the folder may be read-only
            return _already_built(output, specs, choices, options)
        with output.locked(options.share[0] if options.share else None), options.start(warm=2) as executor:
            return _Build(output, executor, options).run(specs, choices)


def finalize(out: Path, max_failed: str | None = None) -> Summary:
    """Commit a build that was made in parts, or say which are missing."""
    output, limit = output_at(out), FailureLimit.parse(max_failed)
    with explain_machine_faults(output.where):
        if not output.names(WORK):
            return summarise_finished(output, output.manifest())
        with output.locked(None):
            work = unfinished(output)
            if work is None:
                return summarise_finished(output, output.manifest())
            if missing := set(range(work.plan.units)) - work.finished():
                raise ShardkitError(_why_unfinished(work, missing))
            with work.running():
                return conclude(work, limit=limit)


def _why_unfinished(work: Work, missing: set[int]) -> str:
    where, count = work.output.where, work.parts()
    if count is None:
        return f"{where} lacks {counted(len(missing), 'unit')} of {work.plan.units:,}; run its build command again"
    parts = [f"{i}/{count}" if i else f"0/{count} (or {count}/{count})" for i in sorted({u % count for u in missing})]
    return f"{where} lacks {counted(len(parts), 'part')}: {', '.join(parts)}. Build each with --part, then finalize"


def as_specs(inputs: Path | Sequence[Path]) -> list[str]:
    return [os.fspath(spec) for spec in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]


def find_sources(specs: Sequence[str], recipe: RecipeType, request: Request) -> Found:
    encoding = request.settings.get("encoding")
    try:
        encoding = encoding and check_encoding(str(encoding))
    except UsageError:
        if request.code is None:
            raise
        encoding = None  # a custom recipe may mean something else by the name, such as "mulaw"
    return find(specs, recipe.accepts, encoding)


def stored_blueprint(recipe: RecipeType, manifest: Manifest, assets: Mapping[str, bytes]) -> Blueprint:
    schema = manifest.schema
    return Blueprint(recipe, manifest.settings, assets, schema.views, manifest.seed, schema.compressor)


def stored_assets(output: Output, manifest: Manifest) -> dict[str, bytes]:
    return {name: load_asset(output.where, output.read, manifest, name) for name in manifest.assets}


def _already_built(output: Output, specs: Sequence[str], choices: Choices, options: Options) -> Summary:
    manifest = output.manifest()
    recipe, request = new_request(choices)
    planning.check_same(output, manifest, request, find_sources(specs, recipe, request).sources, options.progress)
    return _up_to_date(output, manifest)


def _up_to_date(output: Output, manifest: Manifest) -> Summary:
    summary, changes = summarise_finished(output, manifest), changed_values(manifest.libraries, libraries())
    notes = [f"it was built with other libraries, so a new build may differ: {'; '.join(changes)}"] if changes else []
    return replace(summary, notes=summary.notes + notes)


@dataclass
class _Build:
    output: Output
    executor: Executor
    options: Options

    def run(self, specs: Sequence[str], choices: Choices) -> Summary:
        output, options = self.output, self.options
        work = unfinished(output, alone=options.part is None)
        if work and options.restart:
            work.discard()
            work = None
        manifest = output.manifest() if output.versions() else None
        if manifest and not options.append:
            return _already_built(output, specs, choices, options)
        recipe, request = appending_request(choices, manifest, output.where) if manifest else new_request(choices)
        found, retries = find_sources(specs, recipe, request), set[str]()
        if manifest:
            found, retries = planning.new_sources(output, manifest, found, options.progress)
            if not found.sources:
                summary = summarise_finished(output, manifest)
                return replace(summary, notes=list(dict.fromkeys(summary.notes + append_notes(manifest, request))))
        units = cut_units(found.sources, request.unit_size)
        own = units[options.share[0] :: options.share[1]] if options.share else units
        changes = self._changes(work, recipe, request, found, own) if work else []
        if work and work.failed and not options.part and changes:
            work.discard()
            work, changes = None, []
        try:
            if options.strict and found.skipped:
                raise found.skipped[0]
            FailureLimit.parse(options.max_failed).check(found.skipped, _count_inputs(found.sources, found.skipped))
            if work is None:
                work = self._begin(recipe, request, found, len(units), manifest)
                changes = [] if work.is_new else self._changes(work, recipe, request, found, own)
            if changes:
                raise UsageError(
                    f"{output.where} holds an unfinished build that differs from this one: {'; '.join(changes)}. "
                    "Undo that to finish it, add --restart to discard it, or choose another folder"
                )
            controls = _spread([source for source in found.sources if source.name not in retries], _CONTROLS)
            with work.running():
                return self._complete(work, recipe, request, own, controls)
        except InputError as error:
            raise FailedError(f"{error}. Fix it, or leave out --strict to build the rest") from None
        except NoRowsError:
            if not (manifest and work) or options.part:
                raise
            work.discard()
            if len(retries) < len(found.sources):
                raise
            output.remove([report_file(work.plan.version)])
            return summarise_finished(output, manifest)

    def _begin(self, recipe: RecipeType, request: Request, found: Found, units: int, old: Manifest | None) -> Work:
        if old:
            blueprint, tally = stored_blueprint(recipe, old, stored_assets(self.output, old)), Tally()
            tally.notes = append_notes(old, request)
            stamps: dict[str, str] = {}
            manifest = planning.extending_manifest(blueprint, request, old)
        else:
            blueprint, tally, stamps = self._prepare(recipe, request, found)
            manifest = planning.empty_manifest(blueprint, request)
        inputs = squeeze({source.name: source.fingerprint for source in found.sources})
        first = planning.first_result(tally, found.skipped)
        return Work.begin(self.output, manifest, blueprint.assets, inputs, units, libraries(), first, stamps)

    def _prepare(self, recipe: RecipeType, request: Request, found: Found) -> tuple[Blueprint, Tally, dict[str, str]]:
        return planning.prepare(self.executor, recipe, request, found.sources, self.options.timeout_s)

    def _changes(self, work: Work, recipe: RecipeType, request: Request, found: Found, own: list[Unit]) -> list[str]:
        """How this run differs from the one that began the work."""
        sources = [source for unit in own for source in unit.sources]
        if changes := planning.changes_from_work(work, request, found.sources, sources, self.options.progress):
            return changes
        # Inputs that no finished unit holds may still have shaped the tokenizer or the labels.
        if touched := planning.touched_since_prepare(work, found.sources):
            blueprint, _, _ = self._prepare(recipe, request, found)
            if (blueprint.settings, blueprint.assets) != (work.manifest.settings, work.assets()):
                return some(touched, "the recipe was prepared from inputs of which some have changed")
        return []

    def _complete(
        self, work: Work, recipe: RecipeType, request: Request, units: list[Unit], controls: list[Source]
    ) -> Summary:
        options = self.options
        if options.share and (agreed := work.parts(options.share[1])) != options.share[1]:
            raise ShardkitError(f"{self.output.where} is being built in {agreed} parts; use --part I/{agreed}")
        blueprint = stored_blueprint(recipe, work.manifest, work.assets())
        generation = 1 + max((generation_of(name) or 0 for name in work.manifest.shards["name"]), default=0)
        scratch = None if options.executor == "ray" else work.scratch
        if scratch is None:  # the nodes may write other shards than this machine's journals remember
            shutil.rmtree(work.scratch, ignore_errors=True)
        patience = Patience.of(options.timeout_s, request.settings)
        context = Context(
            blueprint, self.output, scratch, generation, request.holdout, request.shard_size, options.strict, patience,
            controls,
        )  # fmt: skip
        limit = FailureLimit.parse(options.max_failed)
        skipped = [] if options.part else failures_in(next(work.results([FIRST])).report)
        inputs = _count_inputs([source for unit in units for source in unit.sources], skipped)
        failed = skipped + _keep_within(limit, work, units, len(skipped)) if limit.given else []
        finished, added = work.finished(), 0
        done = sum(unit.size for unit in units if unit.index in finished)
        with Progress("Building", sum(unit.size for unit in units), options.progress, done) as progress:
            missing = (unit for unit in units if unit.index not in finished)
            for result in self.executor.run(build_unit, context, missing, progress.advance):
                work.save(result)
                added += sum(info.rows for info in result.shards)
                if limit.given:
                    failed += failures_in(result.report)
                    limit.check(failed, inputs)
        if options.part:
            summary = summarise_part(work, [unit.index for unit in units], added)
            limit.check(summary.failed, summary.inputs)
            return summary
        self.executor.close()
        return conclude(work, blueprint.recipe.advise, options.strict, limit)


def _spread(sources: list[Source], count: int) -> list[Source]:
    """Up to `count` sources, evenly spaced from the first to the last, with the smallest first."""
    places = {index * (len(sources) - 1) // (count - 1) for index in range(count)} if sources else ()
    return sorted((sources[place] for place in places), key=lambda source: (source.size, source.name))


def _count_inputs(sources: Sequence[Source], skipped: Sequence[InputError]) -> int | None:
    return None if any(isinstance(source, TarSource) for source in sources) else len(sources) + len(skipped)


def _keep_within(limit: FailureLimit, work: Work, units: list[Unit], skipped: int) -> list[InputError]:
    """The failures of the finished units. If they are too many already, their units are built again instead."""
    finished = work.finished()
    failed, inputs = dict[int, list[InputError]](), skipped
    for result in work.results(unit.index for unit in units if unit.index in finished):
        failed[result.index] = failures_in(result.report)
        inputs += result.report.count("\n")
    left = _count_inputs([source for unit in units if unit.index not in finished for source in unit.sources], ())
    if not limit.is_exceeded(skipped + sum(map(len, failed.values())), None if left is None else inputs + left):
        return [error for errors in failed.values() for error in errors]
    work.forget(index for index, errors in failed.items() if errors)
    return []
