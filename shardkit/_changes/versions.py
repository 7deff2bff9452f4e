"""What the commands share: the lock, the next version of a dataset, and the first version of a new one.

Each writes new files under new names, and then a manifest. Whatever a killed command leaves is listed by no manifest.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from shardkit._errors import UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest, table_file
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import listed_info
from shardkit._progress import Progress
from shardkit._storage import Storage
from shardkit._storage.base import BUILD_FOLDER, CHANGES_FOLDER
from shardkit._workers.executors import make_executor
from shardkit._workers.flows import Call, Executor, run_each
from shardkit.builders._engine.plan.state import BYSTANDERS, unfinished
from shardkit.builders._faults import explain_machine_faults
from shardkit.builders._private_settings import publishable

Say = Callable[[str], None]  # shows the user a line
ADD_FOLDER = "add-"  # in CHANGES_FOLDER, before a model's key: holds `plan`, and a file for each finished shard
_MAKING = f"{CHANGES_FOLDER}/making"
_FEW_SHARDS = 8  # below this, starting workers costs more than it saves


@dataclass(frozen=True)
class Workers:
    """Where a command works on shards."""

    workers: int | None = None
    executor: str = "local"
    address: str | None = None

    def start(self, shards: int) -> closing[Executor]:
        is_small = self.workers is None and self.executor == "local" and shards < _FEW_SHARDS
        return closing(make_executor(self.executor, 0 if is_small else self.workers, self.address))

    def run(self, label: str, context: Any, function: Callable[[Any, Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function(context, item)` for each item, in order."""
        calls = (Call(function, item, label.lower()) for item in items)
        with self.start(len(items)) as executor, Progress(label, len(items), len(items) >= _FEW_SHARDS) as bar:
            return [result for _, result in sorted(run_each(executor, context, calls, bar.advance), key=lambda r: r[0])]


@contextmanager
def changing(storage: Storage, part: int | None = None) -> Iterator[Manifest]:
    """Holds the dataset's lock, and gives its newest version."""
    with explain_machine_faults(storage.where):
        storage.manifest()  # so that a wrong path is not made
        with storage.locked(part):
            if unfinished(storage, alone=part is None):
                raise UsageError(
                    f"{storage.where} holds an unfinished append. Run its command again to finish it or, to discard "
                    f"it, remove {storage.where}/{BUILD_FOLDER}"
                )
            yield storage.manifest()


def next_version(storage: Storage, old: Manifest, entries: Sequence[ShardEntry], change: str) -> Manifest:
    """Not yet committed. `change` says what made it, for `shardkit info`."""
    if [entry.listing["digest"] for entry in entries] == old.shards["digest"]:
        new = replace(old, version=old.version + 1)
    else:
        none: dict[str, list[Any]] = {column: [] for column in old.shards}
        new = replace(old, shards=none, widths={}, array_bytes={}, selection={}).extended(_infos(storage, entries))
    changes = old.summary.get("changes", {}) | {str(new.version): change}
    return storage.with_entries(replace(new, summary=old.summary | {"changes": changes}), entries)


def _infos(storage: Storage, entries: Sequence[ShardEntry]) -> Iterator[ShardInfo]:
    for (path, _), run in groupby(enumerate(entries), lambda pair: (pair[1].home, pair[0] // 64)):
        home, own = storage.at(path), [entry for _, entry in run]
        for entry, data in zip(own, home.read_each(f"shards/{entry.name}/zarr.json" for entry in own), strict=True):
            yield listed_info(data, f"{home.where}/shards/{entry.name}", entry.listing)


def sweep(storage: Storage, manifest: Manifest) -> None:
    """Remove the shards and tables that no open version lists, and that no unfinished `add` has finished."""
    digests, waiting = set(manifest.shards["digest"]), set[str]()
    for folder in (f"{CHANGES_FOLDER}/{name}" for name in storage.names(CHANGES_FOLDER) if name.startswith(ADD_FOLDER)):
        for name in storage.names(folder) - {"plan"}:
            if name in digests:
                done = json.loads(storage.read(f"{folder}/{name}"))
                waiting |= {table_file(done["table"]), f"shards/{done['listing'] and done['listing']['name']}"}
            else:
                storage.remove([f"{folder}/{name}"])
    storage.remove(name for name in storage.unlisted(manifest) if name not in waiting)
    if not storage.names(CHANGES_FOLDER):
        storage.remove([CHANGES_FOLDER])


def request_key(*parts: object) -> str:
    return f"{stable_hash(*parts):016x}"


@contextmanager
def making(storage: Storage, sources: Sequence[Storage], request: str) -> Iterator[bool]:
    """Holds a folder for a new dataset. Gives False if this request has made it already."""
    with explain_machine_faults(storage.where):
        for source in sources:
            if set((storage.path_to(source) or "").split("/")) == {".."}:
                raise UsageError(f"{storage.where} lies inside the dataset {source.where}; choose a folder beside it")
        if storage.versions() and storage.manifest().summary.get("made_by") != request:
            raise UsageError(f"{storage.where} holds a dataset already; choose a new folder")
        if not storage.versions() and storage.find(_MAKING) is None and (names := storage.names() - BYSTANDERS):
            raise UsageError(f"{storage.where} holds other files, such as {min(names)}; choose a new or empty folder")
        with storage.locked(None):
            is_new = not storage.versions()
            if is_new:
                storage.write(_MAKING, b"")
            yield is_new
            storage.remove([_MAKING])
            sweep(storage, storage.manifest())


def commit_first(
    storage: Storage, like: Manifest, entries: Sequence[ShardEntry], assets: dict[str, bytes], change: str, request: str
) -> Manifest:
    """Commit a new dataset, which has all else from `like`."""
    none: dict[str, list[Any]] = {column: [] for column in like.shards}
    summary = like.summary | {"changes": {}, "made_by": request}
    new = next_version(storage, replace(like, version=0, shards=none, summary=summary, purged=[]), entries, change)
    new = publishable(replace(new, id=new.content_id()))
    for home in new.borrowed:
        storage.at(home).lend_to(storage)
    storage.remove(["assets"])  # a killed command may have left others
    storage.commit(new, assets)
    return new
