"""What an iterator will read from a remote dataset, which decides what the cache fetches and keeps."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from shardkit._format.fields import Array
from shardkit.readers._prefetch import Prefetcher


@dataclass(frozen=True)
class Demand:
    """Shards are named by their place in the manifest."""

    shards: Array  # all of the split
    shards_at: Callable[[range], Array]  # those that this host reads in these steps, in order of first use
    lane_rows_a_step: int  # how far a lane moves through its shards in a step
    lanes: int  # of which this host reads; 0 under a uniform shuffle, which reads from every shard all the time
    window: int  # shards that a lane reads from at once
    is_packed: bool


def demand_of(prefetcher: Prefetcher, number: int) -> Demand:
    """`number` is the dataset's place in the mix."""
    options = prefetcher.order.options
    lanes, lane_rows = 0, prefetcher.order.shapes[0].batch_size // (options.lanes or 1)
    if options.lanes:
        lanes = len(np.unique(prefetcher.slots[0] // lane_rows))
    elif not options.shuffle and options.fraction == 1 and not options.pack:
        lanes = len(prefetcher.slots)
    # Weakly, or the prefetcher and its shards would form a cycle, and be freed only by the garbage collector.
    shards_at = partial(_shards_at, weakref.proxy(prefetcher), number)
    shards = prefetcher.datasets[number]._source._shards
    return Demand(shards, shards_at, lane_rows, lanes, options.window or 1, bool(options.pack))


def _shards_at(prefetcher: Prefetcher, number: int, steps: range) -> Array:
    rows = [run.picks.row[run.picks.dataset == number] for run in prefetcher.runs(steps.start, steps.stop)]
    shards = prefetcher.datasets[number]._locate(np.concatenate([np.empty(0, np.int64), *rows]))[0]
    return np.asarray(shards[np.sort(np.unique(shards, return_index=True)[1])])
