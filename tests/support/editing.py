"""Edits a dataset and repairs its checksums, as docs/format.md describes them."""

import json

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest


def read_manifest(root):
    items = json.loads((root / "manifests/000001.json").read_bytes())
    del items["checksum"]
    return items


def write_manifest(root, items):
    body = json.dumps(items)[1:].encode()
    (root / "manifests/000001.json").write_bytes(f'{{"checksum":"{xxh3_128_hexdigest(body)}",\n'.encode() + body)


def put(data, path, value):
    """Set the value at a path of keys and indices or, given `...`, delete it."""
    for key in path[:-1]:
        data = data[key]
    if value is ...:
        del data[path[-1]]
    else:
        data[path[-1]] = value


def edit_manifest(root, path, value):
    items = read_manifest(root)
    put(items, path, value)
    write_manifest(root, items)


def first_shard(root):
    return root / "shards" / read_manifest(root)["shards"]["name"][0]


def edit_shard_info(root, path, value):
    file, items = first_shard(root) / "zarr.json", read_manifest(root)
    before = file.read_bytes()
    info = json.loads(before)
    put(info, path, value)
    file.write_text(json.dumps(info))
    items["shards"]["digest"][0] = xxh3_128_hexdigest(file.read_bytes())
    items["shards"]["bytes"][0] += file.stat().st_size - len(before)
    write_manifest(root, items)


def record_layout(root, table):
    """The size of a table's records, and each field's offset and size in them."""
    metadata = json.loads((first_shard(root) / f"{table}-records/zarr.json").read_text())
    return metadata["shape"][1], metadata["attributes"]["offset_and_size"]


def edit_record(root, table, unit, field, value, word=0):
    """Write a NumPy scalar into a raw record of the first shard, as the field's `word`-th number of that size."""
    size, layout = record_layout(root, table)
    name = f"{table}-records/c/0/0"
    file = first_shard(root) / name
    data = bytearray(file.read_bytes())
    start, end = unit * size, (unit + 1) * size - 8
    at = start + layout[field][0] + word * value.nbytes
    data[at : at + value.nbytes] = value.tobytes()
    salt = int(read_manifest(root)["shards"]["salts"][0][16 * ["row", "view"].index(table) :][:16], 16)
    data[end : end + 8] = np.uint64(xxh3_64_intdigest(data[start:end]) ^ (salt + unit) % 2**64).tobytes()
    file.write_bytes(data)
    edit_shard_info(root, ("attributes", "files", name, 1), xxh3_128_hexdigest(data))
