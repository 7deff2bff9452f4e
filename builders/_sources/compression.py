"""Reading a file that may be compressed, as a stream."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit.builders._sources.files import File
from shardkit.builders._sources.machine import raise_if_not_the_input

MAX_EXPANSION = 500  # text shrinks by about 4, and the most repetitive logs by under 100
_FREE_BYTES = 10_000_000  # up to this size, any expansion is allowed
_SUFFIXES = frozenset({".gz", ".zst", ".zstd", ".bz2", ".xz"})
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\0)"
)
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+$")


def split_suffix(filename: str) -> tuple[str, bool]:
    """The lower-case suffix of what a file holds, and whether its name says that it is compressed."""
    stem, dot, ending = filename.lower().rpartition(".")
    compressed = dot + ending in _SUFFIXES
    if compressed:
        stem, dot, ending = stem.rpartition(".")
    if ending == "tgz":
        return ".tar", True
    if "-of-" in ending:  # TensorFlow's train.tfrecord-00000-of-00010
        ending = _SHARD_NUMBER.sub("", ending)
    return (dot + ending if dot and "/" not in ending else ""), compressed


def is_compressed(file: File) -> bool:
    with open_expanded(file) as stream:
        return not stream.seekable()


@contextmanager
def open_expanded(file: File) -> Iterator[BinaryIO]:
    """The content of a file, which is seekable unless it is compressed. That is told by content, not by name."""
    with file.open() as stream:
        magic = _MAGIC.match(stream.read(10))
        stream.seek(0)
        yield io.BufferedReader(_Expanded(stream, str(magic.lastgroup), file.name), 1 << 16) if magic else stream


def _library(method: str) -> Any:
    if method != "zstd":
        return {"gzip": gzip, "bz2": bz2, "xz": lzma}[method]
    return require("compression.zstd", "build") if sys.version_info >= (3, 14) else require("backports.zstd", "build")


class _Expanded(io.RawIOBase):
    """A library's decompressing stream, with a limit on its size and with our errors."""

    def __init__(self, packed: BinaryIO, method: str, name: str) -> None:
        module = _library(method)
        self._packed, self._method, self._name = packed, method, name
        self._stream, self._total = module.open(packed), 0
        self._faults = (OSError, MemoryError, zlib.error, lzma.LZMAError, getattr(module, "ZstdError", OSError))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._stream.readinto(memoryview(buffer)[: 1 << 18])
        except EOFError:
            advice = f"its {self._method} data ends early; copy or download it again"
            raise InputError(self._name, "cut short", advice) from None
        except self._faults as error:
            raise_if_not_the_input(error, self._name)
            raise InputError(self._name, "cannot be decompressed", f"{self._method}: {error}") from None
        self._total += count
        if self._total > max(_FREE_BYTES, MAX_EXPANSION * self._packed.tell()):
            advice = f"the limit is {MAX_EXPANSION} times its size; if you trust the file, decompress it first"
            raise InputError(self._name, "expands too much", advice)
        return count
