"""Names a shard, and sizes, sorts and writes its rows."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from shardkit._format.additions import ADDED_SHARD
from shardkit._format.fields import Array
from shardkit._format.hashing import stable_hash
from shardkit._format.origins import encode_origin
from shardkit._format.schema import Schema
from shardkit._format.shard import ShardInfo, Values, write_changed, write_columns
from shardkit._privacy import may_be_private, public_data
from shardkit._storage import Storage, open_storage
from shardkit.builders._sources.splits import SPLITS

SHARD_NAME = rf"(({'|'.join(SPLITS)})-[\d-]+|{ADDED_SHARD}[0-9a-f]{{16}})(\.[0-9a-f]{{16}})?"  # of any that we write


def shard_name(split: str, generation: int, unit: int, place: int) -> str:
    return f"{split}-{generation}-{unit:06d}-{place:03d}"


def generation_of(shard: str) -> int | None:
    """The generation in a shard's name, or None if a build did not name the shard."""
    match = re.fullmatch(rf"(?:{'|'.join(SPLITS)})-(\d+)-\d+-\d+(\.[0-9a-f]{{16}})?", shard)
    return int(match[1]) if match else None


def renamed(shard: str, *because: object) -> str:
    """The name of a shard that takes another's place. No name is used twice, since old versions still list it."""
    return f"{shard.partition('.')[0]}.{stable_hash(shard, *because):016x}"


def stored_origin(origin: Mapping[str, Any]) -> Array:
    encoded = encode_origin(origin)
    text = encoded.tobytes().decode()
    return encode_origin(public_data(json.loads(text))) if may_be_private(text) else encoded


def row_bytes(schema: Schema, lengths: Mapping[str, Any]) -> Any:
    """About what a row adds to a shard, before compression.

    lengths: the items in each ragged field, over all the row's views. Numbers for one row, or arrays for many.
    """
    size = schema.fixed_bytes
    for name, count in lengths.items():
        size = size + count * schema.fields[name].item_bytes
    return size


def even_cuts(sizes: Array, shard_size: int) -> list[range]:
    """The rows of the fewest shards that `shard_size` allows, all about as large. No size may be above it."""
    ends = np.cumsum(sizes)
    count = int(np.ceil(ends[-1] / shard_size))
    cuts = np.searchsorted(ends - sizes / 2, np.arange(count + 1) * ends[-1] / count)
    return [range(low, high) for low, high in pairwise(np.unique(cuts).tolist())]


def sort_rows(schema: Schema, rows: int, columns: Values) -> tuple[Values, list[int]]:
    """The columns in the order that a shard holds them, and where each row was. Draw views after this, as they may
    point at rows."""
    if schema.sort_field is None:
        return columns, list(range(rows))
    order = np.argsort([len(value) for value in columns[schema.sort_field.name]], kind="stable")
    places = order.tolist()
    in_order: dict[str, Sequence[Array] | Array] = {}
    for name, values in columns.items():
        if isinstance(values, np.ndarray):
            in_order[name] = reordered = values[order]
            reordered.flags.writeable = values.flags.writeable
        else:
            in_order[name] = [values[place] for place in places]
    return in_order, places


def write_shard(
    storage: Storage,
    name: str,
    split: str,
    schema: Schema,
    rows: int,
    values: Values,
    scratch: Path | None = None,
    bins: Array | None = None,
) -> ShardInfo:
    """`values` hold the sorted columns, and the views as `flatten_views` gives them."""
    with storage.new_shard(name, scratch) as folder:
        return write_columns(folder, split, schema, rows, values, bins)


def write_changed_shard(
    storage: Storage, name: str, source: Storage, old: ShardInfo, schema: Schema, values: Values,
    held: Mapping[str, Array] | None = None, fetched: Path | None = None,
) -> ShardInfo:  # fmt: skip
    """A shard of `source` with other `values` for some fields. The other files are linked, or copied on the server.

    held: as for `write_changed`. fetched: a local copy of the old shard, which spares fetching it again.
    """
    with storage.new_shard(name, None) as folder:
        info = write_changed(folder, old, schema, values, held or {})
        shared = [file for file in info.files if not (folder / file).exists()]
    start = f"shards/{old.name}/"
    if fetched and storage.path_to(source) is None:
        source, start = open_storage(fetched), ""
    for file in shared:
        storage.copy(f"shards/{name}/{file}", source, start + file)
    return info
