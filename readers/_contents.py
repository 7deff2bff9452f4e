"""Which keys a dataset's batches hold: those of its fields, or of the ones asked for, and where each is stored."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from shardkit._errors import UsageError
from shardkit._format.additions import Addition
from shardkit._format.manifest import Manifest
from shardkit._format.schema import Schema
from shardkit.readers._gather import BatchBuffers, Layout, layout_of


class Store(NamedTuple):
    """Shards that a batch reads from: an addition's, or else the dataset's own. `keys` is None for all of them."""

    addition: Addition | None
    keys: frozenset[str] | None

    def part_of(self, out: BatchBuffers) -> BatchBuffers:
        """The arrays of a batch that this store fills. An addition may also hold a replaced column, not to be read."""
        return out if self.keys is None else {key: out[key] for key in self.keys}


class Contents:
    """fields: None for all. lacking: added fields that some rows do not have, which are left out."""

    def __init__(
        self, where: str, manifest: Manifest, fields: Sequence[str] | None, lacking: Collection[str] = ()
    ) -> None:
        self._schema = schema = manifest.schema
        added = {field.name: field for addition in manifest.added for field in addition.fields}
        own = None
        if fields is not None:
            _check_names(where, fields, [*_readable(schema), *added], lacking)
            own = _keys_for(schema, [name for name in fields if name not in added])
        self.added = {n: field for n, field in added.items() if n not in lacking and (fields is None or n in fields)}
        self.own_keys = own
        self.padded = [field for field in schema.padded if own is None or field.name in own]
        self.stores = [Store(None, own)] if own is None or own else []
        for addition in manifest.added:
            if keys := frozenset(self.added).intersection(field.name for field in addition.fields):
                self.stores.append(Store(addition, keys))

    def layout(self, widths: Mapping[str, int]) -> Layout:
        own = layout_of(self._schema, widths)
        own = own if self.own_keys is None else {key: value for key, value in own.items() if key in self.own_keys}
        return own | {name: (field.item_shape, field.dtype) for name, field in self.added.items()}


def lacking_fields(manifest: Manifest, shards: Sequence[str]) -> list[str]:
    """The added fields that one of these shards does not have, as after an append."""
    incomplete = (each for each in manifest.added if not all(name in each.shards for name in shards))
    return [field.name for addition in incomplete for field in addition.fields]


def _readable(schema: Schema) -> list[str]:
    basis = {name for name, field in schema.fields.items() if field.per == "basis"}
    return [item.name for item in schema.declared if item.name not in basis and item.name not in schema.windowed]


def _check_names(where: str, fields: Sequence[str], known: Sequence[str], lacking: Collection[str]) -> None:
    for name in fields:
        if name not in known:
            raise UsageError(f"{where} has no stored field {name!r}; it has {', '.join(known)}")
        if name in lacking:
            raise UsageError(f"rows that were appended to {where} lack {name!r}; run its `shardkit add` again")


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
