"""Reads the one file of an array, from a map or with `pread`."""

import ctypes
import mmap
import os
import struct
import weakref
from typing import Literal

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.file_systems import is_on_network
from shardkit._format.schema import ArraySpec

Io = Literal["auto", "map", "read"]
Recent = dict[str, tuple[str, int, Array]]  # each array's last decoded chunk: its file, its number and its bytes

MAX_MAPS = 30_000  # a process, of the 65,530 that Linux allows
MAX_DESCRIPTORS = 4096  # a process, and no more than a quarter of those that it may open
TOO_SHORT = "its file is too short for it"

# Python's own mmap keeps a descriptor for each map.
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_maps: set[int] = set()
_descriptors: set[int] = set()


def in_use(maps: bool) -> tuple[int, int]:
    """How many maps, or else descriptors, this process holds, and how many it should at most."""
    return (len(_maps), MAX_MAPS) if maps else (len(_descriptors), min(MAX_DESCRIPTORS, os.sysconf("SC_OPEN_MAX") // 4))


class _Memory:
    """Shows memory to NumPy, which then keeps this object alive as the array's base."""

    def __init__(self, address: int, shape: tuple[int, ...]) -> None:
        self.__array_interface__ = {
            "version": 3, "typestr": "|u1", "data": (address, True), "shape": shape, "strides": (1,) * len(shape)
        }  # fmt: skip


def aligned_bytes(size: int) -> Array:
    """Uninitialised, and starting at a line of the processor's cache."""
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def gather_bytes(addresses: Array, size: int) -> Array:
    """Copy `size` bytes from each address, in one call however many maps they lie in. The caller holds the maps."""
    low = int(addresses.min())
    everywhere = np.asarray(_Memory(low, (int(addresses.max()) - low + 1, size)))
    return np.asarray(everywhere[addresses - low])


def views_of(addresses: Array, sizes: Array) -> list[memoryview]:
    """The bytes at each address, uncopied. They are valid only while the caller holds the maps."""
    low = int(addresses.min())
    starts, stops = addresses - low, addresses - low + sizes
    everywhere = np.asarray(_Memory(low, (int(stops.max()),))).data
    return [everywhere[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]


def _unmap(address: int, size: int) -> None:
    _maps.discard(address)
    _libc.munmap(address, size)


def _close(descriptor: int) -> None:
    _descriptors.discard(descriptor)
    os.close(descriptor)


class ArrayFile:
    """Bytes of an array by offset, whether it is raw or compressed. Damage raises ValueError or OSError.

    It holds a map or a descriptor for as long as it lives. `address` is where a raw, mapped array starts, and otherwise
    0. `io` becomes "read" if the file should not or cannot be mapped. `recent` is shared among shards, to stay small.
    """

    __slots__ = (
        *("__weakref__", "_data", "_descriptor", "_index_at", "_path", "_recent", "_spec", "_view"),
        *("address", "io", "size"),
    )

    def __init__(self, path: str, spec: ArraySpec, recent: Recent, io: Io = "map") -> None:
        self._path, self._spec, self._recent, self.io = path, spec, recent, io
        self._data: Array | None = None
        self._view = memoryview(b"")
        self.address, self._descriptor = 0, -1
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            length = os.fstat(descriptor).st_size
            self._measure(descriptor, length)
            if io == "auto" and is_on_network(descriptor):
                self.io = "read"
            if self.io != "read" and len(_maps) < MAX_MAPS:
                self._map(descriptor, length)
            if not self.mapped:
                self._descriptor = descriptor
                _descriptors.add(descriptor)
                weakref.finalize(self, _close, descriptor).atexit = False
        finally:
            if self._descriptor < 0:
                os.close(descriptor)

    @property
    def mapped(self) -> bool:
        return self._data is not None

    def _measure(self, descriptor: int, length: int) -> None:
        """The index ends the file and its last entry says where it starts, so a cut shows before any mapping."""
        offset, size = struct.unpack("<QQ", os.pread(descriptor, 16, length - 16)) if length > 16 else (0, 0)
        self._index_at = offset + size
        chunks, rest = divmod(length - self._index_at, 16)
        whole = size > 0 and chunks > 0 and not rest
        if self._spec.compressor:
            whole = whole and os.pread(descriptor, 8, self._index_at) == bytes(8)
            self.size = chunks * self._spec.chunk_items * self._spec.item_bytes
            whole = whole and self.size <= self._spec.capacity(length)
        else:
            whole = whole and chunks * size == self._index_at
            self.size = self._index_at
        if not whole:
            raise ValueError("its file is cut short or damaged")

    def _map(self, descriptor: int, length: int) -> None:
        address = _libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == -1:  # some file systems cannot map
            self.io = "read"
        else:
            memory = _Memory(address, (length,))
            _maps.add(address)
            weakref.finalize(memory, _unmap, address, length).atexit = False
            self._data = np.asarray(memory)
            if not self._spec.compressor:
                self.address, self._view = address, self._data.data[: self.size]

    def check_holds(self, end: int) -> None:
        if end > self.size:
            raise ValueError(TOO_SHORT)

    def span(self, offset: int, size: int) -> memoryview:
        """The bytes, without a copy where they are mapped."""
        if offset + size <= len(self._view):
            return self._view[offset : offset + size]
        self.check_holds(offset + size)
        self.copy(out := np.empty(size, np.uint8), offset)
        return out.data

    def copy(self, out: Array, offset: int) -> None:
        end = offset + len(out)
        if end > self.size:
            raise ValueError(TOO_SHORT)
        if self.address and self._data is not None:
            out[:] = self._data[offset:end]  # NumPy lets other threads run meanwhile
        elif self._spec.compressor:
            from shardkit._format.compression import read_chunks

            read_chunks(self._spec, self._path, self._stored, self._index_at, self._recent, out, offset)
        else:
            self._pread(out.data, offset)

    def will_need(self, offset: int, size: int) -> None:
        """Start reading from disk, and return at once."""
        if self._spec.compressor or not size or offset + size > self.size:
            return
        if self.address:
            into_page = offset % mmap.PAGESIZE
            _libc.madvise(self.address + offset - into_page, size + into_page, mmap.MADV_WILLNEED)
        elif hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, offset, size, os.POSIX_FADV_WILLNEED)

    def _pread(self, out: memoryview, offset: int) -> None:
        while len(out):
            count = os.preadv(self._descriptor, [out], offset)
            if not count:
                raise ValueError("its file was cut short while it was open")
            out, offset = out[count:], offset + count

    def _stored(self, offset: int, size: int) -> Array:
        if self._data is not None:
            return self._data[offset : offset + size]
        data = np.empty(size, np.uint8)
        self._pread(data.data, offset)
        return data
