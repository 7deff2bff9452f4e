"""However a loop ends, the process goes on or exits: leaving it, an error, a fork, exit and Ctrl-C."""

import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import shardkit
from shardkit import Loader
from shardkit.readers import _prefetch
from shardkit.readers._prefetch import Delivery
from tests.support.datasets import numbered, take
from tests.support.leaks import Leaks

HANG_S = 45  # less than the minute after which a silent request fails by itself


@pytest.fixture(autouse=True)
def a_run_a_step(monkeypatch):
    monkeypatch.setattr(_prefetch, "_RUN_BYTES", 1)


@pytest.fixture
def local(web):
    return numbered(web.folder / "data", 60, rows_a_shard=10)


@contextmanager
def python(script, *arguments):
    """The script has `ds`, opened from the first argument, and reads one step at a time."""
    start = """
import os, signal, sys, threading, numpy as np, shardkit
from shardkit.readers import _prefetch
_prefetch._RUN_BYTES = 1
signal.signal(signal.SIGINT, signal.default_int_handler)
ds = shardkit.open(sys.argv[1], cache=sys.argv[2])
"""
    command = [sys.executable, "-W", "ignore", "-c", start + script, *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process, seconds=HANG_S):
    return *process.communicate(timeout=seconds), process.returncode


def test_leaving_a_loop_at_any_moment(local, tmp_path):
    script = """
sys.setswitchinterval(1e-6)
loader = shardkit.Loader(ds, 2, prefetch=200, threads=6)
for _ in range(150):
    next(iter(loader))
print(loader.step, threading.active_count())
"""
    with python(script, local._storage.where, tmp_path) as process:
        assert outcome(process, 120) == ("150 1\n", "", 0)


@pytest.mark.parametrize("options", [{"prefetch": 0}, {"prefetch": 8, "threads": 3}], ids=str)
@pytest.mark.parametrize("place", ["planning", "staging"])
def test_an_error_comes_after_the_batches_before_it(local, web, tmp_path, monkeypatch, options, place):
    loader = Loader(shardkit.open(f"{web.url}/data", cache=tmp_path / "cache"), 2, shuffle=False, **options)
    taken, leaks = _prefetch.Prefetcher._taken, Leaks(tmp_path / "cache")

    def plan(self, step):
        yield from take(taken(self, step), 8)
        raise MemoryError

    def stage(batch, _):
        if batch["x"][0] == 16:
            raise MemoryError
        return batch

    if place == "planning":
        monkeypatch.setattr(_prefetch.Prefetcher, "_taken", plan)
    with pytest.raises(MemoryError):
        list(loader._iterate(Delivery(loader._slots, stage=stage if place == "staging" else None)))
    assert loader.step == 8
    leaks.wait_for_none()


FORKS = """
def check(batches):
    for _ in range(12):
        expected = loader.rows_at(loader.step)["row"].tolist()
        assert np.asarray(next(batches)["x"]).reshape(2, -1)[:, -1].tolist() == expected

for prefetch, make in cases:
    for action in ("check(running)", "running.close(); check(make(loader))", "pass"):
        loader = shardkit.Loader(ds, 2, shuffle="windowed", lanes=1, window=1, prefetch=prefetch, threads=2)
        running = make(loader)
        next(running)
        if not os.fork():
            signal.alarm(60)
            exec(action)
            sys.exit()
        assert os.wait()[1] == 0, (prefetch, action)
        check(running)
"""


@pytest.mark.parametrize("remote", [False, True])
def test_a_forked_child_may_use_close_or_leave_its_parents_iterator(local, web, tmp_path, remote):
    where = f"{web.url}/data" if remote else local._storage.where
    with python("cases = [(0, iter), (4, iter)]" + FORKS, where, tmp_path) as process:
        assert outcome(process, 240) == ("", "", 0)


@pytest.mark.parametrize(
    ("framework", "places"), [("torch", "['cpu']"), ("jax", "[jax.devices()[0], jax.devices()[:2]]")]
)
def test_a_forked_child_and_the_adapters(tmp_path, framework, places):
    """JAX copies large batches that are not aligned on threads of its own."""
    with shardkit.Writer(tmp_path / "data") as writer:
        for x in range(8):
            writer.add({"x": np.full(150_001, x, np.uint8)})
    script = f"""
import {framework}
from shardkit.readers.{framework} import batches
_prefetch._RUN_BYTES = 700_000
cases = [(2, lambda loader, place=place: batches(loader, place)) for place in {places}]
"""
    with python(script + FORKS, tmp_path / "data", tmp_path) as process:
        assert outcome(process, 240) == ("", "", 0)


def test_a_thread_that_outlives_the_main_one_reads_on_and_a_daemon_ends_quietly(local, tmp_path):
    script = """
def forever():
    for _ in shardkit.Loader(ds, 2, threads=2):
        pass

def after_main():
    threading.main_thread().join()
    print(len(list(shardkit.Loader(ds, 2, epochs=1))))

threading.Thread(target=forever, daemon=True).start()
threading.Thread(target=after_main).start()
"""
    with python(script, local._storage.where, tmp_path) as process:
        assert outcome(process) == ("30\n", "", 0)


@pytest.fixture(params=["before the answer", "within the answer"])
def silent(local, web, request):
    """The server says nothing more once it is asked for the rows of the second shard."""

    def fault(name):
        if "train-000001/row-records" not in name:
            return None
        if request.param == "within the answer":
            return "stall"
        web.stalled.set()
        web.resume.wait(300)
        return 503

    web.fault = fault
    yield f"{web.url}/data"
    web.resume.set()


@pytest.mark.parametrize(
    "reading",
    [
        "list(shardkit.Loader(ds, 2, shuffle=False, prefetch=0))",
        "list(shardkit.Loader(ds, 2, shuffle=False, threads=3))",
        "ds[15]",
    ],
)
def test_ctrl_c_does_not_wait_for_a_silent_server(silent, web, tmp_path, reading):
    no_fetching_ahead = "sys.modules['shardkit.readers._remote.ahead']._THREADS = 0; "  # so the reader itself asks
    with python(no_fetching_ahead + reading, silent, tmp_path / "cache") as process:
        assert web.stalled.wait(120)
        process.send_signal(signal.SIGINT)
        _, errors, status = outcome(process)
    assert (errors.splitlines()[-1], status) == ("KeyboardInterrupt", -signal.SIGINT)


def test_exit_does_not_wait_for_a_silent_server(silent, web, tmp_path):
    script = "running = iter(shardkit.Loader(ds, 10, shuffle=False)); next(running); sys.stdin.read()"
    with python(script, silent, tmp_path / "cache") as process:
        assert web.stalled.wait(120)
        assert outcome(process) == ("", "", 0)


def test_closing_does_not_wait_for_a_silent_server_or_keep_the_shard_from_others(silent, web, tmp_path):
    loader = Loader(shardkit.open(silent, cache=tmp_path / "cache"), 10, shuffle=False)
    running, seen = iter(loader), []
    next(running)
    assert web.stalled.wait(120)
    web.fault = lambda name: None
    thread = threading.Thread(target=lambda: (running.close(), seen.extend(next(iter(loader))["x"])), daemon=True)
    thread.start()
    thread.join(HANG_S)
    assert seen == list(range(10, 20))


def test_closing_leaves_only_the_request_in_flight_which_ends_with_its_answer(silent, web, tmp_path):
    leaks = Leaks(tmp_path / "cache")
    running = iter(Loader(shardkit.open(silent, cache=tmp_path / "cache"), 10, shuffle=False))
    next(running)
    assert web.stalled.wait(120)
    running.close()
    assert set(leaks.threads()) <= {"shardkit-storage"}
    assert not leaks.files()
    web.fault = lambda name: None
    web.resume.set()
    leaks.wait_for_none()


def test_a_forked_child_gets_no_batch_that_its_parent_staged(local, tmp_path):
    script = """
_prefetch._RUN_BYTES = 1 << 20
loader = shardkit.Loader(ds, 2)
running = loader._iterate(_prefetch.Delivery(loader._slots, stage=lambda batch, size: os.getpid()))
next(running)
if not os.fork():
    sys.exit(next(running) != os.getpid())
assert os.wait()[1] == 0
"""
    with python(script, local._storage.where, tmp_path) as process:
        assert outcome(process, 240) == ("", "", 0)
