"""Reads whole fields back from one shard, checking them, for drawing new views and for `verify`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.fields import Array
from shardkit._format.forms import check_form
from shardkit._format.manifest import Manifest
from shardkit._format.manifest_checks import check_widths
from shardkit._format.reading import Records, ShardReader
from shardkit._format.schema import Column, Table
from shardkit._format.shard import ShardInfo, parse_shard_info, split_ragged

BATCH_BYTES = 16 << 20
_INFO = {"rows": int, "bytes": int, "widths": {str: {str: int}}}

ShardListing = dict[str, Any]  # a shard's entry in the manifest


def listings(manifest: Manifest) -> list[ShardListing]:
    return [dict(zip(manifest.shards, values, strict=True)) for values in zip(*manifest.shards.values(), strict=True)]


def without_shards(manifest: Manifest) -> Manifest:
    """The manifest without its lists of shards, which makes it small enough to send to every worker."""
    added = [replace(addition, shards={}, tables={}) for addition in manifest.added]
    return replace(
        manifest, shards={column: [] for column in manifest.shards}, tables={}, added=added, borrowed={}, born={}
    )


class MislistedError(ShardkitError):
    """A shard's zarr.json has the digest that the manifest gives, but the two do not agree."""


def listed_info(data: bytes, where: str, listing: ShardListing) -> ShardInfo:
    """Parse the zarr.json of the shard at `where`, and check it against the manifest."""
    info = parse_shard_info(data, where, listing["digest"])
    try:
        check_form(vars(info), _INFO, "attributes")
        check_widths(info.widths)
        if wrong := [key for key, value in listing.items() if getattr(info, key) != value]:
            raise ValueError(f"they differ in {', '.join(wrong)}")
    except ValueError as error:
        raise MislistedError(
            f"{where}/zarr.json does not agree with the manifest ({error}); copy the dataset again"
        ) from None
    return info


class StoredShard:
    def __init__(self, manifest: Manifest, listing: ShardListing, folder: Path) -> None:
        self.schema, self.rows, self.folder = manifest.schema, int(listing["rows"]), folder
        alone = replace(manifest, shards={column: [value] for column, value in listing.items()})
        self.reader = ShardReader(alone, lambda _: str(folder))
        self.reader.set_io("read")  # a file that is cut meanwhile must not kill the process

    def indices(self, table: Table) -> range:
        return range(self.rows * (self.schema.views if table.per == "view" else 1))

    def records(self, table: Table, indices: range) -> Records:
        return self.reader.records(table.per, np.zeros(len(indices), np.int64), np.arange(indices.start, indices.stop))

    def padded(self, records: Records, column: Column) -> Iterator[tuple[Records, Array]]:
        """A field's values in runs of bounded size, each padded to its longest."""
        count, field = len(records.indices), column.field
        width = (max(1, int(self.reader.lengths(records, column).max())),) if field.ragged else ()
        if count > 1 and count * max(width, default=1) * field.item_bytes > BATCH_BYTES:
            for half in (slice(count // 2), slice(count // 2, count)):
                part = Records(records.table, records.shards[half], records.indices[half], records.data[half])
                yield from self.padded(part, column)
        else:
            out = np.empty((count, *width, *field.item_shape), field.dtype)
            self.reader.copy(records, column, out)
            yield records, out

    def values(self, records: Records, column: Column) -> list[Array]:
        """Read-only, and in the form in which a build hands them to `Recipe.views`."""
        values: list[Array] = []
        for part, out in self.padded(records, column):
            if column.field.ragged:
                lengths = part.numbers(column)[:, 2].astype(np.int64)
                out = np.concatenate([value[:length] for value, length in zip(out, lengths.tolist(), strict=True)])
            out.flags.writeable = False
            values += split_ragged(out, lengths) if column.field.ragged else list(out)
        return values
