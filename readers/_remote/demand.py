"""Tells the sessions of an iterator's remote datasets what it will read."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from shardkit._format.fields import Array
from shardkit.readers._order import Options
from shardkit.readers._remote.session import RemoteSession
from shardkit.readers._source import Demand, Session

if TYPE_CHECKING:
    from shardkit.readers._prefetch import Prefetcher


def announce(prefetcher: "Prefetcher", sessions: Sequence[Session], options: Options) -> None:
    lanes, lane_rows = 0, prefetcher.order.shapes[0].batch_size // (options.lanes or 1)
    if options.lanes:
        lanes = len(np.unique(prefetcher.slots[0] // lane_rows))
    elif not options.shuffle and options.fraction == 1:
        lanes = len(prefetcher.slots)
    for number, (dataset, session) in enumerate(zip(prefetcher.datasets, sessions, strict=True)):
        if isinstance(session, RemoteSession):
            shards_at = partial(_shards_at, prefetcher, number)
            session.expect(Demand(dataset._shards, shards_at, lane_rows, lanes, options.window or 1), prefetcher.unread)


def _shards_at(prefetcher: "Prefetcher", number: int, steps: range) -> Array:
    rows = [run.picks.row[run.picks.dataset == number] for run in prefetcher.runs(steps.start, steps.stop)]
    shards = prefetcher.datasets[number]._locate(np.concatenate([np.empty(0, np.int64), *rows]))[0]
    return np.asarray(shards[np.sort(np.unique(shards, return_index=True)[1])])
