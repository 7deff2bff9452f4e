"""Writes a user's own arrays as a dataset."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.disk import check_file_system
from shardkit._format.fields import Array, Field, Per, Window, conform, may_be_rounded
from shardkit._format.manifest import Manifest
from shardkit._format.schema import Schema
from shardkit._format.shard import ShardInfo, row_bytes, sorted_order, write_shard
from shardkit._units import parse_size
from shardkit._version import __version__

Values = Mapping[str, Any]


class Writer:
    """Collects rows into shards. The dataset exists once the writer closes; after an error inside `with`, what it
    wrote is removed.

    fields: by default, those of the first row and its views, each of a fixed shape. Declare them for ragged fields,
        by whose length each shard then sorts its rows, and for windows.
    compressor: "none", "lz4" or "zstd".
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        shard_size: int | str = "256MB",
        *,
        fields: Sequence[Field | Window] | None = None,
        compressor: str = "none",
    ) -> None:
        if "://" in os.fspath(path):
            raise UsageError(f"{path}: a Writer writes to a local folder; upload that afterwards")
        self._root, self._shard_bytes = Path(path).absolute(), parse_size(shard_size, "shard_size")
        Schema([Field("x", "uint8")] if fields is None else fields, 1, compressor)  # refuse wrong ones now
        self._fields, self._compressor = fields, compressor
        self._schema: Schema | None = None
        self._pending: list[tuple[dict[str, Array], list[dict[str, Array]]]] = []
        self._shards: list[ShardInfo] = []
        self._bytes, self._count, self._closed = 0, 0, False
        with self._writing():
            self._made_root = not self._root.exists()
            if not self._made_root and (not self._root.is_dir() or any(self._root.iterdir())):
                raise ShardkitError(f"{self._root} exists and is not an empty folder; remove it or choose another")
            check_file_system(self._root, str(self._root))
            (self._root / "shards").mkdir(parents=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        elif not self._closed:
            self._discard()

    def add(self, row: Values, views: Sequence[Values] = ()) -> None:
        """Add a copy of a row. Every row needs the same number of `views`. A refused row leaves the writer usable."""
        if self._closed:
            raise UsageError(f"the writer of {self._root} is closed")
        try:
            if not isinstance(row, Mapping) or not all(isinstance(view, Mapping) for view in views):
                raise ShardkitError("a row, and each of its views, must be a dict of arrays")
            schema = self._schema or self._first_schema(row, views)
            if len(views) != (schema.views if "view" in schema.tables else 0):
                raise ShardkitError(f"it has {len(views)} views, which the first row or the fields do not allow")
            values, drawn = _copied(schema, row, False), [_copied(schema, view, True) for view in views]
        except ShardkitError as error:
            raise ShardkitError(f"{self._root}, row {self._count}: {error}") from None
        self._schema = schema
        size = row_bytes(schema, values) + sum(
            view[field.name].nbytes for field in schema.padded if field.per == "view" for view in drawn
        )
        if self._pending and self._bytes + size > self._shard_bytes:
            self._flush(schema)
        self._pending.append((values, drawn))
        self._bytes += size
        self._count += 1

    def close(self) -> None:
        """Write the last shard and the manifest."""
        if self._closed:
            return
        if self._schema is None:
            self._discard()
            raise ShardkitError(f"{self._root}: no row was added, so there is no dataset")
        self._flush(self._schema)
        with self._writing():
            Manifest(self._schema, libraries={"shardkit": __version__}).extended(self._shards).commit(self._root)
        self._closed = True

    def _first_schema(self, row: Values, views: Sequence[Values]) -> Schema:
        fields = self._fields or [*_inferred(row, "row"), *(_inferred(views[0], "view") if views else ())]
        schema = Schema(fields, len(views) or 1, self._compressor)
        if any(field.via for field in schema.fields.values()):
            raise UsageError("a field with `via` needs a recipe, which sees the rows of a shard")
        return schema

    def _flush(self, schema: Schema) -> None:
        rows, views = zip(*self._pending, strict=True)
        order = sorted_order(schema, rows)
        by_field = {name: [[view[name] for view in views[i]] for i in order] for name in (views[0] or [{}])[0]}
        folder = self._root / "shards" / f"train-{len(self._shards):06d}"
        with self._writing():
            self._shards.append(write_shard(folder, "train", schema, [rows[i] for i in order], by_field))
        self._pending, self._bytes = [], 0

    def _discard(self) -> None:
        self._closed = True
        shutil.rmtree(self._root if self._made_root else self._root / "shards", ignore_errors=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ShardkitError(f"{self._root} cannot be written: {error.strerror or error}") from None


def _inferred(values: Values, per: Per) -> Iterator[Field]:
    for name, value in values.items():
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ShardkitError(f"field {name!r} is not an array: {error}") from None
        dtype = array.dtype
        if may_be_rounded(array) and all(isinstance(number, Integral) for number in np.asarray(value, object).flat):
            dtype = np.dtype("int64" if array.min() < 0 else "uint64")
        yield Field(name, dtype, array.shape, per=per)


def _copied(schema: Schema, values: Values, is_view: bool) -> dict[str, Array]:
    fields = {name: field for name, field in schema.fields.items() if (field.per == "view") == is_view}
    if fields.keys() != values.keys():
        raise ShardkitError(f"{'a view' if is_view else 'it'} has the fields {list(values)}, not {list(fields)}")
    return {name: conform(field, values[name]).copy() for name, field in fields.items()}
