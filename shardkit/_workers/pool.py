"""Worker processes, of which any may crash or hang. Several flows are under way at once, the oldest served first."""

import heapq
import math
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any, TypeVar

from shardkit._errors import MachineError, ShardkitError
from shardkit._extras import require
from shardkit._failures import CRASHED, MEMORY_ADVICE, TIMED_OUT, FailedError, InputError
from shardkit._workers.flows import ActiveFlow, Advance, Start, Task
from shardkit._workers.gpus import Placement

T = TypeVar("T")

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "RAYON_NUM_THREADS"), "1"
) | {"TOKENIZERS_PARALLELISM": "false"}
_BATCH_S = 0.05  # quick calls are sent several at a time, about this much work in all
_MAX_BATCH = 64
_KILLED = "killed, perhaps for lack of memory"


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container sees every core of its host, whatever its quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


class Pool:
    """Starts up to `size` workers as they are needed, and replaces those that are lost."""

    def __init__(self, size: int, gpus: int | None = None) -> None:
        self._size, self._placement = size, Placement.of(gpus)
        self._workers: list[_Worker] = []
        self._queue: list[Task] = []
        self._call_s: dict[object, float] = {}

    def warm(self, count: int) -> None:
        """Start workers now, so that they import while the caller does something else."""
        while len(self._workers) < min(count, self._size):
            gpu = self._placement.least_used([worker.gpu for worker in self._workers])
            self._workers.append(_Worker(gpu, self._placement.environment(gpu)))

    def want_gpus(self) -> None:
        """Its workers have them anyway."""

    def run(self, start: Start[T], context: Any, items: Iterable[Any], advance: Advance) -> Iterator[T]:
        packed = pack_context(context)
        waiting = (ActiveFlow(start(context, item, advance), rank) for rank, item in enumerate(items))
        ready: deque[ActiveFlow] = deque()
        while True:
            while ready or self._wants_work():
                active = ready.popleft() if ready else next(waiting, None)
                if active is None:
                    break
                tasks = active.step()
                for task in tasks:
                    heapq.heappush(self._queue, task)
                if not tasks:
                    yield active.value
            self._dispatch(packed)
            if not any(worker.busy for worker in self._workers):
                return
            ready.extend(self._collect())

    def close(self) -> None:
        self._queue.clear()
        self._end_workers()

    def _end_workers(self) -> None:
        while self._workers:
            self._workers.pop().kill()

    def _wants_work(self) -> bool:
        return len(self._queue) < self._size - sum(worker.busy for worker in self._workers)

    def _dispatch(self, context: bytes) -> None:
        busy = [worker for worker in self._workers if worker.busy]
        if any(worker.tasks[0].call.alone for worker in busy):
            return
        if self._queue and self._queue[0].call.alone:
            if not busy:
                self._end_workers()  # idle ones hold memory too: models, and what their allocators keep
                self.warm(1)
                self._workers[0].send(context, [heapq.heappop(self._queue)])
            return
        self.warm(len(busy) + len(self._queue))
        for worker in self._workers:
            if self._queue and not worker.busy and not self._queue[0].call.alone:
                worker.send(context, self._take_batch())

    def _take_batch(self) -> list[Task]:
        batch = [heapq.heappop(self._queue)]
        function = batch[0].call.function
        fitting = _BATCH_S / max(self._call_s.get(function, math.inf), 1e-6)
        count = min(fitting, _MAX_BATCH, len(self._queue) / (2 * self._size))
        while len(batch) + 1 <= count and self._queue[0].call.function is function:
            if self._queue[0].call.alone:
                break
            batch.append(heapq.heappop(self._queue))
        return batch

    def _collect(self) -> Iterator[ActiveFlow]:
        """Wait for results, and yield the flows that now have all of theirs."""
        busy = [worker for worker in self._workers if worker.busy]
        # Waking each second notices a dead worker whose own child still holds the connection open.
        wait_s = min(1.0, min(worker.deadline for worker in busy) - time.monotonic())
        readable = wait([worker.connection for worker in busy], max(wait_s, 0))
        for worker in busy:
            if worker.connection in readable:
                task = self._receive(worker)
            elif time.monotonic() > worker.deadline and not worker.connection.poll():
                task = self._lose(worker, timed_out=True)
            elif not readable and worker.process.poll() is not None:
                task = self._lose(worker, timed_out=False)
            else:
                continue
            if task and task.active.interrupted:
                self._drop_queued(task.active)
            if task and not task.active.missing:
                yield task.active

    def _drop_queued(self, active: ActiveFlow) -> None:
        kept = [task for task in self._queue if task.active is not active]
        active.missing -= len(self._queue) - len(kept)
        self._queue = sorted(kept)  # which is a heap

    def _receive(self, worker: "_Worker") -> Task | None:
        try:
            kind, value, seconds = worker.connection.recv()
        except (EOFError, OSError):
            return self._lose(worker, timed_out=False)
        if kind == "error":
            raise value
        if kind == "reading":
            worker.watch(value, seconds)
            return None
        task = worker.next_task()
        if task:
            self._call_s[task.call.function] = 0.8 * self._call_s.get(task.call.function, seconds) + 0.2 * seconds
            task.finish(value)
        return task

    def _lose(self, worker: "_Worker", timed_out: bool) -> Task | None:
        self._workers.remove(worker)
        ending = worker.kill()
        task = worker.tasks.popleft()
        for innocent in worker.tasks:
            heapq.heappush(self._queue, innocent)
        if not timed_out and not task.crashed:  # the machine may be at fault, so a crash must happen twice to count
            task.crashed = True
            task.call.alone |= ending == _KILLED
            heapq.heappush(self._queue, task)
            return None
        if not worker.started:
            raise MachineError(f"a worker could not start ({ending}); its own message, if any, is above")
        if worker.input is None and ending == _KILLED:
            raise MachineError(f"a worker died twice ({ending}) while {task.call.what}. {MEMORY_ADVICE}")
        if worker.input is None:
            raise FailedError(f"a worker died twice ({ending}) while {task.call.what}")
        slow = (TIMED_OUT, f"after {worker.timeout_s:.4g} s; --timeout allows longer")
        task.finish(InputError(worker.input, *(slow if timed_out else (CRASHED, ending))))
        return task


def import_path() -> tuple[str, ...]:
    return tuple(map(os.path.abspath, sys.path))


def pack_context(context: Any) -> bytes:
    """cloudpickle carries a recipe that a script or a notebook defines, which no worker could import."""
    try:
        packed: bytes = (require("cloudpickle", "build") if find_spec("cloudpickle") else pickle).dumps(context)
    except (pickle.PicklingError, TypeError) as error:
        raise ShardkitError(
            f"the recipe cannot be sent to the workers ({error}); define it in a module, or use workers=0"
        ) from None
    return packed


class _Worker:
    """A fresh interpreter rather than multiprocessing's, which would run the user's script again."""

    def __init__(self, gpu: int, environment: dict[str, str]) -> None:
        self.gpu = gpu
        self.tasks: deque[Task] = deque()
        self.watch(None, math.inf)
        self.started = False
        self._context: bytes | None = None
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno()), str(os.getpid())],
                env=os.environ | _ONE_THREAD | environment | {"PYTHONPATH": os.pathsep.join(import_path())},
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output is for results
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the parent, and the worker's children die with it
            )

    @property
    def busy(self) -> bool:
        return bool(self.tasks)

    def send(self, context: bytes, tasks: list[Task]) -> None:
        self.started = context == self._context
        self._context = context
        self.tasks.extend(tasks)
        self._watch_next()
        calls = [(task.call.function, task.call.argument) for task in tasks]
        with suppress(OSError):  # a dead worker shows when its answer is read
            self.connection.send((None if self.started else (import_path(), context), calls))

    def next_task(self) -> Task | None:
        """The task that an answer belongs to. The first answer to a new context only says that it was loaded."""
        task = self.tasks.popleft() if self.started else None
        self.started = True
        self._watch_next()
        return task

    def watch(self, name: str | None, timeout_s: float) -> None:
        """From now on, a crash or a silence of `timeout_s` is the fault of the input of that name."""
        self.input, self.timeout_s, self.deadline = name, timeout_s, time.monotonic() + timeout_s

    def _watch_next(self) -> None:
        if self.started and self.tasks:
            self.watch(self.tasks[0].call.input, self.tasks[0].call.timeout_s)
        else:
            self.watch(None, math.inf)

    def kill(self) -> str:
        """End the worker and its children, and say how it ended."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        status = self.process.wait()
        self.connection.close()
        if status == -signal.SIGKILL:
            return _KILLED
        return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"
