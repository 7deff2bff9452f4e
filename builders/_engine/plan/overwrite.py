"""`--overwrite` replaces a finished dataset, unless its folder holds anything else."""

import posixpath
import re
from collections.abc import Iterator

from shardkit._errors import UsageError
from shardkit._storage import Storage
from shardkit.builders._store.sweeping import OUR_NAMES, PARTIAL
from shardkit.builders._store.transaction import BYSTANDERS


def check_replaceable(storage: Storage) -> None:
    if borrowers := storage.borrowers():
        raise UsageError(
            f"{borrowers[0].where} reads the shards of {storage.where}; delete it first, or choose another folder"
        )
    if name := next(_foreign_files(storage), None):
        raise UsageError(
            f"--overwrite removes nothing but a dataset, and {storage.where} also holds {name}; "
            "move that away, or choose another folder"
        )


def _foreign_files(storage: Storage) -> Iterator[str]:
    manifest = storage.manifest()
    arrays = {spec.name for level in manifest.schema.levels.values() for spec in level.arrays}
    assets = {name for older in storage.open_versions() for name in older.assets}
    listed = {"": {*OUR_NAMES, *BYSTANDERS}, "assets": assets} | {
        f"shards/{n}": arrays for n in manifest.shards["name"]
    }
    for folder in OUR_NAMES | listed:
        for name in sorted(storage.names(folder).difference(listed.get(folder, ()), ["zarr.json", ".DS_Store"])):
            if not re.fullmatch(f"{OUR_NAMES.get(folder, '')}|{PARTIAL}", name):
                yield posixpath.join(folder, name)
