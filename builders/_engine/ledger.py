"""Which sources a dataset was built from, so that a rerun or an append can tell what is new and what has changed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numcodecs import zstd

from shardkit._errors import ShardkitError
from shardkit._format.disk import json_bytes
from shardkit.builders._engine.output import Output
from shardkit.builders._sources.finding import Source


class Entry(NamedTuple):
    """One source. `content` is its digest. `failures` holds the reasons if none of its inputs could be used.

    A skipped file has an entry without a fingerprint. So has a member of a tar that an append should try again.
    """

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
