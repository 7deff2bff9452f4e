"""Checks what reading needs of a manifest, so that no later step meets a wrong type or an impossible size.

Each check raises a ValueError that says what is wrong. Few loop over the shards in Python, as there may be 100,000.
"""

import re
from collections.abc import Mapping
from typing import Any

from shardkit._format import length_bins
from shardkit._format.forms import check_depth, check_form
from shardkit._format.schema import ArraySpec, Schema

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
DIGEST = re.compile(r"[0-9a-f]{32}")
_SHARDS_AT_ONCE = 4096
_BINS = {str(length_bin) for length_bin in range(len(length_bins.MAX_LENGTHS))}
_MANIFEST = {
    "schema": dict,
    "recipe": str | None,
    "settings": dict,
    "finish": dict,
    "seed": int,
    "libraries": {str: str},
    "assets": {str: str},
    "summary": {"request?": dict},  # summary_checks.py has the rest
    "id": str,
    "version": int,
    "widths": {str: {str: int}},
    "array_bytes": {str: int},
    "shards": {
        **{column: [str] for column in ("name", "split", "digest", "salts", "lengths")},
        **{column: [int] for column in ("rows", "bytes")},
    },
    "tables?": {str: str},
    "kinds?": {str: dict},
}


def check_types(items: Mapping[str, Any]) -> None:
    check_form(items, _MANIFEST, "")
    for key in ("schema", "settings", "finish", "summary"):
        check_depth(items[key], key)


def check_contents(items: Mapping[str, Any]) -> None:
    """`items` have the right types, and a Schema."""
    shards = items["shards"]
    names, digests = [*shards["name"], *items["assets"]], items.get("tables", {}).values()
    if not (all(map(NAME.fullmatch, names)) and all(map(DIGEST.fullmatch, digests))):
        raise ValueError("it names a file outside the dataset")
    check_range("seed", [items["seed"]], 0, 2**63)
    if len(set(map(len, shards.values()))) > 1 or len(set(shards["name"])) < len(shards["name"]):
        raise ValueError("its list of shards is wrong")
    if shards["name"]:
        _check_shards(shards)
        check_widths(items["widths"])
        _check_sizes(items["schema"], shards, items["widths"], items["array_bytes"])
    elif items["version"]:  # version 0 belongs to an unfinished build
        raise ValueError("it lists no shard")


def check_widths(widths: Mapping[str, Mapping[str, int]]) -> None:
    for name, by_bin in widths.items():
        if not by_bin or not by_bin.keys() <= _BINS:
            raise ValueError(f"the widths of {name!r} do not fit the length bins")
        check_range(f"a width of {name!r}", list(by_bin.values()), 0, 2**31)


def check_range(name: str, values: list[Any], low: int, stop: int) -> None:
    for value in (min(values, default=low), max(values, default=low)):
        if not low <= value < stop:
            raise ValueError(f"{name} is {value}, which is out of range")


def _check_shards(shards: Mapping[str, list[Any]]) -> None:
    check_range("a shard's number of rows", shards["rows"], 1, 2**31)
    check_range("a shard's size", shards["bytes"], 1, 2**48)
    salts = shards["salts"]
    if set(map(len, salts)) != {48} or len(bytes.fromhex("".join(salts))) != 24 * len(salts):
        raise ValueError("its salts are wrong")
    for start in range(0, len(salts), _SHARDS_AT_ONCE):
        some = slice(start, start + _SHARDS_AT_ONCE)
        if length_bins.counted_rows(shards["lengths"][some]).tolist() != shards["rows"][some]:
            raise ValueError("shards.lengths and shards.rows count different rows")


def _check_sizes(
    schema: Schema,
    shards: Mapping[str, list[Any]],
    widths: Mapping[str, Mapping[str, int]],
    array_bytes: Mapping[str, int],
) -> None:
    """Memory is allocated by shapes and widths, so each must fit the files that the manifest lists."""
    check_range("an array's size", list(array_bytes.values()), 1, 2**63)
    most_rows, largest_shard = max(shards["rows"]), max(shards["bytes"])

    def check_holds(spec: ArraySpec, items: int) -> None:
        if items * spec.item_bytes > spec.capacity(min(array_bytes.get(spec.name, 0), largest_shard)):
            raise ValueError(f"the array {spec.name} is too small for the rows, shapes and widths that it lists")

    if widths.keys() != {field.name for field in schema.padded}:
        raise ValueError("widths does not list the padded fields")
    for per, level in schema.levels.items():
        records = most_rows * (schema.views if per == "view" else 1)
        check_holds(level.records, records)
        for name, column in level.columns.items():
            longest = max(widths[name].values()) if name in widths else 0
            if longest > (column.field.max_length or longest):
                raise ValueError(f"a width of {name!r} is over its max_length")
            if column.array:
                check_holds(column.array, max(longest, 1) if column.field.ragged or column.field.shared else records)
