"""Checks a whole manifest when it is read, so that no later step meets a wrong type or an impossible size.

Each check raises a ValueError that says what is wrong. Few loop over the shards in Python, as there may be 100,000.
"""

import re
from collections.abc import Mapping
from typing import Any

from shardkit._format import length_bins
from shardkit._format.additions import Addition
from shardkit._format.forms import check_depth, check_form
from shardkit._format.schema import COMPRESSORS, MAX_VIEWS, ArraySpec, Schema

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_DIGEST = re.compile(r"[0-9a-f]{32}")
_SHARDS_AT_ONCE = 4096
_BINS = {str(length_bin) for length_bin in range(len(length_bins.MAX_LENGTHS))}
_REQUEST = {
    "recipe": str,
    "code": str | None,
    "settings": dict,
    "files": {str: str},
    "views": int,
    "seed": int,
    "holdout": int | float,
    "compressor": str,
    "shard_size": int,
    "unit_size": int,
    "contents?": {str: str},
    "limit?": int,
    "registered?": bool,
    "holdout_by?": str,
    "layout?": str,
    "columns?": {str: str},
}
_TALLY = {"dropped": {str: int}, "counts": {str: int}, "notes": [str]}
_MANIFEST = {
    "schema": dict,
    "recipe": str | None,
    "settings": dict,
    "finish": dict,
    "seed": int,
    "libraries": {str: str},
    "assets": {str: str},
    "summary": {
        **{f"{key}?": form for key, form in _TALLY.items()},
        "files?": {str: str},
        "request?": _REQUEST,
        "splitting?": {"as_train": str, "by_speaker": bool, "moved": {str: str}},
        "changes?": {str: str},
    },
    "id": str,
    "version": int,
    "widths": {str: {str: int}},
    "array_bytes": {str: int},
    "shards": {
        **{column: [str] for column in ("name", "split", "digest", "salts", "lengths")},
        **{column: [int] for column in ("rows", "bytes")},
    },
    "tables?": {str: str},
    "selection?": {"digest": str, "rows": {str: int}},
    "removed?": str,
    "added?": [
        {"key": str, "source": str, "names": [str], "schema": dict | None, "shards": {str: list}, "tables": {str: str}}
        | {"weights?": str}
    ],
    "borrowed?": {str: [str]},
    "purged?": [str],
    "barred?": str,
    "born?": {str: [str]},
    "ends?": int,
    "ended_by?": int,
    "kinds?": {str: dict},
}


def check_types(items: Mapping[str, Any]) -> None:
    check_form(items, _MANIFEST, "")
    for key in ("schema", "settings", "finish", "summary"):
        check_depth(items[key], key)


def check_contents(items: Mapping[str, Any]) -> None:
    """`items` have the right types, and a Schema."""
    shards = items["shards"]
    if not all(map(NAME.fullmatch, [*shards["name"], *items["assets"]])):
        raise ValueError("it names a file outside the dataset")
    _check_range("seed", [items["seed"]], 0, 2**63)
    _check_summary(items["summary"])
    if len(set(map(len, shards.values()))) > 1 or len(set(shards["name"])) < len(shards["name"]):
        raise ValueError("its list of shards is wrong")
    if shards["name"]:
        _check_shards(shards)
        check_widths(items["widths"])
        _check_sizes(items["schema"], shards, items["widths"], items["array_bytes"])
    elif items["version"]:  # version 0 belongs to an unfinished build
        raise ValueError("it lists no shard")
    _check_changes(items)


def _check_changes(items: Mapping[str, Any]) -> None:
    digests = [*items.get("tables", {}).values(), *(d for each in items["added"] for d in each.tables.values())]
    digests += [items[key] for key in ("removed", "barred") if key in items]
    digests += [digest for _, digest in items.get("born", {}).values() if digest]
    _check_range("ends", [items.get("ends", 0)], 0, max(items["version"], 1))
    if "selection" in items:
        digests.append(items["selection"]["digest"])
        _check_range("a split's number of rows", list(items["selection"]["rows"].values()), 0, 2**62)
    if not all(map(_DIGEST.fullmatch, digests)):
        raise ValueError("it names a file outside the dataset")
    if not all(home.startswith("../") and home.isprintable() for home in items.get("borrowed", ())):
        raise ValueError("a borrowed shard's home is not a path from the dataset")
    names = [name for addition in items["added"] for name in addition.names]
    if len(set(names)) < len(names) or not items["schema"].fields.keys().isdisjoint(names):
        raise ValueError("an added column is there twice")
    rows = dict(zip(items["shards"]["name"], items["shards"]["rows"], strict=True)) if items["added"] else {}
    for addition in items["added"]:
        _check_addition(addition, rows)


def _check_addition(addition: Addition, rows: Mapping[str, int]) -> None:
    schema = addition.schema
    if schema and (list(schema.tables) != ["row"] or schema.padded or schema.windows or schema.format_version > 1):
        raise ValueError("an added array is not a fixed row field")
    for beside, (name, size, digest, salts) in addition.shards.items():
        named = NAME.fullmatch(name) and _DIGEST.fullmatch(digest) and len(bytes.fromhex(salts)) * 2 == len(salts) == 48
        if not (schema and named and type(size) is int and rows[beside] * schema.fixed_bytes <= size < 2**48):
            raise ValueError(f"the added shard {name!r:.80} is listed wrongly")


def check_widths(widths: Mapping[str, Mapping[str, int]]) -> None:
    for name, by_bin in widths.items():
        if not by_bin or not by_bin.keys() <= _BINS:
            raise ValueError(f"the widths of {name!r} do not fit the length bins")
        _check_range(f"a width of {name!r}", list(by_bin.values()), 0, 2**31)


def _check_range(name: str, values: list[Any], low: int, stop: int) -> None:
    for value in (min(values, default=low), max(values, default=low)):
        if not low <= value < stop:
            raise ValueError(f"{name} is {value}, which is out of range")


def _check_summary(summary: Mapping[str, Any]) -> None:
    if "request" in summary:
        check_form(summary, _TALLY, "summary")
        request = summary["request"]
        ranges = {"views": (1, MAX_VIEWS + 1), "seed": (0, 2**63), "holdout": (0, 1)}
        for key, (low, stop) in ranges.items():
            _check_range(f"summary.request.{key}", [request[key]], low, stop)
        if request["compressor"] not in COMPRESSORS or min(request["shard_size"], request["unit_size"]) < 1:
            raise ValueError("summary.request has a wrong compressor or size")


def _check_shards(shards: Mapping[str, list[Any]]) -> None:
    _check_range("a shard's number of rows", shards["rows"], 1, 2**31)
    _check_range("a shard's size", shards["bytes"], 1, 2**48)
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
    _check_range("an array's size", list(array_bytes.values()), 1, 2**63)
    most_rows, largest_shard = max(shards["rows"]), max(shards["bytes"])

    def check_holds(spec: ArraySpec, items: int) -> None:
        if items * spec.item_bytes > spec.capacity(min(array_bytes.get(spec.name, 0), largest_shard)):
            raise ValueError(f"the array {spec.name} is too small for the rows, shapes and widths that it lists")

    if widths.keys() != {field.name for field in schema.padded}:
        raise ValueError("widths does not list the padded fields")
    for per, table in schema.tables.items():
        records = most_rows * (schema.views if per == "view" else 1)
        check_holds(table.records, records)
        for name, column in table.columns.items():
            longest = max(widths[name].values()) if name in widths else 0
            if longest > (column.field.max_length or longest):
                raise ValueError(f"a width of {name!r} is over its max_length")
            if column.array:
                check_holds(column.array, max(longest, 1) if column.field.ragged or column.field.shared else records)
