import gc
import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import shardkit
from shardkit import Field, Loader
from shardkit._format import array_file
from shardkit.readers._prefetch import Delivery
from tests.support.datasets import column, numbered, take
from tests.support.killing import CHECKOUT
from tests.support.leaks import maps_in


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("loader") / "large"
    with shardkit.Writer(path, "1MB") as writer:
        for x in range(40):
            writer.add({"x": np.full(150_000, x, np.uint8)})
    return shardkit.open(path)


def maps_of(ds):
    return len(maps_in(ds._storage.where))


def test_prefetched_batches_do_not_count(large):
    loader = Loader(large, 4, prefetch=5)
    running = iter(loader)
    take(running, 3)
    assert loader.state_dict()["step"] == 3
    np.testing.assert_array_equal(take(loader, 1)[0]["row"], loader.rows_at(3)["row"])


def test_a_running_iterator_follows_a_loaded_state(large):
    loader = Loader(large, 4)
    running = iter(loader)
    next(running)
    state, expected = loader.state_dict(), column(take(running, 4), "row")
    loader.load_state_dict(state)
    np.testing.assert_array_equal(column(take(running, 4), "row"), expected)


def test_a_finished_loader_in_order_starts_over_but_its_last_state_does_not(large):
    loader = Loader(large, 16, epochs=1, shuffle=False)
    assert len(take(loader, 3)) == len(list(loader)) == len(loader) == 3
    resumed = Loader(large, 16, epochs=1, shuffle=False)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == []
    with pytest.raises(TypeError, match="never ends"):
        len(Loader(large, 16))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_held_batch_is_never_overwritten_and_a_dropped_one_is_reused(large, threads):
    held, addresses = [], set()
    for step, batch in enumerate(take_lazily(Loader(large, 64, threads=threads), 60)):  # each in its own memory
        addresses.add(batch["x"].ctypes.data)
        if step % 10 == 0:
            held.append((batch["x"][2:, ::1000], batch["row"][2:]))  # a mere view must be enough
    for x, rows in held:
        assert (x == rows[:, None]).all()
    assert len(addresses) < 25


@pytest.mark.parametrize("mixed", [False, True])
def test_a_picture_is_followed_by_zeros_in_memory_that_is_reused(tmp_path, mixed):
    lengths = np.random.default_rng(0).integers(50, 90_000, 30)
    with shardkit.Writer(tmp_path, fields=[Field("image", "uint8", (None,), encoding="dense")]) as writer:
        for row, length in enumerate(lengths):
            writer.add({"image": np.full(length, row + 1)})
    ds = shardkit.open(tmp_path)
    for batch in take_lazily(Loader(shardkit.mix([ds, ds]) if mixed else ds, 24), 40):
        is_own = np.arange(batch["image"].shape[1]) < lengths[batch["row"], None]
        np.testing.assert_array_equal(batch["image"], is_own * (batch["row"][:, None] + 1).astype(np.uint8))


@pytest.mark.parametrize("kind", ["rising", "shuffled", "bools"])
def test_a_selection_takes_four_bytes_a_row_at_its_peak(large, kind):
    rng, count = np.random.default_rng(0), 2_000_000
    many = large.select(np.sort(rng.integers(40, size=2 * count)))
    rows = {"rising": np.arange(count), "shuffled": rng.permutation(count), "bools": np.arange(2 * count) % 2 == 0}[
        kind
    ]
    tracemalloc.start()
    loader = Loader(many.select(rows), 4)
    loader.state_dict(), loader.rows_at(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(loader.dataset) == count and peak < 4 * count + 3_000_000
    chosen = np.flatnonzero(rows) if kind == "bools" else rows
    assert [loader.dataset[row]["x"][0] for row in (0, 70_000, -1)] == [
        many[chosen[r]]["x"][0] for r in (0, 70_000, -1)
    ]


def take_lazily(batches, count):
    return (batch for _, batch in zip(range(count), batches, strict=False))


def test_an_error_on_a_loader_thread_reaches_the_caller(large):
    def stage(batch, size):
        assert threading.current_thread() is not threading.main_thread()
        raise ZeroDivisionError

    loader = Loader(large, 4)
    with pytest.raises(ZeroDivisionError):
        next(loader._iterate(Delivery(loader._slots, stage=stage)))
    assert loader.step == 0
    assert maps_of(large) == 0


def test_abandoned_iterators_leave_nothing_behind(large):
    """In a process of its own, where nothing that other tests left can end and so change the counts."""
    script = f"""
import os, threading, shardkit
from tests.support.leaks import maps_in
folder = {large._storage.where!r}
ds = shardkit.open(folder)
before = threading.active_count(), len(os.listdir("/proc/self/fd"))
for _ in range(500):
    running = iter(shardkit.Loader(ds, 4))
    next(running)
assert len(maps_in(folder)) > 0
del running
assert (threading.active_count(), len(os.listdir("/proc/self/fd"))) == before
assert len(maps_in(folder)) == 0
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_open_maps_are_bounded(tmp_path, monkeypatch):
    ds = numbered(tmp_path / "d", 400, 10)
    gc.collect()
    monkeypatch.setattr(array_file, "MAX_MAPS", len(array_file._maps) + 7)
    running = iter(Loader(ds, 100, prefetch=0))  # a thread would be releasing maps while they are counted
    assert sorted(column(take(running, 4), "x")) == list(range(400))
    assert maps_of(ds) == 7


def test_reading_loads_nothing_heavy_and_exits_with_an_iterator_open(large):
    script = f"""
import queue, sys, shardkit
ds = shardkit.open({large._storage.where!r})
running = queue.outlives_its_module = iter(shardkit.Loader(ds, 4))
sys.keeps_the_module = queue
ds.finish(next(running)), ds[0], ds.describe(0)
heavy = ["av", "torch", "jax", "zarr", "tokenizers", "click", "obstore", "ml_dtypes", "shardkit.builders"]
heavy += ["shardkit.readers." + name for name in ("_remote", "_mixing", "_buckets", "_shuffles")]
print([name for name in heavy if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[]\n", "")


def test_reading_gives_pythons_exit_handler_nothing_to_race_with(large):
    """weakref.finalize goes through its registry at exit, while a loader's threads may still be running."""
    gc.collect()
    before = set(weakref.finalize._registry)
    batches = take(iter(Loader(large, 4)), 3)
    assert batches and set(weakref.finalize._registry) <= before


def test_threads_have_stopped_before_finalizers_run_at_exit(large):
    """They make finalizers for the files that they open, which Python's exit handler for those cannot bear."""
    script = f"""
import threading, weakref, shardkit
running = iter(shardkit.Loader(shardkit.open({large._storage.where!r}), 4))
next(running)
weakref.finalize(shardkit, lambda: print([thread.name for thread in threading.enumerate()]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("['MainThread']\n", "")
