"""The client for the objects under one s3://, gs://, hf:// or https:// address: a dataset's, or inputs."""

import copy
import io
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote, urlsplit

from shardkit._errors import MachineError, ShardkitError, UsageError, raise_if_machine_fault
from shardkit._extras import require
from shardkit._fork import iterate_safely
from shardkit._seekable import SizedStream
from shardkit._storage import hub_files, operations, waiting
from shardkit._storage.clients import Target, perform
from shardkit._storage.errors import CutShortError, StorageError, UnreachableError
from shardkit._storage.hub import HubAddress, Page, tree_page

T = TypeVar("T")

_SCHEMES = ("s3", "gs", "hf", "https", "http")
_BODY_PAUSES_S = (0.1, 0.5, 2.0)
_MOST_AHEAD_BYTES = 16 << 20
_is_up: dict[str, bool] = {}  # for each service: True once it has answered, False once it has outlasted our waiting


class ObjectStore:
    """The files under one address, by relative name. It can be pickled, and used from threads and forked processes.

    options: keywords of obstore's S3Store, GCSStore or HTTPStore. What they leave out comes from the environment.
    """

    _check: Callable[[], None] | None = None
    _hub: HubAddress | None = None

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        scheme, _, rest = url.partition("://")
        self._scheme = scheme.lower()
        if self._scheme not in _SCHEMES or not rest.partition("/")[0]:
            raise UsageError(
                f"cannot use {url!r}: give s3://BUCKET/FOLDER, gs://BUCKET/FOLDER, hf://datasets/OWNER/NAME or "
                "https://HOST/FOLDER"
            )
        if not isinstance(options, Mapping | None):
            raise UsageError(f"storage_options must be a dict, not {type(options).__name__}")
        self._options = dict(options or {})
        self.can_list = not self._scheme.startswith("http")
        if self._scheme == "hf":
            self._hub = HubAddress.parse(url)
            self._root, folder, shown = self._hub.files_url, self._hub.path, rest
        elif self.can_list:
            self._root, _, folder = rest.partition("/")
            shown = rest
        else:
            try:
                parts = urlsplit(url)
            except ValueError as error:
                raise UsageError(f"cannot use {url!r}: {error}") from None
            self._root, folder = parts._replace(path="/", fragment="").geturl(), unquote(parts.path)
            shown = parts.netloc.rpartition("@")[2] + parts.path  # a password or a signature stays out of messages
        self._prefix = "".join(f"{part}/" for part in folder.split("/") if part)
        self.url = f"{self._scheme}://{shown.rstrip('/')}"
        require("obstore", "remote")

    def checking(self, check: Callable[[], None]) -> "ObjectStore":
        """This store, calling `check` now and then while it waits. That may raise, to abandon the request."""
        store = copy.copy(self)
        store._check = check
        return store

    def at(self, path: str) -> "ObjectStore":
        """The folder that a relative path leads to, in the same bucket or on the same server."""
        folder = posixpath.normpath(self._prefix + path)
        if folder.partition("/")[0] == "..":
            raise ShardkitError(f"{self.url} reads shards from {path}, which lies outside its bucket; copy both there")
        store, (scheme, _, shown) = copy.copy(self), self.url.partition("://")
        store._prefix = "" if folder == "." else f"{folder}/"
        store.url = f"{scheme}://{posixpath.normpath(f'{shown}/{path}')}"
        return store

    def path_to(self, other: "ObjectStore") -> str | None:
        if (self._scheme, self._root) != (other._scheme, other._root):
            return None
        return posixpath.relpath(f"/{other._prefix}", f"/{self._prefix}")

    def where(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        """(name, size) of every file under the folder `prefix`, at any depth. Names include the prefix.

        A name that fails `is_usable` is listed, but cannot be read or deleted.
        """
        self._check_can_list()
        if self._hub:
            found = self._hub_tree(self._hub, prefix, recursive=True).items()
            yield from ((key[len(self._prefix) :], size) for key, size in found if size is not None)
            return
        after = ""
        pages: Iterator[dict[str, int]] | None = None

        def next_page() -> dict[str, int] | None:
            nonlocal pages
            current, pages = pages or self._run(operations.list_pages, prefix, after), None
            page = next(current, None)
            pages = current  # after an error it stays None, and a new listing goes on from the last key
            return page

        while (page := self._retried(next_page)) is not None:
            after = max([after, *page])
            yield from ((key[len(self._prefix) :], size) for key, size in page.items() if key.startswith(self._prefix))

    def children(self, prefix: str = "") -> dict[str, int | None]:
        """What lies directly in the folder `prefix`: a file's size, or None for a folder. Names lack the prefix."""
        self._check_can_list()
        if self._hub:
            found = self._hub_tree(self._hub, prefix, recursive=False).items()
            return {key.rpartition("/")[2]: size for key, size in found}
        return self._call(operations.children, prefix)

    def _hub_tree(self, hub: HubAddress, prefix: str, recursive: bool) -> dict[str, int | None]:
        hub_files.forget_locations()
        folder, sizes = self._prefix + prefix, {}
        url: str | None = hub.tree_url(folder, recursive)

        def attempt(url: str) -> Page:
            (page,) = waiting.interruptible(tree_page(url, hub.root + folder), self._check)
            return page

        while url:
            page, url = self._retried(partial(attempt, url))
            sizes.update(page)
        return sizes

    def check_writable(self) -> None:
        if self._hub:
            raise UsageError(f"{self.url} can only be read; build to a folder or a bucket, and then use `hf upload`")

    def _check_can_list(self) -> None:
        if not self.can_list:
            raise UsageError(f"{self.url} cannot be listed, as web servers have no way to; name the files instead")

    def size(self, name: str) -> int:
        return self._head(name)[0]

    def stamp(self, name: str) -> str:
        """Changes when the file does. It is "" if the server gives neither an ETag, a version nor a time."""
        return self._head(name)[1]

    def _head(self, name: str) -> tuple[int, str]:
        if self._hub:
            hub_files.forget_locations()

        def attempt() -> tuple[int, str]:
            try:
                (found,) = self._run(operations.head, name)
            except StorageError as error:
                is_bucket = self.can_list and not self._hub
                raise self._with_code(error, name) if is_bucket and error.status else error from None
            return found

        return self._retried(attempt)

    def _with_code(self, error: StorageError, name: str) -> StorageError:
        """The answer to a HEAD has no body, so only a GET tells an expired token or a missing bucket."""
        try:
            tuple(self.stream(name, (0, 1)))
        except StorageError as other:
            if other.status == error.status or isinstance(other, MachineError):
                return other
        return error

    def stream(self, name: str, span: tuple[int, int] | None = None) -> Iterator[bytes]:
        """A file, or its bytes from span[0] up to span[1], in blocks. The caller waits out an outage."""
        return self._run(operations.get, name, span, is_part=span is not None)

    def read(self, name: str, span: tuple[int, int] | None = None) -> bytes:
        return self._read(name, span, is_part=span is not None)

    def _read(self, name: str, span: tuple[int, int] | None, is_part: bool) -> bytes:
        return self._retried(lambda: b"".join(self._run(operations.get, name, span, is_part=is_part)))

    def download(self, name: str, path: str | os.PathLike[str]) -> None:
        def attempt() -> None:
            with open(path, "wb") as file:
                file.writelines(self.stream(name))

        try:
            self._retried(attempt)
        except OSError as error:
            raise_if_machine_fault(error, str(path))
            raise ShardkitError(f"cannot save {self.where(name)} as {path}: {error.strerror or error}") from None

    def open(self, name: str, size: int | None = None, ahead_bytes: int = operations.BLOCK_BYTES) -> BinaryIO:
        """A seekable stream that fetches what is read. Giving the size saves a request.

        A request is for at least `ahead_bytes`. That doubles while each goes on from the one before.
        """
        return io.BufferedReader(_Ranges(self, name, self.size(name) if size is None else size, ahead_bytes))

    def put(self, name: str, data: bytes | Path, exclusive: bool = False) -> None:
        """Write a file, which appears whole or not at all. If `exclusive`, raise ObjectExistsError on a taken name."""
        self.check_writable()
        if isinstance(data, Path) and not data.is_file():
            raise ShardkitError(f"cannot upload {data} to {self.where(name)}: there is no such file")
        self._call(operations.put, name, data, exclusive)

    def copy(self, name: str, source: str) -> None:
        """Have the service copy a file, given as a relative path."""
        self.check_writable()
        self._call(operations.copy, name, posixpath.normpath(self._prefix + source))

    def delete(self, names: Iterable[str]) -> None:
        """Names that are not there are no error."""
        self.check_writable()
        paths = (self._prefix + name for name in names)
        while some := tuple(islice(paths, 1000)):
            self._call(operations.delete, "", some)

    def _run(
        self, operation: Callable[..., Iterator[T]], name: str, *arguments: Any, is_part: bool = False
    ) -> Iterator[T]:
        def send(target: Target) -> Iterator[T]:
            return waiting.interruptible(iterate_safely("obstore", perform, operation, target, *arguments), self._check)

        scheme = "https" if self._hub else self._scheme
        target = Target(scheme, self._root, self._options, self._prefix + name, self.where(name))
        if self._hub:
            return hub_files.request(target, send, partial(waiting.interruptible, check=self._check), is_part)
        return send(target)

    def _call(self, operation: Callable[..., Iterator[T]], name: str, *arguments: Any) -> T:
        (result,) = self._retried(lambda: tuple(self._run(operation, name, *arguments)))
        return result

    def _retried(self, attempt: Callable[[], T]) -> T:
        service = self._service()
        try:
            result = waiting.retried(attempt, lambda error: self._pauses_s(error, _is_up.get(service)), self._check)
        except UnreachableError as error:
            if self._pauses_s(error, _is_up.get(service)) is waiting.OUTAGE_PAUSES_S:
                _is_up[service] = False
            raise
        except StorageError as error:
            if error.status:
                _is_up[service] = True
            raise
        _is_up[service] = True
        return result

    def _service(self) -> str:
        endpoints = [value for key, value in os.environ.items() if key.startswith(("AWS_ENDPOINT", "GOOGLE_BASE_URL"))]
        return repr((self.url.split("/")[:3], self._options, endpoints))

    def _pauses_s(self, error: UnreachableError, is_up: bool | None) -> Sequence[float]:
        """What follows obstore's own few seconds of retrying. An address that has never answered may be wrong."""
        is_cut = isinstance(error, CutShortError)
        if self.can_list:
            may_pass = bool(is_up or error.status or is_cut)
        else:  # a list of web addresses holds many that are broken for good
            may_pass = error.status in (429, 503) or bool(is_up and not error.status and not is_cut)
        if may_pass and is_up is not False and "retry_config" not in self._options:
            return waiting.OUTAGE_PAUSES_S
        return _BODY_PAUSES_S if is_cut else ()


class _Ranges(SizedStream):
    def __init__(self, store: ObjectStore, name: str, size: int, ahead_bytes: int) -> None:
        super().__init__(size)
        self._store, self._name = store, name
        self._least = self._ahead = ahead_bytes
        self._start, self._held = 0, b""

    def _take(self, count: int) -> memoryview:
        """Up to `count` bytes, with at most one request."""
        at = self._position
        if at < self._size and not 0 <= at - self._start < len(self._held):
            goes_on = self._held and 0 <= at - self._start - len(self._held) < self._least // 4
            self._ahead = min(2 * self._ahead, _MOST_AHEAD_BYTES) if goes_on else self._least
            self._start, self._held = at, b""
            end = min(at + max(count, self._ahead), self._size)
            self._held = self._store._read(self._name, (at, end), is_part=end - at < self._size)
        data = memoryview(self._held)[at - self._start :][:count]
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join([self._take(self._size), self._take(self._size)])  # what is held, and the rest

    def close(self) -> None:
        self._held = b""
        super().close()
