"""Which sources a dataset was built from, so that a rerun or an append can tell what is new and what has changed."""

import json
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numcodecs import zstd
from xxhash import xxh3_64

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit.builders._engine.output import Output
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.sources import MediaSource
from shardkit.builders._sources.input import File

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


def locations(source: Source) -> list[str]:
    """The files that a source reads, without opening any."""
    if not isinstance(source, MediaSource):
        return [source.folder + source.filename]
    (item,) = source.inputs()
    linked = [cell for cell in item.columns.values() if isinstance(cell, File)]
    return [file.location for file in (item.file, *item.sidecars, *linked)]


def content_digest(paths: Iterable[str]) -> str:
    """Of small local files and the two ends of large ones: enough to notice an edit that keeps a file's size."""
    digest = xxh3_64()
    for location in paths:
        try:
            status = os.stat(location)
            if stat.S_ISREG(status.st_mode):
                with open(location, "rb", buffering=0) as file:
                    if status.st_size > _WHOLE_BYTES:
                        digest.update(file.read(_END_BYTES))
                        file.seek(-_END_BYTES, os.SEEK_END)
                    digest.update(file.read())
        except (OSError, ValueError):  # in object storage, or for loading to report
            return ""
    return digest.hexdigest()


def has_changed(source: Source, entry: Entry, since_ns: int) -> bool:
    """Only files that were touched since the build began are opened."""
    if source.fingerprint != entry.fingerprint:
        return True
    try:
        touched = entry.content and any(os.stat(path).st_ctime_ns >= since_ns for path in locations(source))
    except OSError:
        return False
    return bool(touched) and content_digest(locations(source)) != entry.content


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
