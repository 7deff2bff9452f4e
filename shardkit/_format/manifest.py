"""The manifest: a dataset's table of contents, and its commit."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar

from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.additions import Addition
from shardkit._format.disk import json_bytes
from shardkit._format.forms import DATA_ERRORS
from shardkit._format.manifest_checks import NAME, check_contents, check_types
from shardkit._format.schema import Schema
from shardkit._format.shard import ShardInfo
from shardkit._format.zarr_array import group_json

FORMAT_VERSION = 3  # the highest. A dataset states the lowest whose readers read it rightly.
GROUP_FILES = {"zarr.json": group_json(), "shards/zarr.json": group_json()}
_COLUMNS = ("name", "split", "rows", "bytes", "digest", "salts", "lengths")
# These are written only when they hold something.
_OPTIONAL = ("tables", "selection", "removed", "barred", "added", "borrowed", "purged", "born", "ends", "ended_by")


class EndedError(ShardkitError):
    """A purge or an overwrite ended this version."""


def manifest_file(version: int) -> str:
    return f"manifests/{version:06d}.json"


def table_file(digest: str) -> str:
    return f"tables/{digest}.parquet"


def compressed_file(digest: str) -> str:
    return f"tables/{digest}.zst"


def spare_asset_file(name: str, digest: str) -> str:
    """Where an asset lies while another version's has its plain name."""
    return f"assets/{name}.{digest}"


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
    object a shard. widths and array_bytes: the shards' own, merged. docs/format.md explains the rest.
    """

    SHARD_COLUMNS: ClassVar[tuple[str, ...]] = _COLUMNS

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
    tables: dict[str, str] = field(default_factory=dict)
    selection: dict[str, Any] = field(default_factory=dict)
    removed: str = ""
    barred: str = ""
    added: list[Addition] = field(default_factory=list)
    borrowed: dict[str, list[str]] = field(default_factory=dict)
    purged: list[str] = field(default_factory=list)
    born: dict[str, list[str]] = field(default_factory=dict)
    ends: int = 0
    ended_by: int = 0

    @property
    def format_version(self) -> int:
        is_changed = self.selection or self.added or self.borrowed or self.purged or self.ends or self.ended_by
        return max(self.schema.format_version, 2 if is_changed else 1)

    @property
    def built_in_recipe(self) -> str | None:
        """The recipe's name, unless it is a custom recipe, which may have any name, or a Writer made the dataset."""
        return self.recipe if self.summary.get("request", {}).get("code") is None else None

    @property
    def registered_recipe(self) -> str | None:
        """The recipe's name, if an installed package had registered it under that name when the dataset was built."""
        return self.recipe if self.summary.get("request", {}).get("registered") else None

    @property
    def shows_other_rows(self) -> bool:
        """Whether a row's views may hold data of its shard's other rows, such as a negative or `random_text`."""
        is_pooled = self.recipe == "reserve" and not (
            self.settings.get("text") and {*self.shards["split"]} == {"train"}
        )
        return bool(self.schema.vias or is_pooled or self.summary.get("draws_by_shard"))

    def extended(self, added: Iterable[ShardInfo]) -> "Manifest":
        """The next version, with these shards after the present ones. Version 1 takes its id from its content."""
        shards = {column: list(values) for column, values in self.shards.items()}
        widths = {name: dict(by_bin) for name, by_bin in self.widths.items()}
        array_bytes, tables, served = dict(self.array_bytes), dict(self.tables), self.rows_by_split()
        for info in added:
            served[info.split] = served.get(info.split, 0) + info.rows
            if info.table:
                tables[info.name] = info.table
            for column in _COLUMNS:
                shards[column].append(getattr(info, column))
            for name, by_bin in info.widths.items():
                merged = widths.setdefault(name, {})
                merged |= {length_bin: max(width, merged.get(length_bin, 0)) for length_bin, width in by_bin.items()}
            for name, (size, _) in info.files.items():
                array = name.partition("/")[0]
                array_bytes[array] = array_bytes.get(array, 0) + size
        selection = self.selection and self.selection | {"rows": served}
        grown = replace(self, shards=shards, widths=widths, array_bytes=array_bytes, tables=tables, selection=selection)
        return replace(grown, id=self.id or grown.content_id(), version=self.version + 1)

    def content_id(self) -> str:
        content = [self.schema.to_json(), self.recipe, self.finish, self.assets, self.shards["digest"]]
        return xxh3_128_hexdigest(json_bytes(content + ([self.selection["digest"]] if self.selection else [])))

    def rows_by_split(self) -> dict[str, int]:
        """How many rows each split serves, after removals and repeats."""
        if self.selection:
            return dict(self.selection["rows"])
        rows: Counter[str] = Counter()
        for split, count in zip(self.shards["split"], self.shards["rows"], strict=True):
            rows[split] += count
        return dict(rows)

    def traits(self) -> dict[str, Any]:
        """What two datasets must share if their rows are to stand in one batch."""
        schema = self.schema
        return {
            "recipe": self.recipe,
            **{f"field {name}": field for name, field in schema.fields.items() if field.per != "basis"},
            "list of windows": schema.windows,
            "key for fresh draws": schema.seed,
            "field to sort by": schema.sort_field,
            **{f"digest of {name}": digest for name, digest in self.assets.items() if "tokenizer" in name},
            **{f"finish setting {name}": value for name, value in self.finish.items()},
        }

    def homes(self) -> dict[str, str]:
        """For each borrowed shard, the dataset that holds it, as a path from this one."""
        return {name: home for home, names in self.borrowed.items() for name in names}

    def of_addition(self, addition: Addition) -> "Manifest":
        """A manifest for reading an addition's arrays. Its shards are in the same order as this one's."""
        assert addition.schema
        beside = (dict(zip(self.shards, values, strict=True)) for values in zip(*self.shards.values(), strict=True))
        own = [addition.listing(listing) for listing in beside]
        shards = {column: [listing[column] for listing in own] for column in _COLUMNS}
        return Manifest(addition.schema, shards=shards, borrowed=self.borrowed)

    def shard_names(self) -> set[str]:
        """The names of all its shards, with those of its additions."""
        return {*self.shards["name"], *(own[0] for addition in self.added for own in addition.shards.values())}

    def table_files(self) -> set[str]:
        """The paths of all its files in the folder `tables`."""
        digests = {self.removed, *self.tables.values(), *(d for each in self.added for d in each.tables.values())}
        compressed = {self.barred, self.selection.get("digest"), *(digest for _, digest in self.born.values())}
        return {*map(table_file, filter(None, digests)), *map(compressed_file, filter(None, compressed))}

    def ended(self, by: "Manifest") -> bytes:
        """What takes this manifest's place when a later version ends it. A gap would hide later ones on a web server.

        After a purge it keeps the numbers that decide a loader's order, so that saved states can go on.
        """
        if by.id != self.id:
            return _checksummed({"format": "shardkit", "format_version": 2, "ended_by": by.version, "overwritten": 1})
        kept = ("assets", "id", "version", "widths", "array_bytes", "shards", "selection", "born")
        schema = Schema.from_json(self.schema.to_json())
        added = [replace(addition, shards={}, tables={}) for addition in self.added]
        return Manifest(
            schema, added=added, ended_by=by.version, **{key: getattr(self, key) for key in kept}
        ).to_bytes()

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
        items = {key: value for key, value in vars(self).items() if value or key not in _OPTIONAL}
        items["schema"] = self.schema.to_json()
        if kinds := self.schema.kinds_json():
            items["kinds"] = kinds
        if self.added:
            items["added"] = [addition.to_json() for addition in self.added]
        return _checksummed({"format": "shardkit", "format_version": self.format_version, **items})

    @classmethod
    def from_bytes(cls, data: bytes, where: str, ended_too: bool = False) -> "Manifest":
        try:
            items = json.loads(data)
            if items.pop("format") != "shardkit":
                raise ValueError("it is not shardkit's")
            version = items.pop("format_version")
            if type(version) is not int or version < 1:
                raise ValueError("its format_version is wrong")
            if version <= FORMAT_VERSION:
                return cls._checked(items, data, where, ended_too)
        except EndedError:
            raise
        except (*DATA_ERRORS, ShardkitError) as error:
            raise ShardkitError(f"{where} is damaged ({error!s:.200}); copy the dataset again") from None
        raise ShardkitError(f"{where} has format {version}, and this shardkit reads up to {FORMAT_VERSION}; upgrade it")

    @classmethod
    def _checked(cls, items: dict[str, Any], data: bytes, where: str, ended_too: bool) -> "Manifest":
        if not data.startswith(_first_line(data.partition(b"\n")[2])):
            raise ValueError("its checksum is wrong")
        if "overwritten" in items:
            raise EndedError(f"{where} is of a dataset that --overwrite has replaced since. Open the new one")
        if "ended_by" in items and not (ended_too and "schema" in items):
            resume = "load the loader's last state" if "schema" in items else "pass start_step to go on in a new order"
            raise EndedError(
                f"{where} held rows that version {items['ended_by']!r:.20} has purged, so it cannot be read any more. "
                f"Open the newest version. To continue a run, {resume}"
            )
        check_types(items)
        items["schema"] = Schema.from_json(items["schema"], items.get("kinds"))
        # Keys that a later release adds within this format are passed over.
        items["shards"] = {column: items["shards"][column] for column in _COLUMNS}
        items["added"] = [Addition.from_json(addition) for addition in items.get("added", ())]
        check_contents(items)
        return cls(**{each.name: items[each.name] for each in fields(cls) if each.name in items})


def _checksummed(items: Mapping[str, Any]) -> bytes:
    body = b",\n".join(json_bytes({key: value})[1:-2] for key, value in items.items()) + b"}\n"
    return _first_line(body) + body


def _first_line(body: bytes) -> bytes:
    return f'{{"checksum":"{xxh3_128_hexdigest(body)}",\n'.encode()
