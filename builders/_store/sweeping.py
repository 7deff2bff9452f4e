"""What follows a commit. Each step may be cut off and repeated, and each version that opens is whole throughout."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from xxhash import xxh3_128_hexdigest

from shardkit._errors import EndedError
from shardkit._format.inventory import shard_names, spare_asset_file, table_files
from shardkit._format.manifest import Manifest, manifest_file
from shardkit._format.versions import ended_bytes
from shardkit._storage import Storage
from shardkit._storage.base import BORROWERS, CHANGES_FOLDER
from shardkit.builders._store.ledger import report_file
from shardkit.builders._store.shards import SHARD_NAME
from shardkit.builders._store.stage import waiting_stages

PARTIAL = r"\..*\.partial"
OUR_NAMES = {  # by folder. Other files are the user's, and are never deleted.
    "": "",
    "manifests": r"\d{6}\.json",
    "shards": SHARD_NAME,
    "tables": r"[0-9a-f]{32}\.(parquet|zst)",
    "inputs": r"\d{6}\.json\.zst",
    "reports": r"\d{6}\.jsonl",
    "assets": r".+\.[0-9a-f]{32}",
    BORROWERS: "[0-9a-f]{32}",
}


def follow_commit(storage: Storage, newest: Manifest) -> None:
    """End the versions that the newest ends, and give its assets their plain names."""
    versions, dropped = storage.versions() if newest.ends else [], set[str]()
    for version in range(newest.ends or newest.version, newest.version):
        with suppress(EndedError):
            manifest = storage.manifest(version, versions)
            for name in manifest.assets.keys() - newest.assets.keys() - dropped:
                dropped.add(name)  # under this name, a sweep knows that it is ours
                if (data := storage.find(f"assets/{name}")) is not None:
                    storage.write(spare_asset_file(name, xxh3_128_hexdigest(data)), data)
                    storage.remove([f"assets/{name}"])
            storage.write(manifest_file(version), ended_bytes(manifest, newest))
    names = storage.names("assets") if newest.assets else set()
    for name, digest in newest.assets.items():
        if posixpath.basename(spare := spare_asset_file(name, digest)) in names:
            storage.write(f"assets/{name}", storage.read(spare))
            storage.remove([spare])


def sweep(storage: Storage, newest: Manifest | None) -> None:
    """Delete our files that no version, selection or waiting work needs."""
    unneeded = {
        posixpath.join(folder, name)
        for folder, pattern in OUR_NAMES.items()
        for name in storage.names(folder)
        if re.fullmatch(PARTIAL if folder in ("manifests", BORROWERS) else f"{pattern}|{PARTIAL}", name)
    }
    for needed in chain([_of_stages(storage, newest)], _needed(storage, newest)) if newest else ():
        if not (unneeded := unneeded - needed):
            break
    storage.remove(sorted(unneeded))


def _of_stages(storage: Storage, newest: Manifest) -> set[str]:
    needed, stages = set[str](), waiting_stages(storage)
    for stage in stages:
        finished = stage.finished()
        stage.forget(finished.difference(newest.shards["digest"]))
        needed.update(*(done["files"] for done in stage.results(finished.intersection(newest.shards["digest"]))))
    if not stages:
        storage.remove([CHANGES_FOLDER])
    return needed


def _needed(storage: Storage, newest: Manifest) -> Iterator[set[str]]:
    yield {report_file(newest.version + 1)}  # it tells why an append failed
    for manifest in storage.open_versions(ended_too=True):
        if manifest.ended_by:
            yield table_files(manifest)
            continue
        assets = (file for name, d in manifest.assets.items() for file in (f"assets/{name}", spare_asset_file(name, d)))
        own = (*manifest.summary.get("files", ()), report_file(manifest.version), *assets, *table_files(manifest))
        yield {*own, *(f"shards/{name}" for name in shard_names(manifest))}
    for borrower in storage.borrowers():
        for manifest in borrower.open_versions():
            yield {f"shards/{name}" for name in manifest.borrowed.get(str(borrower.path_to(storage)), ())}
