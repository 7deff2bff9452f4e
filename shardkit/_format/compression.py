"""The two compressors. LZ4 is wrapped in Blosc, the form in which Zarr v3 and TensorStore know it."""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.schema import ArraySpec

ZARR_CODECS: dict[str, dict[str, Any]] = {
    "zstd": {"name": "zstd", "configuration": {"level": 3, "checksum": False}},
    "lz4": {
        "name": "blosc",
        "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0},
    },
}


def compress(compressor: str, data: Array) -> bytes:
    from numcodecs import blosc, zstd

    if compressor == "zstd":
        return bytes(zstd.compress(data, 3))
    threads, blosc.use_threads = blosc.use_threads, False  # threads would write blocks in any order
    try:
        return bytes(blosc.compress(data, b"lz4", 5, blosc.NOSHUFFLE))
    finally:
        blosc.use_threads = threads


def decompress(compressor: str, data: Array, out: Array) -> None:
    """Fill `out`, and write nothing beyond it. Raises ValueError for damaged data."""
    from numcodecs import blosc, zstd

    # Blosc trusts its header's sizes, and would read past the end of a damaged chunk.
    if compressor == "lz4" and (
        len(data) < 16 or np.frombuffer(data[4:16], "<u4")[::2].tolist() != [len(out), len(data)]
    ):
        raise ValueError("a chunk's header is wrong")
    if compressor == "zstd" and _zstd_size(data[:18].tobytes()) != len(out):  # a shorter one would leave `out` unfilled
        raise ValueError("a chunk's header is wrong")
    try:
        (zstd if compressor == "zstd" else blosc).decompress(data, out)
    except (RuntimeError, MemoryError) as error:
        raise ValueError(str(error)) from None


def read_chunks(
    spec: ArraySpec,
    path: str,
    stored: Callable[[int, int], Array],
    index_at: int,
    recent: dict[str, tuple[str, int, Array]],
    out: Array,
    offset: int,
) -> None:
    """Fill `out` from a compressed array, whose file gives its bytes through `stored(offset, size)`.

    recent: for each array, the last chunk of which a part was read: its file, its number and its bytes.
    """

    def decode(chunk: int, into: Array) -> Array:
        begin, size = struct.unpack("<QQ", stored(index_at + 16 * chunk, 16).data)
        if begin + size > index_at:
            raise ValueError("its file lacks a chunk")
        decompress(spec.compressor or "", stored(begin, size), into)
        return into

    chunk_bytes = spec.chunk_items * spec.item_bytes
    while len(out):
        chunk, start = divmod(offset, chunk_bytes)
        count = min(len(out), chunk_bytes - start)
        if count == chunk_bytes:
            decode(chunk, out[:count])
        else:
            last = recent.get(spec.name)
            if not last or last[:2] != (path, chunk):
                recent[spec.name] = last = path, chunk, decode(chunk, np.empty(chunk_bytes, np.uint8))
            out[:count] = last[2][start : start + count]
        out, offset = out[count:], offset + count


def _zstd_size(header: bytes) -> int | None:
    """The decoded size that a frame declares (RFC 8878, 3.1.1.1)."""
    if len(header) < 6 or header[:4] != b"\x28\xb5\x2f\xfd":
        return None
    single_segment = header[4] >> 5 & 1
    start, width = 6 - single_segment + (0, 1, 2, 4)[header[4] & 3], (single_segment, 2, 4, 8)[header[4] >> 6]
    return int.from_bytes(header[start : start + width], "little") + 256 * (width == 2) if width else None
