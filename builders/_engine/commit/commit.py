"""Joins the results of all units into a new version of the dataset."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from shardkit._failures import FailedError, InputError
from shardkit._format.manifest import Manifest
from shardkit._privacy import public
from shardkit._terminal import WARNING, counted, first_few, plain, tallied
from shardkit._workers.executors import Workers
from shardkit.builders._engine.commit.copies import find_copies, inputs_with
from shardkit.builders._engine.commit.summary import Summary, summarise
from shardkit.builders._engine.plan.contents import Proofs
from shardkit.builders._engine.plan.replacing import retired
from shardkit.builders._engine.plan.state import FIRST, BuildState
from shardkit.builders._engine.request.failure_limit import FailureLimit
from shardkit.builders._engine.results import REMOVED_BEFORE, failure_key, failures_in, public_report
from shardkit.builders._faults import blame_recipe
from shardkit.builders._features.tokenizer_coverage import coverage_warnings
from shardkit.builders._prepared import PreparedRecipe
from shardkit.builders._registry import RecipeType
from shardkit.builders._sources.splits import TRAIN, VALIDATION
from shardkit.builders._store.ledger import (
    Ledger,
    public_ledger,
    read_ledger,
    report_file,
    with_ledger,
)
from shardkit.builders._store.rewrite import with_fresh_views
from shardkit.builders._store.tally import Tally

_SHOWN = 8
_COPIES = "files that were published in more than one split"
REPLACING = "replacing"  # a key in an unfinished version's summary, for `replacing` and `shared` of an Append


class NoRowsError(FailedError):
    """The inputs gave no row. `removed` counts those whose content was removed from the dataset."""

    removed = 0


def commit_build(
    state: BuildState,
    prepared: PreparedRecipe | None = None,
    strict: bool = False,
    limit: FailureLimit | None = None,
    amend: Callable[[Manifest], Manifest] | None = None,
    recipe: str | RecipeType | None = None,
) -> Summary:
    """Commit a version whose units are all finished. A custom `recipe` is needed if views must be drawn again."""
    storage, version = state.storage, state.plan.version
    tally, ledger, failed, shards = Tally(), Ledger(), [], []
    inputs, proofs = 0, list[int]()
    state.scratch.mkdir(parents=True, exist_ok=True)
    with open(state.scratch / "report", "w") as report:
        for result in state.results(range(FIRST, state.plan.units)):
            tally.add(result.tally)
            ledger |= result.ledger
            failed += failures_in(result.report)
            shards += result.shards
            report.write(public_report(result.report))
            inputs += result.report.count("\n")
            proofs += result.proofs
    if strict and failed:
        raise failed[0]
    storage.write(report_file(version), state.scratch / "report")
    if limit and (shards or limit.given):
        limit.check(failed, inputs, f"{storage.where}/{report_file(version)}")
    if not shards:
        state.forget(range(state.plan.units))
        with blame_recipe("advising"):
            advice = prepared.recipe.advise(dict(tally.dropped)) if prepared else ""
        error = NoRowsError(_why_no_rows(tally, failed, advice, f"{storage.where}/{report_file(version)}"))
        error.removed = tally.dropped[REMOVED_BEFORE]
        raise error
    notes, earlier = list[str](), read_ledger(storage, state.manifest)
    replaced = _replaced_files(ledger, notes, *state.manifest.summary.pop(REPLACING, ({}, [])))
    copies = find_copies(earlier, ledger)
    parted, ledger = _parted_inputs(state, copies.parted, tally), public_ledger(ledger)
    total = Tally.from_json(state.manifest.summary).add(tally).public()
    # If an input that failed in an earlier version was tried again, only the last try counts.
    tried_again = (entry for name, entry in earlier.items() if name in ledger)
    total.dropped -= Counter(failure_key(public(reason)) for entry in tried_again for reason in entry.failures)
    total.add(Tally(notes=coverage_warnings(tally.dropped, tally.counts)))
    total.counts = +Counter({**total.counts, _COPIES: copies.published})
    manifest = state.with_shards(shards, total.to_json())
    manifest = amend(manifest) if amend else manifest
    first_new, splits = len(state.manifest.shards["name"]), manifest.shards["split"]
    files = {place: replaced if place < first_new else parted.get(split) for place, split in enumerate(splits)}
    if any(files.values()):
        entries, changed, rows = retired(storage, manifest, {place: own for place, own in files.items() if own})
        recipe = prepared.recipe_type if prepared else recipe
        manifest, entries = with_fresh_views(storage, manifest, entries, changed, recipe, Workers(), state.assets())
        manifest = state.transaction.listing(manifest, entries)
        notes += [f"Replaced {counted(rows, 'row')} of {counted(len(replaced), 'changed file')}."] if replaced else []
    manifest, written = with_ledger(manifest, version, ledger, adds=True)
    assets = {} if state.manifest.version else {n: data for n, data in state.assets().items() if n in manifest.assets}
    manifest = state.transaction.commit(manifest, assets, written, ends=int(state.overwrites))
    added = sum(info.rows for info in shards)
    Proofs(storage.where).add(proofs, replace=not state.manifest.version)
    summary = summarise(storage.where, manifest, added, failed, report_file(version), notes + _closing_notes(manifest))
    return replace(summary, inputs=inputs)


def _replaced_files(ledger: Ledger, notes: list[str], sources: Mapping[str, list[str]], shared: list[str]) -> set[str]:
    """A file that could not be built again keeps its old rows, and its old entries, so it still counts as changed."""
    kept = [file for file, names in sources.items() if all(n not in ledger or ledger[n].failures for n in names)]
    if stuck := sorted(set(kept).intersection(shared)):
        (listed,) = first_few(stuck, "inputs that could not be built again")
        raise FailedError(f"other inputs share rows with {listed}. Nothing was committed; fix those, and try again")
    for name in (name for file in kept for name in sources[file]):
        ledger.pop(name, None)
    notes += first_few(kept, f"{WARNING}these changed inputs could not be used, so their old rows stay")
    return sources.keys() - kept


def _parted_inputs(state: BuildState, parted: Mapping[str, set[str]], tally: Tally) -> dict[str, set[str]]:
    """By split, the new inputs that --holdout parted from their copies. Their rows are left out."""
    names: dict[str, set[str]] = {}
    for split, hashes in parted.items():
        if hashes and (found := set(inputs_with(hashes, split, state.results(range(state.plan.units))))):
            names[split] = found
            tally.dropped["inputs with a copy in the other split, under another speaker or group"] += len(found)
    return names


def _closing_notes(manifest: Manifest) -> list[str]:
    served, has_holdout = manifest.rows_by_split(), manifest.summary["request"]["holdout"]
    empty = [split for split in (TRAIN, VALIDATION) if has_holdout and not served.get(split)]
    notes = [f"the {split} split has no rows; it needs more inputs, or another --holdout" for split in empty]
    for addition in manifest.added:
        if not addition.covers(manifest.shards["name"][-1]):
            notes.append(
                f"The new rows lack {', '.join(addition.names)}; run `shardkit add` with {addition.source} again."
            )
    return notes


def _why_no_rows(tally: Tally, failed: list[InputError], advice: str, report: str) -> str:
    lines = ["the inputs gave no row."]
    lines += ("Dropped:", *tallied(tally.dropped)) if tally.dropped else ()
    lines += ("Inputs not used:", *(f"  {error}" for error in failed[:_SHOWN])) if failed else ()
    lines += (*tally.notes, advice, f"{report} has an entry for each input.")
    return "\n".join(plain(line) for line in lines if line)
