"""Where a dataset's files come from: here, a folder. shardkit.readers._remote puts a cache behind the same classes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from shardkit._format.array_file import Io
from shardkit._format.fields import Array
from shardkit._format.folder import read_file, versions_in
from shardkit._format.manifest import Manifest
from shardkit._format.reading import ShardReader
from shardkit.readers._gather import Room, gather

THREAD_NAME = "shardkit-loader"


@dataclass(frozen=True)
class Demand:
    """What one iterator will read from a dataset. Shards are named by their place in the manifest."""

    shards: Array  # all of the split
    shards_at: Callable[[range], Array]  # those that this host reads in these steps, in order of first use
    lane_rows_a_step: int  # how far a lane moves through its shards in a step
    lanes: int  # of which this host reads; 0 under a uniform shuffle, which reads from every shard all the time
    window: int  # shards that a lane reads from at once


class Session:
    """One user's open shards."""

    def __init__(self, reader: ShardReader) -> None:
        self.reader = reader

    def running(self, sessions: Sequence["Session"]) -> AbstractContextManager[object]:
        """Spans an iterator's reading, which uses all of `sessions`. Leaving it calls off any wait."""
        return nullcontext()

    def hold(self, shards: Array, basis: bool = False) -> AbstractContextManager[object]:
        """Keep shards readable: their row and view tables or, with `basis`, their basis table."""
        return nullcontext()

    def gather(self, shards: Array, rows: Array, views: Array, out: Room, slots: Array | None, step: int) -> None:
        gather(self.reader, shards, rows, views, out, slots)

    def close(self) -> None:
        """Let go of everything, even while an error's traceback keeps this object alive."""
        self.reader.close()


class Source:
    """A picklable place that holds a dataset."""

    def __init__(self, where: str) -> None:
        self.where = where

    def versions(self) -> list[int]:
        return versions_in(Path(self.where))

    def read(self, name: str) -> bytes:
        return read_file(Path(self.where), name)

    def session(self, manifest: Manifest, check: bool, demand: Demand | None = None) -> Session:
        """Without a demand, the session serves single rows."""
        folder, names = f"{self.where}/shards/", manifest.shards["name"]
        return Session(ShardReader(manifest, lambda shard: folder + names[shard], check))


class SourceWithIo(Source):
    """Another source, local or remote, whose files are mapped or not as the user chose."""

    def __init__(self, source: Source, io: Io) -> None:
        super().__init__(source.where)
        self._source, self._io = source, io

    def versions(self) -> list[int]:
        return self._source.versions()

    def read(self, name: str) -> bytes:
        return self._source.read(name)

    def session(self, manifest: Manifest, check: bool, demand: Demand | None = None) -> Session:
        session = self._source.session(manifest, check, demand)
        session.reader.set_io(self._io)
        return session
