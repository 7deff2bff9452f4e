"""The files of one dataset. Builds, the Writer, the reader and the tools all reach them through a Storage."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.manifest import GROUP_FILES, Manifest, manifest_file, versions_among
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import ShardListing, listed_info

BUILD_FOLDER = ".build"  # holds all that an unfinished build keeps, apart from shards
LOCKS = f"{BUILD_FOLDER}/locks"
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)


def is_url(text: object) -> bool:
    return isinstance(text, str) and _URL.match(text) is not None


def busy_error(where: str) -> ShardkitError:
    return ShardkitError(f"another build is writing to {where}; wait for it, or stop it and run this again")


class Storage:
    """Files by relative name. `where` names the place in messages."""

    where: str

    def find(self, name: str) -> bytes | None:
        raise NotImplementedError

    def size(self, name: str) -> int | None:
        raise NotImplementedError

    def local_shard(self, name: str, files: Iterable[str]) -> AbstractContextManager[Path]:
        """Gives a local folder that holds those of a shard's `files` that exist."""
        raise NotImplementedError

    def names(self, folder: str = "") -> set[str]:
        """The files and folders directly in a folder, which need not exist."""
        raise NotImplementedError

    def write(self, name: str, data: bytes | Path, exclusive: bool = False) -> bool:
        """Write a file whole or not at all. A Path may be used up. False if `exclusive` and the name is taken."""
        raise NotImplementedError

    def remove(self, names: Iterable[str]) -> None:
        """Remove files or folders, in order, if they are there."""
        raise NotImplementedError

    def check_is_shared(self) -> None:
        """In a worker, raise unless it sees the same files as the process that holds the lock."""

    def new_shard(self, name: str, scratch: Path | None) -> AbstractContextManager[Path]:
        """Gives the local folder to create. It replaces any shard of that name, which no manifest lists yet."""
        raise NotImplementedError

    def locked(self, part: int | None) -> AbstractContextManager[None]:
        """Keeps out every other build, or every other but those of other parts."""
        raise NotImplementedError

    def scratch(self) -> Path:
        """A local folder that a later run on this machine finds again."""
        raise NotImplementedError

    def read(self, name: str) -> bytes:
        data = self.find(name)
        if data is None:
            raise ShardkitError(f"{self.where}/{name} is missing; copy or build the dataset again")
        return data

    def read_each(self, names: Iterable[str]) -> list[bytes]:
        return [self.read(name) for name in names]

    def write_once(self, name: str, data: bytes) -> None:
        """For content that is the same whoever writes it. GCS allows one write a second to a name."""
        found = self.find(name)
        if found != data and not (found is None and self.write(name, data, exclusive=True)) and self.find(name) != data:
            self.write(name, data)  # what was there is damaged

    def versions(self) -> list[int]:
        return versions_among(self.names("manifests"))

    def manifest(self, version: int | None = None, versions: list[int] | None = None) -> Manifest:
        """By default, the newest. Giving the `versions` saves a listing."""
        versions = self.versions() if versions is None else versions
        if not versions:
            raise ShardkitError(
                f"{self.where} has no manifest: it is not a dataset, or its build is unfinished. "
                "Check the path, or run the build again to finish it"
            )
        if version is not None and version not in versions:
            raise ShardkitError(f"{self.where} has no version {version!r}; it has {', '.join(map(str, versions))}")
        version = versions[-1] if version is None else int(version)
        name = manifest_file(version)
        manifest = Manifest.from_bytes(self.read(name), f"{self.where}/{name}")
        if manifest.version != version:
            raise ShardkitError(f"{self.where}/{name} holds version {manifest.version}; copy the dataset again")
        return manifest

    def asset(self, manifest: Manifest, name: str) -> bytes:
        if name not in manifest.assets:
            raise ShardkitError(f"{self.where} has no asset {name!r}; it has {', '.join(manifest.assets) or 'none'}")
        data = self.read(f"assets/{name}")
        if xxh3_128_hexdigest(data) != manifest.assets[name]:
            raise ShardkitError(f"{self.where}/assets/{name} is damaged; copy the dataset again")
        return data

    def assets(self, manifest: Manifest) -> dict[str, bytes]:
        return {name: self.asset(manifest, name) for name in manifest.assets}

    def shard_info(self, listing: ShardListing) -> ShardInfo:
        folder = f"shards/{listing['name']}"
        return listed_info(self.read(f"{folder}/zarr.json"), f"{self.where}/{folder}", listing)

    def commit(self, manifest: Manifest, new_assets: Mapping[str, bytes]) -> None:
        """Make a version exist, by writing its manifest last. Its shards must be in place."""
        if manifest.version == 1:
            for name, data in GROUP_FILES.items():
                self.write(name, data)
        for name, data in new_assets.items():
            self.write(f"assets/{name}", data)
        if not self.write(manifest_file(manifest.version), manifest.to_bytes(), exclusive=True):
            raise ShardkitError(f"{self.where} already has a version {manifest.version}; another build wrote it")
