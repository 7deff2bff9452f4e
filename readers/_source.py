"""Lets a Dataset or Loader that the first release pickled be loaded. Such a pickle names this class."""

from functools import partial

from shardkit._storage import Storage, open_storage
from shardkit.readers._shards import ShardOpener, open_local_shards


class Source:
    where: str

    def upgraded(self) -> tuple[Storage, ShardOpener]:
        return open_storage(self.where), partial(open_local_shards, self.where, "auto")
