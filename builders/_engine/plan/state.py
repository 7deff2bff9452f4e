"""An unfinished version of a dataset: its plan, its finished units, and its commit.

Each file appears whole or not at all, and in an order such that a build may be killed between any two.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import FailedError, InputError, MissingExtraError, ShardkitError, UsageError
from shardkit._format.disk import json_bytes
from shardkit._format.manifest import Manifest
from shardkit._format.shard import ShardInfo
from shardkit._storage import Storage
from shardkit._storage.base import BUILD_FOLDER, BUILD_PLAN, CHANGES_FOLDER
from shardkit._storage.local import LocalStorage
from shardkit.builders._engine.plan.ledger import LedgerEntry, compress_json, decompress_json, ledger_file
from shardkit.builders._engine.plan.units import generation_of
from shardkit.builders._engine.results import Tally, UnitResult
from shardkit.builders._private_settings import publishable

Amend = Callable[[Manifest], Manifest]
FIRST = -1  # the index of the result that holds what is known before any unit
BYSTANDERS = {BUILD_FOLDER, CHANGES_FOLDER, "lost+found", ".DS_Store"}


def report_file(version: int) -> str:
    return f"reports/{version:06d}.jsonl"


def check_ours(storage: Storage) -> None:
    if not (storage.versions() or storage.find(BUILD_PLAN)) and (names := storage.names() - BYSTANDERS):
        if storage.find(BUILD_PLAN):  # another part has just begun
            return
        raise UsageError(
            f"{storage.where} holds files that are not this build's, such as {min(names)}; choose a new or empty folder"
        )


def _damaged(storage: Storage, name: str) -> ShardkitError:
    """Shards without a plan or a manifest would be taken for the user's own files, so they must go too."""
    folder = f"{storage.where}/{BUILD_FOLDER}" if storage.versions() else storage.where
    return ShardkitError(f"{storage.where}/{name} is damaged; delete {folder}, and run the build again")


@dataclass(frozen=True)
class Plan:
    """The fixed facts of an unfinished version.

    manifest, inputs: the digests of two blobs, which hold the manifest to extend and the sources' fingerprints.
    token: a random folder name, which keeps this plan's files apart from those of an earlier one.
    """

    version: int
    units: int
    libraries: dict[str, str]
    manifest: str
    inputs: str
    token: str


class BuildState:
    """An unfinished version, as the files in the dataset's build folder record it."""

    def __init__(self, storage: Storage, plan: Plan, is_new: bool = False) -> None:
        self.storage, self.plan, self.is_new = storage, plan, is_new
        self._folder = f"{BUILD_FOLDER}/{plan.token}"
        self.manifest = Manifest.from_bytes(self._blob(plan.manifest), f"{storage.where}/{BUILD_FOLDER}")

    @classmethod
    def find(cls, storage: Storage) -> "BuildState | None":
        data = storage.find(BUILD_PLAN)
        if data is None:
            return None
        try:
            plan = Plan(**json.loads(data))
            uuid.UUID(plan.token)
        except (ValueError, TypeError, AttributeError):
            raise _damaged(storage, BUILD_PLAN) from None
        return cls(storage, plan)

    @classmethod
    def begin(
        cls, storage: Storage, manifest: Manifest, assets: Mapping[str, bytes], inputs: bytes, units: int,
        libraries: dict[str, str], first: UnitResult, prepared_from: Mapping[str, str] | None = None,
    ) -> "BuildState":  # fmt: skip
        """Store a plan. If several parts start at once, all get the plan that was stored first.

        prepared_from: the stamps of the sources that the recipe's `prepare` opened, by name.
        """
        blobs = [manifest.to_bytes(), inputs, *assets.values()]
        digests = [xxh3_128_hexdigest(blob) for blob in blobs]
        for digest, blob in zip(digests, blobs, strict=True):
            storage.write_once(f"{BUILD_FOLDER}/blobs/{digest}", blob)
        plan = Plan(manifest.version + 1, units, libraries, digests[0], digests[1], uuid.uuid4().hex)
        state = cls(storage, plan, is_new=True)
        state.save(first)
        if prepared_from:
            storage.write(f"{state._folder}/prepared-from", compress_json(prepared_from))
        if storage.write(BUILD_PLAN, json_bytes(asdict(state.plan)), exclusive=True):
            return state
        return cls.find(storage) or state

    def _blob(self, digest: str) -> bytes:
        data = self.storage.find(f"{BUILD_FOLDER}/blobs/{digest}")
        if data is None or xxh3_128_hexdigest(data) != digest:
            raise _damaged(self.storage, BUILD_FOLDER)
        return data

    def assets(self) -> dict[str, bytes]:
        return {name: self._blob(digest) for name, digest in self.manifest.assets.items()}

    def inputs(self) -> Any:
        return decompress_json(self._blob(self.plan.inputs), f"{self.storage.where}/{BUILD_FOLDER}")

    @property
    def scratch(self) -> Path:
        return self.storage.scratch() / self.plan.token

    def prepared_from(self) -> dict[str, str]:
        data = self.storage.find(f"{self._folder}/prepared-from")
        return dict(decompress_json(data, f"{self.storage.where}/{BUILD_FOLDER}")) if data else {}

    def parts(self, count: int | None = None) -> int | None:
        """How many parts the build has. The first to give a count decides."""
        if count:
            self.storage.write(f"{self._folder}/parts", str(count).encode(), exclusive=True)
        data = self.storage.find(f"{self._folder}/parts")
        return int(data) if data else None

    def save(self, result: UnitResult) -> None:
        shards = [asdict(info) for info in result.shards]
        data = {"shards": shards, "tally": result.tally.to_json(), "ledger": result.ledger, "report": result.report}
        self.storage.write(f"{self._folder}/units/{result.index}", compress_json(data | {"proofs": result.proofs}))
        shutil.rmtree(self.scratch / str(result.index), ignore_errors=True)

    def finished(self) -> set[int]:
        return {int(name) for name in self.storage.names(f"{self._folder}/units") if name.isdigit()}

    def results(self, indices: Iterable[int]) -> Iterator[UnitResult]:
        ordered = sorted(indices)
        for start in range(0, len(ordered), 64):
            some = ordered[start : start + 64]
            yield from map(self._result, some, self.storage.read_each(f"{self._folder}/units/{i}" for i in some))

    def _result(self, index: int, stored: bytes) -> UnitResult:
        data = decompress_json(stored, f"{self.storage.where}/{self._folder}/units/{index}")
        shards = [ShardInfo(**info) for info in data["shards"]]
        ledger = {source: LedgerEntry(*entry) for source, entry in data["ledger"].items()}
        return UnitResult(index, shards, Tally.from_json(data["tally"]), ledger, data["report"], data.get("proofs", []))

    def forget(self, indices: Iterable[int]) -> None:
        """Delete the results of these units, so that they are built again."""
        for index in indices:
            shutil.rmtree(self.scratch / str(index), ignore_errors=True)
            self.storage.remove([f"{self._folder}/units/{index}"])

    @property
    def failed(self) -> bool:
        return self.storage.find(f"{self._folder}/failed") is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Record it if the build fails, and is not just interrupted. The next run may then use other options."""
        self.storage.remove([f"{self._folder}/failed"])
        try:
            yield
        except (FailedError, InputError, UsageError, MissingExtraError):
            with suppress(OSError, ShardkitError):
                self.storage.write(f"{self._folder}/failed", b"")
            raise

    def discard(self) -> None:
        """Remove the build's own files and, unless its version was committed, the shards that it wrote."""
        versions = self.storage.versions()
        if self.plan.version not in versions:
            self.forget(range(self.plan.units))
            self.storage.write(f"{self._folder}/failed", b"")
            self._sweep(self.manifest)
            self.storage.remove([ledger_file(self.plan.version)])
        if not versions:
            self.storage.remove(["assets", "inputs", "reports", "manifests", "shards", "tables", "zarr.json"])
        _tidy(self.storage)

    def _sweep(self, manifest: Manifest) -> None:
        """Remove what killed builds wrote. An unfinished `shardkit add` keeps its shards and tables."""
        keeps_tables = bool(self.storage.names(CHANGES_FOLDER))
        for path in self.storage.unlisted(manifest):
            folder, _, name = path.partition("/")
            if name.startswith(".") or generation_of(name) or (folder == "tables" and not keeps_tables):
                self.storage.remove([path])

    def commit(
        self, shards: list[ShardInfo], summary: dict[str, Any], files: Mapping[str, bytes], amend: Amend | None = None
    ) -> Manifest:
        """Write `files`, and then the manifest, which makes the version exist. `amend` may change it first."""
        manifest = replace(self.manifest, summary=self.manifest.summary | summary).extended(shards)
        missing, tables = {info.name for info in shards} - self.storage.names("shards"), self.storage.names("tables")
        missing |= {info.name for info in shards if info.table and f"{info.table}.parquet" not in tables}
        if missing:
            self.forget(r.index for r in self.results(range(self.plan.units)) if missing & {s.name for s in r.shards})
            raise ShardkitError(f"{self.storage.where}/shards/{min(missing)} has gone; run the build again")
        manifest = publishable(amend(manifest) if amend else manifest)
        self._sweep(manifest)
        for name, data in files.items():
            self.storage.write(name, data)
        self.storage.commit(manifest, self.assets() if manifest.version == 1 else {})
        self.discard()
        return manifest


def unfinished(storage: Storage, alone: bool = True) -> BuildState | None:
    """The unfinished build in a locked folder, if any. One that was killed just after its commit is cleared away."""
    state = BuildState.find(storage)
    if state and state.plan.version not in storage.versions():
        return state
    if state and not alone:
        raise ShardkitError(f"the last build of {storage.where} was cut off; run `shardkit finalize` on it first")
    if alone:
        _tidy(storage)
    return None


def _tidy(storage: Storage) -> None:
    """Remove the plan, and then all that killed builds left behind."""
    storage.remove([BUILD_PLAN])
    shutil.rmtree(storage.scratch(), ignore_errors=True)
    if isinstance(storage, LocalStorage):
        for folder in ("", "assets", "inputs", "manifests", "shards", "tables"):
            storage.remove(os.path.join(folder, name) for name in storage.names(folder) if fnmatch(name, ".*.partial"))
    storage.remove(f"{BUILD_FOLDER}/{name}" for name in storage.names(BUILD_FOLDER) - {"locks"})
