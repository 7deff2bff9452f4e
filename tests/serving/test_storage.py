import io
import multiprocessing
import pickle
import random

import pytest

from shardkit import ShardkitError, UsageError
from shardkit._storage import is_url
from shardkit._storage.errors import (
    DeniedError,
    MissingBucketError,
    MissingObjectError,
    ObjectExistsError,
    StorageError,
    UnreachableError,
)
from shardkit._storage.objects import ObjectStore

DATA = random.Random(0).randbytes(2_500_000)
NO_RETRIES = {"retry_config": {"max_retries": 0}}


def test_what_counts_as_an_address():
    assert all(map(is_url, ["s3://b/x", "GS://b", "https://host/x", "ftp://host"]))
    assert not any(map(is_url, ["out", "/data/s3://x", "C://data", "s3:/b", None]))


@pytest.mark.parametrize("url", ["ftp://host/x", "s3://", "s3:///x", "https://[x/"])
def test_other_addresses_are_refused(url):
    with pytest.raises(UsageError, match="cannot use"):
        ObjectStore(url)


def test_s3_round_trip_with_odd_names(s3, tmp_path):
    store = pickle.loads(pickle.dumps(ObjectStore(f"{s3.url}/my data #1 100%/")))
    files = {"a": b"", "ab/c": b"1", "a b/Ünï [x]+?#%20.mp4": b"22", "a b/deep/e": b"333"}
    for name, data in files.items():
        store.put(name, data)
    ObjectStore(f"{s3.url}/my data #1 100%-other").put("x", b"x")
    assert dict(store.list()) == {name: len(data) for name, data in files.items()}
    assert sorted(name for name, _ in store.list("a b")) == sorted(name for name in files if name.startswith("a b/"))
    assert {name: store.read(name) for name in files} == files
    assert store.open("a").read() == b""

    (tmp_path / "up").write_bytes(DATA * 7)  # large enough to go in parts
    store.put("large", tmp_path / "up")
    store.download("large", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == DATA * 7
    assert store.size("large") == 7 * len(DATA)
    store.delete([*files, "large", "never there"])
    assert list(store.list()) == []


def test_an_exclusive_put_keeps_the_first(s3):
    store = ObjectStore(s3.url)
    store.put("x", b"first", exclusive=True)
    with pytest.raises(ObjectExistsError, match=f"{s3.url}/x"):
        store.put("x", b"second", exclusive=True)
    assert store.read("x") == b"first"


def test_what_is_missing_is_named(s3):
    for call in (ObjectStore(s3.url).read, ObjectStore(s3.url).size, ObjectStore(s3.url).open):
        with pytest.raises(MissingObjectError, match=f"{s3.url}/nothing does not exist"):
            call("nothing")
    with pytest.raises(MissingBucketError, match="s3://no-such-bucket"):
        list(ObjectStore("s3://no-such-bucket").list())
    with pytest.raises(UsageError, match="colour"):
        ObjectStore(s3.url, {"colour": "red"}).read("x")


def test_a_stream_acts_like_a_file(web):
    (web.folder / "a b").write_bytes(DATA)
    stream, plain, draw = ObjectStore(web.url).open("a b"), io.BytesIO(DATA), random.Random(1)
    for _ in range(20):
        offset, whence = draw.choice([(draw.randrange(len(DATA) + 99), 0), (5, 1), (-draw.randrange(9999), 2)])
        count = draw.choice([0, 1, 5000, 1_200_000, -1])
        assert stream.seek(offset, whence) == plain.seek(offset, whence)
        assert stream.read(count) == plain.read(count)
        assert stream.tell() == plain.tell()


def test_passing_errors_are_retried(web, tmp_path):
    (web.folder / "x").write_bytes(DATA)
    faults = [503, "cut", 500, 429, None, "cut", None]
    web.fault = lambda name: faults.pop(0)
    assert ObjectStore(web.url).read("x") == DATA
    ObjectStore(web.url).download("x", tmp_path / "x")
    assert (tmp_path / "x").read_bytes() == DATA
    assert not faults


@pytest.mark.parametrize(("status", "kind"), [(503, UnreachableError), (403, DeniedError), (400, StorageError)])
def test_lasting_errors_name_the_file_and_no_secret(web, status, kind):
    web.fault = lambda name: status
    with pytest.raises(ShardkitError, match=f"{web.url}/data/x") as caught:
        ObjectStore(web.url.replace("//", "//me:hunter2@") + "/data?signature=hunter2", NO_RETRIES).read("x")
    assert type(caught.value) is kind
    assert "hunter2" not in str(caught.value)


def test_https_checks_the_certificate(secure_web):
    (secure_web.folder / "x").write_bytes(b"hello")
    assert ObjectStore(secure_web.url, secure_web.options).read("x") == b"hello"
    with pytest.raises(UnreachableError):
        ObjectStore(secure_web.url, NO_RETRIES).read("x")
    with pytest.raises(UsageError, match="cannot be listed"):
        list(ObjectStore(secure_web.url).list())


def test_gs(gcs):
    (gcs.folder / "bucket/data").mkdir(parents=True)
    (gcs.folder / "bucket/data/x y").write_bytes(b"hello")
    store = ObjectStore("gs://bucket/data", gcs.options)
    assert list(store.list()) == [("x y", 5)]
    assert store.read("x y", (1, 3)) == b"el"


def test_keys_come_from_an_aws_profile(web, tmp_path, monkeypatch):
    web.fault = lambda name: 403
    (tmp_path / "config").write_text("[profile work]\nregion = eu-north-1\n[profile other]\n")
    (tmp_path / "credentials").write_text("[work]\r\naws_access_key_id = dummy\r\naws_secret_access_key = du%mmy\r\n")
    for key in ("AWS_ACCESS_KEY_ID", "AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(key, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    with pytest.raises(DeniedError):
        ObjectStore("s3://bucket", {"endpoint": web.url, "metadata_endpoint": web.url}).read("x")
    assert "Credential=dummy/" in web.headers[0]["Authorization"]
    assert "/eu-north-1/" in web.headers[0]["Authorization"]

    monkeypatch.setenv("AWS_PROFILE", "other")  # no keys, and instance metadata is switched off
    with pytest.raises(DeniedError):
        ObjectStore("s3://bucket", {"endpoint": web.url, "metadata_endpoint": web.url}).read("x")
    assert [headers["Authorization"] for headers in web.headers[1:]] == [None]


def _read_after_fork(store):
    abandoned = store.stream("x")
    next(abandoned)
    abandoned.close()
    with pytest.raises(MissingObjectError):
        store.read("nothing")
    assert store.read("x") == DATA


def test_a_forked_process_can_read(web):
    (web.folder / "x").write_bytes(DATA)
    store = ObjectStore(web.url)
    assert store.size("x") == len(DATA)
    child = multiprocessing.get_context("fork").Process(target=_read_after_fork, args=(store,), daemon=True)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
