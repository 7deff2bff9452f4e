"""An unfinished version of a dataset: its plan, its finished units, and its commit.

Each file appears whole or not at all, and in an order such that a build may be killed between any two.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from xxhash import xxh3_128_hexdigest

from shardkit._errors import InputError, MissingExtraError, ShardkitError, UsageError
from shardkit._format.disk import json_bytes
from shardkit._format.manifest import GROUP_FILES, Manifest, manifest_file
from shardkit._format.shard import ShardInfo
from shardkit.builders._engine.faults import FailedError
from shardkit.builders._engine.ledger import Entry, ledger_file, squeeze, unsqueeze
from shardkit.builders._engine.locks import WORK
from shardkit.builders._engine.output import LocalOutput, Output
from shardkit.builders._engine.steps import Tally
from shardkit.builders._engine.units import UnitResult, generation_of

_PLAN = f"{WORK}/plan.json"
FIRST = -1  # the index of the result that holds what is known before any unit
_BYSTANDERS = {WORK, "lost+found", ".DS_Store"}


def report_file(version: int) -> str:
    return f"reports/{version:06d}.jsonl"


def check_ours(output: Output) -> None:
    if not (output.versions() or output.find(_PLAN)) and (names := output.names() - _BYSTANDERS):
        if output.find(_PLAN):  # another part has just begun
            return
        raise UsageError(
            f"{output.where} holds files that are not this build's, such as {min(names)}; choose a new or empty folder"
        )


@dataclass(frozen=True)
class Plan:
    """manifest and inputs are digests of blobs: the manifest to extend, and the fingerprints of the sources.

    token: keeps this plan's files apart from what an earlier one left behind.
    """

    version: int
    units: int
    libraries: dict[str, str]
    manifest: str
    inputs: str
    token: str


class Work:
    def __init__(self, output: Output, plan: Plan, is_new: bool = False) -> None:
        self.output, self.plan, self.is_new = output, plan, is_new
        self._folder = f"{WORK}/{plan.token}"
        self.manifest = Manifest.from_bytes(self._blob(plan.manifest), f"{output.where}/{WORK}")

    @classmethod
    def find(cls, output: Output) -> "Work | None":
        data = output.find(_PLAN)
        if data is None:
            return None
        try:
            plan = Plan(**json.loads(data))
            uuid.UUID(plan.token)
        except (ValueError, TypeError, AttributeError):
            raise ShardkitError(f"{output.where}/{_PLAN} is damaged; remove the unfinished build") from None
        return cls(output, plan)

    @classmethod
    def begin(
        cls, output: Output, manifest: Manifest, assets: Mapping[str, bytes], inputs: bytes, units: int,
        libraries: dict[str, str], first: UnitResult, prepared_from: Mapping[str, str] | None = None,
    ) -> "Work":  # fmt: skip
        """Store a plan. Of parts that race, all get the winner's.

        prepared_from: the stamps of the sources that the recipe's `prepare` opened, by name.
        """
        blobs = [manifest.to_bytes(), inputs, *assets.values()]
        digests = [xxh3_128_hexdigest(blob) for blob in blobs]
        for digest, blob in zip(digests, blobs, strict=True):
            output.write_once(f"{WORK}/blobs/{digest}", blob)
        plan = Plan(manifest.version + 1, units, libraries, digests[0], digests[1], uuid.uuid4().hex)
        work = cls(output, plan, is_new=True)
        work.save(first)
        if prepared_from:
            output.write(f"{work._folder}/prepared-from", squeeze(prepared_from))
        if output.write(_PLAN, json_bytes(asdict(work.plan)), exclusive=True):
            return work
        return cls.find(output) or work

    def _blob(self, digest: str) -> bytes:
        data = self.output.find(f"{WORK}/blobs/{digest}")
        if data is None or xxh3_128_hexdigest(data) != digest:
            raise ShardkitError(f"{self.output.where}/{WORK} is damaged; remove the unfinished build")
        return data

    def assets(self) -> dict[str, bytes]:
        return {name: self._blob(digest) for name, digest in self.manifest.assets.items()}

    def inputs(self) -> Any:
        return unsqueeze(self._blob(self.plan.inputs), f"{self.output.where}/{WORK}")

    @property
    def scratch(self) -> Path:
        return self.output.scratch() / self.plan.token

    def prepared_from(self) -> dict[str, str]:
        data = self.output.find(f"{self._folder}/prepared-from")
        return dict(unsqueeze(data, f"{self.output.where}/{WORK}")) if data else {}

    def parts(self, count: int | None = None) -> int | None:
        """How many parts the build has. The first to give a count decides."""
        if count:
            self.output.write(f"{self._folder}/parts", str(count).encode(), exclusive=True)
        data = self.output.find(f"{self._folder}/parts")
        return int(data) if data else None

    def save(self, result: UnitResult) -> None:
        shards = [asdict(info) for info in result.shards]
        data = {"shards": shards, "tally": result.tally.to_json(), "ledger": result.ledger, "report": result.report}
        self.output.write(f"{self._folder}/units/{result.index}", squeeze(data | {"proofs": result.proofs}))
        shutil.rmtree(self.scratch / str(result.index), ignore_errors=True)

    def finished(self) -> set[int]:
        return {int(name) for name in self.output.names(f"{self._folder}/units") if name.isdigit()}

    def results(self, indices: Iterable[int]) -> Iterator[UnitResult]:
        ordered = sorted(indices)
        for start in range(0, len(ordered), 64):
            some = ordered[start : start + 64]
            yield from map(self._result, some, self.output.read_each(f"{self._folder}/units/{i}" for i in some))

    def _result(self, index: int, stored: bytes) -> UnitResult:
        data = unsqueeze(stored, f"{self.output.where}/{self._folder}/units/{index}")
        shards = [ShardInfo(**info) for info in data["shards"]]
        ledger = {source: Entry(*entry) for source, entry in data["ledger"].items()}
        return UnitResult(index, shards, Tally.from_json(data["tally"]), ledger, data["report"], data.get("proofs", []))

    def forget(self, indices: Iterable[int]) -> None:
        """Have units built again."""
        for index in indices:
            shutil.rmtree(self.scratch / str(index), ignore_errors=True)
            self.output.remove([f"{self._folder}/units/{index}"])

    @property
    def failed(self) -> bool:
        return self.output.find(f"{self._folder}/failed") is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Remembers a failure, as opposed to an interruption: the next run may then ask for something else."""
        self.output.remove([f"{self._folder}/failed"])
        try:
            yield
        except (FailedError, InputError, UsageError, MissingExtraError):
            with suppress(OSError, ShardkitError):
                self.output.write(f"{self._folder}/failed", b"")
            raise

    def discard(self) -> None:
        """Leave the folder as it was before this version was begun, or as its commit made it."""
        versions = self.output.versions()
        if self.plan.version not in versions:
            self.forget(range(self.plan.units))
            self.output.write(f"{self._folder}/failed", b"")
            self._sweep(self.manifest)
            self.output.remove([ledger_file(self.plan.version)])
        if not versions:
            self.output.remove(["assets", "inputs", "reports", "manifests", "shards", "zarr.json"])
        _tidy(self.output)

    def _sweep(self, manifest: Manifest) -> None:
        """Remove shards that the manifest does not list."""
        strays = self.output.names("shards") - {*manifest.shards["name"], "zarr.json"}
        self.output.remove(f"shards/{name}" for name in strays if name.startswith(".") or generation_of(name))

    def commit(self, shards: list[ShardInfo], summary: dict[str, Any], files: Mapping[str, bytes]) -> Manifest:
        """`files` are written first. The manifest comes last, and makes the version exist."""
        manifest = replace(self.manifest, summary=self.manifest.summary | summary).extended(shards)
        if missing := {info.name for info in shards} - self.output.names("shards"):
            self.forget(r.index for r in self.results(range(self.plan.units)) if missing & {s.name for s in r.shards})
            raise ShardkitError(f"{self.output.where}/shards/{min(missing)} has gone; run the build again")
        self._sweep(manifest)
        if manifest.version == 1:
            files = {**GROUP_FILES, **{f"assets/{name}": data for name, data in self.assets().items()}, **files}
        for name, data in files.items():
            self.output.write(name, data)
        if not self.output.write(manifest_file(manifest.version), manifest.to_bytes(), exclusive=True):
            raise ShardkitError(f"{self.output.where} already has a version {manifest.version}; another build wrote it")
        self.discard()
        return manifest


def unfinished(output: Output, alone: bool = True) -> Work | None:
    """The work in a locked folder. One that was killed just after its commit is cleared away."""
    work = Work.find(output)
    if work and work.plan.version not in output.versions():
        return work
    if work and not alone:
        raise ShardkitError(f"the last build of {output.where} was cut off; run `shardkit finalize` on it first")
    if alone:
        _tidy(output)
    return None


def _tidy(output: Output) -> None:
    """Remove the plan, and then all that killed builds left behind."""
    output.remove([_PLAN])
    shutil.rmtree(output.scratch(), ignore_errors=True)
    if isinstance(output, LocalOutput):
        for folder in ("", "assets", "inputs", "manifests", "shards"):
            output.remove(os.path.join(folder, name) for name in output.names(folder) if fnmatch(name, ".*.partial"))
    output.remove(f"{WORK}/{name}" for name in output.names(WORK) - {"locks"})
