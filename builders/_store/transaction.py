"""The one way to change a dataset: lock it, stage new files, commit a manifest last, and sweep up.

A staged file has a name that no version lists, so a kill before the commit changes nothing. All that follows the commit
can be worked out from the manifest, so the next transaction finishes it.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from typing import Any, Self

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.entries import ShardEntry
from shardkit._format.folder import BUILD_FOLDER, BUILD_PLAN
from shardkit._format.hashing import stable_hash
from shardkit._format.inventory import shard_names, spare_asset_file, table_files
from shardkit._format.manifest import Manifest
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import listed_info
from shardkit._format.versions import asset_digests, content_id, extended
from shardkit._storage import Storage
from shardkit._storage.base import CHANGES_FOLDER
from shardkit.builders._faults import explain_machine_faults
from shardkit.builders._private_settings import publishable
from shardkit.builders._store.ledger import report_file
from shardkit.builders._store.sweeping import follow_commit, sweep

BYSTANDERS = {BUILD_FOLDER, CHANGES_FOLDER, "lost+found", ".DS_Store"}
_CLAIM = f"{BUILD_FOLDER}/claimed"


def request_key(*parts: object) -> str:
    return f"{stable_hash(*parts):016x}"


def check_ours(storage: Storage) -> None:
    """Refuse a folder that holds files, but neither a dataset nor an unfinished one."""
    names = set() if storage.versions() else storage.names() - BYSTANDERS
    if names and storage.find(BUILD_PLAN) is None and storage.find(_CLAIM) is None and not storage.versions():
        raise UsageError(f"{storage.where} holds other files, such as {min(names)}; choose a new or empty folder")


def damaged_build(storage: Storage, name: str) -> ShardkitError:
    """Shards without a plan or a manifest would be taken for the user's own files, so they must go too."""
    folder = f"{storage.where}/{BUILD_FOLDER}" if storage.versions() else storage.where
    return ShardkitError(f"{storage.where}/{name} is damaged; delete {folder}, and run the build again")


class Transaction:
    """Makes at most one version. Use it in a `with` block.

    request: a key for the command and its arguments. The version records it, so that the command is not applied twice.
    part: lets in the other parts of one command. A part only stages files.
    creates: the folder need not hold a dataset yet.
    resumes: the caller takes over an unfinished build. Otherwise that is refused.
    """

    def __init__(
        self, storage: Storage, request: str = "", part: int | None = None, creates: bool = False, resumes: bool = False
    ) -> None:
        self.storage, self._request, self._part, self._creates, self._resumes = storage, request, part, creates, resumes
        self.newest: Manifest | None = None
        self.plan: dict[str, Any] | None = None  # of the unfinished build
        self.follows_a_kill = False

    def __enter__(self) -> Self:
        storage = self.storage
        with ExitStack() as held:
            held.enter_context(explain_machine_faults(storage.where))
            check_ours(storage) if self._creates else storage.manifest()  # so that a wrong path is not made
            self.follows_a_kill = BUILD_FOLDER in storage.names()
            held.enter_context(storage.locked(self._part))
            self._recover()
            held.push(self._tidy_after_success)
            self._held = held.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._held.__exit__(*error)

    @property
    def old(self) -> Manifest:
        """The version to change."""
        return self.newest or self.storage.manifest()

    @property
    def version(self) -> int:
        """The number of the version that a commit makes."""
        return self.newest.version + 1 if self.newest else 1

    @property
    def is_done(self) -> bool:
        """Whether this very request made the newest version. By now, `row = 5` would mean another row."""
        return bool(self.newest and self._request and self.newest.summary.get("made_by") == self._request)

    def _recover(self) -> None:
        storage = self.storage
        self.newest, self.plan = storage.manifest() if storage.versions() else None, self._stored_plan()
        if self.plan and self.plan["version"] < self.version:
            if self._part is not None:
                raise ShardkitError(f"the last build of {storage.where} was cut off; run `shardkit finalize` on it")
            self._drop_plan()
        if self.plan and not self._resumes:
            what, folder = ("append or overwrite", f"/{BUILD_FOLDER}") if self.newest else ("build", "")
            raise UsageError(
                f"{storage.where} holds an unfinished {what}. Run its command again to finish it or, to discard it, "
                f"remove {storage.where}{folder}"
            )
        if self.newest and self._part is None:
            follow_commit(storage, self.newest)

    def _stored_plan(self) -> dict[str, Any] | None:
        data = self.storage.find(BUILD_PLAN)
        try:
            plan: dict[str, Any] | None = None if data is None else {**json.loads(data)}
            return plan if plan is None else plan | {"version": int(plan["version"])}
        except (ValueError, TypeError, KeyError):
            raise damaged_build(self.storage, BUILD_PLAN) from None

    def begin(self, plan: Mapping[str, Any]) -> dict[str, Any]:
        """Store the plan of a build. If several parts start at once, all get the one that was stored first."""
        self.storage.write(BUILD_PLAN, json.dumps({**plan, "version": self.version}).encode(), exclusive=True)
        self.plan = self._stored_plan()
        return dict(self.plan or ())

    def claim(self) -> None:
        """Mark a new folder as ours, so that what a killed command leaves there is not taken for the user's."""
        self.storage.write(_CLAIM, b"")

    def next_version(self, base: Manifest, entries: Sequence[ShardEntry], change: str) -> Manifest:
        """Not yet committed. It has these shards, and all else from `base`. `change` is for `shardkit info`."""
        changes = (base.summary.get("changes", {}) if self.newest else {}) | {str(self.version): change}
        new = replace(self.listing(base, entries), version=self.version, summary=base.summary | {"changes": changes})
        return new if self.newest else replace(new, id=content_id(new), purged=[])

    def listing(self, base: Manifest, entries: Sequence[ShardEntry]) -> Manifest:
        """The manifest with these shards in place of its own."""
        if [entry.listing["digest"] for entry in entries] != base.shards["digest"]:
            empty = replace(base, shards={key: [] for key in base.shards}, widths={}, array_bytes={}, selection={})
            base = replace(extended(empty, _infos(self.storage, entries)), version=base.version)
        return self.storage.with_entries(base, entries)

    def commit(
        self, manifest: Manifest, assets: Mapping[str, bytes] | None = None,
        files: Mapping[str, bytes] | None = None, ends: int = 0,
    ) -> Manifest:  # fmt: skip
        """Make the version exist. Returns it as it is stored.

        assets: those that are new or changed. files: its list of inputs and its report.
        ends: the first of the earlier versions that it ends, so that their files are deleted.
        """
        storage, assets, files = self.storage, assets or {}, files or {}
        summary = {key: value for key, value in manifest.summary.items() if key != "made_by"}
        summary |= {"made_by": self._request} if self._request else {}
        digests = manifest.assets | asset_digests(assets)
        manifest = publishable(replace(manifest, version=self.version, summary=summary, assets=digests, ends=ends))
        self._check_staged(manifest)
        if not self.newest:
            storage.remove(["assets"])  # a killed command may have left others
        for name, data in assets.items():
            if self.newest and name in self.newest.assets and ends != 1:  # earlier versions will still need it
                storage.write(spare_asset_file(name, self.newest.assets[name]), storage.asset(self.newest, name))
            storage.write(spare_asset_file(name, digests[name]) if self.newest else f"assets/{name}", data)
        for name, content in files.items():
            storage.write(name, content)
        if not self.plan and report_file(self.version) not in files:
            storage.remove([report_file(self.version)])  # of an append that failed
        storage.commit(manifest)
        self.newest = manifest
        follow_commit(storage, manifest)
        self._drop_plan()
        return manifest

    def _check_staged(self, manifest: Manifest) -> None:
        """Some file systems have no locks, and a lease can expire. Another command may then have come between."""
        storage = self.storage
        staged = {f"shards/{name}" for name in shard_names(manifest) - manifest.homes().keys()}
        staged |= table_files(manifest)
        if self.newest:  # a file of the old version that is missing is for `verify` to report
            staged -= {f"shards/{name}" for name in shard_names(self.newest)} | table_files(self.newest)
        found = {f"{folder}/{name}" for folder in ("shards", "tables") for name in storage.names(folder)}
        if self.version in storage.versions() or not staged <= found:
            raise ShardkitError(f"another command has changed {storage.where} meanwhile. Run this again")

    def discard(self) -> None:
        """Delete all that was staged."""
        sweep(self.storage, self.newest)
        if not self.newest:
            self.storage.remove(["assets", "inputs", "reports", "manifests", "shards", "tables", "zarr.json"])
        self._drop_plan()

    def _drop_plan(self) -> None:
        self.plan = None
        self.storage.remove([BUILD_PLAN])
        shutil.rmtree(self.storage.scratch(), ignore_errors=True)
        self.storage.remove(f"{BUILD_FOLDER}/{name}" for name in self.storage.names(BUILD_FOLDER) - {"locks"})

    def _tidy_after_success(self, error: object, *_: object) -> None:
        if self.newest and not (error or self.plan or self._part is not None):
            self.discard()


def _infos(storage: Storage, entries: Iterable[ShardEntry]) -> Iterator[ShardInfo]:
    for (path, _), run in groupby(enumerate(entries), lambda pair: (pair[1].home, pair[0] // 64)):
        home, own = storage.at(path), [entry for _, entry in run]
        for entry, data in zip(own, home.read_each(f"shards/{entry.name}/zarr.json" for entry in own), strict=True):
            yield listed_info(data, f"{home.where}/shards/{entry.name}", entry.listing)
