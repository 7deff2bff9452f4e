"""An unfinished build: its plan and its finished units.

Each file appears whole or not at all, and in an order such that a build may be killed between any two.
"""

import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError, UsageError
from shardkit._extras import MissingExtraError
from shardkit._failures import FailedError, InputError
from shardkit._format.folder import BUILD_FOLDER, BUILD_PLAN
from shardkit._format.manifest import Manifest
from shardkit._format.shard import ShardInfo
from shardkit._format.versions import extended, manifest_bytes
from shardkit._libraries import libraries
from shardkit.builders._engine.results import UnitResult
from shardkit.builders._store.ledger import LedgerEntry, compress_json, decompress_json
from shardkit.builders._store.shards import generation_of
from shardkit.builders._store.stage import Stage
from shardkit.builders._store.tally import Tally
from shardkit.builders._store.transaction import Transaction, damaged_build

FIRST = -1  # the index of the result that holds what is known before any unit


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

    def __init__(self, transaction: Transaction, plan: Plan, is_new: bool = False) -> None:
        self.transaction, self.storage, self.plan, self.is_new = transaction, transaction.storage, plan, is_new
        self._folder = f"{BUILD_FOLDER}/{plan.token}"
        self._stage = Stage(self.storage, self._folder)
        self.manifest = Manifest.from_bytes(self._blob(plan.manifest), f"{self.storage.where}/{BUILD_FOLDER}")

    @classmethod
    def find(cls, transaction: Transaction) -> Self | None:
        if transaction.plan is None:
            return None
        try:
            plan = Plan(**transaction.plan)
            uuid.UUID(plan.token)
        except (ValueError, TypeError, AttributeError):
            raise damaged_build(transaction.storage, BUILD_PLAN) from None
        return cls(transaction, plan)

    @classmethod
    def begin(
        cls, transaction: Transaction, manifest: Manifest, assets: Mapping[str, bytes], inputs: bytes, units: int,
        first: UnitResult, prepared_from: Mapping[str, str] | None = None,
    ) -> Self:  # fmt: skip
        """prepared_from: the stamps of the sources that the recipe's `prepare` opened, by name."""
        storage, blobs = transaction.storage, [manifest_bytes(manifest), inputs, *assets.values()]
        digests = [xxh3_128_hexdigest(blob) for blob in blobs]
        for digest, blob in zip(digests, blobs, strict=True):
            storage.write_once(f"{BUILD_FOLDER}/blobs/{digest}", blob)
        plan = Plan(transaction.version, units, libraries(), digests[0], digests[1], uuid.uuid4().hex)
        state = cls(transaction, plan, is_new=True)
        state.save(first)
        if prepared_from:
            storage.write(f"{state._folder}/prepared-from", compress_json(prepared_from))
        return state if transaction.begin(asdict(plan)) == asdict(plan) else cls.find(transaction) or state

    def _blob(self, digest: str) -> bytes:
        data = self.storage.find(f"{BUILD_FOLDER}/blobs/{digest}")
        if data is None or xxh3_128_hexdigest(data) != digest:
            raise damaged_build(self.storage, BUILD_FOLDER)
        return data

    def assets(self) -> dict[str, bytes]:
        return {name: self._blob(digest) for name, digest in self.manifest.assets.items()}

    def inputs(self) -> Any:
        return decompress_json(self._blob(self.plan.inputs), f"{self.storage.where}/{BUILD_FOLDER}")

    @property
    def scratch(self) -> Path:
        return self.storage.scratch() / self.plan.token

    @property
    def overwrites(self) -> bool:
        return self.manifest.version == 0 and self.plan.version > 1

    @property
    def generation(self) -> int:
        """A number in the new shards' names, which no shard of the dataset has."""
        newest = self.transaction.newest
        highest = max((generation_of(name) or 0 for name in (newest.shards["name"] if newest else ())), default=0)
        return max(highest + 1, self.plan.version if self.overwrites else 0)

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
        self._stage.save(result.index, data | {"proofs": result.proofs})
        shutil.rmtree(self.scratch / str(result.index), ignore_errors=True)

    def finished(self) -> set[int]:
        return {int(name) for name in self._stage.finished() if name.isdigit()}

    def results(self, indices: Iterable[int]) -> Iterator[UnitResult]:
        ordered = sorted(indices)
        for index, data in zip(ordered, self._stage.results(ordered), strict=True):
            shards = [ShardInfo(**info) for info in data["shards"]]
            ledger = {source: LedgerEntry(*entry) for source, entry in data["ledger"].items()}
            yield UnitResult(index, shards, Tally.from_json(data["tally"]), ledger, data["report"], data["proofs"])

    def forget(self, indices: Iterable[int]) -> None:
        """Delete the results of these units, so that they are built again."""
        for index in indices:
            shutil.rmtree(self.scratch / str(index), ignore_errors=True)
            self._stage.forget([index])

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
        self.forget(range(self.plan.units))
        self.storage.write(f"{self._folder}/failed", b"")
        self.transaction.discard()

    def with_shards(self, shards: list[ShardInfo], summary: dict[str, Any]) -> Manifest:
        """The version to commit. Units whose files have gone are forgotten, so that the next run builds them again."""
        missing, tables = {info.name for info in shards} - self.storage.names("shards"), self.storage.names("tables")
        missing |= {info.name for info in shards if info.table and f"{info.table}.parquet" not in tables}
        if missing:
            self.forget(r.index for r in self.results(range(self.plan.units)) if missing & {s.name for s in r.shards})
            raise ShardkitError(f"{self.storage.where}/shards/{min(missing)} has gone; run the build again")
        return extended(replace(self.manifest, summary=self.manifest.summary | summary), shards)
