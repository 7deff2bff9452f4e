"""Which sources a dataset was built from, so that a rerun or an append can tell what is new and what has changed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numcodecs import zstd

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit._format.manifest import Manifest
from shardkit._privacy import public
from shardkit._storage import Storage
from shardkit._terminal import first_few
from shardkit.builders._sources.finding import Source


class LedgerEntry(NamedTuple):
    """One source. `content` is its digest. `failures` holds the reasons if none of its inputs could be used.

    A skipped file has an entry without a fingerprint. So has a member of a tar that an append should try again.
    """

    fingerprint: str
    size: int
    content: str
    failures: list[str]


Ledger = dict[str, LedgerEntry]


def ledger_file(version: int) -> str:
    return f"inputs/{version:06d}.json.zst"


def public_ledger(ledger: Ledger) -> Ledger:
    """A source's name is relative, but a file that was not found has the name that its table gave it."""
    shown: Ledger = {}
    for name, entry in ledger.items():
        if entry.failures:
            name = name if entry.fingerprint else public(name)
            namesakes = shown[name].failures if name in shown else []
            entry = entry._replace(failures=[*namesakes, *map(public, entry.failures)])
        shown[name] = entry
    return shown


def compress_json(data: Any) -> bytes:
    return bytes(zstd.compress(json_bytes(data), 3, True))


def decompress_json(data: bytes, where: str) -> Any:
    try:
        return json.loads(zstd.decompress(data))
    except (RuntimeError, ValueError):
        raise ShardkitError(f"{where} is damaged; copy or build the dataset again") from None


def read_ledger(storage: Storage, manifest: Manifest) -> Ledger:
    """The sources of every build up to this version. A version that another command made has no list of its own."""
    ledger: Ledger = {}
    names = (
        name for name in map(ledger_file, range(1, manifest.version + 1)) if name in manifest.summary.get("files", ())
    )
    for name in names:
        entries = decompress_json(storage.read(name), f"{storage.where}/{name}")
        ledger |= {source: LedgerEntry(*entry) for source, entry in entries.items()}
    return ledger


def input_changes(before: Mapping[str, str], sources: Sequence[Source], edited: Iterable[str] = ()) -> list[str]:
    """How the sources differ from those with the fingerprints `before`."""
    now = {source.name: source.fingerprint for source in sources}
    changed = {name for name, fingerprint in now.items() if before.get(name, fingerprint) != fingerprint}
    return [
        *first_few([name for name in now if name not in before], "new inputs"),
        *first_few([name for name in before if name not in now], "missing inputs"),
        *first_few(sorted(changed.union(edited)), "changed inputs"),
    ]
