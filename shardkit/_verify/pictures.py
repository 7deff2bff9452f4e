"""Checks the headers of dense pictures of any size."""

from collections.abc import Iterator

import numpy as np

from shardkit._encodings.dense_format import books
from shardkit._encodings.dense_sizes import dense_size
from shardkit._format.encodings import DENSE_HEADER_BYTES, TILE, TILE_BLOCKS
from shardkit._format.fields import Array
from shardkit._format.stored_shard import StoredShard, stored_lengths
from shardkit._verify.report import Problem


def wrong_pictures(shard: StoredShard) -> Iterator[Problem]:
    """An empty value stands for no picture."""
    pictures = [field for field in shard.schema.padded if field.is_own_size_picture]
    for field in pictures:
        level, rows = shard.schema.levels[field.per], set[int]()
        column, bits = level.columns[field.name], [book.widths.sum(1) for book in books()]
        for records, values in shard.padded(shard.records(level, shard.indices(level)), column):
            each = zip(
                records.indices.tolist(), values, stored_lengths(shard.reader, records, column).tolist(), strict=True
            )
            wrong = (index for index, value, length in each if length and not _is_whole(value[:length], bits))
            rows.update(index // (shard.schema.views if field.per == "view" else 1) for index in wrong)
        if rows:
            yield Problem("its length is not that of the picture in its header", field=field.name, rows=sorted(rows))


def _is_whole(value: Array, bits: list[Array]) -> bool:
    if len(value) < DENSE_HEADER_BYTES:
        return False
    tiles = int(np.prod(-(-dense_size(value) // TILE)))
    luma, chroma = np.split(value[DENSE_HEADER_BYTES:][: TILE_BLOCKS * tiles], [4 * tiles])
    stream = -(-int(bits[0][luma].sum() + bits[1][chroma].sum()) // 8)
    return tiles > 0 and len(value) == DENSE_HEADER_BYTES + TILE_BLOCKS * tiles + stream
