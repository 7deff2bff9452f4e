"""The contents of batches that hold added fields, or only the fields that were asked for."""

import warnings
from collections.abc import Collection, Container, Sequence

from shardkit._errors import UsageError
from shardkit._format.manifest import Manifest
from shardkit._format.schema import ArraySpec, Schema
from shardkit.readers._gather import Contents, Store, is_read


def contents_of(where: str, manifest: Manifest, fields: Sequence[str] | None, lacking: Collection[str]) -> Contents:
    """fields: None for all. lacking: added fields that some rows do not have, which are left out."""
    schema, own = manifest.schema, None
    added = {field.name: field for addition in manifest.added for field in addition.fields}
    if fields is not None:
        _check_names(where, fields, [*_readable(schema), *added], lacking)
        own = _keys_for(schema, [name for name in fields if name not in added])
    added = {name: field for name, field in added.items() if name not in lacking and (fields is None or name in fields)}
    stores = [Store(None, own)] if own is None or own else []
    for addition in manifest.added:
        if keys := frozenset(added).intersection(field.name for field in addition.fields):
            stores.append(Store(addition, keys))
    return Contents(schema, stores, own, added)


def lacking_fields(manifest: Manifest, shards: Sequence[str]) -> list[str]:
    """The added fields that one of these shards does not have, as after an append."""
    incomplete = (each for each in manifest.added if not all(name in each.shards for name in shards))
    return [field.name for addition in incomplete for field in addition.fields]


def left_out_fields(where: str, manifest: Manifest, shards: Sequence[int], warn: bool) -> list[str]:
    """The same for shards that are named by their place in the manifest."""
    lacking = lacking_fields(manifest, [manifest.shards["name"][shard] for shard in shards])
    if lacking and warn:
        warnings.warn(
            f"batches of {where} leave out {', '.join(lacking)}, which rows that were appended or updated later lack; "
            "run the same `shardkit add` again",
            stacklevel=5,
        )
    return lacking


def arrays_read(schema: Schema, keys: Container[str] | None) -> list[ArraySpec]:
    """The arrays that `gather` reads for a batch with these keys. None stands for all keys."""
    windowed = {window.source for window in schema.windows if keys is None or window.name in keys}
    specs = []
    for level in schema.levels.values():
        columns = [column for column in level.columns.values() if keys is None or is_read(column, keys)]
        if columns and level.per != "basis":
            own = (c for c in columns if not c.sums or c.field.name in windowed)
            specs += [level.records, *(spec for column in own for spec in (column.array, column.sums) if spec)]
    return specs


def _readable(schema: Schema) -> list[str]:
    basis = {name for name, field in schema.fields.items() if field.per == "basis"}
    return [item.name for item in schema.declared if item.name not in basis and item.name not in schema.windowed]


def _check_names(where: str, fields: Sequence[str], known: Sequence[str], lacking: Collection[str]) -> None:
    for name in fields:
        if name not in known:
            raise UsageError(f"{where} has no stored field {name!r}; it has {', '.join(known)}")
        if name in lacking:
            raise UsageError(f"appended or updated rows of {where} lack {name!r}; run its `shardkit add` again")


def _keys_for(schema: Schema, names: Sequence[str]) -> frozenset[str]:
    """The batch keys of these fields, with the keys that reading them needs: lengths, windows' starts and vias."""
    keys = set(names)
    for window in schema.windows:
        if window.name in names:
            keys |= {window.start, f"{window.source}/length"}
            keys |= {f"{window.name}/start"} if window.start == schema.seed else set()
    for field in schema.fields.values():
        if field.name in names:
            keys |= {f"{field.name}/length"} if field.ragged else {field.via or field.name}
    return frozenset(keys)
