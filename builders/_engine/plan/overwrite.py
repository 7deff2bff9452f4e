"""`--overwrite`: removes a finished dataset, unless its folder holds anything else."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from shardkit._errors import UsageError
from shardkit._format.additions import ADDED_SHARD
from shardkit._format.manifest import manifest_file
from shardkit._storage import Storage
from shardkit._storage.base import BORROWERS, BUILD_FOLDER, CHANGES_FOLDER
from shardkit.builders._engine.plan.state import BYSTANDERS
from shardkit.builders._engine.plan.units import generation_of

_MARK = f"{BUILD_FOLDER}/overwriting"  # there while files are removed, so that a killed run can be finished
_CONTENTS = ("manifests", "shards", "assets", "inputs", "reports", "tables", BORROWERS, CHANGES_FOLDER, "zarr.json")
_LITTER = re.compile(r"\.DS_Store|\..*\.partial")
_FILES = {
    "manifests": r"\d{6}\.json",
    "inputs": r"\d{6}\.json\.zst",
    "reports": r"\d{6}\.jsonl",
    "tables": r"[0-9a-f]{32}\.(parquet|zst)",
}


def check_replaceable(storage: Storage) -> None:
    if borrowers := storage.borrowers():
        raise UsageError(
            f"{borrowers[0]} reads the shards of {storage.where}; remove it first, or choose another folder"
        )
    if name := next(_foreign_files(storage), None):
        raise UsageError(
            f"--overwrite removes nothing but a dataset, and {storage.where} also holds {name}; "
            "move that away, or choose another folder"
        )


def _foreign_files(storage: Storage) -> Iterator[str]:
    def others(folder: str, ours: Iterable[str]) -> list[str]:
        names = storage.names(folder).difference(ours)
        return [posixpath.join(folder, name) for name in sorted(names) if not _LITTER.fullmatch(name)]

    manifest = storage.manifest()
    yield from others("", [*_CONTENTS, *BYSTANDERS])
    yield from others("assets", manifest.assets)
    for folder, pattern in _FILES.items():
        yield from others(folder, [name for name in storage.names(folder) if re.fullmatch(pattern, name)])
    # Earlier versions, additions and unfinished work have such shards.
    unlisted = (name for name in storage.names("shards") if generation_of(name) or name.startswith(ADDED_SHARD))
    yield from others("shards", [*manifest.shards["name"], *unlisted, "zarr.json"])
    arrays = [spec.name for table in manifest.schema.tables.values() for spec in table.arrays]
    for shard in manifest.shards["name"]:
        yield from others(f"shards/{shard}", [*arrays, "zarr.json"])


def remove_dataset(storage: Storage) -> None:
    """The manifests go first, from the newest down, so that any version which still opens is whole."""
    storage.write(_MARK, b"")
    storage.remove([*map(manifest_file, reversed(storage.versions())), *_CONTENTS, _MARK])


def is_half_removed(storage: Storage) -> bool:
    return storage.find(_MARK) is not None and not storage.versions()
