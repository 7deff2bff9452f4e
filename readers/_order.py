"""Which row, view and seed stand in each slot of each step: a pure function of the options and the step.

Saved loader states depend on every constant here. A change of order needs a new ORDER_VERSION, beside this one.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np

from shardkit._format.fields import Array
from shardkit._format.hashing import U64, splitmix64, stable_hash
from shardkit._format.seeds import fixed_seeds, fresh_seeds

if TYPE_CHECKING:
    from shardkit.readers._dataset import Dataset

ORDER_VERSION = 2
_ROUNDS = 6


class OrderOptions(NamedTuple):
    """Everything but the data that decides the order. `Loader` explains each."""

    batch_size: int | None
    seed: int
    shuffle: bool | str  # a name is that of a module in _shuffles
    epochs: int | None
    fraction: float
    fraction_seed: int
    lanes: int | None
    window: int | None
    tokens_per_batch: int | None
    buckets: int | None
    batch_multiple: int | None
    bucket_weights: list[float] | None
    aspect_buckets: list[list[int]] | None
    pack: int | None
    batch_sizes: list[int | None] | None  # in place of batch_size, for each dataset of a mix per batch
    window_position: float | None  # None while examples are augmented
    order_version: int = ORDER_VERSION  # a loaded state brings its own


def permute(index: Array, size: Array | int, key: U64 | int) -> Array:
    """Where a keyed permutation of range(size) sends each index. Size and key may differ from index to index.

    A Feistel network shuffles the cells of the smallest square that holds the range; a result outside it goes round
    again, which keeps the whole a bijection.
    """
    index, size, key = np.broadcast_arrays(index.astype(np.uint64), np.asarray(size, np.uint64), np.uint64(key))
    side = np.maximum(np.ceil(np.sqrt(size)), 4).astype(np.uint64)  # a smaller square shuffles unevenly
    left, right = np.divmod(index, side)
    for turn in range(_ROUNDS):
        bits = splitmix64(right * np.uint64(_ROUNDS) + np.uint64(turn) + key) >> np.uint64(32)
        left += bits * side >> np.uint64(32)
        left, right = right, np.minimum(left, left - side)  # modulo side: the difference wraps if negative
    result = (left * side + right).astype(np.int64)
    outside = result >= size.astype(np.int64)
    if outside.any():
        result[outside] = permute(result[outside], size[outside], key[outside])
    return result


class Picks(NamedTuple):
    """The example for each of some positions in an order, as parallel arrays."""

    dataset: Array
    row: Array
    view: Array
    stale: Array  # whether the epochs outnumber the views
    seed: Array

    @classmethod
    def empty(cls, count: int) -> "Picks":
        return cls(*(np.empty(count, dtype) for dtype in (np.int32, np.int64, np.int32, bool, np.int32)))

    def put(self, where: Array, part: "Picks") -> None:
        for whole, values in zip(self, part, strict=True):
            whole[where] = values


class Stream(Protocol):
    """An endless sequence of examples."""

    size: int  # of an epoch

    def at(self, positions: Array) -> Picks: ...


class Epochs:
    """A dataset's rows, epoch after epoch. For a bucket, `size` counts its rows and `to_row` finds the n-th."""

    def __init__(
        self,
        dataset: "Dataset",
        options: OrderOptions,
        name: tuple[int, int],
        size: int,
        to_row: Callable[[Array], Array] | None = None,
    ) -> None:
        self._dataset, self._options, self._number, self._whole, self._to_row = dataset, options, name[0], size, to_row
        self.size = size if options.fraction == 1 else min(size, max(1, round(size * options.fraction)))
        self._key = np.uint64(stable_hash("order", options.seed, *name))
        self._fraction_key = stable_hash("fraction", options.fraction_seed, *name)
        self._resumed = None if dataset._source is dataset else cast(Any, dataset)  # see _resumed.py
        if self._resumed is not None:
            self._resumed._check_order(self)

    def _arrange(self, offsets: Array, epochs: Array) -> Array:
        """The row at each offset of each epoch. In every epoch, it must be a permutation of range(size)."""
        return permute(offsets, self.size, self._epoch_keys(epochs)) if self._options.shuffle else offsets

    def _epoch_keys(self, epochs: Array) -> U64:
        return splitmix64(splitmix64(epochs.astype(np.uint64)) ^ self._key)

    def _rows_at(self, offsets: Array, epochs: Array) -> Array:
        rows = self._arrange(offsets, epochs)
        if self.size < self._whole:
            rows = permute(rows, self._whole, self._fraction_key)
        return self._to_row(rows) if self._to_row else rows

    def at(self, positions: Array) -> Picks:
        epochs, offsets = np.divmod(positions, self.size)
        rows = self._rows_at(offsets, epochs)
        if self._resumed is not None:
            rows = self._resumed._stand_ins(self, rows, offsets, epochs)
        return self.picks(rows, epochs)

    def picks(self, rows: Array, epochs: Array) -> Picks:
        count, views = self._dataset.views, np.zeros(rows.shape, np.int32)
        if count > 1:
            first = splitmix64(rows.astype(np.uint64) ^ ~self._key) >> np.uint64(32)
            views[:] = (first.astype(np.int64) + epochs) % count
        last_epoch = np.maximum(epochs, (self._options.epochs or 1) - 1)  # where it is known, warn from the start
        stale = (last_epoch >= count) & ("view" in self._dataset._manifest.schema.levels)
        return Picks(np.full(rows.shape, self._number, np.int32), rows, views, stale, self._seeds(rows, epochs))

    def _seeds(self, rows: Array, epochs: Array) -> Array:
        if not self._dataset._manifest.schema.seed:
            return np.zeros(rows.shape, np.int32)
        if self._options.window_position is not None:
            return fixed_seeds(rows, self._options.window_position)
        return fresh_seeds(stable_hash("draws", self._options.seed, self._number), rows, epochs)


class Shape(NamedTuple):
    """A global batch's size, and the width of each ragged field in it."""

    batch_size: int
    widths: dict[str, int]


class Order:
    """Cuts streams into batches: one stream, or one for each bucket. `steps` is None if it never ends.

    Otherwise it counts the steps of one pass, and later steps belong to further passes, over the epochs that follow.
    """

    canvases: Sequence[tuple[int, int]] = ()  # with aspect buckets, the height and width of each
    prefetcher: Any = None  # the class that reads its batches, if not Prefetcher

    def __init__(self, streams: Sequence[Stream], shapes: Sequence[Shape], options: OrderOptions) -> None:
        self.options = options
        self.shapes, self._streams, self._lanes = tuple(shapes), streams, options.lanes or 1
        self._ends = [stream.size * options.epochs for stream in streams] if options.epochs else []
        self._batches = [-(-end // shape.batch_size) for end, shape in zip(self._ends, shapes, strict=False)]
        self.steps = sum(self._batches) if options.epochs else None

    def locate(self, steps: Array) -> tuple[Array, Array]:
        """Each step's bucket, and how many batches that bucket gave before it."""
        return np.zeros_like(steps), steps

    def pick(self, bucket: int, batches: Array, slots: Array) -> tuple[Picks, Array]:
        """Picks, and whether each is valid, for these slots of each of these batches of a bucket, flattened."""
        size, lanes = self.shapes[bucket].batch_size, self._lanes
        lane, turn = np.divmod(slots, size // lanes)
        end = self._ends[bucket] if self._ends else 2**62
        passes, batches = np.divmod(batches[:, None], -(-end // size))
        positions = batches * size + turn * lanes + lane
        valid = positions < end
        if not valid.all():  # Filler repeats the batch before: different rows, so batch norm is not skewed.
            last_of_lane = np.maximum(end - 1 - (end - 1 - positions) % lanes, 0)
            filler = last_of_lane if self.options.order_version == 1 else (positions - size) % end
            positions = np.where(valid, positions, filler)
        return self._streams[bucket].at((passes * end + positions).ravel()), valid.ravel()
