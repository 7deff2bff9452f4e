"""What a build does to write a unit's shards: divide the spooled rows among them, and write each in a worker."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardkit._format.shard import ShardInfo
from shardkit._table.columns import Cells
from shardkit._table.making import table_of_rows
from shardkit.builders._engine.context import BuildContext
from shardkit.builders._engine.load.spool import Chunk, unspool
from shardkit.builders._engine.write.blocks import join_blocks
from shardkit.builders._store.shards import even_cuts, sort_rows, write_shard
from shardkit.builders._store.views import draw_views

_ROW_MEMORY_BYTES = 2048  # what even a tiny row takes while its shard is written
_MIN_ROW_LIMIT = 1 << 17

Slices = list[tuple[Chunk, slice]]  # the rows of one shard


class Provenance(NamedTuple):
    """Where a shard's rows came from, for its table.

    inputs: the name of the input that gave each slice, or None if its rows were packed.
    cells: each input's row of an input table. spooled: the chunks with the cells of records and of tars' samples.
    """

    inputs: list[str | None]
    cells: dict[str, Cells]
    spooled: list[Chunk]

    def find_cells(self, folder: Path, names: set[str]) -> dict[str, Cells]:
        found = dict(pair for chunk in self.spooled for pair in unspool(folder, chunk).items() if pair[0] in names)
        return found | {name: {**found.get(name, {}), **cells} for name, cells in self.cells.items()}


def cut_shards(chunks: Sequence[Chunk], shard_size: int) -> list[Slices]:
    sizes = [chunk.row_bytes for chunk in chunks if chunk.row_bytes is not None]
    if not sizes:
        return []
    least = shard_size / max(_MIN_ROW_LIMIT, shard_size // _ROW_MEMORY_BYTES)
    firsts = [0, *np.cumsum([len(size) for size in sizes]).tolist()]
    shards = []
    for rows in even_cuts(np.clip(np.concatenate(sizes), least, shard_size), shard_size):
        slices = []
        for index in range(bisect_right(firsts, rows.start) - 1, bisect_left(firsts, rows.stop)):
            first, end = firsts[index], firsts[index + 1]
            slices.append((chunks[index], slice(max(rows.start, first) - first, min(rows.stop, end) - first)))
        shards.append(slices)
    return shards


def write_spooled(context: BuildContext, argument: tuple[Path, str, Slices, Provenance]) -> ShardInfo:
    folder, name, slices, provenance = argument
    schema, split = context.prepared.schema, slices[0][0].split
    context.storage.check_is_shared()
    sizes = [chosen.stop - chosen.start for _, chosen in slices]
    rows, blocks = sum(sizes), [(unspool(folder, chunk), chosen) for chunk, chosen in slices]
    columns, order = sort_rows(schema, rows, join_blocks(schema, blocks))
    views = draw_views(context.prepared, rows, columns)
    info = write_shard(context.storage, name, split, schema, rows, {**columns, **views}, folder)
    inputs = np.repeat(np.array(provenance.inputs, object), sizes)[order].tolist()
    cells = partial(provenance.find_cells, folder) if provenance.cells or provenance.spooled else None
    return replace(info, table=context.storage.write_table(table_of_rows(schema, columns, inputs, cells)))
