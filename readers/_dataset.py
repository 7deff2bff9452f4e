"""A dataset: one split of one version, read like a list."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.fields import Array
from shardkit._format.folder import Files
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest
from shardkit.readers._gather import Batch, Contents, OpenShards, ShardOpener, padded_widths

if TYPE_CHECKING:
    from shardkit._storage import Storage
    from shardkit.readers._examples import AllViews
    from shardkit.readers._finishes import Finisher
    from shardkit.readers._row_maps import ListedRows, WithGaps

_datasets: weakref.WeakSet["Dataset"] = weakref.WeakSet()


class EveryRow:
    """Maps a dataset's row numbers to its stored rows, when it serves each once and in order. See _row_maps.py."""

    def stored(self, rows: Array) -> Array:
        return rows

    def before(self, stored: Array) -> Array:
        """How many rows lie before each of these stored rows."""
        return stored

    def in_stored_order(self, places: Array) -> Array:
        """The rows that have these places when all are sorted by where they lie."""
        return places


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
        files: Files,
        opener: ShardOpener,
        split: str,
        version: int | None,
        finish: Callable[..., Mapping[str, Any]] | None,
        fields: Sequence[str] | None = None,
        selected: Array | None = None,
    ) -> None:
        """`selected` are stored rows of the split, to serve in place of those that the manifest gives."""
        self._files, self._opener, self._custom_finish = files, opener, finish
        self._manifest = manifest = files.manifest(version)
        splits = [name for name, rows in manifest.rows_by_split().items() if rows]
        if split not in splits:
            never = split == "validation" and split not in manifest.shards["split"]
            advice = "; `shardkit build --holdout FRACTION` makes one" if never else ""
            raise ShardkitError(f"{files.where} has no split {split!r}, only {', '.join(sorted(splits))}{advice}")
        self.split, self.id, self.version = split, manifest.id, manifest.version
        self.recipe, self.settings, self.views = manifest.recipe, manifest.settings, manifest.schema.views
        self._widths = padded_widths([manifest])
        self._use_rows(selected)
        self._use_fields(fields)

    def _use_rows(self, selected: Array | None) -> None:
        """`_shards` are those that hold a served row. `_stored_starts` has each one's first stored row, and `_starts`
        the number of served rows before each and after the last."""
        manifest, self._selected = self._manifest, selected
        rows = np.array(manifest.shards["rows"])
        shards = np.flatnonzero([name == self.split for name in manifest.shards["split"]])
        edges = np.concatenate([[0], np.cumsum(rows[shards])])
        self._row_map: EveryRow | WithGaps | ListedRows = EveryRow()
        if selected is not None or manifest.selection:
            from shardkit.readers._row_maps import row_map_of

            self._row_map = row_map_of(self._storage, manifest, shards, selected)
        starts = self._row_map.before(edges)
        used = np.flatnonzero(np.diff(starts))
        self._shards, self._stored_starts, self._starts = shards[used], edges[used], np.append(starts[used], starts[-1])

    def _use_fields(self, fields: Sequence[str] | None, left_out: Sequence[str] | None = None) -> None:
        """By default, the added fields that some rows lack are left out."""
        manifest, where, self._contents = self._manifest, self._files.where, Contents(self._manifest.schema)
        if fields is not None or manifest.added:
            from shardkit.readers._contents import contents_of, left_out_fields

            if left_out is None:
                left_out = left_out_fields(where, manifest, self._shards.tolist(), warn=fields is None)
            self._contents = contents_of(where, manifest, fields, left_out)
        self._fields, self._left_out, self._layout = fields, left_out or (), self._contents.layout(self._widths)
        _datasets.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        from shardkit.readers._derived import reduced

        return reduced(self)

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
            seed: for a dataset with fresh draws (video, image, audio and whisper), the seed of the example's crop
                and masks: a random number from 0 to 2**31 - 1, or one from a batch. Without it, the example is the one
                for evaluation, which is not augmented.
        """
        from shardkit.readers._examples import example_at, place_of

        return example_at(self, place_of(self, row, view, seed), self._stores, self._layout)

    def table(
        self, where: str | None = None, columns: Sequence[str] | None = None, *, every_source: bool = False
    ) -> Any:
        """A `pyarrow.Table` with a line for each row: its number, source, times, measurements and other columns.

        Args:
            where: a condition in DuckDB's SQL, such as "score > 0.3". Only the rows that meet it are listed.
            columns: the names of the columns to return. By default, all.
            every_source: list a row with several sources only if all meet the condition, as a filter by licence needs.
        """
        from shardkit.readers._describing import table_of

        return table_of(self, where, columns, every_source)

    def select(self, rows: Any, *, keep_views: bool = False) -> "Dataset":
        """A dataset of some of the rows, numbered from 0 in the given order. Nothing is copied or written.

        Args:
            rows: row numbers, such as `table["row"]`, or a bool for each row. A row that is listed twice comes twice
                in each epoch.
            keep_views: accept that stored views may show rows that are left out, as vilt's negatives and reserve's
                `random_text` do. Without it, such a selection is refused. `shardkit select` draws new views.
        """
        from shardkit.readers._derived import selection

        return selection(self, rows, keep_views)

    def lengths(self) -> Array:
        """Each row's length, as `Loader(pack=)` counts it. `ds.select(ds.lengths() <= 4096)` leaves out long rows."""
        from shardkit.readers._lengths import lengths_of

        return lengths_of(self)

    def all_views(self) -> "AllViews":
        """Every view of every row as one sequence of examples, for Grain or a DataLoader.

        Item `i` is `get(i // views, i % views)`.
        """
        from shardkit.readers._examples import AllViews

        return AllViews(self)

    def describe(self, row: SupportsIndex, view: SupportsIndex = 0) -> dict[str, Any]:
        """An example's `id`, where it came from, and its texts, as JSON data.

        Args:
            row: the row's number, such as `batch["row"][0]`.
            view: the view's number. It matters where a view chooses a caption or a cut.
        """
        from shardkit.readers._describing import description

        return description(self, row, view)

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
        from shardkit.readers._finishes import before_tracing

        before_tracing(_make_finishers)
        return self._finisher(stored, dtype, options)

    def as_tuple(self, batch: Mapping[str, Any]) -> tuple[Any, ...]:
        """A finished batch as a tuple, for a recipe that follows a loader which gives tuples, such as bert.

        Args:
            batch: what `finish` returned.
        """
        from shardkit.readers._finishes import as_tuple

        return as_tuple(self._files.where, self._manifest.finish, batch)

    # What a plain read does not use is loaded when it is asked for.

    @cached_property
    def _storage(self) -> "Storage":
        from shardkit._storage import Storage, open_storage

        storage = self._files if isinstance(self._files, Storage) else open_storage(self._files.where)
        storage.check_summary(self._manifest)
        return storage

    @cached_property
    def _finisher(self) -> "Finisher":
        from shardkit.readers._finishes import Finisher

        return Finisher(self._files.where, self._manifest, self._custom_finish, self._layout)

    @property
    def _followed(self) -> str | None:
        """The built-in recipe whose batches the dataset holds, if any."""
        return self._finisher.followed

    @cached_property
    def _neutral_views(self) -> dict[str, Any]:
        """What the view fields that augment an example hold in evaluation."""
        if "view" not in self._manifest.schema.levels:
            return {}
        from shardkit.readers._unaugmented import neutral_views

        return neutral_views(self._followed)

    @cached_property
    def _identity(self) -> str:
        """Tells apart copies that were appended to differently. The id follows from the shards of version 1 alone."""
        manifest = self._manifest
        digests = [*manifest.shards["digest"], *([manifest.selection["digest"]] if manifest.selection else [])]
        return self.id if self.version == 1 else f"{self.id}+{stable_hash(*digests):016x}"

    @cached_property
    def _selection_key(self) -> str:
        """Empty without a selection."""
        from shardkit.readers._row_maps import selection_key

        return "" if self._selected is None else selection_key(self._selected)

    @cached_property
    def _open_shards(self) -> OpenShards:
        """The dataset's own shards, with all their fields and no added ones."""
        return self._opener(self._source._manifest, True, None)

    @cached_property
    def _stores(self) -> list[OpenShards]:
        return self._open_stores(True) if self._fields or self._contents.added else [self._open_shards]

    def _open_stores(self, check: bool) -> list[OpenShards]:
        own, stores = self._source._manifest, self._contents.stores
        return [
            self._opener(each.addition.manifest(own) if each.addition else own, check, each.keys) for each in stores
        ]

    @property
    def _source(self) -> "Dataset":
        """The version that is read. It is a later one for a run that has resumed after a change: see _resumed.py."""
        return self

    @property
    def _width_manifests(self) -> list[Manifest]:
        return [self._manifest]

    def _reading(self) -> AbstractContextManager[None]:
        return self._files.reading(self._source.version)

    def _listed_rows(self, place: int) -> Array:
        """The rows of one of `_shards` that can be read, in their stored order."""
        return self._row_map.in_stored_order(np.arange(self._starts[place], self._starts[place + 1]))

    def _locate(self, rows: Array) -> tuple[Array, Array]:
        """Each row's shard, by its place in the manifest, and its index there."""
        return self._locate_stored(self._row_map.stored(rows))

    def _locate_stored(self, stored: Array) -> tuple[Array, Array]:
        places = np.searchsorted(self._stored_starts, stored, "right") - 1
        return self._shards[places], stored - self._stored_starts[places]


def _make_finishers() -> None:
    """Of every dataset, since naming one would tie a compiled graph to it."""
    for dataset in list(_datasets):
        dataset._finisher  # noqa: B018
