"""Which sources a dataset was built from, so that a rerun or an append can tell what is new and what has changed."""

import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from numcodecs import zstd
from xxhash import xxh3_128_hexdigest

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit._format.hashing import stable_hash
from shardkit._format.manifest import Manifest
from shardkit._privacy import public
from shardkit._storage import Storage
from shardkit._table.parquet import arrow
from shardkit.builders._sources.machine import without_collections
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

    def has_any(self, contents: Set[str]) -> bool:
        if len(self.members) <= 18 and not self.names:  # the usual entry, of which there may be millions
            return self.members[2:] in contents or self.content in contents
        return not contents.isdisjoint(self.contents_of())

    def without_members(self, names: Collection[str]) -> "LedgerEntry":
        """Without the members of a tar that have these name hashes."""
        if not self.names:
            return self
        kept = [(mark + content, name) for mark, content, name in self.each_member() if name not in names]
        return self._replace(members="".join(member for member, _ in kept), names="".join(name for _, name in kept))


Ledger = dict[str, LedgerEntry]
_LINE_ENTRIES = 1000
_FEW_TEXTS = 16  # to look for more takes longer than to parse a line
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
    return _with_file(manifest, version, _compress(_in_lines(ledger)), adds)


def with_ledger_of(manifest: Manifest, storage: Storage, source: Manifest) -> tuple[Manifest, dict[str, bytes]]:
    """The same for a new dataset with the inputs of another. Zstd's frames can be joined, so none is parsed."""
    data = b"".join(map(storage.read, _files(source)))
    return _with_file(manifest, 1, data, False) if data else (manifest, {})


def _with_file(manifest: Manifest, version: int, data: bytes, adds: bool) -> tuple[Manifest, dict[str, bytes]]:
    files = (manifest.summary.get("files", {}) if adds else {}) | {ledger_file(version): xxh3_128_hexdigest(data)}
    return replace(manifest, summary=manifest.summary | {"files": files}), {ledger_file(version): data}


def _files(manifest: Manifest) -> list[str]:
    """Those of every build up to this version. A version that another command made has no list of its own."""
    listed = manifest.summary.get("files", ())
    return [file for file in map(ledger_file, range(1, manifest.version + 1)) if file in listed]


def _in_lines(ledger: Ledger) -> bytes:
    """One JSON object, in lines that can be parsed one at a time."""
    items = iter(ledger.items())
    parts = iter(lambda: dict(islice(items, _LINE_ENTRIES)), {})
    return b"{%s}\n" % b",\n".join(json_bytes(part).strip(b"{}\n") for part in parts)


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
    return _compress(json_bytes(data))


def _compress(data: bytes) -> bytes:
    return bytes(zstd.compress(data, 3, True))


def _damaged(where: str) -> ShardkitError:
    return ShardkitError(f"{where} is damaged; copy or build the dataset again")


def decompress_json(data: bytes, where: str) -> Any:
    try:
        return json.loads(zstd.decompress(data))
    except (RuntimeError, ValueError):
        raise _damaged(where) from None


def read_ledger(storage: Storage, manifest: Manifest) -> Ledger:
    return search_ledger(storage, manifest, lambda _name, _entry: True)


@without_collections()
def search_ledger(
    storage: Storage, manifest: Manifest, is_wanted: Callable[[str, list[Any]], bool], texts: Iterable[str] = ()
) -> Ledger:
    """Some entries, found in little memory however many there are.

    is_wanted: gets a name, and its entry as a list. texts: if given, the JSON of each wanted entry has one of these.
    """
    ledger, needles = Ledger(), [text.encode() for text in islice(texts, _FEW_TEXTS + 1)]
    needles = needles if 0 < len(needles) <= _FEW_TEXTS else [b""]
    for file in _files(manifest):
        pa, data = arrow(), storage.read(file)
        if not data:
            raise _damaged(f"{storage.where}/{file}")
        try:
            for line in io.BufferedReader(pa.input_stream(pa.py_buffer(data), compression="zstd"), 1 << 20):
                if any(needle in line for needle in needles):
                    part = json.loads(b"{%s}" % line.strip(b"{},\n"))
                    merged(ledger, {name: LedgerEntry(*own) for name, own in part.items() if is_wanted(name, own)})
        except (OSError, ValueError):
            raise _damaged(f"{storage.where}/{file}") from None
    return ledger
