"""Files under an s3://, gs:// or https:// address, through obstore."""

from shardkit._storage.errors import (
    CredentialsError,
    DeniedError,
    MissingBucketError,
    MissingObjectError,
    ObjectExistsError,
    StorageError,
    UnreachableError,
)
from shardkit._storage.operations import is_usable
from shardkit._storage.store import Store, is_url

__all__ = [
    "CredentialsError",
    "DeniedError",
    "MissingBucketError",
    "MissingObjectError",
    "ObjectExistsError",
    "StorageError",
    "Store",
    "UnreachableError",
    "is_url",
    "is_usable",
]
