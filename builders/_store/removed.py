"""How a dataset knows what was removed from it: by hashes of the files' contents and names, which tell neither.

A row's table names its input or its sources. Such a name starts with its file's name: "a.wav#2", "a.tar/b.jpg".
"""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest, compressed_file, table_file
from shardkit._storage import Storage
from shardkit._table.parquet import TableFile
from shardkit._table.table import Lines, RowTable
from shardkit.builders._store.ledger import Ledger, compress_json, decompress_json, name_hash, read_ledger


def beginnings(name: str) -> Iterator[str]:
    """A name and its prefixes, one of which is its file's: "a.tar/b.jpg" and "a.tar"."""
    yield name
    yield from (name[: mark.start()] for mark in re.finditer("[/#:]", name))


def without_number(name: str) -> str:
    """The name of a source in the ledger, without the "#2" of a corpus part or of a repeated table row."""
    return re.sub(r"#\d+$", "", name)


def input_names(table: RowTable, shard: int) -> tuple[list[str], Array]:
    """The name of what each stored row of a shard came from, or "", with that row. A packed row has several."""
    rows, wanted = np.arange(table.entries[shard].rows), [name for name in ("input", "source") if name in table.types]
    columns, stored = table.read_by_source(Lines(shard, rows, rows), wanted)
    found = zip(*(columns[name].to_pylist() for name in wanted), [""] * len(stored), strict=True)
    return [next(str(name) for name in own if name is not None) for own in found], stored


def hashes_of(names: Iterable[str], ledger: Ledger) -> set[str]:
    """The hashes of these inputs' names and contents."""
    files = {file for name in names for file in beginnings(name)}
    hashes = set(map(name_hash, files))
    for name, entry in ledger.items():
        if name in files or without_number(name) in files:
            hashes.update(entry.contents_of(hashes))
    return hashes


def read_removed(storage: Storage, manifest: Manifest) -> set[str]:
    hashes = set[str]()
    if manifest.barred:
        file = compressed_file(manifest.barred)
        hashes.update(decompress_json(next(storage.read_tables([file])), f"{storage.where}/{file}"))
    if manifest.removed:  # format 2 lists their names
        names = TableFile(next(storage.read_tables([table_file(manifest.removed)]))).read(["source"])["source"]
        hashes |= hashes_of(names.to_pylist(), read_ledger(storage, manifest))
    return hashes


def write_removed(storage: Storage, hashes: Collection[str]) -> str:
    """Returns the manifest's `barred`."""
    return storage.write_table(compress_json(sorted(hashes)), compressed_file) if hashes else ""
