"""The files of one dataset. Builds, the Writer, the reader and the tools all reach them through a Storage."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path, PurePosixPath

import numpy as np
from xxhash import xxh3_128_hexdigest

from shardkit._errors import EndedError, ShardkitError
from shardkit._format.entries import ShardEntry, entries_of, selection_of, with_entries
from shardkit._format.fields import Array
from shardkit._format.folder import BUILD_FOLDER, Files
from shardkit._format.inventory import compressed_file, spare_asset_file, table_file
from shardkit._format.manifest import Manifest, manifest_file
from shardkit._format.selection import Selection, StoredSelection
from shardkit._format.shard import ShardInfo
from shardkit._format.stored_shard import ShardListing, listed_info
from shardkit._format.summary_checks import check_summary
from shardkit._format.versions import GROUP_FILES, manifest_bytes

CHANGES_FOLDER = ".changes"  # as BUILD_FOLDER, for the commands that change a dataset
BORROWERS = "borrowers"
LOCKS = f"{BUILD_FOLDER}/locks"
_AT_ONCE = 64
_URL = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)


def is_url(text: object) -> bool:
    return isinstance(text, str) and _URL.match(text) is not None


def busy_error(where: str) -> ShardkitError:
    return ShardkitError(f"another command is writing to {where}; wait for it, or stop it and run this again")


class Storage(Files):
    """Files by relative name, to read and to write."""

    def size(self, name: str) -> int | None:
        raise NotImplementedError

    def local_shard(self, name: str, files: Iterable[str]) -> AbstractContextManager[Path]:
        """Gives a local folder that holds those of a shard's `files` that exist."""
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

    def read_each(self, names: Iterable[str]) -> list[bytes]:
        return [self.read(name) for name in names]

    def write_once(self, name: str, data: bytes) -> None:
        """For content that is the same whoever writes it. GCS allows one write a second to a name."""
        found = self.find(name)
        if found != data and not (found is None and self.write(name, data, exclusive=True)) and self.find(name) != data:
            self.write(name, data)  # what was there is damaged

    def manifest(
        self, version: int | None = None, versions: list[int] | None = None, ended_too: bool = False
    ) -> Manifest:
        return self.check_summary(super().manifest(version, versions, ended_too))

    def check_summary(self, manifest: Manifest) -> Manifest:
        try:
            check_summary(manifest.summary)
        except ValueError as error:
            where = f"{self.where}/{manifest_file(manifest.version)}"
            raise ShardkitError(f"{where} is damaged ({error!s:.200}); copy the dataset again") from None
        return manifest

    def open_versions(self, ended_too: bool = False) -> Iterator[Manifest]:
        """All that have not been ended, from the newest down."""
        versions = self.versions()
        for version in reversed(versions):
            with suppress(EndedError):
                yield self.manifest(version, versions, ended_too)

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
        return self.stored_selection(manifest).whole() if manifest.selection else Selection.of(())

    def stored_selection(self, manifest: Manifest) -> StoredSelection:
        name = compressed_file(manifest.selection["digest"])
        try:
            return StoredSelection.from_bytes(next(self.read_tables([name])), sum(manifest.shards["rows"]))
        except ValueError as error:
            raise ShardkitError(f"{self.where}/{name} is damaged ({error}); copy the dataset again") from None

    def entries(self, manifest: Manifest) -> list[ShardEntry]:
        return entries_of(manifest, self.selection(manifest))

    def with_entries(self, manifest: Manifest, entries: Sequence[ShardEntry]) -> Manifest:
        """The manifest with these entries for the shards that it lists. Their selection is stored."""
        selection = selection_of(entries)
        digest = self.write_table(selection.to_bytes(), compressed_file) if len(selection.rows) else ""
        return with_entries(manifest, entries, digest)

    def birth_places(self, entry: ShardEntry) -> Array:
        """Each stored row's place in the shard that it was first stored in."""
        if not entry.birth[1]:
            return np.arange(entry.rows)
        from numcodecs import zstd

        return np.cumsum(
            np.frombuffer(zstd.decompress(next(self.read_tables([compressed_file(entry.birth[1])]))), "<i4")
        )

    def row_ids(self, entry: ShardEntry, rows: Array | slice = slice(None)) -> list[str]:
        key = entry.birth[0]
        return [f"{key}:{place}" for place in self.birth_places(entry)[rows].tolist()]

    def lend_to(self, borrower: "Storage") -> bool:
        """Record here that another dataset reads these shards, so that they are kept. False if this is read-only."""
        path = str(self.path_to(borrower)).encode(errors="surrogateescape")
        with suppress(OSError, ShardkitError):
            return self.write(f"{BORROWERS}/{xxh3_128_hexdigest(path)}", path)
        return False

    def borrowers(self) -> list["Storage"]:
        """The datasets that `lend_to` recorded, and that still read shards from here."""
        paths = (self.read(f"{BORROWERS}/{name}") for name in sorted(self.names(BORROWERS)) if name[:1] != ".")
        others = (self.at(path.decode(errors="surrogateescape")) for path in paths)
        return [other for other in others if any(other.path_to(self) in m.borrowed for m in other.open_versions())]

    def asset(self, manifest: Manifest, name: str) -> bytes:
        if name not in manifest.assets:
            raise ShardkitError(f"{self.where} has no asset {name!r}; it has {', '.join(manifest.assets) or 'none'}")
        digest, plain = manifest.assets[name], f"assets/{name}"
        for file in (plain, spare_asset_file(name, digest), plain):  # a commit may be moving it
            if (data := self.find(file)) is not None and xxh3_128_hexdigest(data) == digest:
                return data
        raise ShardkitError(
            f"{self.where}/{plain} is {'missing' if data is None else 'damaged'}; copy the dataset again"
        )

    def assets(self, manifest: Manifest) -> dict[str, bytes]:
        return {name: self.asset(manifest, name) for name in manifest.assets}

    def shard_info(self, listing: ShardListing) -> ShardInfo:
        folder = f"shards/{listing['name']}"
        return listed_info(self.read(f"{folder}/zarr.json"), f"{self.where}/{folder}", listing)

    def commit(self, manifest: Manifest) -> None:
        """Make a version exist, by writing its manifest last. Its other files must be in place."""
        if manifest.version == 1:
            for name, data in GROUP_FILES.items():
                self.write(name, data)
        if not self.write(manifest_file(manifest.version), manifest_bytes(manifest), exclusive=True):
            raise ShardkitError(
                f"{self.where} already has a version {manifest.version}; another command wrote it. Run this again"
            )
