"""One way to reach a dataset's files, local or remote. The code for remote ones is loaded only for a URL."""

import os
from collections.abc import Mapping
from typing import Any

from shardkit._errors import UsageError
from shardkit._storage.base import Storage, is_url
from shardkit._storage.local import LocalStorage

__all__ = ["Storage", "is_url", "open_storage"]


def open_storage(path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Storage:
    text = os.fspath(path)
    if not text:
        raise UsageError("the dataset's path is empty; name a folder")
    if not is_url(text):
        return LocalStorage(text)
    from shardkit._storage.objects import ObjectStore
    from shardkit._storage.remote import RemoteStorage

    return RemoteStorage(ObjectStore(text, storage_options))
