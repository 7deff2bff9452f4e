"""Chooses what runs the work."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from shardkit._errors import UsageError
from shardkit._progress import Progress
from shardkit._workers.flows import Call, Executor, Inline, run_each
from shardkit._workers.pool import Pool, usable_cores

MAX_WORKERS = 1024

_FEW_SHARDS = 8  # below this, starting workers costs more than it saves


def make_executor(
    name: str, workers: int | None, address: str | None = None, warm: int = 0, gpus: int | None = None
) -> Executor:
    """`warm` workers start at once, so that they import while the caller plans.

    gpus: how many the workers share, on this machine or in each Ray task. By default, all of this machine's.
    """
    if gpus is not None and not (isinstance(gpus, int) and 0 <= gpus <= MAX_WORKERS):
        raise UsageError(f"gpus is {gpus!r}; use 0 to {MAX_WORKERS}")
    if workers is not None and not (isinstance(workers, int) and 0 <= workers <= MAX_WORKERS):
        raise UsageError(f"workers is {workers!r}; use 1 to {MAX_WORKERS}, or 0 to work in this process")
    if name == "ray":
        from shardkit._workers.cluster import Cluster

        return Cluster(address, workers or gpus or 1, gpus)
    if name != "local":
        raise UsageError(f"executor is {name!r}; use local or ray")
    if address is not None:
        raise UsageError("an address names a Ray cluster, so it needs --executor ray")
    if workers == 0:
        if gpus is not None:
            raise UsageError("--gpus places workers, and --workers 0 starts none; set CUDA_VISIBLE_DEVICES instead")
        return Inline()
    pool = Pool(workers or usable_cores(), gpus)
    pool.warm(warm)
    return pool


@dataclass(frozen=True)
class Workers:
    """Where a command works on shards."""

    workers: int | None = None
    executor: str = "local"
    address: str | None = None

    def start(self, shards: int) -> closing[Executor]:
        is_small = self.workers is None and self.executor == "local" and shards < _FEW_SHARDS
        return closing(make_executor(self.executor, 0 if is_small else self.workers, self.address))

    def run(self, label: str, context: Any, function: Callable[[Any, Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function(context, item)` for each item, in order."""
        calls = (Call(function, item, label.lower()) for item in items)
        with self.start(len(items)) as executor, Progress(label, len(items), len(items) >= _FEW_SHARDS) as bar:
            return [result for _, result in sorted(run_each(executor, context, calls, bar.advance), key=lambda r: r[0])]
