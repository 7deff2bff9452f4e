"""Finds a dataset's versions among its files. `Storage` builds on this, with all that a plain read does not need."""

import os
import re
from contextlib import AbstractContextManager

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.manifest import Manifest, manifest_file

BUILD_FOLDER = ".build"  # holds all that an unfinished build keeps, apart from shards
BUILD_PLAN = f"{BUILD_FOLDER}/plan.json"


class Files:
    """A dataset's files by relative name. `where` names the place in messages."""

    where: str

    def find(self, name: str) -> bytes | None:
        raise NotImplementedError

    def names(self, folder: str = "") -> set[str]:
        """The files and folders directly in a folder, which need not exist."""
        raise NotImplementedError

    def read(self, name: str) -> bytes:
        data = self.find(name)
        if data is None:
            raise ShardkitError(f"{self.where}/{name} is missing; copy or build the dataset again")
        return data

    def versions(self) -> list[int]:
        return sorted(int(name[:6]) for name in self.names("manifests") if re.fullmatch(r"[0-9]{6}\.json", name))

    def manifest(
        self, version: int | None = None, versions: list[int] | None = None, ended_too: bool = False
    ) -> Manifest:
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
        manifest = Manifest.from_bytes(self.read(name), f"{self.where}/{name}", ended_too)
        if manifest.version != version:
            raise ShardkitError(f"{self.where}/{name} holds version {manifest.version}; copy the dataset again")
        return manifest

    def reading(self, version: int) -> AbstractContextManager[None]:
        """If reading fails and the version has been ended meanwhile, say that, and not that files are damaged."""
        from shardkit._format.damage import unless_ended

        return unless_ended(self, version)


class Folder(Files):
    def __init__(self, where: str, path: str) -> None:
        self.where, self._path = where, path

    def find(self, name: str) -> bytes | None:
        try:
            with open(f"{self._path}/{name}", "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ShardkitError(f"{self.where}/{name} cannot be read: {error.strerror}") from None

    def names(self, folder: str = "") -> set[str]:
        try:
            return set(os.listdir(f"{self._path}/{folder}"))
        except FileNotFoundError:
            return set()
        except NotADirectoryError:
            if folder and os.path.isdir(self._path):
                return set()
            raise UsageError(f"{self.where} is a file, or a path below a file; a dataset is a folder") from None
        except OSError as error:
            raise ShardkitError(f"{self.where} cannot be read: {error.strerror}") from None
