"""Makes and keeps obstore's clients, and runs one operation with one."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._storage.errors import CredentialsError, CutShortError, cause_of, explain
from shardkit._storage.settings import aws_files, environment, resolve

T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    """What one operation acts on. root: a bucket or a web server. where: the address for messages."""

    scheme: str
    root: str
    options: Mapping[str, Any]
    path: str
    where: str


class Connection:
    """The clients of one bucket or web server. Two are equal if they come from the same settings."""

    def __init__(self, target: Target) -> None:
        self.scheme, self.root, self._given = target.scheme, target.root, target.options
        files = aws_files() if self.scheme == "s3" else []
        edits = [(path, os.path.getmtime(path)) for path in files if os.path.exists(path)]
        self._key = repr((self.scheme, self.root, self._given, environment(self.scheme), edits))
        self._clients: dict[int, Any] = {}
        self._options: dict[str, Any] | None = None

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Connection) and self._key == other._key

    @property
    def options(self) -> dict[str, Any]:
        if (options := self._options) is None:
            options = self._options = resolve(self.scheme, self.root, self._given)
        return options

    def client(self, upload_bytes: int = 0) -> Any:
        """obstore's `read_timeout` runs while a request is sent, so an upload gets it once for each MiB."""
        factor = 1 << (max(upload_bytes - 1, 0) >> 20).bit_length()  # a power of two, to need few clients
        if (client := self._clients.get(factor)) is None:
            client_options = dict(self.options["client_options"])
            limit = client_options["read_timeout"]
            client_options["read_timeout"] = limit * factor if isinstance(limit, timedelta) else f"{limit} " * factor
            stores = require("obstore.store", "remote")
            kind = {"s3": stores.S3Store, "gs": stores.GCSStore}.get(self.scheme, stores.HTTPStore)
            client = self._clients[factor] = kind(self.root, **self.options | {"client_options": client_options})
        return client

    def forget_credentials(self) -> None:
        self._options, self._clients = None, {}


@lru_cache(256)
def _kept(connection: Connection) -> Connection:
    """An equal connection that was made before, if any. A new client takes 40 ms to load the certificates."""
    return connection


def perform(operation: Callable[..., Iterator[T]], target: Target, *arguments: Any) -> Iterator[T]:
    errors, where = require("obstore.exceptions", "remote"), target.where
    connection = _kept(Connection(target))
    try:
        connection.client()
    except (errors.BaseError, TypeError, ValueError) as error:
        raise UsageError(f"cannot open {where}: {cause_of(error)}. Check the address and storage_options") from None
    try:
        yield from operation(connection, target.path, *arguments)
    except CutShortError as error:
        raise CutShortError(f"the download of {where} broke off: {error}. Check the network") from None
    except (errors.BaseError, OSError, ValueError) as error:
        anonymous = target.scheme.startswith("http") and "default_headers" not in connection.options["client_options"]
        explained = explain(error, where, anonymous)
        if isinstance(explained, CredentialsError):
            connection.forget_credentials()
        raise explained from None
