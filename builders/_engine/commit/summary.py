"""What a build tells its caller."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from shardkit._failures import InputError
from shardkit._format.manifest import Manifest
from shardkit._format.versions import extended
from shardkit._storage import Storage
from shardkit.builders._engine.plan.state import BuildState
from shardkit.builders._engine.results import failures_in
from shardkit.builders._store.ledger import report_file
from shardkit.builders._store.tally import Tally


@dataclass(frozen=True)
class Summary:
    """What `build` returns: the size of the dataset, and what was left out of it.

    After a build with `part`, the figures are those of that part alone.

    path: where the dataset is.
    version: the dataset's version, from 1. It is None after a part, since a part commits nothing.
    rows, bytes, shards: the rows in all splits, the size of their shards, and the number of those.
    views: the stored views of each row.
    splits: the number of rows in each split.
    added: the rows that this run added. It is 0 if the dataset was up to date.
    dropped: how much was left out, by reason.
    counts: other things that the recipe counted, by name.
    notes: remarks and warnings for the user.
    failed: an `InputError` for each input of this version that could not be used.
    report: the path of a JSON Lines file with an entry for each input, or None.
    inputs: the number of inputs of this version, including those that failed.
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
    part = extended(Manifest(state.manifest.schema, summary=tally.to_json()), shards)
    return replace(summarise(state.storage.where, part, added, failed, None), version=None, inputs=inputs)
