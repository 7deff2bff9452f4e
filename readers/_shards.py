"""The shards that one iterator, or one dataset, has open. shardkit.readers._remote puts a cache behind this class."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from shardkit._format.array_file import Io
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._format.reading import ShardReader
from shardkit.readers._gather import BatchBuffers, gather


class OpenShards:
    """Shards are named by their place in the manifest."""

    def __init__(self, reader: ShardReader, io: Io) -> None:
        self.reader = reader
        reader.set_io(io)

    def running(self, prefetcher: Any) -> AbstractContextManager[object]:
        """A context that lasts while a Prefetcher reads. Leaving it ends any wait for a download."""
        return nullcontext()

    def hold(self, shards: Array, basis: bool = False) -> AbstractContextManager[object]:
        """Keep shards readable: their row and view tables or, with `basis`, their basis table."""
        return nullcontext()

    def gather(
        self, shards: Array, rows: Array, views: Array, out: BatchBuffers, slots: Array | None, step: int
    ) -> None:
        gather(self.reader, shards, rows, views, out, slots)

    def close(self) -> None:
        """Release everything, even while an error's traceback keeps this object alive."""
        self.reader.close()


# Picklable. It is told whether to test checksums, and the keys that batches will have, or None for all.
ShardOpener = Callable[[Manifest, bool, frozenset[str] | None], OpenShards]


def open_local_shards(root: str, io: Io, manifest: Manifest, check: bool, _: frozenset[str] | None) -> OpenShards:
    names, homes = manifest.shards["name"], manifest.homes()

    def folder(shard: int) -> str:
        name = names[shard]
        return f"{root}/{homes[name]}/shards/{name}" if name in homes else f"{root}/shards/{name}"

    return OpenShards(ShardReader(manifest, folder, check), io)
