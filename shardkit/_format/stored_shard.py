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
from shardkit._format.schema import Column, Level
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


def stored_lengths(reader: ShardReader, records: Records, column: Column) -> Array:
    """A ragged field's lengths, once its files are known to hold that much. Memory may be allocated for those."""
    assert column.array
    _, offsets, sizes = records.extents(column)
    for shard in np.unique(records.shards).tolist():
        index = int(np.where(records.shards == shard, offsets + sizes, -1).argmax())
        try:
            reader.files[column.array.name].get(shard).check_holds(int(offsets[index] + sizes[index]))
        except (OSError, ValueError) as error:
            reader.fail(records, index, [column.field.name], error)
    return sizes // column.field.item_bytes


def stored_values(reader: ShardReader, records: Records, name: str) -> list[Array]:
    """A field's value in each record, at its true length. For tools: batches use `copy`."""
    column = records.level.columns[name]
    field = column.field
    if not field.ragged:
        out = np.empty((len(records.indices), *field.item_shape), field.dtype)
        reader.copy(records, column, out)
        return [out[i, ...] for i in range(len(out))]
    values = []
    for i, length in enumerate(stored_lengths(reader, records, column).tolist()):
        out = np.empty((1, max(length, 1), *field.item_shape), field.dtype)
        one = Records(records.level, records.shards[i : i + 1], records.indices[i : i + 1], records.data[i : i + 1])
        reader.copy(one, column, out)
        values.append(out[0, :length])
    return values


class StoredShard:
    def __init__(self, manifest: Manifest, listing: ShardListing, folder: Path) -> None:
        self.schema, self.rows, self.folder = manifest.schema, int(listing["rows"]), folder
        alone = replace(manifest, shards={column: [value] for column, value in listing.items()})
        # With no maps, a file that is cut meanwhile cannot kill the process.
        self.reader = ShardReader(alone, lambda _: str(folder), io="read")

    def indices(self, level: Level) -> range:
        return range(self.rows * (self.schema.views if level.per == "view" else 1))

    def records(self, level: Level, indices: range) -> Records:
        return self.reader.records(level.per, np.zeros(len(indices), np.int64), np.arange(indices.start, indices.stop))

    def padded(self, records: Records, column: Column) -> Iterator[tuple[Records, Array]]:
        """A field's values in runs of bounded size, each padded to its longest."""
        count, field = len(records.indices), column.field
        width = (max(1, int(stored_lengths(self.reader, records, column).max())),) if field.ragged else ()
        if count > 1 and count * max(width, default=1) * field.item_bytes > BATCH_BYTES:
            for half in (slice(count // 2), slice(count // 2, count)):
                part = Records(records.level, records.shards[half], records.indices[half], records.data[half])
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
