"""The manifest: a dataset's list of contents, and its commit."""

import json
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import EndedError, ShardkitError
from shardkit._format.forms import DATA_ERRORS
from shardkit._format.manifest_checks import check_contents, check_types
from shardkit._format.schema import Schema

if TYPE_CHECKING:
    from shardkit._format.additions import Addition

FORMAT_VERSION = 3  # the highest. A dataset states the lowest whose readers read it rightly.
SHARD_COLUMNS = ("name", "split", "rows", "bytes", "digest", "salts", "lengths")
CHANGE_KEYS = {"selection", "removed", "barred", "added", "borrowed", "purged", "born", "ends", "ended_by"}


def manifest_file(version: int) -> str:
    return f"manifests/{version:06d}.json"


@dataclass(frozen=True)
class Manifest:
    """One version of a dataset. Make version 0 with no shards, and `versions.extended` gives the next.

    assets: digests of the files in assets/. summary: whatever the builder wants remembered, the same for equal builds.
    shards: a list for each of name, split, rows, bytes, digest, salts and lengths, which is quicker to parse than an
    object a shard. widths and array_bytes: the shards' own, merged. docs/format.md explains the rest.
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
    shards: dict[str, list[Any]] = field(default_factory=lambda: {column: [] for column in SHARD_COLUMNS})
    tables: dict[str, str] = field(default_factory=dict)
    selection: dict[str, Any] = field(default_factory=dict)
    removed: str = ""
    barred: str = ""
    added: list["Addition"] = field(default_factory=list)
    borrowed: dict[str, list[str]] = field(default_factory=dict)
    purged: list[str] = field(default_factory=list)
    born: dict[str, list[str]] = field(default_factory=dict)
    ends: int = 0
    ended_by: int = 0

    def rows_by_split(self) -> dict[str, int]:
        """How many rows each split serves, after removals and repeats."""
        if self.selection:
            return dict(self.selection["rows"])
        rows: Counter[str] = Counter()
        for split, count in zip(self.shards["split"], self.shards["rows"], strict=True):
            rows[split] += count
        return dict(rows)

    def homes(self) -> dict[str, str]:
        """For each borrowed shard, the dataset that holds it, as a path from this one."""
        return {name: home for home, names in self.borrowed.items() for name in names}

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
        if not data.startswith(first_line(data.partition(b"\n")[2])):
            raise ValueError("its checksum is wrong")
        if items.keys() & CHANGE_KEYS:
            from shardkit._format import change_checks

            change_checks.refuse_ended(items, where, ended_too)
        check_types(items)
        items["schema"] = Schema.from_json(items["schema"], items.get("kinds"))
        # Keys that a later release adds within this format are passed over.
        items["shards"] = {column: items["shards"][column] for column in SHARD_COLUMNS}
        check_contents(items)
        if items.keys() & CHANGE_KEYS:
            items["added"] = change_checks.check_changes(items)
        if items["settings"].get("target") == "captions" and "attention_mask" not in items["settings"]:
            from shardkit._format.older_captions import state_padding

            state_padding(items)
        return cls(**{each.name: items[each.name] for each in fields(cls) if each.name in items})


def first_line(body: bytes) -> bytes:
    return f'{{"checksum":"{xxh3_128_hexdigest(body)}",\n'.encode()
