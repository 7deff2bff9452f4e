"""The requests. Each is a generator, so that it can run in another thread or process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardkit._extras import require
from shardkit._storage.clients import Connection
from shardkit._storage.errors import CutShortError, cause_of
from shardkit._storage.raw_listing import raw_pages

BLOCK_BYTES = 1 << 20
_PART_BYTES = 16 << 20


def list_pages(connection: Connection, path: str, after: str) -> Iterator[dict[str, int]]:
    """The sizes by key, of the keys that sort after `after`."""
    folder = path.rstrip("/")
    try:
        if is_usable(after):
            for entries in connection.client().list(folder or None, offset=after or None, chunk_size=1000):
                page = {entry["path"]: entry["size"] for entry in entries}
                after = max([after, *page])
                yield page
            return
    except require("obstore.exceptions", "remote").InvalidPathError:
        pass
    for page, _ in raw_pages(connection, folder, after):
        yield page


def children(connection: Connection, path: str) -> Iterator[dict[str, int | None]]:
    folder = path.rstrip("/")
    try:
        found = connection.client().list_with_delimiter(folder or None)
        pages = [({entry["path"]: entry["size"] for entry in found["objects"]}, found["common_prefixes"])]
    except require("obstore.exceptions", "remote").InvalidPathError:
        pages = list(raw_pages(connection, folder, delimiter="/"))
    entries: dict[str, int | None] = {key: size for files, _ in pages for key, size in files.items()}
    entries |= {key: None for _, folders in pages for key in folders}
    start = len(folder) + 1 if folder else 0
    yield {key[start:]: size for key, size in entries.items() if key[start:]}


def is_usable(key: str) -> bool:
    """Whether obstore can name a key. It refuses empty parts, "." and "..", and control characters."""
    return not key or not ({"", ".", ".."} & set(key.split("/")) or min(key) < " " or "\x7f" in key)


def head(connection: Connection, path: str) -> Iterator[tuple[int, str]]:
    """The size and the stamp."""
    found = connection.client().head(path)
    modified = int(found["last_modified"].timestamp())  # 0 if the server sent none
    validators = [str(value) for value in (found["e_tag"], found["version"], modified) if value]
    yield found["size"], " ".join([*validators, str(found["size"])]) if validators else ""


def get(connection: Connection, path: str, span: tuple[int, int] | None) -> Iterator[bytes]:
    answer = connection.client().get(path, options={"range": span} if span else {})
    try:
        yield from map(bytes, answer.stream(min_chunk_size=BLOCK_BYTES))
    except require("obstore.exceptions", "remote").BaseError as error:
        raise CutShortError(cause_of(error)) from None


def put(connection: Connection, path: str, data: bytes | Path, exclusive: bool) -> Iterator[None]:
    size = data.stat().st_size if isinstance(data, Path) else len(data)
    client = connection.client(size if exclusive else min(size, _PART_BYTES))  # an exclusive one is not sent in parts
    client.put(path, data, mode="create" if exclusive else "overwrite", chunk_size=_PART_BYTES, max_concurrency=4)
    yield None


def copy(connection: Connection, path: str, source: str) -> Iterator[None]:
    connection.client().copy(source, path)
    yield None


def delete(connection: Connection, _: str, paths: tuple[str, ...]) -> Iterator[None]:
    client = connection.client()
    try:
        client.delete(paths)
    except FileNotFoundError:  # S3 ignores missing names; GCS stops at the first
        if len(paths) > 1:
            for path in paths:
                with suppress(FileNotFoundError):
                    client.delete(path)
    yield None
