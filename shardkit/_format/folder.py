"""Finds a dataset's manifests and assets in a local folder."""

import os
from collections.abc import Callable
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.manifest import Manifest, manifest_file, versions_among

Read = Callable[[str], bytes]  # a file's bytes, by its name within the dataset


def versions_in(root: Path) -> list[int]:
    try:
        return versions_among(os.listdir(root / "manifests"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ShardkitError(f"{root} cannot be read: {error.strerror}") from None


def read_file(root: Path, name: str) -> bytes:
    try:
        return (root / name).read_bytes()
    except OSError as error:
        raise ShardkitError(f"{root / name} cannot be read ({error.strerror}); copy the dataset again") from None


def load_manifest(where: str, read: Read, versions: list[int], version: int | None = None) -> Manifest:
    """One of a dataset's `versions`: by default, the newest."""
    if not versions:
        raise ShardkitError(
            f"{where} has no manifest: it is not a dataset, or its build is unfinished. "
            "Check the path, or run the build again to finish it"
        )
    if version is not None and version not in versions:
        raise ShardkitError(f"{where} has no version {version!r}; it has {', '.join(map(str, versions))}")
    version = versions[-1] if version is None else int(version)
    name = manifest_file(version)
    manifest = Manifest.from_bytes(read(name), f"{where}/{name}")
    if manifest.version != version:
        raise ShardkitError(f"{where}/{name} holds version {manifest.version}; copy the dataset again")
    return manifest


def load_asset(where: str, read: Read, manifest: Manifest, name: str) -> bytes:
    if name not in manifest.assets:
        raise ShardkitError(f"{where} has no asset {name!r}; it has {', '.join(manifest.assets) or 'none'}")
    data = read(f"assets/{name}")
    if xxh3_128_hexdigest(data) != manifest.assets[name]:
        raise ShardkitError(f"{where}/assets/{name} is damaged; copy the dataset again")
    return data
