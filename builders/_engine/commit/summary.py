"""What a build tells its caller."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from shardkit._errors import InputError
from shardkit._format.manifest import Manifest
from shardkit._storage import Storage
from shardkit.builders._engine.plan.state import BuildState, report_file
from shardkit.builders._engine.results import Tally, failures_in


@dataclass(frozen=True)
class Summary:
    """A dataset after a build.

    rows, bytes, shards, splits, dropped, counts, notes: of the whole dataset or, after a part, of that part.
    added: the rows that this run added. failed: the inputs that it could not use, among `inputs` in all.
    version: None after a part, which commits nothing.
    fresh_draws: whether the loader gives each example a seed, so that every epoch differs.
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
    fresh_draws: bool = False


def summarise(
    where: str, manifest: Manifest, added: int, failed: list[InputError], report: str | None, notes: Iterable[str] = ()
) -> Summary:
    tally, splits = Tally.from_json(manifest.summary), manifest.rows_by_split()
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
        fresh_draws=manifest.schema.seed is not None,
    )


def summarise_finished(storage: Storage, manifest: Manifest) -> Summary:
    name = report_file(manifest.version)
    report = storage.find(name)
    try:
        failed = failures_in(report.decode()) if report else []
    except (ValueError, KeyError, TypeError):  # the report is the user's to edit or delete
        failed = []
    summary = summarise(storage.where, manifest, 0, failed, name if report else None)
    return replace(summary, inputs=report.count(b"\n") if report else 0)


def summarise_part(state: BuildState, indices: Iterable[int], added: int) -> Summary:
    tally, failed, shards, inputs = Tally(), [], [], 0
    for result in state.results(indices):
        inputs += result.report.count("\n")
        tally.add(result.tally)
        failed += failures_in(result.report)
        shards += result.shards
    part = Manifest(state.manifest.schema, summary=tally.to_json()).extended(shards)
    return replace(summarise(state.storage.where, part, added, failed, None), version=None, inputs=inputs)
