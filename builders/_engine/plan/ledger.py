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
from shardkit.builders._sources.splits import TEST, TRAIN, VALIDATION


class LedgerEntry(NamedTuple):
    """One source. `content` is its digest. `failures` holds the reasons if none of its inputs could be used.

    A skipped file has an entry without a fingerprint. So has a member of a tar that an append should try again.
    `members` has a `member_of` for each of its inputs that gave rows.
    """

    fingerprint: str
    size: int
    content: str
    failures: list[str]
    members: str = ""


Ledger = dict[str, LedgerEntry]
MARKS, HELD_OUT = {TRAIN: "00", VALIDATION: "01", TEST: "02"}, "03"


def member_of(content: int, split: str, published: str) -> str:
    """In hex, a byte for an input's split, and the hash of its file."""
    return f"{MARKS[split] if split == published else HELD_OUT}{content:016x}"


def merged(ledger: Ledger, later: Ledger) -> Ledger:
    """Add a later version's entries. One for an unchanged tar has only the members that were built then."""
    for name, entry in later.items():
        is_more = name in ledger and ledger[name][:3] == entry[:3]
        ledger[name] = entry._replace(members=ledger[name].members + entry.members) if is_more else entry
    return ledger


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
        merged(ledger, {source: LedgerEntry(*entry) for source, entry in entries.items()})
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
