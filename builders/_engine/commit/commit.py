"""Joins the results of all units into a new version of the dataset."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from xxhash import xxh3_128_hexdigest

from shardkit._errors import FailedError, InputError
from shardkit._format.manifest import Manifest
from shardkit._privacy import public
from shardkit._terminal import WARNING, counted, first_few, plain, tallied
from shardkit.builders._engine.commit.copies import find_copies, inputs_with
from shardkit.builders._engine.commit.summary import Summary, summarise
from shardkit.builders._engine.plan.contents import Proofs
from shardkit.builders._engine.plan.ledger import Ledger, compress_json, ledger_file, public_ledger, read_ledger
from shardkit.builders._engine.plan.replacing import retired
from shardkit.builders._engine.plan.state import FIRST, Amend, BuildState, report_file
from shardkit.builders._engine.request.failure_limit import FailureLimit
from shardkit.builders._engine.results import Tally, failure_key, failures_in, public_report
from shardkit.builders._faults import blame_recipe
from shardkit.builders._features.tokenizer_coverage import coverage_warnings
from shardkit.builders._sources.splits import TRAIN, VALIDATION

_SHOWN = 8
_COPIES = "files that were published in more than one split"
REPLACING = "replacing"  # a key in an unfinished version's summary: the files to rebuild, each with its sources


class NoRowsError(FailedError):
    """The inputs gave no row."""


def commit_build(
    state: BuildState,
    advise: Callable[[Mapping[str, int]], str] | None = None,
    strict: bool = False,
    limit: FailureLimit | None = None,
    amend: Amend | None = None,
) -> Summary:
    """Commit a version whose units are all finished."""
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
            advice = advise(dict(tally.dropped)) if advise else ""
        raise NoRowsError(_why_no_rows(tally, failed, advice, f"{storage.where}/{report_file(version)}"))
    notes: list[str] = []
    if replacing := state.manifest.summary.pop(REPLACING, None):
        amend = _replacing(state, replacing, ledger, notes)
    earlier = read_ledger(storage, state.manifest)
    copies = find_copies(earlier, ledger)
    amend = _without_copies(state, copies.parted, tally, amend)
    ledger = public_ledger(ledger)
    total = Tally.from_json(state.manifest.summary).add(tally).public()
    # If an input that failed in an earlier version was tried again, only the last try counts.
    tried_again = (entry for name, entry in earlier.items() if name in ledger)
    total.dropped -= Counter(failure_key(public(reason)) for entry in tried_again for reason in entry.failures)
    total.add(Tally(notes=coverage_warnings(tally.dropped, tally.counts)))
    total.counts = +Counter({**total.counts, _COPIES: copies.published})
    data = compress_json(ledger)
    digests = state.manifest.summary.get("files", {}) | {ledger_file(version): xxh3_128_hexdigest(data)}
    manifest = state.commit(shards, total.to_json() | {"files": digests}, {ledger_file(version): data}, amend)
    added = sum(info.rows for info in shards)
    Proofs(storage.where).add(proofs, replace=version == 1)
    summary = summarise(storage.where, manifest, added, failed, report_file(version), notes + _closing_notes(manifest))
    return replace(summary, inputs=inputs)


def _replacing(state: BuildState, sources: Mapping[str, list[str]], ledger: Ledger, notes: list[str]) -> Amend:
    """A file that could not be built again keeps its old rows, and its old entries, so it still counts as changed."""
    kept = [file for file, names in sources.items() if all(ledger[name].failures for name in names)]
    for name in (name for file in kept for name in sources[file]):
        del ledger[name]
    notes += first_few(kept, f"{WARNING}these changed inputs could not be used, so their old rows stay")

    def amend(manifest: Manifest) -> Manifest:
        files = sources.keys() - kept
        manifest, rows, mixed = retired(state.storage, manifest, range(len(state.manifest.shards["name"])), files)
        notes.append(f"Replaced {counted(rows, 'row')} of {counted(len(files), 'changed file')}.")
        if mixed:
            notes.append(
                f"{WARNING}{mixed:,} of the replaced rows also held parts of other inputs, which are gone too."
            )
        return manifest

    return amend


def _without_copies(state: BuildState, parted: Mapping[str, set[str]], tally: Tally, first: Amend | None) -> Amend:
    """Leave out the new rows of inputs that --holdout parted from their copies."""
    names: dict[str, set[str]] = {}
    for split, hashes in parted.items():
        if hashes and (found := set(inputs_with(hashes, split, state.results(range(state.plan.units))))):
            names[split] = found
            tally.dropped["inputs with a copy in the other split, under another speaker or group"] += len(found)

    def amend(manifest: Manifest) -> Manifest:
        manifest, splits = first(manifest) if first else manifest, manifest.shards["split"]
        new = range(len(state.manifest.shards["name"]), len(splits))
        for split, inputs in names.items():
            manifest, _, _ = retired(state.storage, manifest, [i for i in new if splits[i] == split], inputs)
        return manifest

    return amend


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
