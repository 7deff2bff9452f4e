"""Shows a dataset's stored fields as batches have them, also where a shard's file has an origin's value instead."""

import json
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe
from shardkit._storage import Storage
from shardkit._table.columns import field_column, listed_fields
from shardkit._table.making import field_values
from shardkit._table.parquet import Arrow, TableFile, arrow, to_arrow
from shardkit._table.types import is_number


class Column(NamedTuple):
    """A column before it has its name in the table. is_field: it comes from a stored field, not from an origin or a
    user's cell, which may have the same name."""

    name: str
    is_field: bool = False


LABEL, LABEL_NAME = Column("label", True), Column("label_name", True)


class FieldColumns:
    """The columns of the shards' own files, with a column for each field that one of those hides."""

    def __init__(self, storage: Storage, manifest: Manifest) -> None:
        self._storage, self._manifest = storage, manifest
        self._fields = {field_column(field): field for field in listed_fields(manifest.schema)}
        self._is_clap = built_in_recipe(manifest) == "clap" and "classes.json" in manifest.assets
        if is_multi := bool(manifest.settings.get("multi_label")) and "label" in manifest.schema.fields:
            self._fields["label"] = manifest.schema.fields["label"]
        self._is_multi = is_multi or self._is_clap
        self._names = manifest.settings.get("classes") if built_in_recipe(manifest) and "label" in self._fields else ()

    @cached_property
    def classes(self) -> dict[str, int]:
        if self._is_clap:
            return dict(json.loads(self._storage.asset(self._manifest, "classes.json")))
        return {name: number for number, name in enumerate(self._names or ())}

    def types(self, file: TableFile) -> dict[Column, Arrow]:
        pa, types = arrow(), dict[Column, Arrow]()
        for name, kind in file.types.items():
            is_field = name in self._fields and self._holds_field(file, name)
            if name in self._fields and not is_field:
                types[Column(name, True)] = pa.float64() if self._fields[name].dtype.kind in "fV" else pa.int64()
            is_name = name == "label" and name in self._fields and not is_field
            types[LABEL_NAME if is_name else Column(name, is_field)] = kind
        if self._is_multi:
            types[LABEL] = pa.list_(pa.int64())
        if self._names or self._is_clap:
            types[LABEL_NAME] = pa.list_(pa.string()) if self._is_multi else pa.string()
        return types

    def _holds_field(self, file: TableFile, name: str) -> bool:
        """False if an origin has a key of the field's name, and its values cannot be the field's."""
        kind, field = file.schema.field(name).type, self._fields[name]
        if arrow().types.is_floating(kind):
            return field.dtype.kind in "fV" and not field.ragged
        return is_number(kind) or kind == arrow().bool_()

    def read(self, file: TableFile, entry: ShardEntry, column: Column) -> Arrow:
        """One of the columns that `types` gives, with a value for each stored row."""
        name = column.name
        if column == LABEL_NAME and self.classes:
            names = {number: name for name, number in self.classes.items()}
            labels = self.read(file, entry, LABEL).to_pylist()
            return to_arrow([[*map(names.get, own)] if self._is_multi else names.get(own) for own in labels])
        if column == LABEL_NAME and name not in self._fields:
            return file.column("label")
        if not column.is_field or (name in file.types and name in self._fields and self._holds_field(file, name)):
            return file.column(name)
        if self._is_clap and column == LABEL:
            return to_arrow([self._numbered(own) for own in file.column("labels").to_pylist()])
        if column == LABEL and built_in_recipe(self._manifest) and name in file.types:  # spares reading the shard
            texts = file.column(name).to_pylist()
            if self._is_multi and all(text in self.classes for own in texts for text in own):
                return to_arrow([self._numbered(own) for own in texts])
            numbers = self.classes or {text: int(text) for text in set(texts) if text.isdecimal()}
            if not self._is_multi and set(texts) <= numbers.keys():
                return to_arrow([numbers[text] for text in texts])
        values = field_values(self._storage, self._manifest, entry, [self._fields[name]])[name]
        return to_arrow([np.flatnonzero(own).tolist() for own in values] if values.ndim > 1 else values)

    def _numbered(self, names: list[str]) -> list[int]:
        return sorted({self.classes[name] for name in names if name in self.classes})
