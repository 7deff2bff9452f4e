"""`shardkit.open`."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from shardkit._errors import UsageError
from shardkit._format.array_file import Io
from shardkit._format.folder import Files, Folder
from shardkit._format.manifest import Manifest
from shardkit._format.reading import ShardReader
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import OpenShards


def open(
    path: str | os.PathLike[str],
    split: str = "train",
    version: int | None = None,
    finish: Callable[..., Mapping[str, Any]] | None = None,
    *,
    fields: Sequence[str] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_limit: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    io: Io = "auto",
) -> Dataset:
    """Open one split of a dataset. This reads no shard, so it is quick for a dataset of any size.

    Args:
        path: a folder, or an s3://, gs://, hf:// or https:// URL.
        split: "train", "validation" or "test". The build's summary and `shardkit info` say which a dataset has.
        version: by default the newest. The result stays on its version if the dataset changes later.
        finish: the finish function of a custom recipe, unless an installed package registers it. It is called as
            `finish(stored)`, with the keywords `settings` and `dtype` too if its signature names them.
        fields: the names of the fields that batches hold. No others are read or downloaded. By default, all.
        cache: for a URL, the local folder that keeps downloaded shards. By default `shardkit` in `$XDG_CACHE_HOME`,
            or in `~/.cache`.
        cache_limit: the most that the cache holds, in bytes or as in "200GB". By default, half of the disk space that
            it could use.
        storage_options: for a URL, keywords for obstore's store, such as `endpoint`. Those that you leave out come
            from the environment.
        io: "map" memory-maps the files. That is fastest, but a file that is truncated meanwhile kills the process.
            "read" maps nothing, and raises a ShardkitError instead. "auto" reads on network and FUSE file systems, and
            maps elsewhere.
    """
    if io not in get_args(Io):
        raise UsageError(f"io is {io!r}; use 'auto', 'map' or 'read'")
    if fields is not None and (isinstance(fields, str) or not isinstance(fields, Collection) or not len(fields)):
        raise UsageError(f"fields is {fields!r:.80}; give a list of one or more names, or None for all")
    where = os.fspath(path)
    files: Files
    if "://" in where:
        from shardkit.readers._remote import open_remote

        files, opener = open_remote(where, storage_options, cache, cache_limit, io)
    else:
        where = os.path.abspath(os.path.expanduser(where))
        files, opener = Folder(where, where), partial(_open_local_shards, where, io)
    return Dataset(files, opener, split, version, finish, None if fields is None else list(fields))


def _open_local_shards(root: str, io: Io, manifest: Manifest, check: bool, keys: frozenset[str] | None) -> OpenShards:
    names, homes = manifest.shards["name"], manifest.homes()

    def folder(shard: int) -> str:
        name = names[shard]
        return f"{root}/{homes[name]}/shards/{name}" if name in homes else f"{root}/shards/{name}"

    return OpenShards(ShardReader(manifest, folder, check, io), keys)
