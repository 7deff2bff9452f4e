"""Reads the rows of one shard as batches, in a worker that has no Dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array, numpy_dtype
from shardkit._format.forms import DATA_ERRORS
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import registered_recipe
from shardkit._format.seeds import fixed_seeds
from shardkit._format.stored_shard import StoredShard
from shardkit._storage import Storage
from shardkit.builders._registry import import_named
from shardkit.readers import _finishes
from shardkit.readers._contents import arrays_read, contents_of
from shardkit.readers._gather import (
    Batch,
    Buffers,
    Contents,
    Layout,
    OpenShards,
    Places,
    gather,
    layout_of,
    padded_widths,
)
from shardkit.readers._unaugmented import neutral_views


@dataclass
class Examples:
    """manifest: needs no shards. fields and lacking: as for `contents_of`. finish: a custom one, as "module:function".
    options: its keywords, and perhaps `dtype`."""

    storage: Storage
    manifest: Manifest
    fields: Sequence[str] | None
    lacking: Sequence[str]
    finish: str | None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def contents(self) -> Contents:
        return contents_of(self.storage.where, self.manifest, self.fields, self.lacking)

    @cached_property
    def layout(self) -> Layout:
        return self.contents.layout(padded_widths([self.manifest]))

    @cached_property
    def finisher(self) -> _finishes.Finisher:
        manifest, custom = self.manifest, import_named(self.finish, "the finish") if self.finish else None
        if not (custom is None or callable(custom)):
            raise UsageError(f"--finish {self.finish} is not a function")
        finisher = _finishes.Finisher(self.storage.where, manifest, custom, self.layout)
        if manifest.recipe and not (custom or finisher.followed or registered_recipe(manifest)):
            if not self.fields:
                raise UsageError(
                    f"the recipe {manifest.recipe} of {self.storage.where} is not built in; add --finish "
                    "my_module:finish, or name stored fields with --fields"
                )
            as_stored = replace(manifest, recipe=None)
            return _finishes.Finisher(self.storage.where, as_stored, None, self.layout)
        return finisher

    @cached_property
    def _followed(self) -> str | None:
        return _finishes.Finisher(self.storage.where, self.manifest, None, self.layout).followed

    def finished(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        options = dict(self.options)
        return self.finisher(stored, options.pop("dtype", "float32"), options)

    def blank_keys(self) -> set[str]:
        """The keys that `finish` gives for a blank example."""
        with np.errstate(all="ignore"):
            return set(self.finished({key: np.zeros((1, *shape), kind) for key, (shape, kind) in self.layout.items()}))

    def check(self) -> None:
        """Refuse wrong fields, a missing finish and options that it does not take, before any work."""
        self.finisher  # noqa: B018
        if not self.options:
            return
        is_whole = layout_of(self.manifest.schema, padded_widths([self.manifest])).keys() <= self.layout.keys()
        if not (self.finish or (self.manifest.recipe and is_whole)):
            raise UsageError("the model is given stored fields, with no finish; leave out --finish-set")
        try:
            self.blank_keys()
        except (*DATA_ERRORS, ShardkitError) as error:
            if isinstance(error, UsageError) or replace(self, options={}).known_keys():
                raise UsageError(f"--finish-set cannot be used: {error.__cause__ or error}") from None

    def known_keys(self) -> set[str]:
        """As `blank_keys`, but empty if `finish` cannot be run here, or on a blank example."""
        with suppress(*DATA_ERRORS, ShardkitError):
            return self.blank_keys()
        return set()

    def stored(
        self, entry: ShardEntry, rows: Array, numbers: Array, views: Array, size: int, own_rows: bool = False
    ) -> Iterator[Batch]:
        """These examples, `size` at a time. Of a remote shard, only the files that they need are fetched.

        `rows` count within the shard. `numbers` count within the split, and give the seeds that `Dataset.get` gives.
        """
        neutral = {} if entry.listing["split"] == "train" else neutral_views(self._followed)
        with ExitStack() as held:
            stores = []
            for store in self.contents.stores:
                manifest, listing, home = self.manifest, entry.listing, entry.home
                if store.addition:
                    own, _, home = entry.added[store.addition.key]
                    assert own and store.addition.schema
                    manifest, listing = Manifest(store.addition.schema), own
                files = [spec.file for spec in arrays_read(manifest.schema, store.keys)]
                folder = held.enter_context(self.storage.at(home).local_shard(listing["name"], files))
                stores.append(OpenShards(StoredShard(manifest, listing, folder).reader, store.keys))
            for start in range(0, len(rows), size):
                some = slice(start, start + size)
                chosen, seeds = rows[some], fixed_seeds(numbers[some])
                places = Places(np.zeros_like(chosen), chosen, views[some], seeds, own_rows=own_rows)
                yield gather(stores, places, Buffers().batch(self.layout, len(chosen)), neutral)


def as_numpy(value: Any) -> Array:
    """From NumPy, torch or JAX, on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            return np.asarray(value.float()).astype(numpy_dtype("bfloat16"))
    return np.asarray(value)
