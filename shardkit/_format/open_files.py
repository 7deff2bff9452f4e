"""Keeps files open between reads, and closes the oldest when the process has too many.

There are no locks. A file is unmapped or closed when its last reference goes, and whoever reads holds a reference.
"""

import itertools
import weakref
from collections.abc import Callable, Iterable

import numpy as np

from shardkit._format.array_file import ArrayFile, Io, Recent, in_use
from shardkit._format.fields import Array
from shardkit._format.schema import ArraySpec

_numbers = itertools.count()
_everyone: weakref.WeakValueDictionary[int, "OpenFiles"] = weakref.WeakValueDictionary()


class _Addresses:
    """Where each shard's file is mapped, or 0, and its size. An entry is never removed, and keeps its file mapped."""

    def __init__(self, shards: int) -> None:
        self.starts, self.sizes = np.zeros((2, shards), np.int64)
        self.files: list[ArrayFile] = []


class OpenFiles:
    """One array's file in each of a reader's shards. Threads may share it."""

    def __init__(self, spec: ArraySpec, folder: Callable[[int], str], shards: int, recent: Recent, io: Io) -> None:
        self.io = io
        self._spec, self._folder, self._shards, self._recent = spec, folder, shards, recent
        self._files: dict[int, tuple[int, ArrayFile]] = {}  # with a number that says how old each is
        self._addresses = _Addresses(shards)
        _everyone[next(_numbers)] = self

    def get(self, shard: int) -> ArrayFile:
        found = self._files.get(shard)
        if found:
            return found[1]
        _make_room(self.io != "read", 1)
        file = ArrayFile(f"{self._folder(shard)}/{self._spec.file}", self._spec, self._recent, self.io)
        if file.io == "read":
            self.io = "read"
        elif not file.mapped:
            return file  # other threads still hold the released maps; the next read will find room
        return self._files.setdefault(shard, (next(_numbers), file))[1]

    def release(self, shards: Iterable[int] | None = None) -> None:
        """Let go of these shards' files, or of all. A thread that is reading one keeps it until it has finished."""
        for shard in self._files.copy() if shards is None else shards:
            self._files.pop(shard, None)
        if self._addresses.files:
            self._addresses = _Addresses(self._shards)

    def locate(self, shards: Array, offsets: Array, sizes: Array | int) -> tuple[Array, object] | None:
        """Where these bytes lie in memory, and an object that keeps them there while the caller holds it.

        None unless all are raw and within their files, and either mapped or close together. The caller then reads them
        one by one, and so finds what is wrong, if anything is.
        """
        if self._spec.compressor:
            return None
        known = self._addresses
        starts = known.starts[shards]
        if not starts.all():
            missing = set(shards[starts == 0].tolist())
            del known  # or it would keep the maps that are about to be released
            try:
                if self.io == "read":
                    return self._read_together(shards, offsets, sizes)
                _make_room(True, sum(shard not in self._files for shard in missing))
                known = self._addresses
                for shard in set(shards[known.starts[shards] == 0].tolist()):
                    file = self.get(shard)
                    if not file.address:
                        return None
                    known.files.append(file)
                    known.sizes[shard], known.starts[shard] = file.size, file.address
            except (OSError, ValueError):
                return None
            starts = known.starts[shards]
        return (starts + offsets, known) if (offsets + sizes <= known.sizes[shards]).all() else None

    def _read_together(self, shards: Array, offsets: Array, sizes: Array | int) -> tuple[Array, object] | None:
        """One read for bytes that fill most of a stretch of one file, as they do when a shard is read in order."""
        low, high = int(offsets.min()), int((offsets + sizes).max())
        if (shards != shards[0]).any() or high - low > 2 * np.broadcast_to(sizes, offsets.shape).sum():
            return None
        data = np.asarray(self.get(int(shards[0])).span(low, high - low))
        return data.ctypes.data + offsets - low, data


def _make_room(maps: bool, count: int) -> None:
    """If `count` more maps, or descriptors, would pass the limit, release the oldest quarter among all readers."""
    used, limit = in_use(maps)
    if used + count <= limit:
        return
    owners = [owner for ref in _everyone.valuerefs() if (owner := ref()) and (owner.io != "read") == maps]
    excess = sum(len(owner._files) for owner in owners) - min(limit - limit // 4, limit - count)
    if excess > 0:
        ages = [{shard: number for shard, (number, _) in owner._files.copy().items()} for owner in owners]
        newest = max(sorted(number for own in ages for number in own.values())[:excess], default=-1)
        for owner, own in zip(owners, ages, strict=True):
            if old := [shard for shard, number in own.items() if number <= newest]:
                owner.release(old)
