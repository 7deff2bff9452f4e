"""Runs each flow as a Ray task. The task has workers of its own, which isolate crashes and hangs as they do locally."""

import importlib
import logging
import math
import os
import pickle
import socket
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from shardkit._errors import ShardkitError, UsageError
from shardkit._extras import require
from shardkit._libraries import changed_values, libraries
from shardkit._storage.errors import UnreachableError
from shardkit._terminal import counted
from shardkit._workers.flows import Advance, Start
from shardkit._workers.gpus import visible_gpus
from shardkit._workers.pool import Pool, import_path, pack_context
from shardkit._workers.ray_output import stdout_to_stderr

T = TypeVar("T")

_RETRIES = 10  # of a task whose node is lost, or whose storage is out of reach
_JOINING_S = 60  # for a larger node to join a cluster that has no autoscaler
_REMINDER_S = 60
_POLL_S = 5


@dataclass(frozen=True)
class _Driver:
    """What a node takes over from the process that runs the command. `home` is set for a private cluster."""

    workers: int
    gpus: int | None
    folder: str
    path: tuple[str, ...]
    libraries: tuple[tuple[str, str], ...]
    home: str | None


_pools: dict[tuple[_Driver, tuple[str, ...]], Pool] = {}  # in a node's process, with the GPUs that each has


class Cluster:
    def __init__(self, address: str | None, workers: int, gpus: int | None = None) -> None:
        """`workers` and `gpus` are those of each task."""
        self._ray, self._address, self._workers = require("ray", "ray"), address, workers
        self._gpus, self._wants_gpus = gpus, False
        self._cleanup = ExitStack()
        self._pending: list[Any] = []
        self._home: str | None = None
        self._is_redirected = self._has_fitted = False
        self._too_small_since_s, self._told_s = math.inf, -math.inf

    def run(self, start: Start[T], context: Any, items: Iterable[Any], advance: Advance) -> Iterator[T]:
        ray, waiting = self._ray, iter(items)
        if not self._is_redirected:
            self._cleanup.enter_context(stdout_to_stderr())
            self._is_redirected = True
        if not ray.is_initialized():
            self._connect()
            self._check_cores()
        if self._gpus is None and self._wants_gpus and ray.cluster_resources().get("GPU"):
            self._gpus = 1
        driver = _Driver(self._workers, self._gpus, os.getcwd(), import_path(), tuple(libraries().items()), self._home)
        retrying = {"max_retries": _RETRIES, "retry_exceptions": [UnreachableError]}
        # By default Ray ends the process after each task that has a GPU, and the model would be loaded for each.
        task = ray.remote(num_cpus=self._workers, num_gpus=self._gpus or 0, max_calls=0, **retrying)(_run_flow)
        try:
            packed = ray.put(pack_context(context))
            while True:
                # More tasks than cores keep every node busy, and make an autoscaling cluster grow.
                room = 16 + 2 * int(ray.cluster_resources().get("CPU", 0)) - len(self._pending)
                self._pending += (task.remote(driver, start, packed, item) for item in islice(waiting, max(room, 0)))
                if not self._pending:
                    return
                ready, self._pending = ray.wait(self._pending, timeout=_POLL_S)
                if ready:
                    self._has_fitted = True
                else:
                    self._check_cores()
                for value, progress in ray.get(ready):
                    advance(progress)
                    yield value
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), ShardkitError | OSError):
                raise cause from None
            last_line = str(error).strip().rpartition("\n")[2]
            raise ShardkitError(f"Ray failed: {last_line:.500}. Run the same command again to go on") from error

    def want_gpus(self) -> None:
        self._wants_gpus = True

    def close(self) -> None:
        while self._pending:
            with suppress(self._ray.exceptions.RayError):
                self._ray.cancel(self._pending.pop(), force=True)
        self._cleanup.close()
        self._is_redirected = False

    def _check_cores(self) -> None:
        """Ray keeps a task waiting for ever if no node is large enough for it."""
        now_s = time.monotonic()
        nodes = [node for node in self._ray.nodes() if node["Alive"]]
        largest, gpus = _most(nodes, "CPU"), self._gpus or 0
        fitting = _most([node for node in nodes if node["Resources"].get("CPU", 0) >= self._workers], "GPU")
        if largest >= self._workers and fitting >= gpus:
            self._has_fitted = True
            return
        lack = f"each task needs {counted(self._workers, 'core')} (--workers), and the largest Ray node has {largest}"
        remedy = f"--workers {largest}"
        if largest >= self._workers:
            lack = (
                f"each task needs {counted(gpus, 'GPU')} (--gpus), and no Ray node with enough cores has over {fitting}"
            )
            remedy = f"--gpus {fitting}"
        if largest and not self._has_fitted:  # else nodes are yet to join, or were lost
            self._too_small_since_s = min(self._too_small_since_s, now_s)
            if self._home or (now_s >= self._too_small_since_s + _JOINING_S and not _may_autoscale(nodes)):
                raise UsageError(f"{lack}; use {remedy}")
        if now_s >= self._told_s + _REMINDER_S:
            print(f"Waiting for a node to join: {lack}.", file=sys.stderr, flush=True)
            self._told_s = now_s

    def _connect(self) -> None:
        address = self._address or os.environ.get("RAY_ADDRESS")
        quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address not in (None, "auto", "local"):
            _check_reachable(str(address))
        self._cleanup.callback(self._ray.shutdown)
        try:
            if address and address != "local":
                self._ray.init(address, **quiet)
            elif not address:
                with suppress(ConnectionError):  # none runs here
                    self._ray.init("auto", **quiet)
            if not self._ray.is_initialized():
                self._start_private(quiet)
        except Exception as error:  # Ray raises plain ones too
            where = f" at {address}" if address else ""
            raise ShardkitError(f"cannot use Ray{where}: {error!s:.500}") from error

    def _start_private(self, options: dict[str, Any]) -> None:
        self._home = os.path.expanduser("~")
        home = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="shardkit-"))
        with _offline(home):
            self._ray.init("local", include_dashboard=False, object_store_memory=1 << 29, **options)


def _most(nodes: list[dict[str, Any]], resource: str) -> int:
    return int(max((node["Resources"].get(resource, 0) for node in nodes), default=0))


def _may_autoscale(nodes: list[dict[str, Any]]) -> bool:
    """KubeRay and Ray's second autoscaler name each node's group. The first autoscaler publishes a report."""
    if any(node.get("Labels", {}).get("ray.io/node-group") for node in nodes):
        return True
    store: Any = importlib.import_module("ray.experimental.internal_kv")
    return b"autoscaler_report" in (store._internal_kv_get("__autoscaling_status") or b"")


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=30).close()
    except ValueError:
        raise UsageError(f"the address is {address!r}; give HOST:PORT, ray://HOST:PORT, auto or local") from None
    except OSError as error:
        raise ShardkitError(f"no Ray cluster answers at {address} ({error.strerror or error})") from None


def offline_environment(home: str) -> dict[str, str]:
    """Keeps a Ray head on loopback, which switching its usage reports off does not."""
    # Without this file, it asks the clouds' metadata addresses where it runs.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": home,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # it would still report that reports are off
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this means one machine and 127.0.0.1
    }


@contextmanager
def _offline(home: str) -> Iterator[None]:
    constants: Any = importlib.import_module("ray._private.ray_constants")  # it read the environment on import
    changes, was_enabled = offline_environment(home), getattr(constants, "ENABLE_RAY_CLUSTER", True)
    before = {key: os.environ[key] for key in changes if key in os.environ}
    os.environ.update(changes)
    constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = was_enabled
        for key in changes:
            del os.environ[key]
        os.environ.update(before)


def _pool_for(driver: _Driver) -> Pool:
    """Kept from task to task, since a worker takes seconds to import its decoders and load its models."""
    key = driver, visible_gpus()
    if key not in _pools:
        for other in [other for other in _pools if other[0].gpus]:  # its workers hold GPUs that are now another task's
            _pools.pop(other).close()
        _pools[key] = _new_pool(driver)
    return _pools[key]


def _new_pool(driver: _Driver) -> Pool:
    if changes := changed_values(dict(driver.libraries), libraries()):
        raise ShardkitError(f"the node {socket.gethostname()} has other libraries than this one: {'; '.join(changes)}")
    sys.path += [entry for entry in driver.path if entry not in sys.path]
    with suppress(OSError):
        os.chdir(driver.folder)
    if driver.home:
        os.environ["HOME"] = driver.home
    return Pool(driver.workers, driver.gpus and (len(visible_gpus()) or None))


@lru_cache(1)
def _unpack(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except ImportError as error:
        raise UsageError(f"the node {socket.gethostname()} cannot import the recipe ({error}); install it") from None


def _run_flow(driver: _Driver, start: Start[T], packed: bytes, item: Any) -> tuple[T, float]:
    pool, progress = _pool_for(driver), list[float]()
    try:
        (value,) = pool.run(start, _unpack(packed), [item], progress.append)
    except BaseException:
        pool.close()
        raise
    return value, sum(progress)
