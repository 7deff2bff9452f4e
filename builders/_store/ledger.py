"""Which sources a dataset was built from, so that a rerun or an append can tell what is new and what has changed."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from numcodecs import zstd
from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest
from shardkit._privacy import public
from shardkit._storage import Storage
from shardkit.builders._sources.splits import TEST, TRAIN, VALIDATION


class LedgerEntry(NamedTuple):
    """One source. `content` is its digest. `failures` holds the reasons if none of its inputs could be used.

    A skipped file has an entry without a fingerprint. So has a member of a tar that an append should try again.
    `members` has a `member_of` for each of its inputs that gave rows. For a tar or a table of media, `names` has
    the `name_hash` of each.
    """

    fingerprint: str
    size: int
    content: str
    failures: list[str]
    members: str = ""
    names: str = ""

    def each_member(self) -> Iterator[tuple[str, str, str]]:
        """The mark of its split, its content's hash and, in a tar or a table of media, its name's hash."""
        for place, at in enumerate(range(0, len(self.members), 18)):
            yield self.members[at : at + 2], self.members[at + 2 : at + 18], self.names[16 * place : 16 * place + 16]

    def contents_of(self, names: Collection[str] | None = None) -> list[str]:
        """The hashes by which its content is known. Of a tar, those of the members with these name hashes, or all."""
        hashes = [content for _, content, name in self.each_member() if not name or names is None or name in names]
        return [*hashes, self.content] if self.content and not self.names else hashes

    def without_members(self, names: Collection[str]) -> "LedgerEntry":
        """Without the members of a tar that have these name hashes."""
        if not self.names:
            return self
        kept = [(mark + content, name) for mark, content, name in self.each_member() if name not in names]
        return self._replace(members="".join(member for member, _ in kept), names="".join(name for _, name in kept))


Ledger = dict[str, LedgerEntry]
MARKS, HELD_OUT = {TRAIN: "00", VALIDATION: "01", TEST: "02"}, "03"


def name_hash(name: str) -> str:
    return f"{stable_hash('name', name):016x}"


def member_of(content: int, split: str, published: str) -> str:
    """In hex, a byte for an input's split, and the hash of its file."""
    return f"{MARKS[split] if split == published else HELD_OUT}{content:016x}"


def merged(ledger: Ledger, later: Ledger) -> Ledger:
    """Add a later version's entries. One for an unchanged tar has only the members that were built then."""
    for name, entry in later.items():
        if (old := ledger.get(name)) and old[:3] == entry[:3]:
            entry = entry._replace(members=old.members + entry.members, names=old.names + entry.names)
        ledger[name] = entry
    return ledger


def ledger_file(version: int) -> str:
    return f"inputs/{version:06d}.json.zst"


def report_file(version: int) -> str:
    return f"reports/{version:06d}.jsonl"


def with_ledger(
    manifest: Manifest, version: int, ledger: Ledger, adds: bool = False
) -> tuple[Manifest, dict[str, bytes]]:
    """The manifest with this list of inputs in place of its own, or if it `adds`, after them; and the file to write."""
    data, files = compress_json(ledger), manifest.summary.get("files", {}) if adds else {}
    files = files | {ledger_file(version): xxh3_128_hexdigest(data)}
    return replace(manifest, summary=manifest.summary | {"files": files}), {ledger_file(version): data}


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
