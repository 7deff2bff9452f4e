"""Writes a user's own arrays as a dataset."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.conforming import conform, may_be_rounded
from shardkit._format.fields import Array, Declaration, Field, Per
from shardkit._format.folder import BUILD_FOLDER
from shardkit._format.manifest import Manifest
from shardkit._format.origins import ORIGIN
from shardkit._format.schema import Schema
from shardkit._format.shard import ShardInfo, flatten_views
from shardkit._format.versions import asset_digests, extended
from shardkit._storage import open_storage
from shardkit._table.making import table_of_rows
from shardkit._terminal import counted
from shardkit._units import parse_size
from shardkit._version import __version__
from shardkit.builders._store.shards import row_bytes, sort_rows, stored_origin, write_shard
from shardkit.builders._store.transaction import BYSTANDERS, Transaction

RowValues = Mapping[str, Any]


class Writer:
    """Writes your own arrays as a dataset, without a recipe.

    The dataset, or its next version, appears when the writer closes. After an error inside `with`, all that the writer
    wrote is removed.

    Args:
        path: a new or empty local folder or, with `append`, a dataset that a Writer made.
        shard_size: the largest shard before compression, in bytes or as text.
        fields: a list of `Field`s, `Window`s and perhaps a `Seed`. By default the fields are taken from the first row
            and its views, with fixed shapes. If a field varies in length, each shard sorts its rows by length.
        compressor: "none", "lz4" or "zstd". By default "none" or, in an append, the dataset's.
        assets: files to keep in the dataset, as bytes by name. `Dataset.asset` returns them.
        append: add the rows to the dataset in `path`, if there is one. Its earlier versions stay as they are.

    Example:
        >>> with Writer("digits", assets={"classes.txt": b"zero one"}) as writer:
        ...     writer.add({"label": 1}, origin={"source": "one.png"})
        >>> with Writer("digits", append=True) as writer:
        ...     writer.add({"label": 0}, origin={"source": "zero.png"})
        >>> shardkit.open("digits").describe(1)["source"]
        'zero.png'
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        shard_size: int | str = "256MB",
        *,
        fields: Sequence[Declaration] | None = None,
        compressor: str | None = None,
        assets: Mapping[str, bytes] | None = None,
        append: bool = False,
    ) -> None:
        if "://" in os.fspath(path):
            raise UsageError(f"{path}: a Writer writes to a local folder; upload that afterwards")
        self._root, self._shard_bytes = Path(path).absolute(), parse_size(shard_size, "shard_size")
        self._storage = open_storage(self._root)
        self._fields, self._compressor = fields, "none" if compressor is None else compressor
        Schema([Field("x", "uint8")] if fields is None else fields, 1, self._compressor)  # refuse wrong ones now
        self._assets = _checked_assets({} if assets is None else assets)
        self._old: Manifest | None = None
        self._schema: Schema | None = None
        self._pending: list[tuple[dict[str, Array], list[dict[str, Array]]]] = []
        self._shards: list[ShardInfo] = []
        self._bytes, self._count, self._first_number, self._closed = 0, 0, 0, False
        with self._writing(), ExitStack() as lock:
            appends = append and self._root.is_dir() and bool(self._storage.versions())
            if not appends:
                self._check_empty()
            self._transaction = lock.enter_context(Transaction(self._storage, creates=True))
            self._begin_append(compressor) if appends else self._begin_new()
            self._lock = lock.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        elif not self._closed:
            self._discard()

    def add(self, row: RowValues, views: Sequence[RowValues] = (), *, origin: RowValues | None = None) -> None:
        """Add one row. Its arrays are copied. If the row is refused with an error, the writer can still be used.

        Args:
            row: a dict with an array for each field.
            views: the row's stored random draws, each a dict of arrays. Every row needs the same number of them.
            origin: JSON data for `Dataset.describe`. A dataset holds origins if its first row has one, even `{}`.
                Absolute paths in it keep only their last name, and addresses lose their credentials.
        """
        if self._closed:
            raise UsageError(f"the writer of {self._root} is closed")
        try:
            if not isinstance(row, Mapping) or not all(isinstance(view, Mapping) for view in views):
                raise ShardkitError("a row, and each of its views, must be a dict of arrays")
            if origin is not None and not isinstance(origin, Mapping):
                raise ShardkitError(f"its origin must be a dict, not {origin!r:.60}")
            schema = self._schema or self._first_schema(row, views, origin is not None)
            if len(views) != (schema.views if "view" in schema.levels else 0):
                raise ShardkitError(
                    f"it has {counted(len(views), 'view')}, which the first row or the fields do not allow"
                )
            values, drawn = _copied(schema, row, False), [_copied(schema, view, True) for view in views]
            if ORIGIN.name in schema.fields:
                values[ORIGIN.name] = stored_origin(dict(origin or {}))
            elif origin is not None:
                raise ShardkitError("it has an origin, but the dataset's first row had none; give that one origin={}")
        except ShardkitError as error:
            raise ShardkitError(f"{self._root}, row {self._count}: {error}") from None
        self._schema = schema
        size = row_bytes(schema, _ragged_lengths(schema, [values, *drawn]))
        if self._pending and self._bytes + size > self._shard_bytes:
            self._flush(schema)
        self._pending.append((values, drawn))
        self._bytes += size
        self._count += 1

    def close(self) -> None:
        """Write the last shard and the manifest. An append that adds nothing makes no new version."""
        if self._closed:
            return
        if self._schema is None:
            self._discard()
            raise ShardkitError(f"{self._root}: no row was added, so there is no dataset")
        if self._pending:
            self._flush(self._schema)
        manifest = self._old or Manifest(self._schema, libraries={"shardkit": __version__})
        assets = {name: data for name, data in self._assets.items() if name not in manifest.assets}
        with self._writing():
            if self._shards or assets:
                manifest = replace(manifest, assets=manifest.assets | asset_digests(assets))
                self._transaction.commit(extended(manifest, self._shards), assets)
            self._closed = True
            self._lock.close()

    def _check_empty(self) -> None:
        """What a killed writer has left does not count."""
        names = self._storage.names() if self._root.is_dir() else {"a file"} if self._root.exists() else set()
        if names - BYSTANDERS and (BUILD_FOLDER not in names or self._storage.versions()):
            raise ShardkitError(f"{self._root} exists and is not an empty folder; remove it or choose another")

    def _begin_new(self) -> None:
        if self._transaction.newest:  # another writer has just finished
            self._check_empty()
        self._transaction.claim()

    def _begin_append(self, compressor: str | None) -> None:
        self._old = old = self._transaction.old
        if old.recipe is not None:
            raise UsageError(f"a recipe built {self._root}, so add to it with `shardkit build --append`")
        if self._fields is not None and set(self._fields) != set(old.schema.declared) - {ORIGIN}:
            raise UsageError(f"{self._root} has other fields than these; leave out `fields` to use its own")
        if compressor not in (None, old.schema.compressor):
            raise UsageError(f"{self._root} has the compressor {old.schema.compressor!r}; leave out `compressor`")
        for name, digest in asset_digests(self._assets).items():
            if old.assets.get(name, digest) != digest:
                raise UsageError(f"{self._root} has another asset {name!r}, which its rows may need; rename this")
        numbers = (re.match(r"train-(\d+)", name) for name in old.shards["name"])
        self._schema = old.schema
        self._first_number = 1 + max((int(number[1]) for number in numbers if number), default=-1)

    def _first_schema(self, row: RowValues, views: Sequence[RowValues], has_origin: bool) -> Schema:
        fields = list(self._fields or ())
        if not fields:
            fields += _inferred(row, "row")
            fields += _inferred(views[0] if views else {}, "view")
        schema = Schema([*fields, ORIGIN] if has_origin else fields, len(views) or 1, self._compressor)
        if any(field.via for field in schema.fields.values()):
            raise UsageError("a field with `via` needs a recipe, which sees the rows of a shard")
        return schema

    def _flush(self, schema: Schema) -> None:
        rows, views = zip(*self._pending, strict=True)
        columns, order = sort_rows(schema, len(rows), {name: [row[name] for row in rows] for name in rows[0]})
        view_fields = [name for name, field in schema.fields.items() if field.per == "view"]
        by_field = {name: [[view[name] for view in views[place]] for place in order] for name in view_fields}
        values = {**columns, **flatten_views(schema, by_field, len(rows))}
        name = f"train-{self._first_number + len(self._shards):06d}"
        with self._writing():
            info = write_shard(self._storage, name, "train", schema, len(rows), values)
            if ORIGIN.name in schema.fields and find_spec("pyarrow"):  # otherwise a query makes it from the shard
                info = replace(info, table=self._storage.write_table(table_of_rows(schema, columns)))
            self._shards.append(info)
        self._pending, self._bytes = [], 0

    def _discard(self) -> None:
        self._closed = True
        with suppress(OSError, ShardkitError), self._lock:  # the next writer removes what is left
            self._transaction.discard()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ShardkitError(f"{self._root} cannot be written: {error.strerror or error}") from None


def _checked_assets(assets: Mapping[str, bytes]) -> dict[str, bytes]:
    if not isinstance(assets, Mapping) or not all(
        isinstance(k, str) and isinstance(v, bytes) for k, v in assets.items()
    ):
        raise UsageError("assets must be a dict of bytes by file name, such as {'tokenizer.json': path.read_bytes()}")
    asset_digests(assets)  # refuses a wrong name
    return dict(assets)


def _ragged_lengths(schema: Schema, row_and_views: Sequence[Mapping[str, Array]]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for values in row_and_views:
        for name, value in values.items():
            if schema.fields[name].ragged:
                lengths[name] = lengths.get(name, 0) + len(value)
    return lengths


def _inferred(values: RowValues, per: Per) -> Iterator[Field]:
    for name, value in values.items():
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ShardkitError(f"field {name!r} is not an array: {error}") from None
        dtype = array.dtype
        if may_be_rounded(array) and all(isinstance(number, Integral) for number in np.asarray(value, object).flat):
            dtype = np.dtype("int64" if array.min() < 0 else "uint64")
        yield Field(name, dtype, array.shape, per=per)


def _copied(schema: Schema, values: RowValues, is_view: bool) -> dict[str, Array]:
    fields = {name: field for name, field in schema.fields.items() if (field.per == "view") == is_view}
    fields.pop(ORIGIN.name, None)
    if fields.keys() != values.keys():
        raise ShardkitError(f"{'a view' if is_view else 'it'} has the fields {list(values)}, not {list(fields)}")
    return {name: conform(field, values[name]).copy() for name, field in fields.items()}
