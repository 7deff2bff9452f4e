"""`shardkit merge`: a new dataset with the rows of several, whose shards are linked or copied on the server."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._changes.removing import removed_sources
from shardkit._changes.versions import Say, Workers, commit_first, making, request_key
from shardkit._errors import ShardkitError
from shardkit._format.additions import Addition
from shardkit._format.differences import differences
from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._format.stored_shard import without_shards
from shardkit._storage import Storage
from shardkit._terminal import WARNING, counted, first_few
from shardkit.builders._engine.plan.ledger import Ledger, compress_json, ledger_file, read_ledger
from shardkit.builders._engine.plan.units import renamed
from shardkit.builders._engine.results import Tally
from shardkit.builders._engine.rewrite import Rewriter

Opened = tuple[Storage, Manifest]


def merge(sources: Sequence[Storage], target: Storage, workers: Workers, say: Say) -> None:
    datasets = [(source, source.manifest()) for source in sources]
    first, notes = datasets[0][1], list[str]()
    for other in datasets[1:]:
        if faults := _differences(_layout, datasets[0], other):
            advice = "Build them with the same recipe, settings and --tokenizer, and add the same columns"
            raise ShardkitError(
                "\n".join([f"{sources[0].where} and {other[0].where} cannot be merged:", *faults, advice])
            )
        notes += _differences(_recorded, datasets[0], other)
    request = request_key("merge", *(part for _, m in datasets for part in (m.id, m.version, *m.shards["digest"])))
    with making(target, sources, request) as is_new:
        if not is_new:
            say(f"{target.where} is up to date.")
            return
        added, entries = _joined_additions([manifest for _, manifest in datasets]), list[ShardEntry]()
        taken: set[str] = set()
        for source, manifest in datasets:
            named = [(entry, _free_name(entry.name, taken)) for entry in source.entries(manifest) if entry.served]
            keys = {own.key: next(a.key for a in added if a.names == own.names) for own in manifest.added}
            for entry in workers.run("Merging", Rewriter(source, target, without_shards(manifest)), copy_entry, named):
                entries.append(replace(entry, added={keys[key]: part for key, part in entry.added.items()}))
        removed = removed_sources(target, datasets) if any(manifest.removed for _, manifest in datasets) else ""
        like = replace(store_ledger(target, datasets, say), added=added, removed=removed)
        change = "merged " + ", ".join(f"version {m.version} of dataset {m.id}" for _, m in datasets)
        new = commit_first(target, like, entries, sources[0].assets(first), change, request)
    rows = sum(new.rows_by_split().values())
    say(f"Made {target.where}: {counted(rows, 'row')} from {counted(len(datasets), 'dataset')}.")
    for note in notes:
        say(f"Note: {note}. The new dataset records the first.")


def _free_name(name: str, taken: set[str]) -> str:
    while name in taken:
        name = renamed(name)
    taken.add(name)
    return name


def copy_entry(rewriter: Rewriter, named: tuple[ShardEntry, str]) -> ShardEntry:
    return rewriter.copied(*named)


def _layout(manifest: Manifest) -> dict[str, Any]:
    """What must agree, since one manifest has to describe all the shards."""
    schema, stored = manifest.schema, [addition for addition in manifest.added if addition.fields]
    return {
        **manifest.traits(),
        "kind of recipe": "built in" if manifest.built_in_recipe else "custom or none",
        **{f"field {name}": field for name, field in schema.fields.items()},
        "order of the fields": list(schema.fields),
        "list of fields that are stored once (share_images)": [field.name for field in schema.shared],
        "number of views": schema.views,
        "compressor": "none" if schema.compressor == "auto" else schema.compressor,
        **{f"added {', '.join(each.names)}": _described(each) for each in stored},
    }


def _described(addition: Addition) -> str:
    """Scores from two files may stand in one column. The embeddings of two models may not."""
    fields = addition.schema.fields.values() if addition.schema else ()
    arrays = ", ".join(f"{field.name} {field.dtype}{list(field.shape)}" for field in fields)
    return arrays + (f" from {addition.source} ({addition.key})" if addition.source.startswith("--model") else "")


def _recorded(manifest: Manifest) -> dict[str, Any]:
    """What may differ, and is recorded once."""
    request = manifest.summary.get("request", {})
    return {
        **{f"setting {name}": value for name, value in manifest.settings.items()},
        **{f"digest of {name}": digest for name, digest in manifest.assets.items()},
        "seed": manifest.seed,
        "holdout": request.get("holdout"),
        "recipe's code": request.get("code"),
    }


def _differences(traits: Callable[[Manifest], dict[str, Any]], first: Opened, other: Opened) -> list[str]:
    return [text for _, text in differences(traits(first[1]), traits(other[1]), first[0].where, other[0].where)]


def _joined_additions(manifests: Sequence[Manifest]) -> list[Addition]:
    """Columns that are only in the table may be missing from some datasets."""
    joined: list[Addition] = []
    for addition in (addition for manifest in manifests for addition in manifest.added):
        if not any(other.names == addition.names for other in joined):
            if shared := [name for other in joined for name in other.names if name in addition.names]:
                raise ShardkitError(
                    f"the column {shared[0]} was added together with other columns, which differ between the datasets; "
                    "add the same columns to each, in the same groups"
                )
            is_taken = any(addition.key == other.key for other in joined)
            joined.append(replace(addition, key=request_key(addition.key, len(joined))) if is_taken else addition)
    return joined


def store_ledger(target: Storage, datasets: Sequence[Opened], say: Say | None = None) -> Manifest:
    """Store the list of all their inputs. Returns the first manifest, with that list and the sum of their counts."""
    first = datasets[0][1]
    if "request" not in first.summary:
        return first
    ledger, tally, repeated = Ledger(), Tally(), set[str]()
    for storage, manifest in datasets:
        own = read_ledger(storage, manifest)
        repeated |= {
            name for name, entry in own.items() if name in ledger and not (entry.failures or ledger[name].failures)
        }
        ledger |= {name: entry for name, entry in own.items() if name not in ledger or not entry.failures}
        tally.add(Tally.from_json(manifest.summary))
    for line in first_few(
        sorted(repeated), f"{WARNING}these inputs are in several of the datasets, so rows may repeat"
    ):
        if say:
            say(line)
    data = compress_json(ledger)
    target.write(ledger_file(1), data)
    return replace(
        first, summary=first.summary | tally.to_json() | {"files": {ledger_file(1): xxh3_128_hexdigest(data)}}
    )
