import json
import os
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkit
from shardkit import Loader, ShardkitError
from shardkit.readers.jax import _narrowed, batches
from tests.support.datasets import assert_every_kind, column, every_kind, numbered, ragged, take
from tests.support.leaks import Leaks


def sharding_of(*spec):
    return NamedSharding(Mesh(np.array(jax.devices()).reshape(2, 2, 2), ("a", "b", "c")), PartitionSpec(*spec))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("jax") / "data", 1003, views=3)


@pytest.mark.parametrize(
    ("spec", "rows_a_device"),
    [((), 32), (("b",), 16), (("c", None), 16), ((("a", "b"),), 8), ((("c", "a", "b"),), 4)],
)
def test_every_device_holds_its_rows_of_the_global_batch(dataset, spec, rows_a_device):
    sharding = sharding_of(*spec)
    for ours, plain in zip(take(batches(Loader(dataset, 32), sharding), 3), Loader(dataset, 32), strict=False):
        assert ours.keys() == plain.keys()
        for key, array in ours.items():
            assert array.sharding.is_equivalent_to(sharding_of(*spec[:1]), 1)
            for shard in array.addressable_shards:
                assert len(shard.data) == rows_a_device
                np.testing.assert_array_equal(shard.data, plain[key][shard.index])


def test_batches_that_are_kept_stay_as_they_were(tmp_path):
    """On the CPU, JAX shares the loader's memory."""
    kept = list(batches(Loader(every_kind(tmp_path / "data", 24), 4, epochs=2), jax.devices()[3]))
    assert len(kept) == 12
    assert kept[0]["half"].dtype == jax.numpy.bfloat16
    assert kept[0]["big"].devices() == {jax.devices()[3]}
    for batch in map(jax.device_get, kept):
        for slot in range(4):
            assert_every_kind({key: value[slot] for key, value in batch.items()}, batch["view"][slot])


def test_buckets_change_the_batch_size(tmp_path):
    dataset = ragged(tmp_path / "data", np.random.default_rng(0).integers(1, 200, 150))
    options = {"tokens_per_batch": 2000, "buckets": 3, "epochs": 1}
    ours = list(batches(Loader(dataset, batch_multiple=4, **options), sharding_of(("a", "c"))))
    assert len({batch["tokens"].shape for batch in ours}) == 3
    for batch, plain in zip(ours, Loader(dataset, batch_multiple=4, **options), strict=True):
        np.testing.assert_array_equal(batch["tokens"], plain["tokens"])
    with pytest.raises(ShardkitError, match="make batch_multiple a multiple of 8"):
        batches(Loader(dataset, **options), sharding_of(("a", "b", "c")))


def test_the_layout_for_pmap(dataset):
    batch, plain = next(batches(Loader(dataset, 32), jax.local_devices())), next(iter(Loader(dataset, 32)))
    assert [shard.device for shard in batch["x"].addressable_shards] == jax.local_devices()
    sums = jax.pmap(lambda stored: stored["y"].sum())(batch)
    np.testing.assert_array_equal(sums, plain["y"].reshape(8, 4).sum(axis=1))


@pytest.mark.parametrize(
    ("options", "sharding", "message"),
    [
        ({"rank": 1, "world_size": 2}, lambda: sharding_of("a"), "rank 1 of 2, but .* hold 12 of a batch's 12"),
        ({"rank": 0, "world_size": 2}, lambda: jax.devices()[:2], "rank 0 of 2"),
        ({}, lambda: sharding_of(("a", "b", "c")), "12 cannot be split 8 ways"),
        ({}, jax.local_devices, "12 cannot be split 8 ways"),
        ({}, lambda: sharding_of("a", "b"), "more than the batch axis"),
        ({}, lambda: PartitionSpec("a"), "give NamedSharding"),
        ({}, list, "this process's devices"),
    ],
)
def test_what_cannot_work_is_refused_at_once(dataset, options, sharding, message):
    with pytest.raises(ShardkitError, match=message):
        batches(Loader(dataset, 12, **options), sharding())


@pytest.mark.parametrize(
    ("value", "fits"), [(7, True), (2**31, False), (0.5, True), (np.nan, True), (0.1, True), (1e99, False)]
)
def test_64_bit_values_are_kept_or_refused(tmp_path, value, fits):
    with shardkit.Writer(tmp_path / "data") as writer:
        writer.add({"wide": value})
    feed = batches(Loader(shardkit.open(tmp_path / "data"), 2), sharding_of("a"))
    if fits:
        np.testing.assert_array_equal(next(feed)["wide"], np.float32([value, value]))
        return
    for _ in range(2):
        with pytest.raises(ShardkitError, match=f"'wide' holds .* {re.escape(str(value))}, .*jax_enable_x64"):
            next(feed)
    jax.config.update("jax_enable_x64", True)
    try:
        assert next(feed)["wide"].tolist() == [value, value]
    finally:
        feed.close()
        jax.config.update("jax_enable_x64", False)


def test_a_row_number_past_int32_is_refused():
    with pytest.raises(ShardkitError, match="'row' holds the int64 value 4294967301"):
        _narrowed("row", np.array([1, 2**32 + 5]))


def test_the_state_in_an_orbax_checkpoint_counts_no_prefetched_batch(dataset, tmp_path):
    import orbax.checkpoint as ocp

    loader = Loader(dataset, 32, seed=5, prefetch=8)
    feed = batches(loader, sharding_of("a"))
    for _ in range(3):
        next(feed)
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(3, args=ocp.args.Composite(data=ocp.args.JsonSave(loader.state_dict())))
        manager.wait_until_finished()
        state = manager.restore(3, args=ocp.args.Composite(data=ocp.args.JsonRestore()))["data"]
    resumed = Loader(dataset, 32, seed=5)
    resumed.load_state_dict(state)
    expected = column(take(Loader(dataset, 32, seed=5), 6)[3:], "y")
    np.testing.assert_array_equal(column(take(batches(resumed, sharding_of(("a", "b"))), 3), "y"), expected)
    np.testing.assert_array_equal(column([next(feed) for _ in range(3)], "y"), expected)


def test_the_dataset_as_a_grain_source(tmp_path):
    import grain

    views = numbered(tmp_path / "data", 50, views=3).all_views()
    expected = sorted(1000 * x + view for x in range(50) for view in range(3))
    mapped = grain.MapDataset.source(views).shuffle(0).batch(16).to_iter_dataset(grain.ReadOptions(2, 2))
    assert sorted(column(list(mapped), "y")) == expected

    def data_loader(source):
        sampler = grain.samplers.IndexSampler(len(source), grain.sharding.NoSharding(), True, 1, seed=0)
        return iter(grain.DataLoader(data_source=source, sampler=sampler, read_options=grain.ReadOptions(0, 0)))

    # Grain's checkpoint holds the source's repr, which must therefore outlast a reopening.
    first, second = data_loader(views), data_loader(shardkit.open(tmp_path / "data").all_views())
    seen = [next(first) for _ in range(40)]
    second.set_state(first.get_state())
    assert sorted(int(example["y"]) for example in [*seen, *second]) == expected


def test_abandoned_iterators_leave_nothing_behind(tmp_path):
    dataset = numbered(tmp_path / "data", 300)
    leaks = Leaks(tmp_path)
    for number in range(500):
        feed = batches(Loader(dataset, 8, epochs=1, fraction=0.1), jax.devices()[0])
        next(feed if number % 2 else iter(feed))
    del feed
    leaks.wait_for_none()


_HOST = """
import json, sys
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
import shardkit
from shardkit.readers._gather import OpenShards
from shardkit.readers.jax import batches

path, address, process = sys.argv[1], sys.argv[2], int(sys.argv[3])
jax.distributed.initialize(
    address, 2, process, coordinator_bind_address=address, cluster_detection_method="deactivate",
    initialization_timeout=280,
)
dataset, read, fill = shardkit.open(path), set(), OpenShards.fill
OpenShards.fill = lambda self, places, out: (read.update(places.rows.tolist()), fill(self, places, out))
mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("hosts", "chips"))
report = {}
for name, axes in {"hosts": "hosts", "chips": "chips", "woven": ("chips", "hosts")}.items():
    read.clear()
    [batch] = batches(shardkit.Loader(dataset, 8, epochs=1), NamedSharding(mesh, PartitionSpec(axes)))
    whole = jax.jit(lambda x: x, out_shardings=NamedSharding(mesh, PartitionSpec()))(batch["x"])
    report[name] = [whole.tolist(), sorted(read)]
[batch] = batches(shardkit.Loader(dataset, 8, epochs=1), jax.local_devices())
report["pmap"] = batch["x"].tolist()
for name, rank in {"right": process, "wrong": 1 - process}.items():
    try:
        batches(shardkit.Loader(dataset, 8, rank=rank, world_size=2), NamedSharding(mesh, PartitionSpec("hosts")))
        report[name] = "accepted"
    except shardkit.ShardkitError:
        report[name] = "refused"
print(json.dumps(report))
"""


def test_two_processes_each_read_only_what_their_devices_hold(tmp_path):
    [plain] = Loader(numbered(tmp_path / "data", 8), 8, epochs=1)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command = [sys.executable, "-c", _HOST, str(tmp_path / "data"), address]
    hosts = [subprocess.Popen([*command, str(n)], env=environment, stdout=subprocess.PIPE) for n in range(2)]
    try:
        reports = [json.loads(host.communicate(timeout=300)[0].splitlines()[-1]) for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    x = plain["x"]
    for number, report in enumerate(reports):
        assert report == {
            "hosts": [x.tolist(), sorted(x.reshape(2, 4)[number])],
            "chips": [x.tolist(), sorted(x)],
            "woven": [x.tolist(), sorted(x.reshape(2, 2, 2)[:, number].ravel())],
            "pmap": x.reshape(2, 2, 2)[number].tolist(),
            "right": "accepted",
            "wrong": "refused",
        }
