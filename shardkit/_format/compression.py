"""The two compressors. LZ4 is wrapped in Blosc, the form in which Zarr v3 and TensorStore know it."""

from typing import Any

import numpy as np

from shardkit._format.fields import Array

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
    try:
        (zstd if compressor == "zstd" else blosc).decompress(data, out)
    except (RuntimeError, MemoryError) as error:
        raise ValueError(str(error)) from None
