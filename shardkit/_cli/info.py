"""shardkit info."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from shardkit._cli.shared import LOOK, PLACE, examples, show, tally_lines
from shardkit._format.inventory import field_bytes
from shardkit._format.schema_json import schema_json
from shardkit._format.versions import format_version
from shardkit._terminal import columns, counted
from shardkit._units import format_size

if TYPE_CHECKING:
    from shardkit._format.additions import Addition
    from shardkit._format.entries import ShardEntry

SECTION = LOOK


@click.command(
    epilog=examples(
        "shardkit info dataset", "shardkit info dataset --all", "shardkit info dataset --json | jq .settings"
    )
)
@click.argument("dataset", type=PLACE)
@click.option("--all", "everything", is_flag=True, help="Also list the fields, the settings and the libraries.")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
@click.option("--version", type=int, metavar="N", help="An earlier version. [default: the newest]")
def info(dataset: str, everything: bool, as_json: bool, version: int | None) -> None:
    """Show a dataset's rows and size, and what the build dropped.

    "Counted" is what the build kept, but you may want to know. After a change, it also lists the added columns, the
    rows that are stored but not served, and what made each version.
    """
    facts = _facts(dataset, version)
    if as_json:
        click.echo(json.dumps(facts))
    elif everything:
        show([*_overview_lines(facts), "", *_detail_lines(facts)])
    else:
        more = f"{counted(len(facts['fields']), 'field')} and {counted(len(facts['settings']), 'setting')}"
        show([*_overview_lines(facts), f"Add --all to see its {more}."])


def _facts(dataset: str, version: int | None) -> dict[str, Any]:
    from shardkit._format.selection import UNSERVED
    from shardkit._storage import open_storage

    storage = open_storage(dataset)
    versions = storage.versions()
    manifest = storage.manifest(version, versions)
    shards, schema, sizes = manifest.shards, schema_json(manifest.schema), field_bytes(manifest)
    splits = {split: {"rows": 0, "bytes": 0, "shards": 0} for split in sorted(set(shards["split"]))}
    served, counts = manifest.rows_by_split(), storage.selection(manifest).counts
    for split, size in zip(shards["split"], shards["bytes"], strict=True):
        splits[split] = {
            "rows": served[split],
            "bytes": splits[split]["bytes"] + size,
            "shards": splits[split]["shards"] + 1,
        }
    return {
        "path": storage.where,
        "id": manifest.id,
        "version": manifest.version,
        "versions": versions,
        "recipe": manifest.recipe,
        "format": format_version(manifest),
        "rows": sum(served.values()),
        "stored_rows": sum(shards["rows"]),
        "unserved_rows": {why: int((counts == count).sum()) for count, why in UNSERVED.items()},
        "added": [_addition_facts(addition, storage.entries(manifest)) for addition in manifest.added],
        "borrowed": {storage.at(home).where: len(names) for home, names in manifest.borrowed.items()},
        "changes": manifest.summary.get("changes", {}),
        "ended_versions": sorted({*versions} - {m.version for m in storage.open_versions()}),
        "bytes": sum(shards["bytes"]),
        "shards": len(shards["name"]),
        "splits": splits,
        **schema,
        "fields": [field | {"bytes": sizes[field["name"]]} for field in schema["fields"]],
        "fresh_draws": manifest.schema.seed is not None,
        "seed": manifest.seed,
        "settings": manifest.settings,
        "assets": list(manifest.assets),
        "libraries": manifest.libraries,
        "dropped": manifest.summary.get("dropped", {}),
        "counts": manifest.summary.get("counts", {}),
        "notes": manifest.summary.get("notes", []),
    }


def _addition_facts(addition: "Addition", entries: "list[ShardEntry]") -> dict[str, Any]:
    arrays = {field.name: f"{field.dtype}{list(field.shape)}" for field in addition.fields}
    return {
        "source": addition.source,
        "columns": {name: arrays.get(name) for name in addition.names},
        "bytes": sum(own[1] for own in addition.shards.values()),
        "rows_without": sum(entry.served for entry in entries if addition.key not in entry.added),
    }


def _change_lines(facts: dict[str, Any]) -> Iterator[str]:
    if unserved := [f"{count:,} {why}" for why, count in facts["unserved_rows"].items() if count]:
        yield f"Stored but not served, of {counted(facts['stored_rows'], 'row')}: {', '.join(unserved)}"
    for addition in facts["added"]:
        lacking = f", missing from {counted(addition['rows_without'], 'row')}" if addition["rows_without"] else ""
        yield f"Added with {addition['source']}, {format_size(addition['bytes'])}{lacking}:"
        yield from columns(((name, form or "only in the table") for name, form in addition["columns"].items()), "  ")
    yield from (f"Reads {counted(count, 'shard')} from {home}" for home, count in facts["borrowed"].items())
    if facts["changes"]:
        yield "Changes:"
        yield from (f"  version {version}: {change}" for version, change in facts["changes"].items())
    if facts["ended_versions"]:
        yield f"Versions that a purge or an overwrite ended: {', '.join(map(str, facts['ended_versions']))}"


def _overview_lines(facts: dict[str, Any]) -> Iterator[str]:
    def size(part: dict[str, Any]) -> str:
        return f"{format_size(part['bytes'])} in {counted(part['shards'], 'shard')}"

    splits = {} if list(facts["splits"]) == ["train"] else facts["splits"]
    draws = [f"{facts['views']:,} stored views of each row"] if facts["views"] > 1 else []
    draws += ["fresh draws in every epoch"] if facts["fresh_draws"] else []
    yield from columns(
        [
            ("Dataset", f"{facts['path']}, version {facts['version']} of {len(facts['versions'])}"),
            ("Rows", f"{facts['rows']:,}"),
            *((f"  {split}", f"{part['rows']:,} ({size(part)})") for split, part in splits.items()),
            ("Size", f"{size(facts)}; {format_size(facts['bytes'] / max(facts['stored_rows'], 1))} per stored row"),
            ("Recipe", ", with ".join(filter(None, [facts["recipe"] or "none", " and ".join(draws)]))),
        ]
    )
    if facts["recipe"] and not facts["dropped"]:
        yield "The build dropped nothing."
    yield from tally_lines(facts["dropped"], facts["counts"], facts["notes"])
    yield from _change_lines(facts)


def _detail_lines(facts: dict[str, Any]) -> Iterator[str]:
    yield from columns(
        [
            ("Id", facts["id"]),
            ("Seed", facts["seed"]),
            ("Compressor", facts["compressor"]),
            ("Assets", ", ".join(facts["assets"]) or "none"),
            ("Built with", ", ".join(f"{name} {version}" for name, version in facts["libraries"].items())),
        ]
    )
    yield "Fields, as stored (those per basis are never in a batch):"
    header = ("name", "per", "type and shape", "encoding", f"{'size':>9} {'share':>6}")
    yield from columns([header, *(_field_cells(field, facts["bytes"]) for field in facts["fields"])], "  ")
    for window in facts["windows"]:
        apart = f", {window['stride']} apart" if "stride" in window else ""
        apart += f", in each of {window['segments']} segments" if "segments" in window else ""
        yield f"  {window['name']}: a window of {counted(window['length'], 'item')} of {window['source']}{apart}"
    if facts["settings"]:
        yield "Settings:"
        yield from columns(((key, json.dumps(v, ensure_ascii=False)) for key, v in facts["settings"].items()), "  ")


def _field_cells(field: dict[str, Any], total: int) -> tuple[str, ...]:
    ragged = f"<={field['max_length']}" if field["max_length"] else "*"
    shape = ", ".join(ragged if size is None else str(size) for size in field["shape"])
    share = f"{format_size(field['bytes']):>9} {field['bytes'] / max(total, 1):6.1%}"
    return field["name"], field["per"], f"{field['dtype']}[{shape}]", str(field["encoding"] or ""), share
