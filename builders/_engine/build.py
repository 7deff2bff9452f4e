"""Runs the stages of a build in turn: the whole build, one part of it, or the commit after the last part."""

import dataclasses
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from shardkit._errors import ShardkitError, UsageError
from shardkit._failures import FailedError, InputError
from shardkit._format.folder import BUILD_FOLDER
from shardkit._format.manifest import Manifest
from shardkit._libraries import changed_values, libraries
from shardkit._progress import Progress
from shardkit._storage import Storage, open_storage
from shardkit._terminal import WARNING, counted, first_few
from shardkit._workers.flows import Executor
from shardkit.builders._engine.commit.commit import REPLACING, NoRowsError, commit_build
from shardkit.builders._engine.commit.summary import Summary, summarise_finished, summarise_part
from shardkit.builders._engine.context import BuildContext, Timeouts
from shardkit.builders._engine.plan.changes import changes_from_state, check_same, plan_append, touched_since_prepare
from shardkit.builders._engine.plan.overwrite import check_replaceable
from shardkit.builders._engine.plan.prepare import (
    empty_manifest,
    extend,
    extending_manifest,
    first_result,
    prepare,
    unused_views_notes,
)
from shardkit.builders._engine.plan.sources import Planned, find_sources
from shardkit.builders._engine.plan.splitting import Splitting
from shardkit.builders._engine.plan.state import FIRST, BuildState
from shardkit.builders._engine.plan.units import Unit, cut_units
from shardkit.builders._engine.request.args import BuildArgs, PathLike
from shardkit.builders._engine.request.failure_limit import FailureLimit
from shardkit.builders._engine.request.named_files import is_model
from shardkit.builders._engine.request.request import (
    Request,
    append_notes,
    appending_request,
    config_warnings,
    new_request,
    request_of,
    with_private_settings,
    with_revisions,
)
from shardkit.builders._engine.results import REMOVED_BEFORE, failures_in
from shardkit.builders._engine.unit import build_unit
from shardkit.builders._faults import explain_machine_faults
from shardkit.builders._prepared import stored_recipe
from shardkit.builders._registry import RecipeType
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import BundleSource
from shardkit.builders._store.ledger import compress_json, read_ledger, report_file
from shardkit.builders._store.removed import read_removed
from shardkit.builders._store.transaction import Transaction, check_ours

_CONTROLS = 8


def run_build(specs: Sequence[str], out: PathLike, args: BuildArgs) -> Summary:
    storage = open_storage(out)
    with explain_machine_faults(storage.where):
        check_target(storage, args)
        if storage.versions() and not (args.append or args.overwrite or BUILD_FOLDER in storage.names()):
            return _already_built(storage, specs, args)  # it needs no lock, so the folder may be read-only
    transaction = Transaction(storage, part=args.share[0] if args.share else None, creates=True, resumes=True)
    with transaction, args.start_workers(warm=2) as executor:
        run = _Build(transaction, storage, executor, args)
        summary = run.run(specs)
        return dataclasses.replace(summary, notes=summary.notes + run.notes)


def check_target(storage: Storage, args: BuildArgs) -> None:
    """Refuse a folder that holds anything of the user's."""
    check_replaceable(storage) if args.overwrite and storage.versions() else check_ours(storage)


def finalize(out: PathLike, max_failed: str | None = None, recipe: str | None = None) -> Summary:
    """Commit a build that was made in parts, or say which are missing."""
    storage, limit = open_storage(out), FailureLimit.parse(max_failed)
    if not storage.names(BUILD_FOLDER):
        return summarise_finished(storage, storage.manifest())
    with Transaction(storage, creates=True, resumes=True) as transaction:
        state = BuildState.find(transaction)
        if state is None:
            return summarise_finished(storage, storage.manifest())
        if missing := set(range(state.plan.units)) - state.finished():
            raise ShardkitError(_why_unfinished(state, missing))
        with state.running():
            return commit_build(state, limit=limit.after(read_ledger(storage, state.manifest)), recipe=recipe)


def _why_unfinished(state: BuildState, missing: set[int]) -> str:
    where, count = state.storage.where, state.parts()
    if count is None:
        return f"the build of {where} has {counted(len(missing), 'unit')} of work left; run its command again"
    parts = [f"{i}/{count}" if i else f"0/{count} (or {count}/{count})" for i in sorted({u % count for u in missing})]
    return f"{where} lacks {counted(len(parts), 'part')}: {', '.join(parts)}. Build each with --part, then finalize"


def _already_built(storage: Storage, specs: Sequence[str], args: BuildArgs) -> Summary:
    manifest = storage.manifest()
    recipe, request = new_request(args)
    check_same(storage, manifest, request, find_sources(specs, recipe, request).sources, args.progress)
    return _up_to_date(storage, manifest)


def _up_to_date(storage: Storage, manifest: Manifest) -> Summary:
    summary, changes = summarise_finished(storage, manifest), changed_values(manifest.libraries, libraries())
    notes = [f"it was built with other libraries, so a new build may differ: {'; '.join(changes)}"] if changes else []
    return dataclasses.replace(summary, notes=summary.notes + notes)


@dataclass
class _Build:
    transaction: Transaction
    storage: Storage
    executor: Executor
    args: BuildArgs
    notes: list[str] = field(default_factory=list)  # of this run, which the dataset does not keep
    replacing: tuple[dict[str, list[str]], list[str]] | None = None

    def run(self, specs: Sequence[str]) -> Summary:
        storage, args = self.storage, self.args
        state = self._unfinished()
        manifest = self.transaction.newest
        if manifest and args.overwrite:
            is_fresh = len(manifest.summary.get("files", ())) == 1 and not manifest.summary.get("changes")
            if self.transaction.follows_a_kill and is_fresh and not (state or args.restart):
                with suppress(UsageError):  # it may have been killed after its commit
                    return _already_built(storage, specs, args)
            if manifest.barred or manifest.removed:
                self.notes.append(f"{WARNING}the new dataset does not know what was removed from the old one.")
            manifest = None
        if manifest and not args.append:
            return _already_built(storage, specs, args)
        limit = FailureLimit.parse(args.max_failed)
        if manifest:
            manifest = with_private_settings(args, manifest, storage.where, loads=True)
            limit = limit.after(read_ledger(storage, manifest))
        recipe, request = appending_request(args, manifest, storage.where) if manifest else new_request(args)
        found, retries = find_sources(specs, recipe, request, manifest), set[str]()
        if any(is_model(key) and value for key, value in request.settings.items()):
            self.executor.want_gpus()
        if manifest:
            append = plan_append(storage, manifest, found, args.replace, args.progress)
            found, retries, self.notes = append.found, append.retries, append.notes
            self.replacing = (append.replacing, append.shared) if append.replacing else None
            if not found.sources:
                summary = summarise_finished(storage, manifest)
                return dataclasses.replace(
                    summary, notes=list(dict.fromkeys(summary.notes + append_notes(manifest, request)))
                )
        units = cut_units(found.sources, request.unit_size)
        own = units[args.share[0] :: args.share[1]] if args.share else units
        changes = self._changes(state, recipe, request, found, own) if state else []
        if state and state.failed and not args.part and changes:
            state.discard()
            state, changes = None, []
        try:
            if args.strict and found.skipped:
                raise found.skipped[0]
            limit.check(found.skipped, _count_inputs(found.sources, found.skipped))
            if state is None:
                state = self._begin(recipe, request, found, len(units), manifest)
                changes = [] if state.is_new else self._changes(state, recipe, request, found, own)
            if changes:
                raise UsageError(
                    f"{storage.where} holds an unfinished build that differs from this one: {'; '.join(changes)}. "
                    "Undo the change to finish it, add --restart to discard it, or choose another folder"
                )
            controls = _spread([source for source in found.sources if source.name not in retries], _CONTROLS)
            with state.running():
                return self._complete(state, recipe, request, own, controls, limit)
        except InputError as error:
            raise FailedError(f"{error}. Fix it, or leave out --strict to build the rest") from None
        except NoRowsError as error:
            if not (self.transaction.newest and state) or args.part:
                raise
            state.discard()
            if not manifest or len(retries) + error.removed < len(found.sources):
                raise
            storage.remove([report_file(state.plan.version)])
            self.notes += [f"{WARNING}left out {REMOVED_BEFORE}: {error.removed:,}"] if error.removed else []
            return summarise_finished(storage, manifest)

    def _unfinished(self) -> BuildState | None:
        """The unfinished build that this run resumes, if there is one."""
        state, args = BuildState.find(self.transaction), self.args
        if state and args.restart:
            state.discard()
            return None
        if state and self.transaction.newest and (args.append if state.overwrites else args.overwrite):
            kind = "overwrite" if state.overwrites else "append"
            raise UsageError(f"{self.storage.where} holds an unfinished {kind}; add --restart to discard that")
        return state

    def _begin(
        self, recipe: RecipeType, request: Request, found: Planned, units: int, old: Manifest | None
    ) -> BuildState:
        request = with_revisions(request, recipe)
        if old:
            stored = stored_recipe(recipe, old, self.storage.assets(old))
            prepared, tally = extend(stored, request, found.sources)
            tally.notes += append_notes(old, request)
            stamps: dict[str, str] = {}
            manifest = extending_manifest(stored, prepared, request, old)
            manifest.summary.update({REPLACING: self.replacing} if self.replacing else {})
        else:
            prepared, tally, stamps = prepare(self.executor, recipe, request, found, self.args.timeout_s)
            tally.notes += config_warnings(recipe, self.args)
            self.notes += unused_views_notes(prepared, self.args.views)
            manifest = empty_manifest(prepared, request, found.splitting)
        inputs = compress_json({source.name: source.fingerprint for source in found.sources})
        tally.notes += found.notes
        first = first_result(tally, found.skipped)
        return BuildState.begin(self.transaction, manifest, prepared.assets, inputs, units, first, stamps)

    def _changes(
        self, state: BuildState, recipe: RecipeType, request: Request, found: Planned, own: list[Unit]
    ) -> list[str]:
        """How this run differs from the one that began the build."""
        sources = [source for unit in own for source in unit.sources]
        if changes := changes_from_state(state, request, found.sources, sources, self.args.progress):
            return changes
        if len(cut_units(found.sources, request.unit_size)) != state.plan.units:
            return ["another release of shardkit began it, and divided the inputs differently"]
        # Inputs that no finished unit holds may still have shaped the tokenizer or the labels.
        if touched := touched_since_prepare(state, found.sources):
            begun = dataclasses.replace(request, revisions=request_of(state.manifest, self.storage.where).revisions)
            prepared, _, _ = prepare(self.executor, recipe, begun, found, self.args.timeout_s)
            if (prepared.settings, prepared.assets) != (state.manifest.settings, state.assets()):
                return first_few(touched, "the recipe was prepared from inputs of which some have changed")
        return []

    def _complete(
        self, state: BuildState, recipe: RecipeType, request: Request, units: list[Unit], controls: list[Source],
        limit: FailureLimit,
    ) -> Summary:  # fmt: skip
        """A limit that the user gave stops the work early. The default judges only the whole build, at its commit."""
        args = self.args
        if args.share and (agreed := state.parts(args.share[1])) != args.share[1]:
            raise ShardkitError(f"{self.storage.where} is being built with --part I/{agreed}; use that for every part")
        prepared = stored_recipe(recipe, state.manifest, state.assets())
        scratch = None if args.executor == "ray" else state.scratch
        if scratch is None:  # the nodes may write other shards than this machine's journals remember
            shutil.rmtree(state.scratch, ignore_errors=True)
        timeouts, uses_gpus = Timeouts.of(args.timeout_s, request.settings), args.gpus != 0
        context = BuildContext(
            request, prepared, self.storage, scratch, state.generation, args.strict, timeouts, controls,
            Splitting.of(state.manifest) or Splitting(), read_removed(self.storage, state.manifest).contents,
            uses_gpus,
        )  # fmt: skip
        skipped = [] if args.part else failures_in(next(state.results([FIRST])).report)
        inputs = _count_inputs([source for unit in units for source in unit.sources], skipped)
        failed = skipped + _keep_within(limit, state, units, skipped) if limit.given or not args.part else []
        finished, added = state.finished(), 0
        done = sum(unit.size for unit in units if unit.index in finished)
        with Progress("Building", sum(unit.size for unit in units), args.progress, done) as progress:
            missing = (unit for unit in units if unit.index not in finished)
            for result in self.executor.run(build_unit, context, missing, progress.advance):
                state.save(result)
                added += sum(info.rows for info in result.shards)
                if limit.given:
                    failed += failures_in(result.report)
                    limit.check(failed, inputs)
        if args.part:
            summary = summarise_part(state, [unit.index for unit in units], added)
            if limit.given:
                limit.check(summary.failed, summary.inputs)
            return summary
        self.executor.close()
        return commit_build(state, prepared, args.strict, limit)


def _spread(sources: list[Source], count: int) -> list[Source]:
    """Up to `count` sources, evenly spaced from the first to the last, with the smallest first."""
    if not sources:
        return []
    places = {index * (len(sources) - 1) // (count - 1) for index in range(count)}
    return sorted((sources[place] for place in places), key=lambda source: (source.size, source.name))


def _count_inputs(sources: Sequence[Source], skipped: Sequence[InputError]) -> int | None:
    return None if any(isinstance(source, BundleSource) for source in sources) else len(sources) + len(skipped)


def _keep_within(
    limit: FailureLimit, state: BuildState, units: list[Unit], skipped: list[InputError]
) -> list[InputError]:
    """The failures of the finished units. If they are too many already, their units are built again instead."""
    finished = state.finished()
    failed, inputs = dict[int, list[InputError]](), len(skipped)
    for result in state.results(unit.index for unit in units if unit.index in finished):
        failed[result.index] = failures_in(result.report)
        inputs += result.report.count("\n")
    left = _count_inputs([source for unit in units if unit.index not in finished for source in unit.sources], ())
    kept = [error for errors in failed.values() for error in errors]
    if not limit.refusal(skipped + kept, None if left is None else inputs + left):
        return kept
    state.forget(index for index, errors in failed.items() if errors)
    return []
