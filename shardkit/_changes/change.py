"""How a command starts its transaction: `changing` for a dataset's next version, and `making` for a new dataset."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._format.entries import ShardEntry
from shardkit._format.manifest import Manifest
from shardkit._storage import Storage
from shardkit._table.table import RowTable
from shardkit.builders._store.transaction import Transaction, request_key


class UpToDate(Exception):
    """Ends a command that has nothing to change, with success. Its text is shown."""


class Change(Transaction):
    @cached_property
    def table(self) -> RowTable:
        """That of the version to change."""
        return self._held.enter_context(RowTable(self.storage, self.old, progress=True))

    def commit_entries(
        self, entries: Sequence[ShardEntry], note: str, base: Manifest | None = None,
        assets: Mapping[str, bytes] | None = None,
    ) -> Manifest:  # fmt: skip
        """Commit a version with these shards, and all else from `base` or the old one. `shardkit info` shows `note`."""
        return self.commit(self.next_version(base or self.old, entries, note), assets)


@contextmanager
def changing(storage: Storage, *request: object, advice: str = "") -> Iterator[Change]:
    """request: the command's name, and all that decides its result. If those made the newest version, the block does
    not run, and `advice` is shown. A command that may safely be applied twice need not give them.
    """
    with Change(storage, request_key(*request) if request else "") as change, _tidying(change):
        if change.is_done:
            raise UpToDate(
                f"{storage.where} is up to date: this command made its version {change.old.version}, so nothing more "
                f"has changed. {advice}".strip()
            )
        yield change


@contextmanager
def making(target: Storage, sources: Sequence[Storage], *request: object) -> Iterator[Transaction]:
    """request: as for `changing`."""
    for source in sources:
        if set((target.path_to(source) or "").split("/")) == {".."}:
            raise UsageError(f"{target.where} lies inside the dataset {source.where}; choose a folder beside it")
    with Transaction(target, request_key(*request), creates=True) as transaction, _tidying(transaction):
        if transaction.is_done:
            raise UpToDate(f"{target.where} is up to date.")
        if transaction.newest:
            raise UsageError(f"{target.where} holds a dataset already; choose a new folder")
        transaction.claim()
        yield transaction


@contextmanager
def _tidying(transaction: Transaction) -> Iterator[None]:
    """Deletes what a killed run left, or what was written before a bad line of the user's file was met."""
    try:
        yield
    except (UpToDate, InputError):
        transaction.discard()
        raise
