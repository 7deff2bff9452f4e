"""Reading a file that may be compressed, as a stream."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from shardkit._errors import InputError, require
from shardkit.builders._sources.input import File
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
        if magic:
            yield io.BufferedReader(_Expanded(_blocks(stream, str(magic.lastgroup), file.name)))
        else:
            yield stream


def _blocks(stream: BinaryIO, method: str, name: str) -> Iterator[bytes]:
    total = 0
    try:
        for block in _zstd_blocks(stream) if method == "zstd" else _standard_blocks(stream, method):
            total += len(block)
            if total > _FREE_BYTES and total > MAX_EXPANSION * stream.tell():
                advice = f"the limit is {MAX_EXPANSION} times its size; if you trust the file, decompress it first"
                raise InputError(name, "expands too much", advice)
            yield block
    except EOFError:
        raise InputError(name, "cut short", f"its {method} data ends early; copy or download it again") from None
    except (OSError, zlib.error, lzma.LZMAError, MemoryError) as error:
        raise_if_not_the_input(error, name)
        raise InputError(name, "cannot be decompressed", f"{method}: {error}") from None


def _standard_blocks(stream: BinaryIO, method: str) -> Iterator[bytes]:
    module: Any = {"gzip": gzip, "bz2": bz2, "xz": lzma}[method]
    with module.open(stream) as expanded:
        while block := expanded.read(1 << 18):
            yield block


def _zstd_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """zstandard's own stream reader takes a cut file for a whole one."""
    zstandard = require("zstandard", "build")
    context, frame = zstandard.ZstdDecompressor(), None
    try:
        while data := stream.read(1024):  # 1 kB expands to 32 MB at most
            while data:
                if frame is None or frame.eof:
                    frame = context.decompressobj()
                yield frame.decompress(data)
                data = frame.unused_data
    except zstandard.ZstdError as error:
        raise OSError(str(error)) from None
    if frame is not None and not frame.eof:
        raise EOFError


class _Expanded(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._left = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(left))
        buffer[:count], self._left = left[:count], left[count:]
        return count
