"""Writes one Zarr v3 array as a single `sharding_indexed` file.

zarr-python leaves out all-zero chunks and wants a whole Zarr shard in memory as one array. This streams every chunk,
in order, and gives the same bytes under any version of it; `verify` proves that zarr-python agrees.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from shardkit._format.compression import ZARR_CODECS, compress
from shardkit._format.disk import json_bytes
from shardkit._format.fields import Array
from shardkit._format.schema import ArraySpec

FileList = dict[str, tuple[int, str]]  # a path within the shard: its size and XXH3-128
_RAW_CHUNK_BYTES = 1 << 22  # zarr-python pays for each chunk, and reads whole ones
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}


def group_json(attributes: Mapping[str, Any] | None = None) -> bytes:
    return json_bytes({"zarr_format": 3, "node_type": "group", "attributes": attributes or {}})


def write_array(
    folder: Path, spec: ArraySpec, parts: Iterable[Array], items: int, attributes: Mapping[str, Any]
) -> FileList:
    """Write `items` items, given as consecutive runs of bytes."""
    items = max(items, 1)  # an array without a chunk would have no file
    chunk_items = spec.chunk_items if spec.compressor else _raw_chunk_items(items, spec.item_bytes)
    chunks = -(-items // chunk_items)
    path = folder / spec.file
    path.parent.mkdir(parents=True)
    digest, sizes = xxh3_128(), []
    with path.open("wb") as file:
        for chunk in _chunks(parts, chunk_items * spec.item_bytes, chunks):
            data = compress(spec.compressor, chunk) if spec.compressor else chunk.data
            sizes.append(file.write(data))
            digest.update(data)
        index = np.stack([np.cumsum(sizes) - sizes, sizes], axis=1).astype("<u8").tobytes()
        file.write(index)
        digest.update(index)
    metadata = json_bytes(_metadata(spec, items, chunk_items, chunks) | {"attributes": attributes})
    (folder / spec.name / "zarr.json").write_bytes(metadata)
    return {
        spec.file: (sum(sizes) + len(index), digest.hexdigest()),
        f"{spec.name}/zarr.json": (len(metadata), xxh3_128_hexdigest(metadata)),
    }


def _raw_chunk_items(items: int, item_bytes: int) -> int:
    """A few megabytes' worth, such that padding the last chunk adds a thousandth at most."""
    most = min(items, max(1, _RAW_CHUNK_BYTES // item_bytes))
    return next(count for count in range(most, 0, -1) if -items % count <= items // 1000)


def _chunks(parts: Iterable[Array], size: int, count: int) -> Iterator[Array]:
    """Cut the bytes into `count` chunks, the last one padded with zeros. Each is valid until the next."""
    chunk, filled = np.empty(size, np.uint8), 0
    for part in parts:
        while len(part) >= size - filled:
            chunk[filled:], part, filled = part[: size - filled], part[size - filled :], 0
            count -= 1
            yield chunk
        chunk[filled : filled + len(part)] = part
        filled += len(part)
    if count:
        chunk[filled:] = 0
        yield chunk


def _axis_names(spec: ArraySpec) -> list[str]:
    """xarray opens a shard only if every axis has a name, and axes of one name have one size."""
    inner = (f"{spec.name}-axis-{axis + 1}" for axis in range(len(spec.item_shape)))
    return [spec.first_axis or f"{spec.name}-item", *inner]


def _metadata(spec: ArraySpec, items: int, chunk_items: int, chunks: int) -> dict[str, Any]:
    sharding = {
        "chunk_shape": [chunk_items, *spec.item_shape],
        "codecs": [_BYTES, ZARR_CODECS[spec.compressor]] if spec.compressor else [_BYTES],
        "index_codecs": [_BYTES],
        "index_location": "end",
    }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [items, *spec.item_shape],
        "data_type": "uint16" if spec.dtype.name == "bfloat16" else spec.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [chunks * chunk_items, *spec.item_shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": {"b": False, "c": [0, 0]}.get(spec.dtype.kind, 0),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "dimension_names": _axis_names(spec),
    }
