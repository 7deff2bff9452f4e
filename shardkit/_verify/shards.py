"""Checks one shard: its files, the checksum of each record, what zarr-python reads, and the recipe's invariants."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from shardkit._errors import MachineError, ShardkitError
from shardkit._extras import MissingExtraError, require
from shardkit._failures import InputError, describe_error
from shardkit._format.array_file import ArrayFile, as_bytes
from shardkit._format.damage import DamageError
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._format.inventory import table_file
from shardkit._format.length_counts import decode_counts
from shardkit._format.manifest import Manifest
from shardkit._format.schema import ArraySpec, Column, Level, Schema
from shardkit._format.seeds import fixed_seeds
from shardkit._format.selection import REMOVED
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import BATCH_BYTES, MislistedError, ShardListing, StoredShard, stored_lengths
from shardkit._storage import Storage
from shardkit._storage.errors import DeniedError
from shardkit._terminal import counted
from shardkit._verify.pictures import wrong_pictures
from shardkit._verify.report import Problem
from shardkit._workers.flows import Advance, Call, Flow
from shardkit.builders._prepared import PreparedRecipe
from shardkit.builders._recipe import Recipe
from shardkit.readers._gather import Buffers, OpenShards, Places, example_bytes, gather, layout_of, padded_widths

_MISLISTED = "it is not as the manifest lists it"
_MOST_RECORDS = 256  # of one field; damage beyond that counts as the whole shard's


@dataclass
class VerifyContext:
    storage: Storage
    manifest: Manifest
    prepared: PreparedRecipe | None
    quick: bool
    with_zarr: bool


def check_flow(_: VerifyContext, entry: ShardEntry, advance: Advance) -> Flow[tuple[str, list[Problem]]]:
    (found,) = yield [Call(_check_entry, entry, input=entry.name)]
    advance(entry.listing["bytes"])
    if isinstance(found, InputError):
        found = [Problem(f"reading it {found.reason} ({found.detail})", rows=range(entry.rows))]
    return entry.name, found


def _check_entry(context: VerifyContext, entry: ShardEntry) -> list[Problem]:
    storage = context.storage
    problems = _check_shard(replace(context, storage=storage.at(entry.home)), entry.listing, entry.counts == REMOVED)
    problems += _wrong_tables(context, entry)
    for addition in context.manifest.added:
        listing, _, home = entry.added.get(addition.key, (None, "", ""))
        if listing and addition.schema:
            own = replace(context, storage=storage.at(home), manifest=Manifest(addition.schema), prepared=None)
            found = _check_shard(own, listing, np.zeros(entry.rows, bool))
            problems += (replace(problem, fault=f"in {listing['name']}, {problem.fault}") for problem in found)
    return problems


def _wrong_tables(context: VerifyContext, entry: ShardEntry) -> Iterator[Problem]:
    for name in map(table_file, filter(None, [entry.table, *(part.table for part in entry.added.values())])):
        if (data := context.storage.find(name)) is None:
            yield Problem(f"{name}, a part of its table, is missing")
        elif table_file(xxh3_128_hexdigest(data)) != name:
            yield Problem(f"{name}, a part of its table, is damaged")


def _check_shard(context: VerifyContext, listing: ShardListing, removed: Array) -> list[Problem]:
    """Each kind of check needs those before it to have passed."""
    storage, everything = context.storage, range(listing["rows"])
    try:
        info = storage.shard_info(listing)
    except (MachineError, DeniedError):
        raise
    except MislistedError:
        return [Problem(_MISLISTED, rows=everything)]
    except ShardkitError:
        state = (
            "missing" if storage.size(f"shards/{listing['name']}/zarr.json") is None else "damaged or another shard's"
        )
        return [Problem(f"its zarr.json is {state}", rows=everything)]
    owners = _owners(context.manifest.schema)
    if info.files.keys() != owners.keys():
        return [Problem(_MISLISTED, rows=everything)]
    faults = dict(_wrong_sizes(storage, info))
    problems = [Problem(fault, field=owners[name], rows=everything) for name, fault in faults.items()]
    if context.quick:
        return problems
    with storage.local_shard(info.name, info.files) as folder:
        shard = StoredShard(context.manifest, listing, folder)
        problems += _wrong_records(shard, set(faults))
        named = {problem.field for problem in problems}
        problems += (
            Problem(f"{name} is damaged: its digest is wrong", field=owners[name])
            for name, (_, digest) in info.files.items()
            if name not in faults and _digest(folder / name) != digest and owners[name] not in named
        )
        if not problems:
            problems += _unusable_values(shard, context.manifest, info)
        if not problems:
            problems += [*_removed_negatives(shard, removed), *wrong_pictures(shard)]
        if context.with_zarr and not problems:
            problems += _zarr_disagreements(shard, owners)
        if context.prepared and not problems:
            problems += _broken_invariants(shard, context.manifest, context.prepared)
    return problems


def _owners(schema: Schema) -> dict[str, str]:
    """For each file of a shard, the fields that it holds."""
    specs = {level.records: ", ".join(level.columns) for level in schema.levels.values()}
    for level in schema.levels.values():
        specs |= {spec: name for name, column in level.columns.items() for spec in (column.array, column.sums) if spec}
    return {file: fields for spec, fields in specs.items() for file in (spec.file, f"{spec.name}/zarr.json")}


def _wrong_sizes(storage: Storage, info: ShardInfo) -> Iterator[tuple[str, str]]:
    for name, (size, _) in info.files.items():
        found = storage.size(f"shards/{info.name}/{name}")
        if found is None:
            yield name, f"{name} is missing"
        elif found != size:
            yield name, f"{name} has {counted(found, 'byte')}, and should have {size:,}"


def _digest(path: Path) -> str | None:
    digest = xxh3_128()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return digest.hexdigest()


def _wrong_records(shard: StoredShard, unusable: set[str]) -> Iterator[Problem]:
    for level in shard.schema.levels.values():
        if level.records.file in unusable:
            continue
        bad_records = list(islice(_damaged(shard, level, partial(shard.records, level)), _MOST_RECORDS))
        yield from _as_problems(shard, ", ".join(level.columns), bad_records)
        if len(bad_records) >= _MOST_RECORDS:
            continue
        for name, column in level.columns.items():
            if column.array and not any(spec and spec.file in unusable for spec in (column.array, column.sums)):
                errors = _damaged(shard, level, partial(_read_column, shard, level, column))
                rows = {error.row for error in bad_records}
                yield from _as_problems(
                    shard, name, list(islice((e for e in errors if e.row not in rows), _MOST_RECORDS))
                )


def _as_problems(shard: StoredShard, field: str, errors: list[DamageError]) -> Iterator[Problem]:
    if len(errors) >= _MOST_RECORDS:
        yield Problem(errors[0].cause, field=field, rows=range(errors[0].row, shard.rows))
    elif errors:
        yield Problem(errors[0].cause, field=field, rows=sorted({error.row for error in errors}))


def _damaged(shard: StoredShard, level: Level, read: Callable[[range], object]) -> Iterator[DamageError]:
    """The error of each record that cannot be read, in order, found by halving."""
    indices, step = shard.indices(level), max(1, BATCH_BYTES // max(level.records.item_bytes, 256))
    waiting = [indices[start : start + step] for start in reversed(indices[::step])]
    while waiting:
        run = waiting.pop()
        try:
            read(run)
        except DamageError as error:
            if len(run) == 1:
                yield error
            else:
                waiting += run[len(run) // 2 :], run[: len(run) // 2]


def _read_column(shard: StoredShard, level: Level, column: Column, indices: range) -> None:
    for records, out in shard.padded(shard.records(level, indices), column):
        if column.sums:  # a window over the whole value checks each of its blocks
            shard.reader.copy_windows(records, column, np.zeros(len(out), np.int64), out)


def _unusable_values(shard: StoredShard, manifest: Manifest, info: ShardInfo) -> Iterator[Problem]:
    """Values that have the right checksums, but that a loader would refuse."""
    schema, bin_ends = shard.schema, np.cumsum(decode_counts(info.lengths))

    def check(level: Level, column: Column, indices: range) -> None:
        records, name = shard.records(level, indices), column.field.name
        if name in schema.pointers:
            for part, values in shard.padded(records, column):
                shard.reader.check_pointers(part, name, values)
        else:
            widths = np.array([manifest.widths[name].get(str(length_bin), 0) for length_bin in range(len(bin_ends))])
            rows = records.indices // (schema.views if level.per == "view" else 1)
            too_long = stored_lengths(shard.reader, records, column) > widths[np.searchsorted(bin_ends, rows, "right")]
            shard.reader.refuse(records, name, too_long, "it is longer than the manifest says")

    for name in (*schema.pointers, *(field.name for field in schema.padded)):
        level = schema.levels[schema.fields[name].per]
        errors = _damaged(shard, level, partial(check, level, level.columns[name]))
        yield from _as_problems(shard, name, list(islice(errors, _MOST_RECORDS)))


def _removed_negatives(shard: StoredShard, removed: Array) -> Iterator[Problem]:
    for via in sorted(shard.schema.vias) if removed.any() else ():
        level = shard.schema.levels["view"]
        shown = np.reshape(
            shard.values(shard.records(level, shard.indices(level)), level.columns[via]), (shard.rows, -1)
        )
        if len(wrong := np.flatnonzero(removed[shown].any(1) & ~removed)):
            yield Problem("it points at a row that was removed", field=via, rows=wrong.tolist())


def _zarr_disagreements(shard: StoredShard, owners: dict[str, str]) -> Iterator[Problem]:
    zarr = require("zarr", "build")
    for level in shard.schema.levels.values():
        for spec in level.arrays:
            try:
                array = zarr.open_array(shard.folder / spec.name, mode="r")
                fault = _disagreement(array, spec, shard.folder, _least_items(shard, level, spec))
            except Exception as error:
                fault = f"cannot read it: {describe_error(error)}"
            if fault:
                yield Problem(f"in {spec.name}, zarr-python {fault}", field=owners[spec.file])


def _least_items(shard: StoredShard, level: Level, spec: ArraySpec) -> int:
    """How many items of an array the reader uses."""
    indices = shard.indices(level)
    for column in level.columns.values():
        if column.field.shared and spec == column.array:
            return int(shard.records(level, indices).numbers(column)[:, 1].max()) + 1
        if column.field.ragged and spec in (column.array, column.sums):
            last = shard.records(level, indices[-1:]).numbers(column)[0]
            return int(last[1] + last[2] if spec == column.array else last[3])
    return len(indices)


def _disagreement(array: Any, spec: ArraySpec, folder: Path, least_items: int) -> str | None:
    dtype = np.dtype("uint16") if spec.dtype.name == "bfloat16" else spec.dtype
    if array.shape[1:] != spec.item_shape or array.shape[0] < least_items or array.dtype != dtype:
        return f"sees {array.dtype} {array.shape}, not {dtype} {(least_items, *spec.item_shape)}"
    ours = ArrayFile(str(folder / spec.file), spec, {}, "read")
    step = array.chunks[0] * max(1, BATCH_BYTES // (array.chunks[0] * spec.item_bytes))
    for start in range(0, array.shape[0], step):
        theirs = as_bytes(array[start : start + step])
        if not np.array_equal(theirs, np.asarray(ours.span(start * spec.item_bytes, len(theirs)))):
            return f"reads other values than shardkit, from item {start} on"
    return None


def _broken_invariants(shard: StoredShard, manifest: Manifest, prepared: PreparedRecipe) -> Iterator[Problem]:
    if type(prepared.recipe).check is Recipe.check:
        return
    layout, views = layout_of(shard.schema, padded_widths([manifest])), shard.schema.views
    step, buffers = min(max(1, BATCH_BYTES // example_bytes(layout)), 4096), Buffers(spares=2)
    found: dict[tuple[str, str], set[int]] = {}
    for start in range(0, shard.rows * views, step):
        rows, view = np.divmod(np.arange(start, min(start + step, shard.rows * views)), views)
        places = Places(np.zeros_like(rows), rows, view, fixed_seeds(rows))
        try:
            batch = gather([OpenShards(shard.reader)], places, buffers.batch(layout, len(rows)))
            for field, fault, wrong in prepared.recipe.check(batch):
                found.setdefault((field, fault), set()).update(rows[np.asarray(wrong, bool)].tolist())
        except MissingExtraError:
            raise
        except Exception as error:
            yield Problem(f"the recipe's check failed: {describe_error(error)}", rows=range(rows[0], rows[-1] + 1))
            break
    yield from (Problem(fault, field=field, rows=sorted(rows)) for (field, fault), rows in found.items() if rows)
