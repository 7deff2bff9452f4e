"""shardkit info."""

import json
from collections.abc import Iterator
from typing import Any

import click

from shardkit._cli.shared import PLACE, examples, show, tally_lines
from shardkit._terminal import columns, counted
from shardkit._units import format_size


@click.command(epilog=examples("shardkit info dataset", "shardkit info dataset --json | jq .settings"))
@click.argument("dataset", type=PLACE)
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--version", type=int, metavar="N", help="An earlier version. [default: the newest]")
def info(dataset: str, as_json: bool, version: int | None) -> None:
    """Show a dataset's size, fields and settings, and what was dropped."""
    facts = _facts(dataset, version)
    if as_json:
        click.echo(json.dumps(facts))
    else:
        show(_lines(facts))


def _facts(dataset: str, version: int | None) -> dict[str, Any]:
    from shardkit._storage import open_storage

    storage = open_storage(dataset)
    versions = storage.versions()
    manifest = storage.manifest(version, versions)
    shards, schema, sizes = manifest.shards, manifest.schema.to_json(), manifest.field_bytes()
    splits = {split: {"rows": 0, "bytes": 0, "shards": 0} for split in sorted(set(shards["split"]))}
    for split, rows, size in zip(shards["split"], shards["rows"], shards["bytes"], strict=True):
        for key, amount in (("rows", rows), ("bytes", size), ("shards", 1)):
            splits[split][key] += amount
    return {
        "path": storage.where,
        "id": manifest.id,
        "version": manifest.version,
        "versions": versions,
        "recipe": manifest.recipe,
        "rows": sum(shards["rows"]),
        "bytes": sum(shards["bytes"]),
        "shards": len(shards["name"]),
        "splits": splits,
        **schema,
        "fields": [field | {"bytes": sizes[field["name"]]} for field in schema["fields"]],
        "seed": manifest.seed,
        "settings": manifest.settings,
        "assets": list(manifest.assets),
        "libraries": manifest.libraries,
        "dropped": manifest.summary.get("dropped", {}),
        "counts": manifest.summary.get("counts", {}),
        "notes": manifest.summary.get("notes", []),
    }


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    def size(part: dict[str, Any]) -> str:
        return f"{counted(part['rows'], 'row')}, {format_size(part['bytes'])} in {counted(part['shards'], 'shard')}"

    yield from columns(
        [
            ("Dataset", facts["path"]),
            ("Id", facts["id"]),
            ("Version", f"{facts['version']} of {len(facts['versions'])}"),
            ("Recipe", f"{facts['recipe']}, seed {facts['seed']}" if facts["recipe"] else "none"),
            ("Size", f"{size(facts)}; {format_size(facts['bytes'] / max(facts['rows'], 1))} a row"),
            *((f"  {split}", size(part)) for split, part in facts["splits"].items()),
            ("Views", facts["views"]),
            ("Compressor", facts["compressor"]),
            ("Assets", ", ".join(facts["assets"]) or "none"),
            ("Built with", ", ".join(f"{name} {version}" for name, version in facts["libraries"].items())),
        ]
    )
    yield "Fields:"
    yield from columns((_field_cells(field, facts["bytes"]) for field in facts["fields"]), "  ")
    yield from (f"  {w['name']}: a window of {w['length']} into {w['source']}" for w in facts["windows"])
    if facts["settings"]:
        yield "Settings:"
        yield from columns(((key, json.dumps(v, ensure_ascii=False)) for key, v in facts["settings"].items()), "  ")
    yield from tally_lines(facts["dropped"], facts["counts"], facts["notes"])


def _field_cells(field: dict[str, Any], total: int) -> tuple[str, ...]:
    ragged = f"<={field['max_length']}" if field["max_length"] else "*"
    shape = ", ".join(ragged if size is None else str(size) for size in field["shape"])
    share = f"{format_size(field['bytes']):>9} {field['bytes'] / max(total, 1):6.1%}"
    return field["name"], field["per"], f"{field['dtype']}[{shape}]", str(field["encoding"] or ""), share
