"""A dataset: one split of one version, read like a list."""

import json
import operator
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Array
from shardkit._format.forms import DATA_ERRORS, check_form, reporting_damage
from shardkit._format.hashing import stable_hash
from shardkit._format.schema import ORIGIN
from shardkit._storage import Storage
from shardkit.readers import _finishes
from shardkit.readers._gather import Batch, Buffers, gather, layout_of, padded_widths
from shardkit.readers._shards import OpenShards, ShardOpener


class OutOfRangeError(ShardkitError, IndexError):
    pass


def _index(index: SupportsIndex, size: int, what: str) -> int:
    try:
        number = operator.index(index)
    except TypeError:
        raise UsageError(f"a {what} is named by a whole number, not by {index!r}") from None
    if not -size <= number < size:
        raise OutOfRangeError(f"there is no {what} {number}; they run from 0 to {size - 1}")
    return number % size


class Dataset:
    """What `shardkit.open` returns. Pickling keeps its place and version, not its open files."""

    def __init__(
        self,
        storage: Storage,
        opener: ShardOpener,
        split: str,
        version: int | None,
        finish: Callable[..., Mapping[str, Any]] | None,
    ) -> None:
        self._storage, self._opener, self._custom_finish = storage, opener, finish
        self._manifest = manifest = storage.manifest(version)
        splits = manifest.shards["split"]
        if split not in splits:
            advice = "; `shardkit build --holdout FRACTION` makes one" if split == "validation" else ""
            raise ShardkitError(
                f"{storage.where} has no split {split!r}, only {', '.join(sorted(set(splits)))}{advice}"
            )
        self._shards = np.flatnonzero([name == split for name in splits])
        self._starts = np.concatenate([[0], np.cumsum(np.array(manifest.shards["rows"])[self._shards])])
        self._widths = padded_widths([manifest])
        self._layout = layout_of(manifest.schema, self._widths)
        self._followed = _finishes.recipe_followed(manifest, self._layout)
        self._finisher = _finishes.Finisher(storage.where, manifest, self._followed, self._layout, finish)
        self.split, self.id, self.version = split, manifest.id, manifest.version
        self.recipe, self.settings, self.views = manifest.recipe, manifest.settings, manifest.schema.views

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._storage, self._opener, self.split, self.version, self._custom_finish, self._identity)

    def __repr__(self) -> str:
        return f"Dataset({self.id}, version {self.version}, {self.split}: {len(self)} rows x {self.views} views)"

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, row: SupportsIndex) -> Batch:
        return self.get(row)

    def get(self, row: SupportsIndex, view: SupportsIndex = 0) -> Batch:
        """One example's stored arrays, shaped as in a batch, so that they can be stacked and finished."""
        shards, rows = self._locate(np.array([_index(row, len(self), "row")]))
        views = np.array([_index(view, self.views, "view")])
        out = Buffers().batch(self._layout, 1)
        with self._open_shards.hold(shards):
            gather(self._open_shards.reader, shards, rows, views, out)
        return {key: value[0, ...] for key, value in out.items()}

    def all_views(self) -> "AllViews":
        """Every view of every row as one sequence, for Grain or a DataLoader: item i is view i % views of row
        i // views."""
        return AllViews(self)

    def describe(self, row: SupportsIndex, view: SupportsIndex = 0) -> dict[str, Any]:
        """Where an example came from, and all its strings, as JSON data."""
        shards, rows = self._locate(np.array([_index(row, len(self), "row")]))
        _index(view, self.views, "view")
        if ORIGIN not in self._manifest.schema.fields.values():
            return {}
        reader = self._open_shards.reader
        with self._open_shards.hold(shards, basis=True):
            [text] = reader.values(reader.records("basis", shards, rows), ORIGIN.name)
        with reporting_damage(f"row {row} of {self._storage.where} cannot be described"):
            origin: dict[str, Any] = json.loads(text.tobytes())
            check_form(origin, dict, "its description")
            describe = _finishes.describer(self._followed)
            try:
                return describe(origin, self.get(row, view), self._manifest.finish) if describe else origin
            except DATA_ERRORS:
                if self._manifest.built_in_recipe:
                    raise
                return origin  # a subclass may describe its rows in its own way

    def asset(self, name: str) -> bytes:
        """A file that the recipe keeps in the dataset, such as "tokenizer.json"."""
        return self._storage.asset(self._manifest, name)

    def finish(self, stored: Mapping[str, Any], dtype: Any = "float32", **options: Any) -> dict[str, Any]:
        """Expand a stored batch into the model's. Pure: NumPy, JAX or torch arrays in and out, with any leading
        axes. On an accelerator, call it under `jax.jit` or `torch.compile`."""
        return self._finisher(stored, dtype, options)

    def as_tuple(self, batch: Mapping[str, Any]) -> tuple[Any, ...]:
        """A finished batch in the order of the original loader, for recipes whose original gives tuples."""
        keys = self._manifest.finish.get("tuple")
        if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
            raise UsageError(f"the recipe of {self._storage.where} gives dicts, not tuples; use the batch as it is")
        if not all(key in batch for key in keys):
            raise UsageError(f"as_tuple needs the keys {', '.join(keys)}; call finish first")
        return tuple(batch[key] for key in keys)

    @cached_property
    def _identity(self) -> str:
        """Tells apart copies that were appended to differently. The id follows from the shards of version 1 alone."""
        return self.id if self.version == 1 else f"{self.id}+{stable_hash(*self._manifest.shards['digest']):016x}"

    @cached_property
    def _open_shards(self) -> OpenShards:
        return self._opener(self._manifest, True)

    def _locate(self, rows: Array) -> tuple[Array, Array]:
        """Each row's shard, by its place in the manifest, and its index there."""
        places = np.searchsorted(self._starts, rows, "right") - 1
        return self._shards[places], rows - self._starts[places]

    def _at_version(self, version: int) -> "Dataset":
        if version == self.version:
            return self
        return Dataset(self._storage, self._opener, self.split, version, self._custom_finish)


def _unpickle(storage: Storage, opener: ShardOpener, split: str, version: int, finish: Any, identity: str) -> Dataset:
    dataset = Dataset(storage, opener, split, version, finish)
    if identity not in (dataset._identity, dataset.id):  # the first release pickled only the id
        raise ShardkitError(
            f"{storage.where} now holds dataset {dataset._identity}, but {identity} was pickled; open it anew"
        )
    return dataset


def _reopen(source: Any, split: str, version: int, finish: Any, identity: str) -> Dataset:
    """What a pickle of the first release calls."""
    storage, opener = source.upgraded()
    return _unpickle(storage, opener, split, version, finish, identity)


class AllViews:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __repr__(self) -> str:
        return f"{self._dataset!r}.all_views()"

    def __len__(self) -> int:
        return len(self._dataset) * self._dataset.views

    def __getitem__(self, index: SupportsIndex) -> Batch:
        return self._dataset.get(*divmod(_index(index, len(self), "example"), self._dataset.views))
