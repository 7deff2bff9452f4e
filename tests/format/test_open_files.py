"""Maps and descriptors: which a reader holds, how many, and what happens when a file changes under it."""

import gc
import os
import pickle
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import pytest

import shardkit
from shardkit import Loader, ShardkitError
from shardkit._format import array_file, file_systems
from shardkit.builders import build
from tests.support.datasets import assert_every_kind, column, every_kind, numbered, ragged, take
from tests.support.leaks import descriptors_in, maps_in
from tests.support.toy_recipes import Everything, build_numbers, write_numbers
from tests.support.web import serve


@pytest.fixture
def alone(monkeypatch):
    """Leaves out the files that other tests still hold."""
    gc.collect()
    monkeypatch.setattr(array_file, "_maps", set())
    monkeypatch.setattr(array_file, "_descriptors", set())
    monkeypatch.setattr("shardkit._format.open_files._everyone", WeakValueDictionary())


@pytest.fixture
def opens(monkeypatch):
    counts, real = Counter(), os.open

    def counted(path, *arguments, **options):
        counts[str(path)] += 1
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, "open", counted)
    return counts


@pytest.mark.parametrize("compressor", ["none", "lz4"])
def test_read_gives_the_same_values_and_maps_nothing(tmp_path, compressor):
    every_kind(tmp_path / "d", compressor=compressor)
    ds = pickle.loads(pickle.dumps(shardkit.open(tmp_path / "d", io="read")))
    for index, example in enumerate(ds.all_views()):
        assert_every_kind(example, index % 2)
    for data in (ds, shardkit.mix([ds, ds])):
        for batch in Loader(data, 5, epochs=1, shuffle=data is not ds):
            assert not maps_in(tmp_path)
            for slot, view in enumerate(batch["view"]):
                assert_every_kind({key: value[slot] for key, value in batch.items()}, view)
    assert descriptors_in(tmp_path)
    del ds, data
    gc.collect()
    assert not descriptors_in(tmp_path)


def test_an_older_version_is_read_in_the_same_way(tmp_path):
    build_numbers(write_numbers(tmp_path / "in", 2), tmp_path / "d")
    state = Loader(shardkit.open(tmp_path / "d"), 2).state_dict()
    build_numbers(write_numbers(tmp_path / "in", 1, start=2), tmp_path / "d", append=True)
    loader = Loader(shardkit.open(tmp_path / "d", io="read"), 2)
    loader.load_state_dict(state)
    assert loader.dataset[0]["numbers"][0] == 1000
    assert (loader.dataset.version, len(maps_in(tmp_path))) == (1, 0)
    with pytest.raises(ShardkitError, match="io is 'mmap'"):
        shardkit.open(tmp_path / "d", io="mmap")


def test_the_choice_applies_to_the_cache_of_a_remote_dataset(tmp_path):
    numbered(tmp_path / "www/d", 20, 10)
    with serve(tmp_path / "www") as web:
        for io, maps in [("read", 0), ("map", 1)]:
            ds = shardkit.open(f"{web.url}/d", cache=tmp_path / io, io=io)
            assert (ds[13]["x"], len(maps_in(tmp_path / io))) == (13, maps)


def test_auto_reads_on_a_network_file_system(tmp_path, monkeypatch):
    numbered(tmp_path / "d", 4)
    kind = int(subprocess.check_output(["stat", "-f", "-c", "%t", tmp_path]), 16)
    for types, io, maps in [({}, "auto", 1), ({kind: "NFS"}, "auto", 0), ({kind: "NFS"}, "map", 1)]:
        monkeypatch.setattr(file_systems, "NETWORK_TYPES", types)
        ds = shardkit.open(tmp_path / "d", io=io)
        assert (ds[3]["x"], len(maps_in(tmp_path))) == (3, maps)


@pytest.mark.parametrize("compressor", ["none", "zstd"])
@pytest.mark.parametrize("change", ["cut", "copied over"])
def test_a_file_that_changes_while_it_is_open_is_an_error(tmp_path, compressor, change):
    numbered(tmp_path / "d", 3000, 3000, compressor=compressor)
    numbered(tmp_path / "other", 3000, 3000, base=1, compressor=compressor)
    ds, name = shardkit.open(tmp_path / "d", io="read"), "shards/train-000000/row-records/c/0/0"
    assert ds[0]["x"] == 0
    (tmp_path / "d" / name).write_bytes(b"" if change == "cut" else (tmp_path / "other" / name).read_bytes())
    with pytest.raises(ShardkitError, match="train-000000, field x, row 2999"):
        ds[2999]


CUT_WHILE_OPEN = """
import os, sys
from shardkit._cli import main
from shardkit._format.array_file import ArrayFile

def measure_and_cut(self, *arguments, measure=ArrayFile._measure):
    measure(self, *arguments)
    if "picture" in self._path:
        os.truncate(self._path, 0)

ArrayFile._measure = measure_and_cut
main([*sys.argv[1:], "--workers", "0", "--recipe", "tests.support.toy_recipes:Everything"])
"""


@pytest.mark.parametrize("command", ["verify", "views"])
def test_the_tools_outlive_a_file_that_is_cut(tmp_path, command):
    build(write_numbers(tmp_path / "in", 1, 5), tmp_path / "d", recipe=Everything, workers=0)
    arguments = [command, tmp_path / "d", *(["-o", tmp_path / "new"] if command == "views" else [])]
    done = subprocess.run(
        [sys.executable, "-c", CUT_WHILE_OPEN, *arguments],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "cut short" in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_rows_in_order_take_few_reads(tmp_path, monkeypatch):
    ragged(tmp_path / "d", [6] * 2000, shard_size=10**6)
    reads, real = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: reads.append(1) or real(*arguments))
    [batch] = Loader(shardkit.open(tmp_path / "d", io="read"), 2000, shuffle=False, epochs=1)
    assert batch["tokens"][:, 5].tolist() == list(range(1, 2001))
    assert len(reads) == 3


@pytest.mark.parametrize(("io", "held"), [("map", maps_in), ("read", descriptors_in)])
def test_old_files_make_room_among_all_readers(tmp_path, monkeypatch, alone, opens, io, held):
    monkeypatch.setattr(array_file, "MAX_MAPS", 8)
    monkeypatch.setattr(array_file, "MAX_DESCRIPTORS", 8)
    numbered(tmp_path / "a", 80, 10), numbered(tmp_path / "b", 300, 10)
    idle, busy = (shardkit.open(tmp_path / name, io=io) for name in "ab")
    assert [row["x"] for row in idle] == list(range(80))
    assert len(held(tmp_path / "a")) == 8
    opens.clear()
    for row in range(300):
        assert busy[row]["x"] == row
        assert row % 10 or (held(tmp_path / "b") and len(held(tmp_path)) <= 8)
    assert list(opens.values()) == [1] * 30
    assert not held(tmp_path / "a")
    assert idle[5]["x"] == 5
    assert sorted(column(take(Loader(busy, 300, prefetch=0), 1), "x")) == list(range(300))  # more shards than room


@pytest.mark.parametrize("io", ["map", "read"])
def test_files_are_released_safely_while_other_threads_read(tmp_path, monkeypatch, alone, io):
    monkeypatch.setattr(array_file, "MAX_MAPS", 24)
    monkeypatch.setattr(array_file, "MAX_DESCRIPTORS", 24)
    ragged(tmp_path / "d", [30] * 200, shard_size=2000)
    ds = shardkit.open(tmp_path / "d", io=io)
    assert 3 * len(ds._shards) > 48

    def read(seed):
        for batch in take(Loader(ds, 4, seed=seed, threads=2, check=False), 3) if seed % 8 == 0 else ():
            assert (batch["tokens"] == batch["x"][:, None] + 1).all()
        for row in np.random.default_rng(seed).integers(200, size=40):
            assert (ds[row]["tokens"] == row + 1).all()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(read, range(24)))
    finally:
        sys.setswitchinterval(interval)


def test_a_released_map_lasts_until_its_reader_has_finished(tmp_path):
    ds = numbered(tmp_path / "d", 4)
    files = ds._open_shards.reader.files["row-records"]
    addresses, holder = files.locate(np.array([0]), np.array([36]), 12)
    files.release()
    assert len(maps_in(tmp_path)) == 1
    assert array_file.gather_bytes(addresses, 4).view("<i4").item() == 3
    del holder
    assert len(maps_in(tmp_path)) == 0
