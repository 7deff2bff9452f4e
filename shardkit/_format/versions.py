"""Makes a dataset's next manifest, and the bytes that are stored of one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit._format.manifest import CHANGE_KEYS, SHARD_COLUMNS, Manifest, first_line
from shardkit._format.manifest_checks import NAME
from shardkit._format.schema import Schema
from shardkit._format.schema_json import kinds_json, lowest_format, schema_json
from shardkit._format.shard import ShardInfo
from shardkit._format.zarr_array import group_json

GROUP_FILES = {"zarr.json": group_json(), "shards/zarr.json": group_json()}
# These are written only when they hold something.
_OPTIONAL = {"tables", *CHANGE_KEYS}


def asset_digests(assets: Mapping[str, bytes]) -> dict[str, str]:
    for name in assets:
        if not NAME.fullmatch(name):
            raise ShardkitError(f"{name!r} cannot name an asset: use letters, digits, dots, dashes and underscores")
    return {name: xxh3_128_hexdigest(data) for name, data in sorted(assets.items())}


def extended(manifest: Manifest, added: Iterable[ShardInfo]) -> Manifest:
    """The next version, with these shards after the present ones. Version 1 takes its id from its content."""
    shards = {column: list(values) for column, values in manifest.shards.items()}
    widths = {name: dict(by_bin) for name, by_bin in manifest.widths.items()}
    array_bytes, tables, served = dict(manifest.array_bytes), dict(manifest.tables), manifest.rows_by_split()
    for info in added:
        served[info.split] = served.get(info.split, 0) + info.rows
        if info.table:
            tables[info.name] = info.table
        for column in SHARD_COLUMNS:
            shards[column].append(getattr(info, column))
        for name, by_bin in info.widths.items():
            merged = widths.setdefault(name, {})
            merged |= {length_bin: max(width, merged.get(length_bin, 0)) for length_bin, width in by_bin.items()}
        for name, (size, _) in info.files.items():
            array = name.partition("/")[0]
            array_bytes[array] = array_bytes.get(array, 0) + size
    selection = manifest.selection and manifest.selection | {"rows": served}
    grown = replace(manifest, shards=shards, widths=widths, array_bytes=array_bytes, tables=tables, selection=selection)
    return replace(grown, id=manifest.id or content_id(grown), version=manifest.version + 1)


def content_id(manifest: Manifest) -> str:
    content = [
        schema_json(manifest.schema),
        manifest.recipe,
        manifest.finish,
        manifest.assets,
        manifest.shards["digest"],
    ]
    return xxh3_128_hexdigest(json_bytes(content + ([manifest.selection["digest"]] if manifest.selection else [])))


def format_version(manifest: Manifest) -> int:
    """Code for format 2 would drop `born` and `barred` in its next change, and would finish such videos wrongly."""
    is_later_video = manifest.recipe == "video" and (
        manifest.finish.get("loop") or manifest.finish.get("turn_frames") or "delays" in manifest.schema.fields
    )
    if manifest.born or manifest.barred or is_later_video:
        return 3
    is_changed = (
        manifest.selection
        or manifest.added
        or manifest.borrowed
        or manifest.purged
        or manifest.ends
        or manifest.ended_by
    )
    return max(lowest_format(manifest.schema), 2 if is_changed else 1)


def manifest_bytes(manifest: Manifest) -> bytes:
    """JSON whose first line holds the checksum of all the others."""
    items = {key: value for key, value in vars(manifest).items() if value or key not in _OPTIONAL}
    items["schema"] = schema_json(manifest.schema)
    if kinds := kinds_json(manifest.schema):
        items["kinds"] = kinds
    if manifest.added:
        items["added"] = [addition.to_json() for addition in manifest.added]
    return _checksummed({"format": "shardkit", "format_version": format_version(manifest), **items})


def ended_bytes(manifest: Manifest, by: Manifest) -> bytes:
    """What takes this manifest's place when a later version ends it. A gap would hide later ones on a web server.

    After a purge it keeps the numbers that decide a loader's order, so that saved states can go on.
    """
    if by.id != manifest.id:
        return _checksummed({"format": "shardkit", "format_version": 2, "ended_by": by.version, "overwritten": 1})
    kept = ("assets", "id", "version", "widths", "array_bytes", "shards", "selection", "born")
    schema = Schema.from_json(schema_json(manifest.schema))
    added = [replace(addition, shards={}, tables={}) for addition in manifest.added]
    rest = {key: getattr(manifest, key) for key in kept}
    return manifest_bytes(Manifest(schema, added=added, ended_by=by.version, **rest))


def _checksummed(items: Mapping[str, Any]) -> bytes:
    body = b",\n".join(json_bytes({key: value})[1:-2] for key, value in items.items()) + b"}\n"
    return first_line(body) + body
