"""The manifest: a dataset's table of contents, and its commit."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit._format.forms import DATA_ERRORS
from shardkit._format.manifest_checks import NAME, check_contents, check_types
from shardkit._format.schema import Schema
from shardkit._format.shard import ShardInfo
from shardkit._format.zarr_array import group_json

FORMAT_VERSION = 2  # the highest. A dataset states the lowest whose readers read it rightly.
GROUP_FILES = {"zarr.json": group_json(), "shards/zarr.json": group_json()}
_COLUMNS = ("name", "split", "rows", "bytes", "digest", "salts", "lengths")


def manifest_file(version: int) -> str:
    return f"manifests/{version:06d}.json"


def versions_among(names: Iterable[str]) -> list[int]:
    """The versions that the names in a `manifests` folder stand for, in order."""
    return sorted(int(name[:6]) for name in names if re.fullmatch(r"[0-9]{6}\.json", name))


def asset_digests(assets: Mapping[str, bytes]) -> dict[str, str]:
    for name in assets:
        if not NAME.fullmatch(name):
            raise ShardkitError(f"{name!r} cannot name an asset: use letters, digits, dots, dashes and underscores")
    return {name: xxh3_128_hexdigest(data) for name, data in sorted(assets.items())}


@dataclass(frozen=True)
class Manifest:
    """One version of a dataset. Make version 0 with no shards, and `extended` gives the next.

    assets: digests of the files in assets/. summary: whatever the builder wants remembered, the same for equal builds.
    shards: a list for each of name, split, rows, bytes, digest, salts and lengths, which is quicker to parse than an
    object a shard. widths and array_bytes: the shards' own, merged.
    """

    schema: Schema
    recipe: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    finish: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    libraries: dict[str, str] = field(default_factory=dict)
    assets: dict[str, str] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    id: str = ""
    version: int = 0
    widths: dict[str, dict[str, int]] = field(default_factory=dict)
    array_bytes: dict[str, int] = field(default_factory=dict)
    shards: dict[str, list[Any]] = field(default_factory=lambda: {column: [] for column in _COLUMNS})

    @property
    def built_in_recipe(self) -> str | None:
        """The recipe's name, unless it is a custom recipe, which may have any name, or a Writer made the dataset."""
        return self.recipe if self.summary.get("request", {}).get("code") is None else None

    @property
    def registered_recipe(self) -> str | None:
        """The recipe's name, if an installed package had registered it under that name when the dataset was built."""
        return self.recipe if self.summary.get("request", {}).get("registered") else None

    def extended(self, added: Iterable[ShardInfo]) -> "Manifest":
        """The next version, with these shards after the present ones. Version 1 takes its id from its content."""
        shards = {column: list(values) for column, values in self.shards.items()}
        widths = {name: dict(by_bin) for name, by_bin in self.widths.items()}
        array_bytes = dict(self.array_bytes)
        for info in added:
            for column in _COLUMNS:
                shards[column].append(getattr(info, column))
            for name, by_bin in info.widths.items():
                merged = widths.setdefault(name, {})
                merged |= {length_bin: max(width, merged.get(length_bin, 0)) for length_bin, width in by_bin.items()}
            for name, (size, _) in info.files.items():
                array = name.partition("/")[0]
                array_bytes[array] = array_bytes.get(array, 0) + size
        content = json_bytes([self.schema.to_json(), self.recipe, self.finish, self.assets, shards["digest"]])
        identity = self.id or xxh3_128_hexdigest(content)
        return replace(
            self, id=identity, version=self.version + 1, shards=shards, widths=widths, array_bytes=array_bytes
        )

    def field_bytes(self) -> dict[str, int]:
        """Bytes on disk by field. Fields that share a record divide its bytes by their sizes."""
        sizes = {}
        for table in self.schema.tables.values():
            per_byte = self.array_bytes.get(table.records.name, 0) / (table.records.item_bytes - 8)
            for name, column in table.columns.items():
                own = sum(self.array_bytes.get(spec.name, 0) for spec in (column.array, column.sums) if spec)
                sizes[name] = own + round(per_byte * column.size)
        return sizes

    def to_bytes(self) -> bytes:
        """JSON whose first line holds the checksum of all the others."""
        items = {"format": "shardkit", "format_version": 2 if self.schema.shared else 1, **vars(self)}
        items["schema"] = self.schema.to_json()
        body = b",\n".join(json_bytes({key: value})[1:-2] for key, value in items.items()) + b"}\n"
        return _first_line(body) + body

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> "Manifest":
        try:
            items = json.loads(data)
            if items.pop("format") != "shardkit":
                raise ValueError("it is not shardkit's")
            version = items.pop("format_version")
            if type(version) is not int or version < 1:
                raise ValueError("its format_version is wrong")
            if version <= FORMAT_VERSION:
                return cls._checked(items, data)
        except (*DATA_ERRORS, ShardkitError) as error:
            raise ShardkitError(f"{where} is damaged ({error!s:.200}); copy the dataset again") from None
        raise ShardkitError(f"{where} has format {version}, and this shardkit reads up to {FORMAT_VERSION}; upgrade it")

    @classmethod
    def _checked(cls, items: dict[str, Any], data: bytes) -> "Manifest":
        if not data.startswith(_first_line(data.partition(b"\n")[2])):
            raise ValueError("its checksum is wrong")
        check_types(items)
        items["schema"] = Schema.from_json(items["schema"])
        # Keys that a later release adds within this format are passed over.
        items["shards"] = {column: items["shards"][column] for column in _COLUMNS}
        check_contents(items)
        return cls(**{key: items[key] for key in cls.__dataclass_fields__})


def _first_line(body: bytes) -> bytes:
    return f'{{"checksum":"{xxh3_128_hexdigest(body)}",\n'.encode()
