import json
import threading

import pytest

import shardkit
from shardkit import ShardkitError, UsageError
from shardkit._storage import leases
from shardkit._storage.errors import UnreachableError
from shardkit._storage.objects import ObjectStore
from shardkit.builders import File
from shardkit.builders._engine.build import finalize
from shardkit.builders._engine.redraw import redraw
from shardkit.builders._engine.request.args import BuildArgs
from tests.support.s3 import s3  # noqa: F401
from tests.support.toy_recipes import Numbers, build_numbers, numbers_of, tree, write_numbers


@pytest.fixture
def url(s3, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return f"{s3.url}/data/out"


def objects(url):
    store = ObjectStore(url)
    return {name: store.read(name) for name, _ in store.list()}


def files(folder):
    return {name: data for name, data in tree(folder).items() if data is not None}


def test_overwrite_in_a_bucket(url, inputs, out):
    for place in (url, out):
        build_numbers(inputs, place, shard_size=500)
    ObjectStore(f"{url}side").put("kept.txt", b"a neighbour whose name starts alike")
    for place in (url, out):
        build_numbers(inputs, place, limit=2, overwrite=True)
    assert objects(url) == files(out) and list(objects(f"{url}side")) == ["kept.txt"]
    ObjectStore(url).put("assets/mine.txt", b"mine")
    with pytest.raises(UsageError, match=r"also holds assets/mine\.txt"):
        build_numbers(inputs, url, overwrite=True)


def test_from_a_bucket_to_a_bucket_gives_the_local_bytes(s3, url, inputs, out, tmp_path):  # noqa: F811
    remote_inputs = s3.upload(inputs, "inputs")
    build_numbers(remote_inputs, url, workers=1)
    build_numbers(inputs, out)
    assert objects(url) == files(out)
    assert build_numbers(remote_inputs, url).added == 0
    write_numbers(inputs, 1, start=6)
    for place in (url, out):
        assert build_numbers(inputs, place, append=True).added == 5
    assert objects(url) == files(out)
    assert numbers_of(url, cache=tmp_path / "cache") == numbers_of(out)
    redraw(url, f"{url}-new", BuildArgs(recipe=Numbers, views=2, workers=0))
    redraw(out, tmp_path / "new", BuildArgs(recipe=Numbers, views=2, workers=0))
    assert objects(f"{url}-new") == files(tmp_path / "new")


@pytest.mark.parametrize("lost_at", ["shards/train-1-000001-000/view-records/c/0/0", "manifests/000001.json"])
def test_the_manifest_is_the_commit(url, inputs, out, monkeypatch, lost_at):
    def put(self, name, *arguments, put=ObjectStore.put, **options):
        if name == lost_at:
            raise UnreachableError("the network is down")
        put(self, name, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(ShardkitError, match="network is down"):
        patch.setattr(ObjectStore, "put", put)
        build_numbers(inputs, url, unit_size=500)
    assert "no manifest" in str(shardkit.verify(url).problems[0])
    with pytest.raises(UsageError, match="--seed was 0"):
        build_numbers(inputs, url, unit_size=500, seed=1)
    for place in (url, out):
        build_numbers(inputs, place, unit_size=500)
    assert objects(url) == files(out)


def test_a_bucket_out_of_reach_is_no_inputs_fault(s3, inputs, out, monkeypatch):  # noqa: F811
    def read(self, limit):
        raise UnreachableError("the network is down")

    monkeypatch.setattr(File, "read", read)
    with pytest.raises(UnreachableError):
        build_numbers(s3.upload(inputs, "inputs"), out)


def test_parts_and_verify(url, inputs):
    build_numbers(inputs, url, unit_size=500, part="0/2")
    with pytest.raises(ShardkitError, match="1/2"):
        finalize(url)
    build_numbers(inputs, url, unit_size=500, part="1/2")
    assert finalize(url).rows == 30
    assert shardkit.verify(url, recipe=Numbers).ok
    store, name = ObjectStore(url), "shards/train-1-000001-000/row-records/c/0/0"
    store.put(name, b"\xff" + store.read(name)[1:])
    assert shardkit.verify(url, quick=True).ok
    assert [(p.shard, p.field, p.rows) for p in shardkit.verify(url).problems] == [(name.split("/")[1], "numbers", [0])]
    store.delete([name])
    assert "is missing" in str(shardkit.verify(url).problems[0])


def test_a_foreign_folder_is_left_alone(url, inputs):
    ObjectStore(url).put("mine.txt", b"mine")
    with pytest.raises(UsageError, match="holds other files"):
        build_numbers(inputs, url)
    assert objects(url) == {"mine.txt": b"mine"}


def test_a_live_lease_refuses_a_build_and_an_abandoned_one_does_not(url, inputs, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_S", 0.2)
    threads = threading.active_count()
    with leases.hold_lease(ObjectStore(url), 1):
        for part in (None, "1/2"):
            with pytest.raises(ShardkitError, match="another command is writing"):
                build_numbers(inputs, url, part=part)
        assert build_numbers(inputs, url, part="0/2").rows == 30
    assert threading.active_count() <= threads
    monkeypatch.setattr(leases, "EXPIRE_S", 0.5)
    ObjectStore(url).put(".build/locks/all", json.dumps({"host": "elsewhere", "pid": 1}).encode())
    assert build_numbers(inputs, url).version == 1
    assert not any(name.startswith(".build") for name in objects(url))
