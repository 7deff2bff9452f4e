"""Folders on disk, in object storage and on the web, behind one interface. Each is listed at most once."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from urllib.parse import unquote

from shardkit._errors import raise_if_machine_fault
from shardkit._failures import InputError
from shardkit._storage import is_url
from shardkit._storage.errors import DeniedError, MissingBucketError, MissingObjectError
from shardkit._storage.hub import HubAddress
from shardkit._storage.objects import ObjectStore
from shardkit._storage.operations import is_usable
from shardkit.builders._sources.finding.names import WEB, readable

_PROBES_BEFORE_LISTING = 20  # one listing answers for a thousand files, but a bucket may hold billions
_buckets_seen: set[str] = set()


class Folder:
    """One object for each real folder, however it is reached. `location` ends in a slash."""

    def __init__(self, location: str, parent: "Folder | None") -> None:
        self.location = location
        self.parent = parent or self
        self._below: dict[str, Folder] = {}

    def descend(self, path: str) -> "Folder":
        """The folder at a relative path. It need not exist."""
        if path not in self._below:
            folder = self
            for name in path.split("/"):
                if name == "..":
                    folder = folder.parent
                elif name not in ("", "."):
                    if name not in folder._below:
                        folder._below[name] = folder._child(name)
                    folder = folder._below[name]
            self._below[path] = folder
        return self._below[path]

    def lies_in(self, other: "Folder") -> bool:
        return self.location.startswith(other.location)

    def label(self, filename: str) -> str:
        return filename

    def _child(self, name: str) -> "Folder":
        return type(self)(f"{self.location}{name}/", self)

    def listing(self) -> tuple[Collection[str], Collection[str]]:
        """The sorted names of files and of folders. Raises an InputError if they are kept from us."""
        raise NotImplementedError

    def size(self, filename: str) -> int | None:
        """None unless there is such a file."""
        raise NotImplementedError

    def exists(self) -> bool:
        return any(self.listing())

    def files(self) -> Collection[str]:
        try:
            return self.listing()[0]
        except InputError:
            return ()


def _status(path: str, follow: bool = True) -> os.stat_result | None:
    """None if there is no such file. os.path's tests would say the same of a lost mount."""
    try:
        return os.stat(path) if follow else os.lstat(path)
    except (OSError, ValueError) as error:
        raise_if_machine_fault(error, path)
        return None


def _is_folder(path: str) -> bool:
    return (status := _status(path)) is not None and stat.S_ISDIR(status.st_mode)


class _Local(Folder):
    def _child(self, name: str) -> Folder:
        if (status := _status(self.location + name, follow=False)) and stat.S_ISLNK(status.st_mode):
            root: Folder = self
            while root.parent is not root:
                root = root.parent
            target = os.path.realpath(self.location + name)
            if not os.path.islink(target) and _is_folder(target):  # else it dangles or loops
                return root.descend(target)
        return super()._child(name)

    def listing(self) -> tuple[Collection[str], Collection[str]]:
        return self._listing

    @cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        files, folders = list[str](), list[str]()
        try:
            with os.scandir(self.location) as entries:
                for entry in entries:
                    is_folder = _is_folder(entry.path) if entry.is_symlink() else entry.is_dir()
                    (folders if is_folder else files).append(entry.name)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            pass
        except OSError as error:
            raise_if_machine_fault(error, self.location)
            raise InputError(self.location, "cannot be listed", error.strerror or "") from None
        return sorted(files), sorted(folders)

    def size(self, filename: str) -> int | None:
        status = _status(self.location + filename)
        return status.st_size if status and stat.S_ISREG(status.st_mode) else None

    def exists(self) -> bool:
        return _is_folder(self.location)


class _Bucket(Folder):
    def __init__(self, location: str, parent: Folder | None) -> None:
        super().__init__(location, parent)
        self._sizes: dict[str, int] = {}
        self._folders: set[str] = set()
        self._listed: bool = isinstance(parent, _Bucket) and parent._listed
        self._probes = 0
        self._denied: InputError | None = None

    def listing(self) -> tuple[Collection[str], Collection[str]]:
        if self._denied:
            raise self._denied
        if not self._listed:
            try:
                with self._asking() as store:
                    for name, size in store.list():
                        self._enter(name.split("/"), size)
            except DeniedError as error:
                self._denied = InputError(self.location, "cannot be listed", str(error))
                raise self._denied from None
            self._listed = True
        # A key that stands for a folder arrives as an empty file of the folder's name.
        return sorted(self._sizes.keys() - self._folders), sorted(self._folders)

    @contextmanager
    def _asking(self) -> Iterator[ObjectStore]:
        """A store for this folder. A missing file is ignored, and so is a missing bucket unless it was seen before."""
        bucket = "/".join(self.location.split("/")[:3])
        try:
            with suppress(MissingObjectError):
                yield ObjectStore(self.location)
            _buckets_seen.add(bucket)
        except MissingBucketError:
            if bucket in _buckets_seen:
                raise

    def _enter(self, path: list[str], size: int) -> None:
        folder = self
        for depth, name in enumerate(path):
            if not (name and is_usable(name)):
                if size:  # else it only marks a folder
                    folder._refuse("/".join(path[depth:]))
                return
            if depth < len(path) - 1:
                folder._folders.add(name)
                child = folder.descend(name)
                assert isinstance(child, _Bucket)
                folder, child._listed = child, True
        folder._sizes[path[-1]] = size

    def _refuse(self, key: str) -> None:
        """Enter a key as a folder that cannot be listed, so that a search reports it."""
        name = f"%2E{key[1:]}" if key.startswith(".") else key  # or it would count as hidden
        self._folders.add(name)
        self._below[name] = child = _Bucket(f"{self.location}{name}/", self)
        detail = "it holds '//', a part that is '.' or '..', or a control character; rename it"
        child._denied = InputError(self.location + key, "has a key that cannot be fetched", detail)

    def size(self, filename: str) -> int | None:
        self._probes += 1
        if self._probes == _PROBES_BEFORE_LISTING:
            self.files()
        if self._listed or filename in self._sizes:
            return None if filename in self._folders else self._sizes.get(filename)
        with self._asking() as store:
            self._sizes[filename] = store.size(filename)
        return self._sizes.get(filename)


class _Web(Folder):
    """Its file names are as in the address, with any query."""

    def label(self, filename: str) -> str:
        return readable(self.location + filename).rpartition("/")[2]

    def listing(self) -> tuple[Collection[str], Collection[str]]:
        return (), ()

    def size(self, filename: str) -> int | None:
        try:
            return ObjectStore(self.location + filename).size("")
        except MissingObjectError:
            return None


class Tree:
    def __init__(self) -> None:
        self._roots: dict[str, Folder] = {"": _Local("/", None)}

    @cached_property
    def working(self) -> Folder:
        return self._roots[""].descend(os.getcwd())

    def root(self, path: str) -> tuple[Folder, str]:
        """The folder that a path or address starts from, and the rest of it."""
        if not is_url(path):
            return self._roots[""] if path.startswith("/") else self.working, path
        scheme, _, rest = path.partition("://")
        if scheme.lower() == "file":
            return self._roots[""], unquote(rest.partition("?")[0].partition("/")[2], errors="surrogateescape")
        host, _, rest = rest.partition("/")
        location = f"{scheme.lower()}://{host}/"
        if scheme.lower() == "hf":  # its root is a repository
            address = HubAddress.parse(path)
            location, rest = address.root, address.path
        if location not in self._roots:
            self._roots[location] = (_Web if location.startswith(WEB) else _Bucket)(location, None)
        return self._roots[location], rest


def split_path(base: Folder, path: str) -> tuple[str, str]:
    """(folders, file name). A web address's query may hold slashes."""
    path, mark, query = path.partition("?") if isinstance(base, _Web) else (path, "", "")
    folders, _, filename = path.rpartition("/")
    return folders, filename + mark + query
