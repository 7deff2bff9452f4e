"""Reading through the cache gives what reading the folder does, and fetches no more than it must."""

import fcntl
import multiprocessing
import os
import pickle
import re
import shutil
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import shardkit
from shardkit import Loader, ShardkitError
from shardkit._format.manifest import Manifest, manifest_file
from shardkit._format.origins import ORIGIN, encode_origin
from shardkit._format.schema import Schema
from shardkit._format.versions import extended
from shardkit._storage import open_storage
from shardkit.builders._store.shards import write_shard
from shardkit.readers import _prefetch
from shardkit.readers._remote import download
from shardkit.readers._remote.shards import CachedShards
from tests.support.datasets import assert_every_kind, column, every_kind, numbered, ragged, take
from tests.support.leaks import Leaks, disk_bytes, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:the epochs outnumber")
WINDOWED = {"shuffle": "windowed", "lanes": 2, "window": 2}


def bulky(path, shards=24, base=0):
    """Shards of four rows of 64 kB."""
    with shardkit.Writer(path, shard_size=4 * 66_000) as writer:
        for x in range(base, base + 4 * shards):
            writer.add({"x": np.int32(x), "big": np.full(65536, x % 251, np.uint8)})
    return shardkit.open(path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("bulky") / "data"
    bulky(path)
    return path


@pytest.fixture
def local(original, web):
    return shardkit.open(shutil.copytree(original, web.folder / "data"))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def fetches(web, array="big"):
    return Counter(name.split("/")[2] for name, _ in web.sent if f"/{array}/" in name)


def assert_same(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        assert one.keys() == other.keys()
        for key in one:
            np.testing.assert_array_equal(one[key], other[key])


def need_of(make_loader):
    """The size that the refusal of a tiny limit asks for."""
    with pytest.raises(ShardkitError, match="too small") as caught:
        next(iter(make_loader(1)))
    return int(re.search(r"at least (\d+)", str(caught.value))[1])


def cache_bytes(cache, *pids):
    """With the lock held, so that no entry goes and another comes in the middle of the count."""
    with open(cache / "shardkit-1/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return disk_bytes(cache / "shardkit-1/entries", *pids)


def windowed_need(web, cache):
    return need_of(
        lambda limit: Loader(shardkit.open(f"{web.url}/data", cache=cache, cache_limit=limit), 4, **WINDOWED)
    )


@pytest.mark.parametrize("compressor", ["none", "zstd"])
def test_every_kind_of_field_from_s3(s3, tmp_path, cache, compressor):
    every_kind(tmp_path / "data", compressor=compressor)
    dataset = shardkit.open(s3.upload(tmp_path / "data", "sets/one"), cache=cache, cache_limit="200GB")
    batches = list(Loader(dataset, 4, epochs=2, threads=2))
    assert sorted(column(batches, "x")) == sorted(2 * list(range(12)))
    for batch in batches:
        for slot in range(4):
            assert_every_kind({key: value[slot] for key, value in batch.items()}, batch["view"][slot])
    assert_every_kind(pickle.loads(pickle.dumps(dataset)).get(5, 1), 1)


def test_https_and_gs(secure_web, gcs, cache):
    expected = list(Loader(numbered(secure_web.folder / "data", 300), 32, epochs=1))
    shutil.copytree(secure_web.folder, gcs.folder / "bucket")
    for url, server in ((f"{secure_web.url}/data/", secure_web), ("gs://bucket/data", gcs)):
        dataset = shardkit.open(url, cache=cache / url[:2], storage_options=server.options)
        assert_same(list(Loader(dataset, 32, epochs=1)), expected)


@pytest.mark.parametrize("missing", [404, 403])
def test_versions_are_found_without_a_listing(web, cache, missing):
    root, web.missing = web.folder / "data", missing
    manifest = numbered(root, 10)._manifest
    for version in range(2, 10):
        manifest = extended(manifest, [])
        open_storage(root).commit(manifest)
        assert shardkit.open(f"{web.url}/data", cache=cache).version == version
    assert shardkit.open(f"{web.url}/data", version=3, cache=cache).version == 3
    with pytest.raises(ShardkitError, match="has no manifest" if missing == 404 else "denied"):
        shardkit.open(f"{web.url}/other", cache=cache)


def test_wrong_arguments(local, web, tmp_path):
    with pytest.raises(ShardkitError, match="cache_limit is 'lots'"):
        shardkit.open(f"{web.url}/data", cache=tmp_path, cache_limit="lots")
    with pytest.raises(ShardkitError, match="local disk"):
        shardkit.open(f"{web.url}/data", cache="s3://bucket/cache")
    (tmp_path / "file").touch()
    with pytest.raises(ShardkitError, match=r"cannot write to the cache .*file"):
        shardkit.open(f"{web.url}/data", cache=tmp_path / "file")[0]
    with pytest.raises(ShardkitError, match=r"too small .* at least \d+"):
        shardkit.open(f"{web.url}/data", cache=tmp_path, cache_limit="10kB")[0]


def test_a_second_run_fetches_no_shard(local, web, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    for _ in range(2):
        assert_same(list(Loader(shardkit.open(f"{web.url}/data"), 8, epochs=2)), list(Loader(local, 8, epochs=2)))
    assert list(fetches(web).values()) == [1] * 24
    assert disk_bytes(tmp_path / "home/shardkit") > 24 * 4 * 65536


def test_a_uniform_shuffle_that_does_not_fit_is_refused(local, web, cache):
    with pytest.raises(ShardkitError, match=r"1 MB is too small .* at least \d+ .*shuffle='windowed'"):
        next(iter(Loader(shardkit.open(f"{web.url}/data", cache=cache, cache_limit="1MB"), 8)))
    assert not fetches(web)


@pytest.mark.parametrize(
    "options", [WINDOWED, WINDOWED | {"prefetch": 0}, WINDOWED | {"threads": 3}, {"shuffle": False}], ids=str
)
def test_the_size_asked_for_is_enough(local, web, cache, options):
    def loader(limit):
        return Loader(shardkit.open(f"{web.url}/data", cache=cache, cache_limit=limit), 4, epochs=2, **options)

    need = need_of(loader)
    assert need < 0.45 * disk_bytes(web.folder)
    with pytest.raises(ShardkitError, match="too small"):
        next(iter(loader(need - 1)))
    cache.joinpath("mine.txt").write_text("not the cache's")
    for ours, theirs in zip(loader(need), Loader(local, 4, epochs=2, **options), strict=True):
        assert_same([ours], [theirs])
        assert cache_bytes(cache, os.getpid()) <= need
    assert cache.joinpath("mine.txt").exists()
    assert sum(fetches(web).values()) <= 2 * 24 * 1.25


def test_threads_that_run_ahead_evict_nothing_that_a_slow_one_needs(local, web, cache, monkeypatch):
    fill = CachedShards.fill

    def slow_at_times(self, places, out):
        time.sleep(0.05 * (places.step % 8 == 1))
        fill(self, places, out)

    monkeypatch.setattr(CachedShards, "fill", slow_at_times)
    monkeypatch.setattr(_prefetch, "_RUN_BYTES", 1)
    dataset = shardkit.open(f"{web.url}/data", cache=cache, cache_limit=windowed_need(web, cache))
    loaders = (Loader(source, 4, epochs=1, threads=4, prefetch=24, **WINDOWED) for source in (dataset, local))
    assert_same(*map(list, loaders))
    assert sum(fetches(web).values()) <= 26


def test_small_rows_under_the_least_limit(web, cache):
    """One read then spans more shards than the cache holds."""
    local = numbered(web.folder / "data", 3000, views=2)
    dataset = shardkit.open(f"{web.url}/data", cache=cache, cache_limit=windowed_need(web, cache))
    assert_same(list(Loader(dataset, 20, epochs=1, **WINDOWED)), list(Loader(local, 20, epochs=1, **WINDOWED)))
    assert sum(fetches(web, "row-records").values()) <= 30 * 1.5


def test_buckets(web, cache):
    local = ragged(web.folder / "data", np.random.default_rng(0).integers(1, 300, 200))
    remote = shardkit.open(f"{web.url}/data", cache=cache)
    assert_same(*(list(Loader(dataset, tokens_per_batch=1000, epochs=1)) for dataset in (remote, local)))


def test_a_host_fetches_its_own_share(local, web, cache):
    rows = []
    for rank in range(4):
        web.sent.clear()
        dataset = shardkit.open(f"{web.url}/data", cache=cache / str(rank), cache_limit="2MB")
        loader = Loader(dataset, 4, shuffle="windowed", lanes=4, window=2, epochs=1, rank=rank, world_size=4)
        rows += column(list(loader), "x").tolist()
        assert list(fetches(web).values()) == [1] * 6
    assert sorted(rows) == list(range(96))


def test_shards_are_fetched_ahead_and_resuming_skips_the_past(local, web, cache):
    loader = Loader(shardkit.open(f"{web.url}/data", cache=cache), 16, start_step=10_000_002, prefetch=0, **WINDOWED)
    batches = iter(loader)
    assert_same([next(batches)], take(Loader(local, 16, start_step=10_000_002, **WINDOWED), 1))
    expected = {f"train-{row // 4:06d}" for step in (2, 3) for row in loader.rows_at(10_000_000 + step)["row"]}
    assert len(expected) == 8
    wait_until(lambda: set(fetches(web)) == expected)


@pytest.mark.parametrize("fault", [503, "cut", "flip", "long"])
def test_a_bad_download_is_fetched_again(local, web, cache, fault):
    dataset = shardkit.open(
        f"{web.url}/data", cache=cache, storage_options={"retry_config": {"max_retries": 0}}, version=1
    )
    seen = set()
    web.fault = lambda name: None if name in seen or "-00000" not in name else seen.add(name) or fault
    assert_same(list(Loader(dataset, 8, epochs=1, check=False)), list(Loader(local, 8, epochs=1)))
    assert len(seen) == 30


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("flip", "train-000003/big/c/0/0 was fetched 3 times"),
        ("swap", "train-000003/zarr.json was fetched 3 times"),
        ("remove", "train-000003/big/c/0/0 does not exist"),
        ("outage", "cannot reach .*train-000003"),
    ],
)
def test_lasting_damage_reaches_the_caller(local, web, cache, monkeypatch, damage, message):
    monkeypatch.setattr(download, "OUTAGE_PAUSES_S", (0, 0))
    shard = web.folder / "data/shards/train-000003"
    if damage == "flip":
        web.fault = lambda name: "flip" if "000003/big" in name else None
    elif damage == "outage":
        web.fault = lambda name: 503 if "000003" in name else None
    elif damage == "swap":
        shutil.copytree(shard.with_name("train-000004"), shard, dirs_exist_ok=True)
    else:
        (shard / "big/c/0/0").unlink()
    dataset = shardkit.open(f"{web.url}/data", cache=cache, storage_options={"retry_config": {"max_retries": 0}})
    with pytest.raises(ShardkitError, match=message):
        list(Loader(dataset, 8, epochs=1, check=False))
    assert dataset[0]["x"] == 0


def test_a_damaged_or_deleted_cache_mends_itself(local, web, cache):
    dataset, expected = shardkit.open(f"{web.url}/data", cache=cache), list(Loader(local, 8, epochs=1))
    list(Loader(dataset, 8, epochs=1))
    first, second, *_ = cache.rglob("big/c/0/0")
    first.write_bytes(b"\xff" + first.read_bytes()[1:])
    second.unlink()
    assert_same(list(Loader(dataset, 8, epochs=1)), expected)
    assert sum(fetches(web).values()) == 26
    assert dataset[3]["x"] == 3
    shutil.rmtree(cache)
    assert dataset[3]["x"] == 3


def test_only_describe_fetches_the_basis(web, cache):
    storage, schema, infos = open_storage(web.folder / "data"), Schema([shardkit.Field("x", "int32"), ORIGIN]), []
    for n, numbers in enumerate(np.arange(6, dtype=np.int32).reshape(2, 3)):
        values = {"x": numbers, ORIGIN.name: [encode_origin({"source": f"{x}.mp4"}) for x in numbers]}
        infos.append(write_shard(storage, f"s{n}", "train", schema, 3, values))
    storage.commit(extended(Manifest(schema), infos))
    dataset = shardkit.open(f"{web.url}/data", cache=cache)
    assert sorted(column(list(Loader(dataset, 2, epochs=1)), "x")) == list(range(6))
    assert not fetches(web, "basis-records")
    for x in (3, 4, 5):
        assert (dataset[x]["x"], dataset.describe(x)["source"]) == (x, f"{x}.mp4")
    assert fetches(web, "basis-records") == {"s1": 1}


def test_a_mix_of_remote_datasets_shares_one_cache(local, web, cache):
    other = bulky(web.folder / "other", 12, base=1000)

    def loader(limit):
        remote = [shardkit.open(f"{web.url}/{name}", cache=cache, cache_limit=limit) for name in ("data", "other")]
        return Loader(shardkit.mix([*remote, local], [3, 1, 1]), 10, **WINDOWED)

    need = need_of(loader)
    assert need == pytest.approx(2 * windowed_need(web, cache), rel=0.01)
    expected = take(Loader(shardkit.mix([local, other, local], [3, 1, 1]), 10, **WINDOWED), 30)
    assert_same(take(pickle.loads(pickle.dumps(loader(need))), 30), expected)
    assert cache_bytes(cache) <= need


def test_an_idle_reader_neither_blocks_the_cache_nor_keeps_its_bytes(local, web, cache):
    need = windowed_need(web, cache)
    dataset = shardkit.open(f"{web.url}/data", cache=cache, cache_limit=need)
    loaders = [Loader(dataset, 4, seed=seed, prefetch=0, **WINDOWED) for seed in (1, 2)]
    idle, expected = iter(loaders[0]), take(Loader(local, 4, seed=1, **WINDOWED), 24)
    seen = take(idle, 6)
    assert dataset[7]["x"] == 7
    with pytest.warns(UserWarning, match="loaders that share the cache .* need .* together"):
        for _ in islice(loaders[1], 24):
            assert cache_bytes(cache, os.getpid()) <= need
        assert_same(seen + take(idle, 18), expected)
    assert dataset[7]["big"][-1] == 7


def test_threads_read_single_rows_under_a_limit_of_two_shards(local, web, cache):
    dataset = shardkit.open(f"{web.url}/data", cache=cache, cache_limit="650kB")
    rows = np.random.default_rng(0).integers(0, 16, 150).tolist()
    with ThreadPoolExecutor(6) as pool:
        assert [int(example["big"][-1]) for example in pool.map(dataset.__getitem__, rows)] == rows


def _read(url, cache, limit, seed):
    warnings.simplefilter("ignore")
    dataset = shardkit.open(url, cache=cache, cache_limit=limit)
    batches = list(Loader(dataset, 4, seed=seed, epochs=1, check=False, **WINDOWED))
    assert sorted(column(batches, "x")) == list(range(96))
    assert all((batch["big"] == batch["x"][:, None]).all() for batch in batches)


def test_the_limit_holds_with_processes_and_one_killed_in_mid_download(local, web, cache):
    limit, entries = windowed_need(web, cache), cache / "shardkit-1/entries"
    spawn = multiprocessing.get_context("spawn")
    victim, *others = (
        spawn.Process(target=_read, args=(f"{web.url}/data", cache, limit, seed), daemon=True) for seed in (0, 0, 1, 2)
    )
    web.fault = lambda name: "stall" if "/big/" in name else None
    victim.start()
    wait_until(lambda: len(list(entries.glob("*/big/c/0/0"))) == 8)  # it has taken the whole cache
    web.fault = lambda name: None
    for process in others:
        process.start()
    wait_until(lambda: sum(name.endswith(manifest_file(1)) for name, _ in web.sent) == 5)
    victim.kill()
    victim.join()
    most, deadline = 0, time.monotonic() + 240
    while any(process.is_alive() for process in others) and time.monotonic() < deadline:
        most = max(most, cache_bytes(cache, *(process.pid for process in others)))
        time.sleep(0.02)
    assert [process.exitcode for process in others] == [0, 0, 0]
    assert limit / 2 < most <= limit


def test_abandoned_iterators_leave_nothing_behind(local, web, cache):
    dataset = shardkit.open(f"{web.url}/data", cache=cache, cache_limit="3MB")
    leaks = Leaks(cache)
    for seed in range(20):
        next(iter(Loader(dataset, 4, seed=seed, **WINDOWED)))
        assert set(leaks.threads()) <= {"shardkit-storage"}  # closing does not wait for a request in flight
        assert not leaks.files()
    leaks.wait_for_none()
    assert not list(cache.glob("*/claims/*"))


def test_closing_does_not_wait_out_an_outage(local, web, cache, monkeypatch):
    monkeypatch.setattr(download, "OUTAGE_PAUSES_S", (3600,))
    dataset = shardkit.open(f"{web.url}/data", cache=cache, storage_options={"retry_config": {"max_retries": 0}})
    refused = threading.Event()
    web.fault = lambda name: refused.set() or 503 if "train-000004" in name else None
    batches = iter(Loader(dataset, 16, shuffle=False))
    next(batches)
    assert refused.wait(120)
    closer = threading.Thread(target=batches.close, daemon=True)
    closer.start()
    closer.join(120)
    assert not closer.is_alive()
