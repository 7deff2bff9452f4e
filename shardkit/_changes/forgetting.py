"""Takes the names of removed inputs, and of classes that only they had, out of what a dataset records."""

import json
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import replace

from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe
from shardkit._format.selection import REMOVED
from shardkit._storage import Storage
from shardkit._table.table import RowTable
from shardkit.builders._prepared import stored_recipe
from shardkit.builders._registry import recipe_of
from shardkit.builders._store.ledger import Ledger, name_hash, with_ledger
from shardkit.builders._store.removed import (
    Removed,
    input_names,
    is_beside,
    with_beginnings,
    with_removed,
    without_number,
)

_CLASSES = "classes.json"  # clap's asset


class GoneInputs:
    """The inputs that were `removed`, and of which these shards store no row. Test a name with `in`.

    The files that were skipped beside such an input count too. `listed` has the names of those in the ledger.
    """

    def __init__(self, storage: Storage, manifest: Manifest, removed: Removed, ledger: Ledger) -> None:
        self._storage, self._removed, self._ledger = storage, removed, ledger
        self._hashes, self.listed = set(removed.names), set[str]()
        if self._hashes:
            with RowTable(storage, manifest) as table:
                for place in range(len(table.entries)):
                    self._hashes.difference_update(map(name_hash, with_beginnings(input_names(table, place)[0])))
        if self._hashes:
            self.listed = set(filter(self.__contains__, ledger))
            is_stray = is_beside(name for name in self.listed if ledger[name].fingerprint)
            self.listed |= {name for name, e in ledger.items() if e.failures and not e.size and is_stray(name)}

    def __contains__(self, name: str) -> bool:
        return name in self.listed or not self._hashes.isdisjoint(map(name_hash, {name, without_number(name)}))

    def forgotten(self, manifest: Manifest) -> tuple[Manifest, dict[str, bytes]]:
        """The manifest that knows these inputs only by their content, and the file of its list of inputs."""
        removed = replace(self._removed, names=self._removed.names - self._hashes)
        manifest = with_removed(self._storage, manifest, removed)
        if "request" not in manifest.summary:
            return manifest, {}
        kept = {name: e.without_members(self._hashes) for name, e in self._ledger.items() if name not in self.listed}
        # A note on a tar or a corpus that lost a row may name or quote that row.
        hit = {file for file in map(without_number, kept if removed.names else ()) if name_hash(file) in removed.names}
        names = {posixpath.basename(without_number(name)) for name in self.listed | hit}
        return with_ledger(_without_notes(manifest, names), manifest.version, kept)

    def without_lines(self, report: bytes) -> bytes:
        """A line that the user has edited past reading goes too."""

        def stays(line: bytes) -> bool:
            try:
                return json.loads(line)["input"] not in self
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                return False

        return b"".join(line for line in report.splitlines(keepends=True) if stays(line))


def _without_notes(manifest: Manifest, words: Collection[str]) -> Manifest:
    notes = [note for note in manifest.summary["notes"] if not any(word in note for word in words)]
    return replace(manifest, summary=manifest.summary | {"notes": notes})


def without_classes(
    storage: Storage, manifest: Manifest, entries: Sequence[ShardEntry]
) -> tuple[Manifest, dict[str, bytes]]:
    """Rename the classes that only removed rows have, unless the user listed them. Also returns changed assets.

    Their numbers stay, since models depend on those.
    """
    asked, found = manifest.summary.get("request", {}).get("settings", {}), (set[str](), set[str]())
    if not built_in_recipe(manifest) or asked.get("classes") or asked.get("class_label_path"):
        return manifest, {}
    with RowTable(storage, manifest, entries) as table:
        for place, entry in enumerate(entries if table.classes else ()):
            names = table.read(table.stored_lines(place), ["label_name"])["label_name"].to_pylist()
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
