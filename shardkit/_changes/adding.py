"""What the two kinds of `shardkit add` share: the names that a column may take, its files, and its commit."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from shardkit._changes.change import changing
from shardkit._changes.examples import Examples
from shardkit._errors import UsageError
from shardkit._format.additions import ADDED_SHARD, Addition
from shardkit._format.entries import AddedPart, ShardEntry, listing_of
from shardkit._format.fields import RESERVED_KEYS, Array, Field
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest
from shardkit._format.schema import Schema
from shardkit._storage import Storage
from shardkit._table.columns import OWN_COLUMNS, Columns
from shardkit._table.parquet import to_parquet
from shardkit._table.table import RowTable
from shardkit._terminal import Say
from shardkit.builders._store.shards import write_shard
from shardkit.builders._store.transaction import Transaction

MAX_COLUMNS = 1000
MODEL_INPUTS = "model_inputs"  # in a summary: by an addition's key, the fields that its model was given, if known
_NAME = re.compile(r"[^\x00-\x1f#/]{1,200}")


def shown_name(table: RowTable, name: str) -> str:
    """What the table calls a column that is added under this name."""
    shown = next((shown for shown, (_, added) in table.added.items() if added == name), None)
    return shown or (f"input_{name}" if name.lower() == "id" else name)


def check_names(table: RowTable, names: Sequence[str], replaced: Collection[str]) -> None:
    """`replaced` may be the names of columns. SQL does not tell letter cases apart, so names may not differ only so."""
    if len(names) > MAX_COLUMNS:
        raise UsageError(f"there are {len(names):,} columns to add; the limit is {MAX_COLUMNS:,}")
    manifest, where = table.manifest, table.storage.where
    fixed = {*RESERVED_KEYS, *OWN_COLUMNS, *table.fields, *(item.name for item in manifest.schema.declared)}
    fixed |= Examples(table.storage, replace(manifest, added=[]), None, (), None).known_keys()
    fixed = {name.lower() for name in fixed}
    present = {name.lower(): name for name in (*table.types, *table.added)}
    served = {"text", "captions"} if "tokenizer.json" in manifest.assets else set()
    served |= {"text", "captions", "label", "labels", "label_name"}.intersection(present)
    lower = [shown_name(table, name).lower() for name in names]
    for name in names:
        shown = shown_name(table, name)
        if not _NAME.fullmatch(name) or lower.count(shown.lower()) > 1:
            raise UsageError(
                f"{name!r:.80} cannot name a column: use each name once, in any letter case, with up to 200 characters "
                "and no # or /"
            )
        if manifest.recipe and name.lower() in served and shown not in table.added:
            raise UsageError(
                f"`add` cannot change the {name} that the batches of {where} hold. Correct it with `shardkit update`, "
                "or give the new column another name"
            )
        if name.lower() in fixed:
            raise UsageError(f"{where} has a field or key {name!r} of its own; give the new column another name")
        if (old := present.get(shown.lower())) and not (name in replaced and old == shown):
            advice = "add --replace" if old == shown else "use that spelling and add --replace"
            raise UsageError(f"{where} has a column {old!r} already; {advice}, or give the new one another name")


def schema_of(arrays: Mapping[str, Array]) -> Schema | None:
    """The schema that stores these arrays, whose first axis is the rows. None if there are none."""
    return Schema([Field(name, a.dtype, a.shape[1:]) for name, a in arrays.items()], 1, "none") if arrays else None


def write_part(
    storage: Storage, entry: ShardEntry, key: str, version: int, arrays: Mapping[str, Array], columns: Columns
) -> AddedPart:
    """`arrays` and `columns` have a value for each row that the shard stores."""
    listing, schema = None, schema_of(arrays)
    if schema:
        name = f"{ADDED_SHARD}{stable_hash(key, version, entry.listing['digest']):016x}"
        listing = listing_of(write_shard(storage, name, entry.listing["split"], schema, entry.rows, arrays))
    return AddedPart(listing, storage.write_table(to_parquet(columns)) if columns.values else "")


def commit_addition(
    transaction: Transaction, entries: Sequence[ShardEntry], addition: Addition, parts: Mapping[int, AddedPart],
    inputs: Collection[str] | None = None,
) -> Manifest:  # fmt: skip
    """`parts` are by the place of their shard. Older columns of the same names give way.

    inputs: the fields that the addition's model was given.
    """
    old = transaction.old
    others = [_without(each, addition.names) for each in old.added if each.key != addition.key]
    entries = [replace(e, added=e.added | {addition.key: parts[p]}) if p in parts else e for p, e in enumerate(entries)]
    base = replace(old, added=[*(each for each in others if each.names), addition])
    if inputs is not None:
        known = old.summary.get(MODEL_INPUTS, {}) | {addition.key: sorted(inputs)}
        base = replace(base, summary=old.summary | {MODEL_INPUTS: known})
    change = f"added {', '.join(addition.names)} with {addition.source}"
    return transaction.commit(transaction.next_version(base, entries, change))


def _without(addition: Addition, names: Collection[str]) -> Addition:
    return replace(addition, names=[name for name in addition.names if name not in names])


def store_table(storage: Storage, say: Say) -> None:
    """Keep the table of a dataset that has none, so that no later query has to read its origins."""
    with changing(storage) as change:
        if not all(entry.table for entry in change.table.entries):
            new = change.commit_entries(change.table.stored_entries(), "stored the table")
            say(f"Stored the table of {storage.where} as version {new.version}.")
