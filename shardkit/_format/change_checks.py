"""Checks the part of a manifest that only a changed dataset has. See manifest_checks.py."""

from collections.abc import Mapping
from typing import Any

from shardkit._errors import EndedError
from shardkit._format.additions import Addition
from shardkit._format.forms import check_form
from shardkit._format.manifest_checks import DIGEST, NAME, check_range
from shardkit._format.schema_json import lowest_format

_CHANGES = {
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
}


def refuse_ended(items: Mapping[str, Any], where: str, ended_too: bool) -> None:
    if "overwritten" in items:
        raise EndedError(f"{where} is of a dataset that --overwrite has replaced since. Open the new one")
    if "ended_by" in items and not (ended_too and "schema" in items):
        resume = "load the loader's last state" if "schema" in items else "pass start_step to go on in a new order"
        raise EndedError(
            f"{where} held rows that version {items['ended_by']!r:.20} has purged, so it cannot be read any more. "
            f"Open the newest version. To continue a run, {resume}"
        )


def check_changes(items: Mapping[str, Any]) -> list[Addition]:
    """Returns the additions. The rest of `items` has been checked, and has a Schema."""
    check_form(items, _CHANGES, "")
    added = [Addition.from_json(addition) for addition in items.get("added", ())]
    digests = [digest for each in added for digest in each.tables.values()]
    digests += [items[key] for key in ("removed", "barred") if key in items]
    digests += [digest for _, digest in items.get("born", {}).values() if digest]
    check_range("ends", [items.get("ends", 0)], 0, max(items["version"], 1))
    if "selection" in items:
        digests.append(items["selection"]["digest"])
        check_range("a split's number of rows", list(items["selection"]["rows"].values()), 0, 2**62)
    if not all(map(DIGEST.fullmatch, digests)):
        raise ValueError("it names a file outside the dataset")
    if not all(home.startswith("../") and home.isprintable() for home in items.get("borrowed", ())):
        raise ValueError("a borrowed shard's home is not a path from the dataset")
    names = [name for addition in added for name in addition.names]
    if len(set(names)) < len(names) or not items["schema"].fields.keys().isdisjoint(names):
        raise ValueError("an added column is there twice")
    rows = dict(zip(items["shards"]["name"], items["shards"]["rows"], strict=True)) if added else {}
    for addition in added:
        _check_addition(addition, rows)
    return added


def _check_addition(addition: Addition, rows: Mapping[str, int]) -> None:
    schema = addition.schema
    if schema and (list(schema.levels) != ["row"] or schema.padded or schema.windows or lowest_format(schema) > 1):
        raise ValueError("an added array is not a fixed row field")
    for beside, (name, size, digest, salts) in addition.shards.items():
        named = NAME.fullmatch(name) and DIGEST.fullmatch(digest) and len(bytes.fromhex(salts)) * 2 == len(salts) == 48
        if not (schema and named and type(size) is int and rows[beside] * schema.fixed_bytes <= size < 2**48):
            raise ValueError(f"the added shard {name!r:.80} is listed wrongly")
