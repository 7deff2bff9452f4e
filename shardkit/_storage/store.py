"""The files under one address."""

import configparser
import io
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from urllib.parse import unquote, urlsplit

from shardkit._errors import ShardkitError, UsageError, require
from shardkit._fork import iterate_safely
from shardkit._seekable import SizedStream
from shardkit._storage.errors import CutShortError, StorageError, UnreachableError, cause_of, explain

T = TypeVar("T")

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_SCHEMES = ("s3", "gs", "https", "http")
_BLOCK_BYTES = 1 << 20
_BODY_PAUSES_S = (0.1, 0.5, 2.0)
_AWS_CREDENTIALS = ("access_key_id", "web_identity_token_file", "container_credentials", "skip_signature")
_clients: dict[str, Any] = {}  # making one loads the system's certificates, which takes 40 ms


def is_url(text: object) -> bool:
    return isinstance(text, str) and _URL.match(text) is not None


class Store:
    """The files under one address, by relative name. It can be pickled, and used from threads and forked processes.

    options: keywords of obstore's S3Store, GCSStore or HTTPStore. What they leave out comes from the environment.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        scheme, _, rest = url.partition("://")
        self._scheme = scheme.lower()
        if self._scheme not in _SCHEMES or not rest.partition("/")[0]:
            raise UsageError(f"cannot use {url!r}: give s3://BUCKET/FOLDER, gs://BUCKET/FOLDER or https://HOST/FOLDER")
        if not isinstance(options, Mapping | None):
            raise UsageError(f"storage_options must be a dict, not {type(options).__name__}")
        self._options = dict(options or {})
        self.can_list = not self._scheme.startswith("http")
        if self.can_list:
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

    def where(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        """(name, size) of every file under the folder `prefix`, at any depth. Names include the prefix."""
        self._check_can_list()
        for page in self._run(_list, prefix):
            yield from ((path[len(self._prefix) :], size) for path, size in page if path.startswith(self._prefix))

    def children(self, prefix: str = "") -> dict[str, int | None]:
        """What lies directly in the folder `prefix`: a file's size, or None for a folder. Names lack the prefix."""
        self._check_can_list()
        (found,) = self._run(_children, prefix)
        return found

    def _check_can_list(self) -> None:
        if not self.can_list:
            raise UsageError(f"{self.url} cannot be listed, as web servers have no way to; name the files instead")

    def size(self, name: str) -> int:
        return self._head(name)[0]

    def stamp(self, name: str) -> str:
        """Changes when the file does. It is "" if the server gives neither an ETag, a version nor a time."""
        return self._head(name)[1]

    def _head(self, name: str) -> tuple[int, str]:
        try:
            (found,) = self._run(_head, name)
        except StorageError as error:
            if self.can_list and error.status and not isinstance(error, UnreachableError):
                self.read(name, (0, 1))  # the answer to a HEAD has no body, so only a GET gives the error's code
            raise
        return found

    def stream(self, name: str, span: tuple[int, int] | None = None) -> Iterator[bytes]:
        """A file, or its bytes from span[0] up to span[1], in blocks. An answer that breaks off is not asked again."""
        return self._run(_get, name, span)

    def read(self, name: str, span: tuple[int, int] | None = None) -> bytes:
        return _until_whole(lambda: b"".join(self.stream(name, span)))

    def download(self, name: str, path: str | os.PathLike[str]) -> None:
        def attempt() -> None:
            with open(path, "wb") as file:
                file.writelines(self.stream(name))

        try:
            _until_whole(attempt)
        except OSError as error:
            raise ShardkitError(f"cannot save {self.where(name)} as {path}: {error.strerror or error}") from None

    def open(self, name: str, size: int | None = None) -> BinaryIO:
        """A seekable stream that fetches what is read. Giving the size saves a request."""
        return io.BufferedReader(_Ranges(self, name, self.size(name) if size is None else size), _BLOCK_BYTES)

    def put(self, name: str, data: bytes | Path, exclusive: bool = False) -> None:
        """Write a file, which appears whole or not at all. If `exclusive`, raise ObjectExistsError on a taken name."""
        if isinstance(data, Path) and not data.is_file():
            raise ShardkitError(f"cannot upload {data} to {self.where(name)}: there is no such file")
        tuple(self._run(_put, name, data, exclusive))

    def delete(self, names: Iterable[str]) -> None:
        """Names that are not there are no error."""
        paths = (self._prefix + name for name in names)
        while some := tuple(islice(paths, 1000)):
            tuple(self._run(_delete, "", some))

    def _run(self, operation: Callable[..., Iterator[T]], name: str, *arguments: Any) -> Iterator[T]:
        options = _with_defaults(self._scheme, self._options)
        target = (self._scheme, self._root, options, self._prefix + name, self.where(name))
        return iterate_safely("obstore", _perform, operation, *target, *arguments)


class _Ranges(SizedStream):
    def __init__(self, store: Store, name: str, size: int) -> None:
        super().__init__(size)
        self._store, self._name = store, name

    def _take(self, count: int) -> bytes:
        end = min(self._position + count, self._size)
        data = self._store.read(self._name, (self._position, end)) if end > self._position else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)


def _until_whole(attempt: Callable[[], T]) -> T:
    for pause_s in _BODY_PAUSES_S:
        try:
            return attempt()
        except CutShortError:
            time.sleep(pause_s)
    return attempt()


def _with_defaults(scheme: str, given: Mapping[str, Any]) -> dict[str, Any]:
    options = {**given.get("config", {}), **given}
    options.pop("config", None)
    named = {key.lower().removeprefix("aws_") for key in options}
    named |= {key.lower().removeprefix("aws_") for key in os.environ if key.startswith("AWS_")}
    if scheme == "s3" and not any(key.startswith((*_AWS_CREDENTIALS, "credential_provider")) for key in named):
        options |= _aws_profile(with_region=not named & {"region", "default_region"})
    return options


def _aws_profile(with_region: bool) -> dict[str, Any]:
    """What `aws configure` saved, and the AWS tools' switch for instance metadata. obstore knows of neither."""
    profile = os.environ.get("AWS_PROFILE", "default")
    files = [
        os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")),
        os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")),
    ]
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read(files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        raise ShardkitError(f"cannot parse {' or '.join(files)}; mend it, or set AWS_ACCESS_KEY_ID") from None
    saved = {k: v for name in (f"profile {profile}", profile) if name in parser for k, v in parser[name].items()}
    wanted = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token", *["region"] * with_region]
    found: dict[str, Any] = {key.removeprefix("aws_"): saved[key] for key in wanted if key in saved}
    if "access_key_id" not in found and os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        found["skip_signature"] = True
    return found


def _client(scheme: str, root: str, options: Mapping[str, Any]) -> Any:
    environment = {key: value for key, value in os.environ.items() if key.startswith(("AWS_", "GOOGLE_"))}
    key = repr((scheme, root, options, environment))
    if key not in _clients:
        addresses = [root, *(v for k, v in {**environment, **options}.items() if re.search("(?i)endpoint|url", k))]
        # obstore's limit of 30 s covers a whole answer, which a large shard outlasts. Only silence counts here.
        client_options = {"timeout": "24h", "read_timeout": "60s", **options.get("client_options", {})}
        client_options.setdefault("allow_http", any(str(a).lower().startswith("http://") for a in addresses))
        stores = require("obstore.store", "remote")
        kind = {"s3": stores.S3Store, "gs": stores.GCSStore}.get(scheme, stores.HTTPStore)
        _clients[key] = kind(root, **{**options, "client_options": client_options})
    return _clients[key]


def _perform(
    operation: Callable[..., Iterator[T]],
    scheme: str,
    root: str,
    options: Mapping[str, Any],
    path: str,
    where: str,
    *arguments: Any,
) -> Iterator[T]:
    errors = require("obstore.exceptions", "remote")
    try:
        client = _client(scheme, root, options)
    except (errors.BaseError, TypeError, ValueError) as error:
        raise UsageError(f"cannot open {where}: {cause_of(error)}. Check the address and storage_options") from None
    anonymous = scheme.startswith("http") and "default_headers" not in options.get("client_options", {})
    try:
        yield from operation(client, path, *arguments)
    except CutShortError as error:
        raise CutShortError(f"the download of {where} broke off: {error}. Check the network") from None
    except (errors.BaseError, OSError, ValueError) as error:
        raise explain(error, where, anonymous) from None


def _list(client: Any, path: str) -> Iterator[list[tuple[str, int]]]:
    for page in client.list(path.rstrip("/") or None, chunk_size=1000):
        yield [(entry["path"], entry["size"]) for entry in page]


def _children(client: Any, path: str) -> Iterator[dict[str, int | None]]:
    folder = path.rstrip("/")
    found = client.list_with_delimiter(folder or None)
    entries = {entry["path"]: entry["size"] for entry in found["objects"]} | dict.fromkeys(found["common_prefixes"])
    yield {key.rpartition("/")[2]: size for key, size in entries.items() if key != folder}


def _head(client: Any, path: str) -> Iterator[tuple[int, str]]:
    found = client.head(path)
    modified = int(found["last_modified"].timestamp())  # 0 if the server sent none
    validators = [str(value) for value in (found["e_tag"], found["version"], modified) if value]
    yield found["size"], " ".join([*validators, str(found["size"])]) if validators else ""


def _get(client: Any, path: str, span: tuple[int, int] | None) -> Iterator[bytes]:
    answer = client.get(path, options={"range": span} if span else {})
    try:
        yield from map(bytes, answer.stream(min_chunk_size=_BLOCK_BYTES))
    except require("obstore.exceptions", "remote").BaseError as error:
        raise CutShortError(cause_of(error)) from None


def _put(client: Any, path: str, data: bytes | Path, exclusive: bool) -> Iterator[None]:
    client.put(path, data, mode="create" if exclusive else "overwrite", chunk_size=16 << 20, max_concurrency=4)
    yield None


def _delete(client: Any, _: str, paths: tuple[str, ...]) -> Iterator[None]:
    try:
        client.delete(paths)
    except FileNotFoundError:  # S3 ignores missing names; GCS stops at the first
        for path in paths:
            with suppress(FileNotFoundError):
                client.delete(path)
    yield None
