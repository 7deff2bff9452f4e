"""Builds on servers and mounts that keep the rules of S3, GCS, gcsfuse and Mountpoint."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shardkit
from shardkit import UsageError
from shardkit._storage import leases, open_storage
from shardkit._storage.errors import CredentialsError
from shardkit._storage.objects import ObjectStore
from shardkit.builders._engine.redraw import redraw
from shardkit.builders._engine.request.args import BuildArgs
from tests.support.cloud import cloud, error  # noqa: F401
from tests.support.toy_recipes import Numbers, build_numbers, tree


def test_a_blob_is_written_once_however_many_parts_bring_it(cloud):  # noqa: F811
    cloud.seconds_between_writes, stored = 1, []
    cloud.after = lambda request, answer: stored.append((request.kind, answer[0])) or answer
    output = open_storage("gs://bucket")
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda _: output.write_once("blob", b"same"), range(12)))
    assert cloud.objects == {"blob": b"same"}
    assert stored.count(("PUT", 200)) == 1
    stored.clear()
    output.write_once("blob", b"same")
    assert stored == [("GET", 200)]


def test_parts_that_start_together_store_each_blob_once(cloud, inputs):  # noqa: F811
    cloud.seconds_between_writes, stored = 1, []
    cloud.after = lambda request, answer: stored.append((request.kind, request.key, answer[0])) or answer
    with ThreadPoolExecutor(3) as threads:
        parts = threads.map(lambda i: build_numbers(inputs, "gs://bucket/out", unit_size=300, part=f"{i}/3"), range(3))
        assert [part.rows for part in parts] == [10, 10, 10]
    blobs = [key for kind, key, status in stored if kind == "PUT" and status == 200 and "/blobs/" in key]
    assert len(blobs) == len(set(blobs)) == 3


@pytest.mark.parametrize("pattern", ["", "/**/*.num", "/*", "/**"])
def test_a_key_that_cannot_be_fetched_is_reported(cloud, inputs, out, pattern):  # noqa: F811
    cloud.objects |= {f"in/a/{path.name}": path.read_bytes() for path in inputs.iterdir()} | {"in/a//x.num": b"1"}
    summary = build_numbers(f"s3://bucket/in{pattern}", out)
    assert (summary.rows, summary.dropped) == (30, {"inputs: has a key that cannot be fetched": 1})


@pytest.mark.parametrize("refused", ["manifests/0", "-000/zarr.json"])
def test_verify_does_not_take_expired_credentials_for_damage(cloud, inputs, refused):  # noqa: F811
    build_numbers(inputs, "s3://bucket/out")
    cloud.before = lambda request: error(400, "ExpiredToken") if refused in request.key else None
    with pytest.raises(CredentialsError, match="ExpiredToken"):
        shardkit.verify("s3://bucket/out", workers=0)


def test_write_once_replaces_a_damaged_file(tmp_path):
    (tmp_path / "blob").write_bytes(b"sa")
    open_storage(tmp_path).write_once("blob", b"same")
    assert (tmp_path / "blob").read_bytes() == b"same"


def test_a_lease_that_was_stored_despite_an_error_is_ours(cloud, monkeypatch):  # noqa: F811
    monkeypatch.setattr(leases, "EXPIRE_S", 0.5)
    cloud.after = lambda request, answer: error(500, "InternalError") if len(cloud.requests) == 1 else answer
    with leases.hold_lease(ObjectStore("s3://bucket"), None):
        assert [request.kind for request in cloud.requests] == ["PUT", "PUT", "GET", "LIST"]
    assert not cloud.objects


def test_a_build_lists_no_file_of_a_shard(cloud, inputs):  # noqa: F811
    build_numbers(inputs, "s3://bucket/out", unit_size=500)
    listed = {key for request in cloud.requests if request.kind == "LIST" for key in request.listed}
    assert sum(key.startswith("out/shards/train") for key in cloud.objects) > 10
    assert listed and not any(key.startswith("out/shards/train") for key in listed)


def mount(monkeypatch, root, folder_errno, file_errno=None):
    """Below `root`, renaming fails with these errors, and there are no hard links."""

    def refusing(real, number_for):
        def call(source, target, **options):
            if Path(target).is_relative_to(root) and (number := number_for(source)):
                raise OSError(number, os.strerror(number), str(source))
            real(source, target, **options)

        return call

    for name in ("rename", "replace"):
        number_for = lambda source: folder_errno if os.path.isdir(source) else file_errno  # noqa: E731
        monkeypatch.setattr(os, name, refusing(getattr(os, name), number_for))
    monkeypatch.setattr(os, "link", refusing(os.link, lambda source: errno.ENOSYS))


def write_three_ways(inputs, root):
    build_numbers(inputs, root / "built", unit_size=500)
    redraw(root / "built", root / "redrawn", BuildArgs(recipe=Numbers, views=2, workers=0))
    with shardkit.Writer(root / "written") as writer:
        writer.add({"x": np.arange(3)})
    return tree(root)


def test_gcsfuse_gets_the_same_files_as_a_disk(inputs, tmp_path, monkeypatch):
    mount(monkeypatch, tmp_path / "mount", errno.EMFILE)
    assert write_three_ways(inputs, tmp_path / "mount") == write_three_ways(inputs, tmp_path / "disk")


def test_mountpoint_is_refused_with_the_way_out(inputs, out, tmp_path, monkeypatch):
    root, advice = tmp_path / "mount", "cannot rename a file.*s3://"
    build_numbers(inputs, out)
    mount(monkeypatch, root, errno.ENOSYS, errno.ENOSYS)
    monkeypatch.setattr(BuildArgs, "start_workers", lambda *_, **__: pytest.fail("work was begun"))
    with pytest.raises(UsageError, match=advice):
        build_numbers(inputs, root / "built")
    with pytest.raises(UsageError, match=advice):
        redraw(out, root / "redrawn", BuildArgs(recipe=Numbers, views=2, workers=0))
    assert not root.exists()
    with pytest.raises(UsageError, match=advice):
        shardkit.Writer(root / "written")
