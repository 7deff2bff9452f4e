"""Which sources a dataset was built from, so that a rerun or an append can tell what is new and what has changed."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numcodecs import zstd
from xxhash import xxh3_64

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit._storage import Store, is_url
from shardkit.builders._engine.faults import blame_input
from shardkit.builders._engine.output import Output
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import TarSource
from shardkit.builders._sources.input import File, Input

_WHOLE_BYTES = 1 << 20
_END_BYTES = 1 << 15


class Entry(NamedTuple):
    """One source. `failures` holds the reasons if none of its inputs could be used."""

    fingerprint: str
    size: int
    content: str
    failures: list[str]


Ledger = dict[str, Entry]


def ledger_file(version: int) -> str:
    return f"inputs/{version:06d}.json.zst"


def squeeze(data: Any) -> bytes:
    return bytes(zstd.compress(json_bytes(data), 3, True))


def unsqueeze(data: bytes, where: str) -> Any:
    try:
        return json.loads(zstd.decompress(data))
    except (RuntimeError, ValueError):
        raise ShardkitError(f"{where} is damaged; copy or build the dataset again") from None


def read_ledger(output: Output, version: int) -> Ledger:
    """The sources of every version up to this one."""
    ledger: Ledger = {}
    for name in map(ledger_file, range(1, version + 1)):
        entries = unsqueeze(output.read(name), f"{output.where}/{name}")
        ledger |= {source: Entry(*entry) for source, entry in entries.items()}
    return ledger


def files_of(source: Source) -> list[File]:
    """The files that a source reads, without opening any."""
    if isinstance(source, TarSource):
        return [File(source.name, source.folder + source.filename, source.size)]
    items = [item for item in source.inputs() if isinstance(item, Input)]
    found = (file for item in items for file in (item.file, *item.sidecars, *item.columns.values()))
    return [file for file in found if isinstance(file, File)]


def content_digest(files: Iterable[File]) -> str:
    """Of small files and the two ends of large ones: enough to notice most edits that keep a file's size."""
    digest = xxh3_64()
    for file in files:
        large = file.size > _WHOLE_BYTES
        for offset, size in ((0, _END_BYTES), (file.size - _END_BYTES, _END_BYTES)) if large else ((0, file.size),):
            try:
                digest.update(_read(file, offset, size))
            except (ShardkitError, OSError) as error:
                blame_input(file.name, file.location, error)  # loading will report it, unless this raises
                return ""
    return digest.hexdigest()


def _read(file: File, offset: int, size: int) -> bytes:
    if is_url(file.location) and size:  # a stream would read ahead
        return Store(file.location).read("", (offset, offset + size))
    with file.open() as stream:
        stream.seek(offset)
        return stream.read(size)


def has_changed(source: Source, entry: Entry, since_ns: int) -> bool:
    """Only local files that were touched since the build began are opened."""
    if source.fingerprint != entry.fingerprint:
        return True
    try:
        touched = entry.content and any(os.stat(file.location).st_ctime_ns >= since_ns for file in files_of(source))
    except OSError:  # in object storage
        return False
    return bool(touched) and content_digest(files_of(source)) != entry.content


def some(names: Sequence[str], what: str) -> list[str]:
    """A phrase that names the first few, or none if there are none."""
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return [f"{what}: {', '.join(names[:3])}{more}"] if names else []


def input_changes(before: Mapping[str, str], sources: Sequence[Source], edited: Iterable[str] = ()) -> list[str]:
    """How the sources differ from those with the fingerprints `before`."""
    now = {source.name: source.fingerprint for source in sources}
    changed = {name for name, fingerprint in now.items() if before.get(name, fingerprint) != fingerprint}
    return [
        *some([name for name in now if name not in before], "new inputs"),
        *some([name for name in before if name not in now], "missing inputs"),
        *some(sorted(changed.union(edited)), "changed inputs"),
    ]
