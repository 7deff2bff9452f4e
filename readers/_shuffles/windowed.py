"""The windowed order, under which a host reads a few shards at a time, and only its share of them.

Each epoch lays the shards end to end in a new order and cuts the rows into one equal stretch a lane. Position p belongs
to lane p % lanes, which works through its stretch, shuffling within `window` shards at a time. Every row still comes
exactly once an epoch, and nothing depends on the number of hosts.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._format.hashing import splitmix64
from shardkit.readers._dataset import Dataset
from shardkit.readers._order import Epochs, OrderOptions, permute

DEFAULT_WINDOW = 4
_MOST_DEFAULT_LANES = 64


def with_defaults(options: OrderOptions, datasets: Sequence[Dataset]) -> OrderOptions:
    assert options.batch_size
    window = options.window or DEFAULT_WINDOW
    lanes = options.lanes or default_lanes(options.batch_size, max(len(d._shards) for d in datasets), window)
    if options.batch_size % lanes:
        raise UsageError(f"{lanes} lanes cannot share a batch of {options.batch_size}; make lanes a divisor of it")
    return options._replace(lanes=lanes, window=window)


def default_lanes(batch_size: int, shards: int, window: int) -> int:
    """Many, for many hosts and a good shuffle; but a lone host should hold only a part of the data at a time."""
    windows = shards // window
    most = min(max(windows // 4, min(windows, 4), 1), _MOST_DEFAULT_LANES)
    divisors = [lanes for lanes in range(1, most + 1) if batch_size % lanes == 0]
    return max(divisors, key=lambda lanes: (lanes & -lanes, lanes))  # hosts mostly come in powers of two


class WindowedEpochs(Epochs):
    @cached_property
    def _recent(self) -> dict[int, tuple[Array, Array]]:
        return {}

    def _laid_out(self, epoch: int) -> tuple[Array, Array]:
        """The epoch's shards in order: each one's first row, and where it starts when they lie end to end."""
        found = self._recent.get(epoch)
        if found is None:
            starts = self._dataset._starts
            count = len(starts) - 1
            shards = permute(np.arange(count), count, self._epoch_keys(np.array([epoch])))
            found = starts[shards], np.concatenate([[0], np.cumsum(np.diff(starts)[shards])])
            if len(self._recent) > 4:
                self._recent.clear()
            self._recent[epoch] = found
        return found

    def _arrange(self, offsets: Array, epochs: Array) -> Array:
        lanes, window = self._options.lanes or 1, self._options.window or DEFAULT_WINDOW
        along, stretch = np.divmod(offsets, lanes)
        length, longer = divmod(self.size, lanes)
        begins = stretch * length + np.minimum(stretch, longer)
        ends = begins + length + (stretch < longer)
        rows = np.empty_like(offsets)
        for epoch in np.unique(epochs).tolist():
            now = epochs == epoch
            first_rows, edges = self._laid_out(epoch)
            begin, end, place = begins[now], ends[now], begins[now] + along[now]
            first, last, shard = (np.searchsorted(edges, x, "right") - 1 for x in (begin, end - 1, place))
            # A stretch's shards fall into windows of nearly equal counts, so that none is left with a single one.
            count = last + 1 - first
            windows = -(-count // window)
            number = (shard - first) * windows // count
            low = np.maximum(edges[first - (-number * count // windows)], begin)
            high = np.minimum(edges[first - (-(number + 1) * count // windows)], end)
            keys = splitmix64(self._epoch_keys(epochs[now]) ^ low.astype(np.uint64))
            place = low + permute(place - low, high - low, keys)
            shard = np.searchsorted(edges, place, "right") - 1
            rows[now] = first_rows[shard] + place - edges[shard]
        return self._dataset._row_map.in_stored_order(rows)


EPOCHS = WindowedEpochs
