"""Takes the names of removed inputs, and of classes that only they had, out of what a dataset records."""

import json
import posixpath
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._format.selection import REMOVED
from shardkit._storage import Storage
from shardkit._table.table import Lines, RowTable
from shardkit.builders._prepared import stored_recipe
from shardkit.builders._registry import recipe_of
from shardkit.builders._store.ledger import Ledger, name_hash, with_ledger
from shardkit.builders._store.removed import beginnings, input_names, without_number

IsGone = Callable[[str], bool]
_CLASSES = "classes.json"  # clap's asset


def gone_names(storage: Storage, manifest: Manifest, removed: set[str]) -> IsGone:
    """A test of whether an input was removed, and has no row left in this version."""
    present = set[str]()
    with RowTable(storage, manifest, storage.entries(manifest)) as table:
        for place in range(len(table.entries)):
            present.update(file for name in set(input_names(table, place)[0]) for file in beginnings(name))

    def is_gone(name: str) -> bool:
        return any(name_hash(own) in removed and own not in present for own in {name, without_number(name)})

    return is_gone


def with_strays(is_gone: IsGone, ledger: Ledger) -> IsGone:
    """The test, but also true of the files that were skipped beside such an input, as "a.de.srt" is beside "a.mp4"."""

    def stem(name: str) -> tuple[str, str]:
        return posixpath.dirname(name), posixpath.basename(name).partition(".")[0]

    stems = {stem(name) for name, entry in ledger.items() if entry.fingerprint and is_gone(name)}
    strays = {name for name, entry in ledger.items() if entry.failures and not entry.size and stem(name) in stems}
    return lambda name: name in strays or is_gone(name)


def without_names(
    manifest: Manifest, version: int, ledger: Ledger, is_gone: IsGone
) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest with a list of inputs and with notes that name no input that is gone, and that list's file."""
    names = {posixpath.basename(without_number(name)) for name in ledger if is_gone(name)}
    kept = {name: entry for name, entry in ledger.items() if not is_gone(name)}
    return with_ledger(_without_notes(manifest, names), version, kept)


def _without_notes(manifest: Manifest, words: Collection[str]) -> Manifest:
    notes = [note for note in manifest.summary["notes"] if not any(word in note for word in words)]
    return replace(manifest, summary=manifest.summary | {"notes": notes})


def without_lines(report: bytes, is_gone: IsGone) -> bytes:
    """A line that the user has edited past reading goes too."""

    def stays(line: bytes) -> bool:
        try:
            return not is_gone(json.loads(line)["input"])
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return False

    return b"".join(line for line in report.splitlines(keepends=True) if stays(line))


def without_classes(
    storage: Storage, manifest: Manifest, entries: Sequence[ShardEntry]
) -> tuple[Manifest, dict[str, bytes]]:
    """Rename the classes that only removed rows have, unless the user listed them. Also returns changed assets.

    Their numbers stay, since models depend on those.
    """
    asked, found = manifest.summary.get("request", {}).get("settings", {}), (set[str](), set[str]())
    if not manifest.built_in_recipe or asked.get("classes") or asked.get("class_label_path"):
        return manifest, {}
    with RowTable(storage, manifest, entries) as table:
        for place, entry in enumerate(entries if table.classes else ()):
            rows = np.arange(entry.rows)
            names = table.read(Lines(place, rows, rows), ["label_name"])["label_name"].to_pylist()
            for own, is_removed in zip(names, (entry.counts == REMOVED).tolist(), strict=True):
                found[is_removed].update(own if isinstance(own, list) else [own])
    if not (gone := {name for name in (found[True] - found[False]) & table.classes.keys() if not name.isdecimal()}):
        return manifest, {}
    classes = {f"purged class {n}" if name in gone else name: n for name, n in table.classes.items()}
    assets = {_CLASSES: json.dumps(classes, ensure_ascii=False).encode()} if _CLASSES in manifest.assets else {}
    manifest = replace(manifest, settings=manifest.settings | ({} if assets else {"classes": list(classes)}))
    prepared = stored_recipe(recipe_of(storage.where, manifest, None), manifest, storage.assets(manifest) | assets)
    manifest = replace(manifest, schema=prepared.schema, finish=prepared.finish_settings())
    return _without_notes(manifest, [name[:40] for name in gone]), assets
