"""The transaction of a command that makes a new dataset from others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shardkit._errors import UsageError
from shardkit._storage import Storage
from shardkit.builders._store.transaction import Transaction


@contextmanager
def making(target: Storage, sources: Sequence[Storage], request: str) -> Iterator[Transaction]:
    for source in sources:
        if set((target.path_to(source) or "").split("/")) == {".."}:
            raise UsageError(f"{target.where} lies inside the dataset {source.where}; choose a folder beside it")
    with Transaction(target, request, creates=True) as transaction:
        if transaction.newest and not transaction.is_done:
            raise UsageError(f"{target.where} holds a dataset already; choose a new folder")
        transaction.claim()
        yield transaction
