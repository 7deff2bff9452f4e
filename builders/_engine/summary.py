"""What a build tells its caller, and the commit that gathers it from the units."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from xxhash import xxh3_128_hexdigest

from shardkit._errors import InputError
from shardkit._format.manifest import Manifest
from shardkit._terminal import plain
from shardkit.builders._engine.contents import Proofs
from shardkit.builders._engine.failures import FailureLimit
from shardkit.builders._engine.faults import FailedError, blame_recipe
from shardkit.builders._engine.ledger import Ledger, ledger_file, read_ledger, squeeze
from shardkit.builders._engine.output import Output
from shardkit.builders._engine.steps import Tally
from shardkit.builders._engine.units import failure_key
from shardkit.builders._engine.work import FIRST, Work, report_file

_SHOWN = 8


@dataclass(frozen=True)
class Summary:
    """A dataset after a build.

    rows, bytes, shards, splits, dropped, counts, notes: of the whole dataset or, after a part, of that part.
    added: the rows that this run added. failed: the inputs that it could not use, among `inputs` in all.
    version: None after a part, which commits nothing.
    """

    path: str
    version: int | None
    rows: int
    bytes: int
    shards: int
    views: int
    splits: dict[str, int]
    added: int
    dropped: dict[str, int]
    counts: dict[str, int]
    notes: list[str]
    failed: list[InputError] = field(default_factory=list)
    report: str | None = None
    inputs: int = 0


class NoRowsError(FailedError):
    """The inputs gave no row."""


def rows_by_split(manifest: Manifest) -> dict[str, int]:
    rows: Counter[str] = Counter()
    for split, count in zip(manifest.shards["split"], manifest.shards["rows"], strict=True):
        rows[split] += count
    return dict(rows)


def failures_in(report: str) -> list[InputError]:
    entries = (json.loads(line) for line in report.split("\n") if '"reason": ' in line)
    return [InputError(entry["input"], entry["reason"], entry["detail"]) for entry in entries if "reason" in entry]


def summarise(
    where: str, manifest: Manifest, added: int, failed: list[InputError], report: str | None, notes: Iterable[str] = ()
) -> Summary:
    tally, splits = Tally.from_json(manifest.summary), rows_by_split(manifest)
    return Summary(
        path=where,
        version=manifest.version,
        rows=sum(splits.values()),
        bytes=sum(manifest.shards["bytes"]),
        shards=len(manifest.shards["name"]),
        views=manifest.schema.views,
        splits=splits,
        added=added,
        dropped=dict(tally.dropped),
        counts=dict(tally.counts),
        notes=[*tally.notes, *notes],
        failed=failed,
        report=report and f"{where}/{report}",
    )


def summarise_finished(output: Output, manifest: Manifest) -> Summary:
    name = report_file(manifest.version)
    report = output.find(name)
    try:
        failed = failures_in(report.decode()) if report else []
    except (ValueError, KeyError, TypeError):  # the report is the user's to edit or delete
        failed = []
    summary = summarise(output.where, manifest, 0, failed, name if report else None)
    return replace(summary, inputs=report.count(b"\n") if report else 0)


def summarise_part(work: Work, indices: Iterable[int], added: int) -> Summary:
    tally, failed, shards, inputs = Tally(), [], [], 0
    for result in work.results(indices):
        inputs += result.report.count("\n")
        tally.add(result.tally)
        failed += failures_in(result.report)
        shards += result.shards
    part = Manifest(work.manifest.schema, summary=tally.to_json()).extended(shards)
    return replace(summarise(work.output.where, part, added, failed, None), version=None, inputs=inputs)


def conclude(
    work: Work,
    advise: Callable[[Mapping[str, int]], str] | None = None,
    strict: bool = False,
    limit: FailureLimit | None = None,
) -> Summary:
    """Commit a version whose units are all finished."""
    output, version = work.output, work.plan.version
    tally, ledger, failed, shards = Tally(), Ledger(), [], []
    inputs, proofs = 0, list[int]()
    work.scratch.mkdir(parents=True, exist_ok=True)
    with open(work.scratch / "report", "w") as report:
        for result in work.results(range(FIRST, work.plan.units)):
            tally.add(result.tally)
            ledger |= result.ledger
            failed += failures_in(result.report)
            shards += result.shards
            report.write(result.report)
            inputs += result.report.count("\n")
            proofs += result.proofs
    if strict and failed:
        raise failed[0]
    if limit:
        limit.check(failed, inputs)
    output.write(report_file(version), work.scratch / "report")
    if not shards:
        work.forget(range(work.plan.units))
        with blame_recipe("advising"):
            advice = advise(dict(tally.dropped)) if advise else ""
        raise NoRowsError(_why_no_rows(tally, failed, advice, f"{output.where}/{report_file(version)}"))
    total = Tally.from_json(work.manifest.summary).add(tally)
    # An input that an earlier version failed on counts only as it fared now.
    tried_again = (entry for name, entry in read_ledger(output, version - 1).items() if name in ledger)
    total.dropped -= Counter(failure_key(reason) for entry in tried_again for reason in entry.failures)
    data = squeeze(ledger)
    digests = work.manifest.summary.get("files", {}) | {ledger_file(version): xxh3_128_hexdigest(data)}
    manifest = work.commit(shards, total.to_json() | {"files": digests}, {ledger_file(version): data})
    added = sum(info.rows for info in shards)
    Proofs(output.where).add(proofs, replace=version == 1)
    summary = summarise(output.where, manifest, added, failed, report_file(version), _split_notes(manifest))
    return replace(summary, inputs=inputs)


def _split_notes(manifest: Manifest) -> list[str]:
    empty = {"train", "validation"} - set(manifest.shards["split"]) if manifest.summary["request"]["holdout"] else ()
    return [f"the {split} split has no rows; it needs more inputs, or another --holdout" for split in empty]


def _why_no_rows(tally: Tally, failed: list[InputError], advice: str, report: str) -> str:
    lines = ["the inputs gave no row."]
    lines += (f"  dropped {count:,} {reason}" for reason, count in tally.dropped.most_common())
    lines += (f"  {error}" for error in failed[:_SHOWN])
    lines += (*tally.notes, advice, f"{report} has an entry for each input.")
    return "\n".join(plain(line) for line in lines if line)
