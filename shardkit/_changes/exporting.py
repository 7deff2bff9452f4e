"""`shardkit export`: a dataset's examples and its table, as Parquet files that Hugging Face `datasets` loads."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shardkit._changes.examples import Examples, as_numpy
from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._format.entries import ShardEntry
from shardkit._format.fields import Array
from shardkit._format.folder import BUILD_FOLDER
from shardkit._format.stored_shard import without_shards
from shardkit._progress import Progress
from shardkit._storage import Storage
from shardkit._table.parquet import Arrow, arrow, to_arrow
from shardkit._table.table import Lines, RowTable, served_lines
from shardkit._terminal import Say, counted
from shardkit._workers.executors import Workers
from shardkit._workers.flows import Call, run_each
from shardkit.builders._faults import blame_recipe, explain_machine_faults
from shardkit.builders._store.transaction import BYSTANDERS, request_key
from shardkit.readers._contents import lacking_fields
from shardkit.readers._gather import example_bytes

_CARD = "README.md"
_GROUP_BYTES = 4 << 20  # of stored examples; finished ones can be 48 times as large


@dataclass
class _Export:
    examples: Examples
    target: Storage
    views: int
    finishes: bool


def export(
    source: Storage, target: Storage, fields: Sequence[str] | None, finish: str | None, views: int, stored: bool,
    workers: Workers, say: Say,
) -> None:  # fmt: skip
    """The card comes first and lists every file, so that an unfinished export does not load as a smaller dataset."""
    manifest = source.manifest()
    if not 1 <= views <= manifest.schema.views:
        most = counted(manifest.schema.views, "view")
        raise UsageError(f"--views is {views}; give at least 1, and at most the {most} that {source.where} has per row")
    entries = [entry for entry in source.entries(manifest) if entry.served]
    lacking = lacking_fields(manifest, [entry.name for entry in entries])
    examples = Examples(source, without_shards(manifest), fields, lacking, finish)
    examples.layout if stored else examples.finisher  # noqa: B018 (what is wrong is refused before any work)
    names = _file_names(entries)
    request = request_key(manifest.id, manifest.version, *manifest.shards["digest"], fields, finish, views, stored)
    card = _card(
        entries, names, f"Version {manifest.version} of the shardkit dataset {manifest.id} (export {request})."
    )
    with explain_machine_faults(target.where), source.reading(manifest.version):
        if target.find(_CARD) != card and (others := [n for n in target.names() - BYSTANDERS if n[:1] != "."]):
            raise UsageError(f"{target.where} holds other files, such as {min(others)}; choose a new or empty folder")
        with target.locked(None), RowTable(source, manifest, entries, progress=True) as table:
            target.remove(name for name in target.names() if name.startswith(f".{_CARD}."))
            target.write(_CARD, card)
            finished, columns = target.names("data"), list(table.types)
            missing = [lines for lines in served_lines(entries) if names[lines.shard] not in finished]
            shards = ((entries[own.shard], own, table.read(own, columns), names[own.shard]) for own in missing)
            calls = (Call(_export_shard, shard, f"writing {shard[-1]}") for shard in shards)
            with workers.start(len(missing)) as executor, Progress("Exporting", len(missing), True) as bar:
                list(run_each(executor, _Export(examples, target, views, not stored), calls, bar.advance))
            target.remove(f"{BUILD_FOLDER}/{name}" for name in target.names(BUILD_FOLDER) - {"locks"})
    say(f"Wrote {counted(views * sum(entry.served for entry in entries), 'example')} to {target.where}.")
    if lacking:
        say(f"It leaves out {', '.join(lacking)}, which appended or updated rows lack.")


def _file_names(entries: Sequence[ShardEntry]) -> list[str]:
    totals, before, names = Counter(entry.listing["split"] for entry in entries), Counter[str](), []
    for split in (entry.listing["split"] for entry in entries):
        names.append(f"{split}-{before[split]:05d}-of-{totals[split]:05d}.parquet")
        before[split] += 1
    return names


def _card(entries: Sequence[ShardEntry], names: Sequence[str], text: str) -> bytes:
    lines = ["---", "configs:", "- config_name: default", "  data_files:"]
    for split in dict.fromkeys(entry.listing["split"] for entry in entries):
        own = (name for name, entry in zip(names, entries, strict=True) if entry.listing["split"] == split)
        lines += (
            f"  - split: {json.dumps(split)}",
            "    path:",
            *(f"    - {json.dumps(f'data/{name}')}" for name in own),
        )
    return "\n".join([*lines, "---", "", text, ""]).encode()


def _export_shard(context: _Export, shard: tuple[ShardEntry, Lines, Arrow, str]) -> None:
    entry, served, table, name = shard
    context.target.check_is_shared()
    context.target.scratch().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=context.target.scratch()) as folder:
        groups = _row_groups(context, entry, served, table)
        first, path = next(groups), Path(folder, name)
        with require("pyarrow.parquet", "table").ParquetWriter(path, first.schema, compression="zstd") as writer:
            writer.write_table(first)
            for group in groups:
                writer.write_table(group)
        context.target.write(f"data/{name}", path)


def _row_groups(context: _Export, entry: ShardEntry, served: Lines, table: Arrow) -> Iterator[Arrow]:
    examples = context.examples
    lines, views = np.divmod(np.arange(len(served.rows) * context.views), context.views)
    size, start = max(1, _GROUP_BYTES // example_bytes(examples.layout)), 0
    for stored in examples.stored(entry, served.stored[lines], served.rows[lines], views, size):
        some = slice(start, start := start + size)
        with blame_recipe("finishing a batch"):
            batch = examples.finished(stored) if context.finishes else stored
        arrays = {_shown(key): as_lists(as_numpy(value)) for key, value in _flattened(batch)}
        arrays["view"] = to_arrow(views[some])
        facts, added = table.take(lines[some]), set(map(_shown, examples.contents.added))
        listed = {
            f"table_{name}" if name in arrays else name: facts[name] for name in facts.column_names if name not in added
        }
        yield arrow().table(listed | arrays)


def _shown(key: str) -> str:
    return f"input_{key}" if key.lower() == "id" else key


def _flattened(batch: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in batch.items():
        yield from _flattened(value, f"{prefix}{key}/") if isinstance(value, Mapping) else [(prefix + key, value)]


def as_lists(array: Array) -> Arrow:
    """Parquet has no complex numbers, so each becomes its two parts."""
    array = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
    values = to_arrow(array.reshape(-1))
    for size in reversed(array.shape[1:]):
        values = arrow().FixedSizeListArray.from_arrays(values, size)
    return values
