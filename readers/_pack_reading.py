"""Copies the rows of packs into stored batches, where each pack has its ragged values end to end."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.array_file import as_bytes, views_of
from shardkit._format.fields import Array
from shardkit._format.reading import RaggedBuffer, assign_slices
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import Batch, Buffers, example_bytes
from shardkit.readers._order import Order, Picks
from shardkit.readers._prefetch import Delivery, Prefetcher, Run, reserved_keys
from shardkit.readers._resumed import Resumed

if TYPE_CHECKING:
    from shardkit.readers._packing import PackOrder


class _Rows(NamedTuple):
    """A `Run` whose picks are rows, pack after pack. `cells` has the place of each in an array of [packs, depth]."""

    step: int
    buckets: list[int]
    picks: Picks
    valid: Array
    cells: Array


class PackPrefetcher(Prefetcher):
    def __init__(self, datasets: Sequence[Dataset], mixed: bool, order: Order, delivery: Delivery, end: int) -> None:
        self._packs = cast("PackOrder", order)
        super().__init__(datasets, mixed, order, delivery, end)

    def _slot_bytes(self, widths: Mapping[str, int]) -> int:
        layout = self.datasets[0]._contents.layout(widths)  # lm's tokens are not ragged, so they count for each place
        packed = example_bytes({name: layout[name] for name in widths})
        return packed + self._packs.depth * example_bytes(self._fixed)

    def _planned(self, steps: range) -> Iterator[Any]:
        return map(self._opened, super()._planned(steps))

    def _opened(self, run: Run) -> _Rows:
        """A row that has been removed since the run began leaves its place empty."""
        cells, parts = [], []
        for number in np.unique(run.picks.dataset).tolist():
            own = np.flatnonzero(run.picks.dataset == number)
            owners, within, part = self._packs.packs[number].rows_of(run.picks.row[own])
            cells.append(own[owners] * self._packs.depth + within)
            parts.append(part)
        places, picks = np.concatenate(cells), Picks(*map(np.concatenate, zip(*parts, strict=True)))
        kept = np.argsort(places, kind="stable")
        for number, dataset in enumerate(self.datasets):
            if isinstance(dataset, Resumed):
                is_own = picks.dataset[kept] == number
                kept = kept[~(is_own & dataset._is_gone(picks.row[kept] * is_own))]
        picks, places = Picks(*(array[kept] for array in picks)), places[kept]
        return _Rows(run.step, run.buckets, picks, run.valid[places // self._packs.depth], places)

    def _by_place(self, run: _Rows, values: Mapping[str, Array], buffers: Buffers) -> Batch:
        """Each row's values as [packs, depth, ...]. An empty place has zeros, and the row -1."""
        packs, batch = len(run.buckets) * len(self.slots[0]), {}
        for key, array in values.items():
            batch[key] = buffers.array((packs, self._packs.depth, *array.shape[1:]), array.dtype)
            batch[key].fill(-1 if key == "row" else 0)
            batch[key].reshape(-1, *array.shape[1:])[run.cells] = array
        return batch

    def examples_at(self, step: int) -> Batch:
        return self._by_place(cast(_Rows, next(self.runs(step))), super().examples_at(step), Buffers())

    def _read(self, buffers: Buffers, run: Any) -> list[tuple[Any, bool]]:
        """The records come first, since their lengths say where the ragged values go."""
        (size, widths), depth, sequences = self.order.shapes[0], self._packs.depth, self._packs.sequences
        values = buffers.batch(self._fixed, len(run.cells))
        self._gather(run, values)
        padded = values.pop(sequences.name, None)  # as lm stores its tokens
        out = self._by_place(run, values | reserved_keys(run.picks, run.valid, self._mixed), buffers)
        packs, ragged = len(out["row"]), {}
        for name, width in widths.items():
            lengths = out[sequences.length_key if name == sequences.name else f"{name}/length"].astype(np.int64)
            ends = np.cumsum(lengths, 1)
            if ends.max() > width:
                raise ShardkitError(
                    f"a value of {name} in {self.datasets[0]._files.where} is longer than when the loader was made, or "
                    "than the manifest says; `shardkit verify` lists all damage"
                )
            edges = np.arange(packs + 1) * width
            starts = (edges[:-1, None] + ends - lengths).ravel()[run.cells]
            if name == sequences.name and padded is not None:
                out[name] = buffers.array((packs, width), padded.dtype)
                _copy_without_padding(padded, lengths.ravel()[run.cells], starts, out[name])
                continue
            items, _, used = buffers.ragged(self.datasets[0]._manifest.schema.fields[name], edges)
            _clear(items, edges[:-1] + ends[:, -1], edges[1:] if used is None else edges[:-1] + used)
            if used is not None:
                used[:] = ends[:, -1]
            ragged[name] = RaggedBuffer(items, np.append(starts, edges[-1]), np.zeros(len(starts), np.int64))
            out[name] = items.reshape(packs, width, *items.shape[1:])
        if ragged:
            self._gather(run, ragged)
        self.unread.remove(run.step)

        batches, stage, stale = [], self._delivery.stage, run.cells[run.picks.stale] // depth // len(self.slots[0])
        for number, start in enumerate(range(0, packs, len(self.slots[0]))):
            batch = {key: value[start : start + len(self.slots[0])] for key, value in out.items()}
            batches.append((stage(batch, size) if stage else batch, bool(len(stale)) and number in stale))
        return batches


def _clear(items: Array, starts: Array, stops: Array) -> None:
    assign_slices(items, starts.tolist(), stops.tolist(), [0] * len(starts))


def _copy_without_padding(padded: Array, lengths: Array, starts: Array, out: Array) -> None:
    out.fill(0)
    if len(padded):
        sizes, begins = np.minimum(lengths, padded.shape[1]) * padded.itemsize, starts * padded.itemsize
        rows = views_of(padded.ctypes.data + np.arange(len(padded)) * padded.strides[0], sizes)
        assign_slices(as_bytes(out).data, begins.tolist(), (begins + sizes).tolist(), rows)
