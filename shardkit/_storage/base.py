"""The files of one dataset. Builds, the Writer, the reader and the tools all reach them through a Storage."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import chain
from pathlib import Path, PurePosixPath

from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.entries import ShardEntry, entries_of, selection_of, with_entries
from shardkit._format.manifest import (
    GROUP_FILES,
    EndedError,
    Manifest,
    manifest_file,
    selection_file,
    table_file,
    versions_among,
)
from shardkit._format.selection import Selection
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import ShardListing, listed_info

BUILD_FOLDER = ".build"  # holds all that an unfinished build keeps, apart from shards
CHANGES_FOLDER = ".changes"  # the same for the commands that change a dataset
BORROWERS = "borrowers"
BUILD_PLAN = f"{BUILD_FOLDER}/plan.json"
LOCKS = f"{BUILD_FOLDER}/locks"
_AT_ONCE = 64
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
        """Locks the dataset against other writers. With a `part`, writers of other parts are still let in."""
        raise NotImplementedError

    def scratch(self) -> Path:
        """A local folder that a later run on this machine finds again."""
        raise NotImplementedError

    def at(self, path: str) -> "Storage":
        """The storage at a path relative to this one. The empty path gives this one."""
        raise NotImplementedError

    def path_to(self, other: "Storage") -> str | None:
        """The reverse of `at`. None if the other is in another bucket, or on another kind of storage."""
        raise NotImplementedError

    def link(self, name: str, source: "Storage", source_name: str) -> bool:
        """Give a file a further name that takes no room, if this storage can."""
        return False

    def copy(self, name: str, source: "Storage", source_name: str) -> None:
        """By a link or on the server where that can be done, and else through this machine."""
        raise NotImplementedError

    def local_file(self, name: str) -> AbstractContextManager[Path]:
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
        if not versions and self.find(BUILD_PLAN):
            raise ShardkitError(
                f"the build of {self.where} is unfinished, so it has no manifest yet. "
                "Run the build again to finish it or, after the last --part, run `shardkit finalize`"
            )
        if not versions:
            raise ShardkitError(f"there is no dataset at {self.where} (it has no manifest); check the path")
        if version is not None and version not in versions:
            raise ShardkitError(f"{self.where} has no version {version!r}; it has {', '.join(map(str, versions))}")
        version = versions[-1] if version is None else int(version)
        name = manifest_file(version)
        manifest = Manifest.from_bytes(self.read(name), f"{self.where}/{name}")
        if manifest.version != version:
            raise ShardkitError(f"{self.where}/{name} holds version {manifest.version}; copy the dataset again")
        return manifest

    def open_versions(self) -> Iterator[Manifest]:
        """All that no purge has ended, from the newest down."""
        versions = self.versions()
        for version in reversed(versions):
            with suppress(EndedError):
                yield self.manifest(version, versions)

    def read_tables(self, names: Sequence[str]) -> Iterator[bytes]:
        """Files of the folder `tables`, each checked against the digest that is its name."""
        for start in range(0, len(names), _AT_ONCE):
            some = names[start : start + _AT_ONCE]
            for name, data in zip(some, self.read_each(some), strict=True):
                if xxh3_128_hexdigest(data) != PurePosixPath(name).stem:
                    raise ShardkitError(f"{self.where}/{name} is damaged; copy the dataset again")
                yield data

    def write_table(self, data: bytes, file: Callable[[str], str] = table_file) -> str:
        """Returns its digest, from which `file` gives its name."""
        digest = xxh3_128_hexdigest(data)
        self.write_once(file(digest), data)
        return digest

    def selection(self, manifest: Manifest) -> Selection:
        if not manifest.selection:
            return Selection.of(())
        name = selection_file(manifest.selection["digest"])
        try:
            return Selection.from_bytes(next(self.read_tables([name])), sum(manifest.shards["rows"]))
        except ValueError as error:
            raise ShardkitError(f"{self.where}/{name} is damaged ({error}); copy the dataset again") from None

    def entries(self, manifest: Manifest) -> list[ShardEntry]:
        return entries_of(manifest, self.selection(manifest))

    def with_entries(self, manifest: Manifest, entries: Sequence[ShardEntry]) -> Manifest:
        """The manifest with these entries for the shards that it lists. Their selection is stored."""
        selection = selection_of(entries)
        digest = self.write_table(selection.to_bytes(), selection_file) if len(selection.rows) else ""
        return with_entries(manifest, entries, digest)

    def lend_to(self, borrower: "Storage") -> None:
        """Record here that another dataset reads these shards, so a purge can warn. Skipped if this is read-only."""
        path = str(self.path_to(borrower)).encode(errors="surrogateescape")
        with suppress(OSError, ShardkitError):
            self.write(f"{BORROWERS}/{xxh3_128_hexdigest(path)}", path)

    def borrowers(self) -> list[str]:
        """The places of the datasets that `lend_to` recorded, and that still read shards from here."""
        found = []
        for name in sorted(self.names(BORROWERS)):
            with suppress(ShardkitError, ValueError):
                other = self.at(self.read(f"{BORROWERS}/{name}").decode(errors="surrogateescape"))
                found += [other.where] if other.path_to(self) in other.manifest().borrowed else []
        return found

    def unlisted(self, manifest: Manifest) -> list[str]:
        """The shards and tables that neither this manifest nor any open version lists."""
        found = {f"{folder}/{name}" for folder in ("shards", "tables") for name in self.names(folder)}
        found.discard("shards/zarr.json")
        for each in chain([manifest], self.open_versions()):
            found -= {f"shards/{name}" for name in each.shard_names()} | each.table_files()
            if not found:
                break
        return sorted(found)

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
