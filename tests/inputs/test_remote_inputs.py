import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardkit._errors import UsageError
from shardkit.builders._recipe import Job
from shardkit.builders._sources import corpus
from shardkit.builders._sources.finding import catalogue, find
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
    assert [row["n"] for item in inputs.values() for _, row in corpus.records(item, Job(""))] == [*range(100)] * 3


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
        assert search(folder, VIDEOS)[1]["urls.csv"] == "has rows that cannot be used"
        assert not server.headers
