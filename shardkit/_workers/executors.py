"""Chooses what runs the work."""

from shardkit._errors import UsageError
from shardkit._workers.flows import Executor, Inline
from shardkit._workers.pool import Pool, usable_cores

MAX_WORKERS = 1024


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
