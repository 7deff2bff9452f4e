"""A dataset: one split of one version, read like a list."""

import json
import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from xxhash import xxh3_64_hexdigest

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.entries import entry_at
from shardkit._format.fields import Array
from shardkit._format.forms import DATA_ERRORS, check_form, reporting_damage
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest
from shardkit._format.schema import ORIGIN
from shardkit._format.seeds import fixed_seeds
from shardkit._storage import Storage
from shardkit.readers import _finishes
from shardkit.readers._contents import Contents, Store, lacking_fields
from shardkit.readers._gather import Batch, Buffers, Layout, gather, layout_of, padded_widths, seed_batch
from shardkit.readers._row_maps import ListedRows, checked_rows, stored_row_map
from shardkit.readers._shards import OpenShards, ShardOpener

_OWN = Store(None, None)
_OpenStores = list[tuple[Store, OpenShards]]


class OutOfRangeError(ShardkitError, IndexError):
    pass


def _index(index: SupportsIndex, size: int, what: str) -> int:
    try:
        number = operator.index(index)
    except TypeError:
        raise UsageError(f"the {what} is {index!r:.80}; give a whole number") from None
    if not -size <= number < size:
        raise OutOfRangeError(f"there is no {what} {number}; they run from 0 to {size - 1}")
    return number % size


class Dataset:
    """One split of one version of a dataset, as `shardkit.open` returns it. Give it to a `Loader` to get batches.

    It also reads like a list: `len(dataset)` counts its rows, and `dataset[row]` is `dataset.get(row)`. It can be
    pickled, and then opens its files again where it is loaded.

    id: identifies the dataset, and is the same for all its versions.
    version, split: the ones that were opened.
    recipe, settings: the name and the settings of the recipe that built it. None and empty if a `Writer` made it.
    views: how many views are stored for each row. A view is one random draw, such as a set of masks.
    """

    def __init__(
        self,
        storage: Storage,
        opener: ShardOpener,
        split: str,
        version: int | None,
        finish: Callable[..., Mapping[str, Any]] | None,
        fields: Sequence[str] | None = None,
        selected: Array | None = None,
    ) -> None:
        """`selected` are stored rows of the split, to serve in place of those that the manifest gives."""
        self._storage, self._opener, self._custom_finish = storage, opener, finish
        self._manifest = manifest = storage.manifest(version)
        splits = [name for name, rows in manifest.rows_by_split().items() if rows]
        if split not in splits:
            never = split == "validation" and split not in manifest.shards["split"]
            advice = "; `shardkit build --holdout FRACTION` makes one" if never else ""
            raise ShardkitError(f"{storage.where} has no split {split!r}, only {', '.join(sorted(splits))}{advice}")
        self.split, self.id, self.version = split, manifest.id, manifest.version
        self.recipe, self.settings, self.views = manifest.recipe, manifest.settings, manifest.schema.views
        self._widths = padded_widths([manifest])
        self._followed = _finishes.recipe_followed(manifest, layout_of(manifest.schema, self._widths))
        self._use_rows(selected)
        lacking = lacking_fields(manifest, self._shard_names()) if manifest.added else []
        if lacking and fields is None:
            warnings.warn(
                f"batches of {storage.where} leave out {', '.join(lacking)}, which rows that were appended later "
                "lack; run the same `shardkit add` again",
                stacklevel=3,
            )
        self._use_fields(fields, lacking)

    def _use_rows(self, selected: Array | None) -> None:
        """`_shards` are those that hold a served row. `_stored_starts` has each one's first stored row, and `_starts`
        the number of served rows before each and after the last."""
        manifest, self._selected = self._manifest, selected
        rows = np.array(manifest.shards["rows"])
        shards = np.flatnonzero([name == self.split for name in manifest.shards["split"]])
        edges = np.concatenate([[0], np.cumsum(rows[shards])])
        if selected is None:
            self._row_map = stored_row_map(self._storage.selection(manifest), rows, shards)
        elif selected.max() < edges[-1]:
            self._row_map = ListedRows(selected)
            self._selected = self._row_map.listed
        else:
            raise ShardkitError(f"version {self.version} of {self._storage.where} lacks some of the selected rows")
        starts = self._row_map.before(edges)
        used = np.flatnonzero(np.diff(starts))
        self._shards, self._stored_starts, self._starts = shards[used], edges[used], np.append(starts[used], starts[-1])

    def _use_fields(self, fields: Sequence[str] | None, left_out: Sequence[str]) -> None:
        manifest, where, self._fields, self._left_out = self._manifest, self._storage.where, fields, left_out
        self._contents = Contents(where, manifest, fields, left_out)
        self._layout = self._contents.layout(self._widths)
        whole = layout_of(manifest.schema, self._widths)
        self._finisher = _finishes.Finisher(where, manifest, self._followed, whole, self._custom_finish, self._layout)

    def __reduce__(self) -> tuple[Any, ...]:
        place = self._storage, self._opener, self.split, self.version
        return _unpickle, (*place, self._custom_finish, self._identity, self._fields, self._selected, self._left_out)

    def __repr__(self) -> str:
        # Grain compares this when it restores a state, so it tells selections apart.
        split = f"{self.split}, selection {self._selection_key}" if self._selection_key else self.split
        return f"Dataset({self.id}, version {self.version}, {split}: {len(self)} rows x {self.views} views)"

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, row: SupportsIndex) -> Batch:
        return self.get(row)

    def get(self, row: SupportsIndex, view: SupportsIndex = 0, *, seed: SupportsIndex | None = None) -> Batch:
        """One example, as a dict of stored NumPy arrays. They have a batch's shapes without its first axis, so that
        examples can be stacked, and given to `finish`.

        Args:
            row: the row's number. A negative one counts from the end.
            view: which of the row's stored views, from 0 to `views` - 1.
            seed: for a dataset with fresh draws (the recipes video, image and whisper), the seed of the example's crop
                and masks: a random number from 0 to 2**31 - 1, or one from a batch. Without it, the example is the one
                for evaluation, which is not augmented.
        """
        if seed is not None and not self._manifest.schema.seed:
            raise UsageError(f"{self._storage.where} has no fresh draws, so it takes no seed; choose a view")
        if seed is not None and not (hasattr(seed, "__index__") and -(2**31) <= operator.index(seed) < 2**31):
            raise UsageError(f"seed is {seed!r}; give a whole number from 0 to {2**31 - 1}, or a batch's own")
        return self._example(row, view, self._layout, self._stores, seed)

    def _example(
        self,
        row: SupportsIndex,
        view: SupportsIndex,
        layout: Layout,
        stores: _OpenStores,
        seed: SupportsIndex | None = None,
    ) -> Batch:
        served = np.array([_index(row, len(self), "row")])
        shards, rows = self._locate(served)
        views = np.array([_index(view, self.views, "view")])
        out = Buffers().batch(layout, 1)
        if self._manifest.schema.seed:
            seed_batch(
                self._manifest.schema, out, fixed_seeds(served) if seed is None else np.array(operator.index(seed))
            )
        for store, opened in stores:
            with self._reading(), opened.hold(shards):
                gather(opened.reader, shards, rows, views, store.part_of(out))
        return {key: value[0, ...] for key, value in out.items()}

    def table(
        self, where: str | None = None, columns: Sequence[str] | None = None, *, every_source: bool = False
    ) -> Any:
        """A `pyarrow.Table` with a line for each row: its number, source, times, measurements and other columns.

        Args:
            where: a condition in DuckDB's SQL, such as "score > 0.3". Only the rows that meet it are listed.
            columns: the names of the columns to return. By default, all.
            every_source: list a row with several sources only if all meet the condition, as a filter by licence needs.
        """
        from shardkit._table.listing import listed_table

        with self._reading():
            entries, used, places = self._storage.entries(self._source._manifest), [], []
            for rows in filter(len, map(self._listed_rows, range(len(self._shards)))):
                shards, stored = self._locate(rows)
                used.append(entries[shards[0]])
                places.append((stored, rows))
            return listed_table(self._storage, self._source._manifest, used, places, where, columns, every_source)

    def _listed_rows(self, place: int) -> Array:
        return self._row_map.in_stored_order(np.arange(self._starts[place], self._starts[place + 1]))

    def select(self, rows: Any, *, keep_views: bool = False) -> "Dataset":
        """A dataset of some of the rows, numbered from 0 in the given order. Nothing is copied or written.

        Args:
            rows: row numbers, such as `table["row"]`, or a bool for each row. A row that is listed twice comes twice
                in each epoch.
            keep_views: accept that stored views may show rows that are left out, as vilt's negatives and reserve's
                `random_text` do. Without it, such a selection is refused. `shardkit select` draws new views.
        """
        numbers = checked_rows(rows, len(self))
        if self._source._manifest.shows_other_rows and not keep_views:
            stored = np.unique(self._row_map.stored(numbers))
            if len(stored) < len(np.unique(self._row_map.stored(np.arange(len(self))))):
                raise UsageError(
                    f"the views of {self._storage.where} hold data of other rows, so the rows that are left out would "
                    "still be shown. Use `shardkit select`, which draws new views or, to accept that, keep_views=True"
                )
        return self._with_rows(self._row_map.stored(numbers))

    def all_views(self) -> "AllViews":
        """Every view of every row as one sequence of examples, for Grain or a DataLoader.

        Item `i` is `get(i // views, i % views)`.
        """
        return AllViews(self)

    def describe(self, row: SupportsIndex, view: SupportsIndex = 0) -> dict[str, Any]:
        """An example's `id`, where it came from, and its texts, as JSON data.

        Args:
            row: the row's number, such as `batch["row"][0]`.
            view: the view's number. It matters where a view chooses a caption or a cut.
        """
        shards, rows = self._locate(np.array([_index(row, len(self), "row")]))
        _index(view, self.views, "view")
        with self._reading():
            (row_id,) = self._storage.row_ids(entry_at(self._source._manifest, int(shards[0])), rows)
            origin = self._origin(row, view, shards, rows) if ORIGIN.name in self._manifest.schema.fields else {}
        return {"id": row_id} | {"input_id" if key == "id" else key: value for key, value in origin.items()}

    def _origin(self, row: SupportsIndex, view: SupportsIndex, shards: Array, rows: Array) -> dict[str, Any]:
        reader = self._open_shards.reader
        with self._open_shards.hold(shards, basis=True):
            [text] = reader.values(reader.records("basis", shards, rows), ORIGIN.name)
        with reporting_damage(f"row {row} of {self._storage.where} cannot be described"):
            origin: dict[str, Any] = json.loads(text.tobytes())
            check_form(origin, dict, "its description")
            describe = _finishes.describer(self._followed)
            try:
                if describe is None:
                    return origin
                whole = layout_of(self._manifest.schema, self._widths)
                return describe(
                    origin, self._example(row, view, whole, [(_OWN, self._open_shards)]), self._manifest.finish
                )
            except DATA_ERRORS:
                if self._manifest.built_in_recipe:
                    raise
                return origin  # a subclass may describe its rows in its own way

    def asset(self, name: str) -> bytes:
        """The bytes of a file that is stored with the dataset.

        Args:
            name: the file's name, such as "tokenizer.json". `shardkit info --all` lists them.
        """
        with self._reading():
            return self._storage.asset(self._manifest, name)

    def finish(self, stored: Mapping[str, Any], dtype: Any = "float32", **options: Any) -> dict[str, Any]:
        """Turn a stored batch into the model's batch: decode the pixels, crop, build the masks, and so on.

        It returns a dict of arrays of the framework that it was given. It has no side effects, so on an accelerator
        you can call it under `jax.jit` or `torch.compile`.

        Args:
            stored: a batch from a `Loader`, or an example from `get`. Its arrays may be NumPy's, JAX's or torch's,
                with any leading axes.
            dtype: the type of pixels, spectrograms and the like: "float32", "bfloat16" or "float16".
            options: the recipe's own keywords, such as `text_ratio` for interleave. Each recipe's page lists them.
        """
        return self._finisher(stored, dtype, options)

    def as_tuple(self, batch: Mapping[str, Any]) -> tuple[Any, ...]:
        """A finished batch as a tuple, for a recipe that follows a loader which gives tuples, such as bert.

        Args:
            batch: what `finish` returned.
        """
        keys = self._manifest.finish.get("tuple")
        if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
            raise UsageError(f"the recipe of {self._storage.where} gives dicts, not tuples; use the batch as it is")
        if not all(key in batch for key in keys):
            raise UsageError(f"as_tuple needs the keys {', '.join(keys)}; call finish first")
        return tuple(batch[key] for key in keys)

    @cached_property
    def _identity(self) -> str:
        """Tells apart copies that were appended to differently. The id follows from the shards of version 1 alone."""
        manifest = self._manifest
        digests = [*manifest.shards["digest"], *([manifest.selection["digest"]] if manifest.selection else [])]
        return self.id if self.version == 1 else f"{self.id}+{stable_hash(*digests):016x}"

    @cached_property
    def _selection_key(self) -> str:
        """A hash of the rows that `select` chose, in their order. Empty without a selection."""
        return "" if self._selected is None else xxh3_64_hexdigest(self._selected.astype("<i8").data)

    @cached_property
    def _open_shards(self) -> OpenShards:
        """The dataset's own shards, with all their fields and no added ones."""
        return self._opener(self._source._manifest, True, None)

    @cached_property
    def _stores(self) -> _OpenStores:
        return [(s, self._open_shards if s == _OWN else self._open(s, True)) for s in self._contents.stores]

    def _open_stores(self, check: bool) -> list[OpenShards]:
        return [self._open(store, check) for store in self._contents.stores]

    def _open(self, store: Store, check: bool) -> OpenShards:
        manifest = self._source._manifest
        return self._opener(manifest.of_addition(store.addition) if store.addition else manifest, check, store.keys)

    @property
    def _source(self) -> "Dataset":
        """The version that is read. It is a later one for a run that has resumed after a change: see _resumed.py."""
        return self

    @property
    def _width_manifests(self) -> list[Manifest]:
        return [self._manifest]

    def _reading(self) -> AbstractContextManager[None]:
        return self._storage.reading(self._source.version)

    def _shard_names(self) -> list[str]:
        return [self._manifest.shards["name"][shard] for shard in self._shards.tolist()]

    def _locate(self, rows: Array) -> tuple[Array, Array]:
        """Each row's shard, by its place in the manifest, and its index there."""
        return self._locate_stored(self._row_map.stored(rows))

    def _locate_stored(self, stored: Array) -> tuple[Array, Array]:
        places = np.searchsorted(self._stored_starts, stored, "right") - 1
        return self._shards[places], stored - self._stored_starts[places]

    def _copy(self) -> "Dataset":
        other = object.__new__(type(self))
        vars(other).update(
            {key: value for key, value in vars(self).items() if key not in ("_selection_key", "_stores")}
        )
        return other

    def _with_rows(self, stored: Array) -> "Dataset":
        other = self._copy()
        other._use_rows(stored)
        return other

    def _without(self, added: Sequence[str]) -> "Dataset":
        """A copy whose batches leave out these added fields."""
        other = self._copy()
        other._use_fields(self._fields, [*self._left_out, *added])
        return other

    def _at_version(self, version: int) -> "Dataset":
        place = self._storage, self._opener, self.split, version
        return Dataset(*place, self._custom_finish, self._fields, self._selected)


def _unpickle(
    storage: Storage,
    opener: ShardOpener,
    split: str,
    version: int,
    finish: Any,
    identity: str,
    fields: Sequence[str] | None = None,
    selected: Array | None = None,
    left_out: Sequence[str] = (),
) -> Dataset:
    dataset = Dataset(storage, opener, split, version, finish, fields, selected)
    if identity not in (dataset._identity, dataset.id):  # the first release pickled only the id
        raise ShardkitError(
            f"{storage.where} now holds dataset {dataset._identity}, but {identity} was pickled; open it anew"
        )
    return dataset._without(left_out) if left_out else dataset


def _reopen(source: Any, split: str, version: int, finish: Any, identity: str) -> Dataset:
    """What a pickle of the first release calls."""
    storage, opener = source.upgraded()
    return _unpickle(storage, opener, split, version, finish, identity)


class AllViews:
    """What `Dataset.all_views` returns."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __repr__(self) -> str:
        return f"{self._dataset!r}.all_views()"

    def __len__(self) -> int:
        return len(self._dataset) * self._dataset.views

    def __getitem__(self, index: SupportsIndex) -> Batch:
        return self._dataset.get(*divmod(_index(index, len(self), "example"), self._dataset.views))
