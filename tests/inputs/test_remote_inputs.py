import errno
import gzip
import os

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardkit import UsageError
from shardkit.builders import Job, MachineError
from shardkit.builders._sources import corpus
from shardkit.builders._sources.finding import catalogue, find
from shardkit.builders._sources.finding.tree import Tree
from tests.support.cloud import cloud, error  # noqa: F401
from tests.support.inputs import TEXT, VIDEOS, search, tar_bytes, write
from tests.support.s3 import s3  # noqa: F401
from tests.support.web import serve


@pytest.fixture
def folder(tmp_path):
    write(tmp_path, ["a.mp4", "a.en.vtt", "sub dir/é [x] 100%.mp4", "sub dir/x.srt"])
    shard = tar_bytes({"1.mp4": b"one", "1.txt": b"words"})
    manifest = "path,transcript\na.mp4,a.en.vtt\nsub dir/é [x] 100%.mp4,sub dir/x.srt\ngone.mp4,\n"
    return write(tmp_path, {"0.tar": shard, "1.tar": gzip.compress(shard), "m.csv": manifest})


def contents(spec):
    inputs, skipped = search(spec, VIDEOS)
    files = {name: [(file.name, file.read(99)) for file in (i.file, *i.sidecars)] for name, i in inputs.items()}
    return files, skipped, [source.fingerprint for source in find([spec], VIDEOS).sources]


def test_a_bucket_gives_what_the_folder_gives(folder, s3):  # noqa: F811
    url = s3.upload(folder, "in")
    for spec in ("", "/", "/a.mp4", "/sub dir", "/**/*.mp4", "/?.tar", "/{0..2}.tar", "/m.csv"):
        assert contents(url + spec) == contents(f"{folder}{spec}"), spec
    write(folder, {"far.csv": f"path\n{url}/a.mp4\n"})
    assert contents(f"{folder}/far.csv")[0] == {"in/a.mp4": [("in/a.mp4", b"a.mp4"), ("in/a.en.vtt", b"a.en.vtt")]}
    with pytest.raises(UsageError, match="there is no file or folder"):
        find([f"{url}/missing"], VIDEOS)


def test_corpora_in_a_bucket(tmp_path, s3, monkeypatch):  # noqa: F811
    monkeypatch.setattr(catalogue, "PART_BYTES", 300)
    table = pa.table({"n": range(100)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=40)
    with pa.ipc.new_stream(tmp_path / "b.arrow", table.schema) as writer:
        writer.write_table(table, 10)
    write(tmp_path, {"c.jsonl": "".join(f'{{"n": {n}}}\n' for n in range(100))})
    inputs, _ = search(s3.upload(tmp_path, "in"), TEXT)
    assert len(inputs) == 3 + 1 + 3
    assert [row["n"] for item in inputs.values() for _, row in corpus.read_records(item, Job(""))] == [*range(100)] * 3


def test_a_web_server(folder):
    with serve(folder) as server:
        for spec in ("/{0..2}.tar", "/m.csv"):
            assert contents(server.url + spec) == contents(f"{folder}{spec}")
        signed = f"{server.url}/sub%20dir/%C3%A9%20[x]%20100%25.mp4?key=a/b"
        assert contents(signed) == contents(f"{folder}/sub dir/é [x] 100%.mp4")
        with pytest.raises(UsageError, match="web folders cannot be listed") as caught:
            find([f"{server.url}/sub%20dir?key=secret"], VIDEOS)
        assert "secret" not in str(caught.value)


def test_a_table_from_elsewhere_names_no_local_file(folder):
    write(folder, {"m.csv": f"path\na.mp4\n{folder}/a.mp4\nfile://{folder}/a.mp4\n"})
    with serve(folder) as server:
        inputs, skipped = search(f"{server.url}/m.csv", VIDEOS)
    assert [item.file.location for item in inputs.values()] == [f"{server.url}/a.mp4"]
    assert list(skipped.values()) == ["not found"] * 2


def test_a_table_that_is_only_found_causes_no_request(folder):
    with serve(folder) as server:
        write(folder, {"urls.csv": f"url\n{server.url}/a.mp4\n"})
        assert search(folder, VIDEOS)[1]["urls.csv"] == "names no input under this folder"
        assert not server.headers


def test_a_key_that_cannot_be_fetched_is_reported_and_the_others_are_found(s3):  # noqa: F811
    client = boto3.Session().client("s3", endpoint_url=s3.endpoint)
    for key in ("a.mp4", "b/1 +.mp4", "b//2.mp4", "b/3.mp4", "c.mp4"):
        client.put_object(Bucket=s3.url.removeprefix("s3://"), Key=f"in/{key}", Body=b"data")
    inputs, skipped = search(f"{s3.url}/in", VIDEOS)
    assert sorted(inputs) == ["a.mp4", "b/1 +.mp4", "b/3.mp4", "c.mp4"]
    assert [(name.rstrip("/"), why) for name, why in skipped.items()] == [
        ("b//2.mp4", "has a key that cannot be fetched")
    ]


def test_a_bucket_that_goes_is_no_missing_file(cloud):  # noqa: F811
    cloud.objects["a.mp4"] = b"data"
    tree = Tree()
    assert tree.root("s3://goes/")[0].size("a.mp4") == 4
    cloud.before = lambda request: error(404, "NoSuchBucket")
    assert tree.root("s3://never-there/")[0].size("b.mp4") is None
    for call in (lambda folder: folder.size("b.mp4"), lambda folder: folder.files()):
        with pytest.raises(MachineError, match="NoSuchBucket"):
            call(tree.root("s3://goes/")[0])


@pytest.mark.parametrize("number", [errno.ESTALE, errno.ENOTCONN, errno.EIO])
@pytest.mark.parametrize(("call", "lost"), [("scandir", "sub dir/"), ("stat", "a.mp4"), ("lstat", "sub dir")])
def test_a_lost_mount_is_no_inputs_fault(folder, monkeypatch, number, call, lost):
    def failing(path, *arguments, real=getattr(os, call), **options):  # noqa: B008
        if path == f"{folder}/{lost}":
            raise OSError(number, os.strerror(number), path)
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(MachineError, match=os.strerror(number)):
        search(folder, VIDEOS)
