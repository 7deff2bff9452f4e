"""Chooses what runs the work."""

from shardkit._errors import UsageError
from shardkit._workers.flows import Executor, Inline
from shardkit._workers.pool import Pool, usable_cores

MAX_WORKERS = 1024


def make_executor(name: str, workers: int | None, address: str | None = None, warm: int = 0) -> Executor:
    """`warm` workers start at once, so that they import while the caller plans."""
    if workers is not None and not (isinstance(workers, int) and 0 <= workers <= MAX_WORKERS):
        raise UsageError(f"workers is {workers!r}; use 1 to {MAX_WORKERS}, or 0 to work in this process")
    if name == "ray":
        from shardkit._workers.cluster import Cluster

        return Cluster(address, workers or 1)
    if name != "local":
        raise UsageError(f"executor is {name!r}; use local or ray")
    if address is not None:
        raise UsageError("an address names a Ray cluster, so it needs --executor ray")
    if workers == 0:
        return Inline()
    pool = Pool(workers or usable_cores())
    pool.warm(warm)
    return pool
