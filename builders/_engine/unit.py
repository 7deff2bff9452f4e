"""Builds one unit: list its sources, load their inputs, pack, then write shards."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from shardkit._failures import InputError
from shardkit._format.shard import ShardInfo
from shardkit._table.columns import Cells, plain_cell
from shardkit._workers.flows import Advance, Call, Flow
from shardkit._workers.gpus import visible_gpus
from shardkit.builders._engine.context import BuildContext
from shardkit.builders._engine.load import steps
from shardkit.builders._engine.load.spool import Chunk, Journal
from shardkit.builders._engine.load.steps import Listed, Spooled
from shardkit.builders._engine.load.suspects import SUSPECT_REASONS, run_checked, suspect_in
from shardkit.builders._engine.plan.contents import files_of, proof_of
from shardkit.builders._engine.plan.units import Unit
from shardkit.builders._engine.results import (
    PAST_LIMIT,
    REMOVED_BEFORE,
    UnitResult,
    failure_key,
    failure_line,
    report_line,
)
from shardkit.builders._engine.write.steps import Provenance, Slices, cut_shards, write_spooled
from shardkit.builders._sources.columns import CLASSES
from shardkit.builders._sources.files import File
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import BundleSource
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.splits import SPLITS
from shardkit.builders._store.ledger import LedgerEntry, member_of, name_hash
from shardkit.builders._store.shards import shard_name


def _may_pass(reason: str) -> bool:
    """Whether an input that failed for this reason could load on another try, although it has not changed."""
    return reason in SUSPECT_REASONS or reason.startswith("raised ")


def _same_files(sources: Sequence[Source]) -> dict[str, str]:
    """For each cut that reads the same files as an earlier one, and so has its digest, that one's name."""
    firsts, first = {}, sources[0]
    for source in sources[1:]:
        if source.follows and files_of(source) == files_of(first):
            firsts[source.name] = first.name
        else:
            first = source
    return firsts


@contextmanager
def unit_folder(scratch: Path | None, index: int) -> Iterator[Path]:
    """A unit's folder. In `scratch` it stays until the unit's result is saved; without that, it is temporary."""
    if scratch:
        (scratch / str(index)).mkdir(parents=True, exist_ok=True)
        yield scratch / str(index)
    else:
        folder = tempfile.mkdtemp(prefix="shardkit-")
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def build_unit(context: BuildContext, unit: Unit, advance: Advance) -> Flow[UnitResult]:
    with unit_folder(context.scratch, unit.index) as folder:
        return (yield from _UnitBuild(context, unit, folder, advance).run())


class _UnitBuild:
    def __init__(self, context: BuildContext, unit: Unit, folder: Path, advance: Advance) -> None:
        self._context, self._unit, self._folder, self._advance = context, unit, folder, advance
        self._journal = Journal(folder)
        self._result = UnitResult(unit.index, [])
        self._loaded_well: Input | None = None
        self._advanced: set[str] = set()  # the inputs that the progress already counts
        self._inputs: dict[tuple[str, int], Input] = {}  # the one that gave each chunk, by where that lies
        self._spooled_cells: dict[str, Sequence[Chunk]] = {}  # by input

    def run(self) -> Flow[UnitResult]:
        listed = yield from self._list()
        chunks = yield from self._load(listed)
        chunks += yield from self._pack(chunks)
        self._result.shards = yield from self._write(chunks)
        return self._result

    def _list(self) -> Flow[list[Listed]]:
        sources, timeouts = self._unit.sources, self._context.timeouts
        firsts, found = _same_files(sources), dict[str, Listed]()

        def done(name: str, result: Listed | InputError) -> None:
            found[name] = Listed([result]) if isinstance(result, InputError) else result

        calls = [
            Call(steps.list_source, (self._folder, s), "listing", s.name, timeouts.for_source(s), partial(done, s.name))
            for s in sources
            if s.name not in firsts
        ]
        yield from run_checked(calls, self._controls)
        listed = [
            replace(found[firsts[s.name]], items=list(s.inputs())) if s.name in firsts else found[s.name]
            for s in sources
        ]
        for each in listed:
            each.items = [
                replace(item, _content=each.contents[item.file.name])
                if isinstance(item, Input) and item.file.name in each.contents
                else item
                for item in each.items
            ]
            if self._context.removed:
                items = [item for item in each.items if not self._was_removed(item, each)]
                each.is_removed = bool(each.items) and not items
                self._result.tally.dropped += Counter({REMOVED_BEFORE: len(each.items) - len(items)})
                each.items = items
        # The journal may hold work on files that were edited since.
        digests = [each.digest for each in listed]
        if self._journal.results.get("contents") != digests:
            self._journal.clear()
            self._journal.add("contents", digests)
        return listed

    def _was_removed(self, item: Input | InputError, listed: Listed) -> bool:
        content = item._content if isinstance(item, Input) else None
        return not self._context.removed.isdisjoint([listed.digest, content and f"{content.hash:016x}"])

    def _load(self, listed: list[Listed]) -> Flow[list[Chunk]]:
        yield from self._load_together(listed)
        calls = []
        for source, each in zip(self._unit.sources, listed, strict=True):
            for item in each.items:
                share = (source.weight + 1) / len(each.items)
                if isinstance(item, InputError) or ("load", item.name) in self._journal.results:
                    self._loaded(item, 0 if item.name in self._advanced else share, self._outcome(item))
                else:
                    limit = self._context.timeouts.for_input(item)
                    done = partial(self._loaded, item, share)
                    calls.append(Call(steps.load_input, (self._folder, item), "loading", item.name, limit, done))
        # Long inputs go first, so that no worker starts one just as the others finish.
        calls.sort(key=lambda call: -(call.argument[1].file.size >> 20).bit_length())
        yield from run_checked(calls, self._controls)
        chunks: list[Chunk] = []
        lines: list[str] = []
        for source, each in zip(self._unit.sources, listed, strict=True):
            outcomes = [self._outcome(item) for item in each.items]
            lines += map(self._account, each.items, outcomes)
            chunks += (chunk for outcome in outcomes if isinstance(outcome, Spooled) for chunk in outcome.chunks)
            self._enter(source, each, outcomes)
            for item, outcome in zip(each.items, outcomes, strict=True):
                if isinstance(item, Input) and isinstance(outcome, Spooled):
                    self._inputs |= {(chunk.file, chunk.offset): item for chunk in outcome.chunks}
                    self._spooled_cells[item.name] = [*each.cells, *outcome.cells]
        self._result.report = "".join(lines)
        return chunks

    def _load_together(self, listed: list[Listed]) -> Flow[None]:
        """Load in one call all the cuts of a recording, or the inputs that share a model's batches.

        An input that fails in a way that may be the machine's fault is left for `_load` to try alone.
        """
        at_once = self._context.prepared.recipe.inputs_at_once if self._context.uses_gpus and visible_gpus() else 1
        recordings: dict[str, list[Input]] = {}
        others, shares = list[Input](), dict[str, float]()
        for source, each in zip(self._unit.sources, listed, strict=True):
            for item in each.items:
                if isinstance(item, Input) and (at_once > 1 or item.file.cut):
                    is_cut = item.file.cut and not item.file.in_tar
                    (recordings.setdefault(item.file.location, []) if is_cut else others).append(item)
                    shares[item.name] = (source.weight + 1) / len(each.items)
        others += (cuts[0] for cuts in recordings.values() if len(cuts) == 1)
        groups = sorted(recordings.values(), key=len, reverse=True)
        groups += (others[start : start + at_once] for start in range(0, len(others), at_once))

        def done(items: list[Input], outcomes: list[Spooled | InputError] | InputError) -> None:
            for item, outcome in () if isinstance(outcomes, InputError) else zip(items, outcomes, strict=True):
                if not suspect_in(outcome):
                    self._loaded(item, shares[item.name], outcome)
                    self._advanced.add(item.name)

        calls = []
        for group in groups:
            items = [item for item in group if ("load", item.name) not in self._journal.results]
            if len(items) > 1:
                argument, limit_s = (self._folder, items, at_once), self._context.timeouts.for_input(items[0])
                calls.append(
                    Call(steps.load_together, argument, "loading", items[0].name, limit_s, partial(done, items))
                )
        yield calls

    def _controls(self, suspects: set[str]) -> list[Call]:
        timeouts, good = self._context.timeouts, self._loaded_well
        if good:
            return [Call(steps.load_control, (good, suspects), "loading", good.name, timeouts.for_input(good))]
        others = [source for source in self._context.controls if source.name not in suspects]
        return [Call(steps.load_control, (s, suspects), "loading", s.name, timeouts.for_size(s.size)) for s in others]

    def _enter(self, source: Source, listed: Listed, outcomes: list[Spooled | InputError]) -> None:
        """Add a source to the ledger. The name of removed content is not stored, since it may have been purged."""
        if listed.is_removed:
            return
        ledger = self._result.ledger
        failures = {outcome.name: outcome.reason for outcome in outcomes if isinstance(outcome, InputError)}
        retried = source.only if isinstance(source, BundleSource) else None
        if retried is None:
            self._result.tally.add(listed.tally)
        if retried is None and not any(isinstance(outcome, Spooled) for outcome in outcomes):
            reasons = [outcome.reason for outcome in outcomes if isinstance(outcome, InputError)]
            ledger[source.name] = LedgerEntry(source.fingerprint, source.size, listed.digest, reasons)
        else:
            used = [
                (member_of(item._content.hash, outcome.split, item.split), item.file.name)
                for item, outcome in zip(listed.items, outcomes, strict=True)
                if isinstance(item, Input) and item._content and isinstance(outcome, Spooled) and outcome.split
            ]
            members = "".join(member for member, _ in used)
            names = "".join(name_hash(name) for _, name in used) if isinstance(source, BundleSource) else ""
            ledger[source.name] = LedgerEntry(source.fingerprint, source.size, listed.digest, [], members, names)
            for item in listed.items:
                reason = failures.get(item.name, "")
                if isinstance(item, Input) and _may_pass(reason):
                    ledger[item.name] = LedgerEntry("", 0, "", [reason])
                elif retried and item.name != source.name:
                    ledger[item.name] = LedgerEntry("", 0, "", [])
        if isinstance(source, BundleSource):
            ledger |= {name: LedgerEntry("", 0, "", [PAST_LIMIT]) for name in sorted(source.later)}
        if listed.stamp:
            self._result.proofs.append(proof_of(listed.stamp, listed.digest))

    def _outcome(self, item: Input | InputError) -> Spooled | InputError:
        return item if isinstance(item, InputError) else self._journal.results["load", item.name]

    def _loaded(self, item: Input | InputError, share: float, outcome: Spooled | InputError) -> None:
        if self._context.strict and isinstance(outcome, InputError):
            raise outcome
        if isinstance(item, Input):
            if ("load", item.name) not in self._journal.results:
                self._journal.add(("load", item.name), outcome)
            if isinstance(outcome, Spooled) and outcome.chunks:
                self._loaded_well = item  # large inputs load first, so the latest makes a quick control
        self._advance(share)

    def _account(self, item: Input | InputError, outcome: Spooled | InputError) -> str:
        """Add an input to the unit's tally, and return its entry in the report."""
        if isinstance(outcome, InputError):
            self._result.tally.dropped[failure_key(outcome.reason)] += 1
            return failure_line(outcome)
        assert isinstance(item, Input)
        self._result.tally.add(outcome.tally, with_notes=False)
        self._result.tally.notes += (note for note in outcome.warnings if note not in self._result.tally.notes)
        details = {"sidecars": [file.name for file in item.sidecars], "rows": outcome.rows, "pieces": outcome.pieces}
        if item._content and outcome.split:
            details |= {"split": outcome.split, "content": f"{item._content.hash:016x}"}
        return report_line(item.name, "used" if outcome.chunks else "empty", **details, **outcome.tally.to_json())

    def _journaled(self, calls: dict[tuple[str, str], Call]) -> Flow[list[Any]]:
        for key, call in calls.items():
            call.done = partial(self._journal.add, key)
        yield [call for key, call in calls.items() if key not in self._journal.results]
        return [self._journal.results[key] for key in calls]

    def _pack(self, chunks: list[Chunk]) -> Flow[list[Chunk]]:
        name, calls = self._unit.sources[0].name, {}
        for split in SPLITS:
            if pieces := [chunk for chunk in chunks if chunk.split == split and chunk.row_bytes is None]:
                argument = (self._folder, name, split, pieces)
                calls["pack", split] = Call(steps.pack_split, argument, f"packing rows from {name} and later inputs")
        packed: list[Spooled] = yield from self._journaled(calls)
        for split_result in packed:
            self._result.tally.add(split_result.tally)
        return [chunk for split_result in packed for chunk in split_result.chunks]

    def _write(self, chunks: list[Chunk]) -> Flow[list[ShardInfo]]:
        calls = {}
        for split in SPLITS:
            rows = [chunk for chunk in chunks if chunk.split == split and chunk.row_bytes is not None]
            for place, slices in enumerate(cut_shards(rows, self._context.request.shard_size)):
                name = shard_name(split, self._context.generation, self._unit.index, place)
                argument = (self._folder, name, slices, self._provenance(slices))
                calls["shard", name] = Call(write_spooled, argument, f"writing {name}")
        return (yield from self._journaled(calls))

    def _provenance(self, slices: Slices) -> Provenance:
        """Which inputs gave a shard's rows. A packed row may come from any input of the unit."""
        inputs = [self._inputs.get((chunk.file, chunk.offset)) for chunk, _ in slices]
        items = list(filter(None, inputs) if all(inputs) else self._inputs.values())
        cells = {item.name: _plain_cells(item) for item in items if item.columns}
        names = dict.fromkeys(item.name for item in items)
        spooled = dict.fromkeys(chunk for name in names for chunk in self._spooled_cells[name])
        return Provenance([item.name if item else None for item in inputs], cells, list(spooled))


def _plain_cells(item: Input) -> Cells:
    cells = {str(key): plain_cell(cell.name if isinstance(cell, File) else cell) for key, cell in item.columns.items()}
    return {key: cell for key, cell in cells.items() if key != CLASSES}
