"""The Writer's origins, assets and appends, and what verify makes of an encoding's label."""

import numpy as np
import pytest

import shardkit
from shardkit import Field, Loader, ShardkitError, UsageError, Writer
from shardkit.builders import media
from tests.support.datasets import origin
from tests.support.toy_recipes import build_numbers, tree, write_numbers


def write(path, values, **options):
    with Writer(path, 100, **options) as writer:
        for x in values:
            writer.add({"x": np.int32(x)}, [{"v": x}, {"v": -x}], origin={"source": f"{x}.png"})
    return shardkit.open(path)


def test_an_append_is_a_new_version(tmp_path):
    first = write(tmp_path, range(5), append=True, compressor="lz4", assets={"a.txt": b"a"})
    loader, before = Loader(first, 1), tree(tmp_path)
    loader.seek(3)
    ds = write(tmp_path, range(5, 9), append=True, assets={"a.txt": b"a", "b.txt": b"b"})
    assert (ds.id, ds.version, ds.asset("a.txt"), ds.asset("b.txt")) == (first.id, 2, b"a", b"b")
    assert [(ds[i]["x"], ds.get(i, 1)["v"], ds.describe(i)["source"]) for i in range(9)] == [
        (x, -x, f"{x}.png") for x in range(9)
    ]
    assert tree(tmp_path).items() >= before.items() and shardkit.verify(tmp_path).ok
    resumed = Loader(ds, 1)
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed))["x"] == next(iter(loader))["x"]
    assert write(tmp_path, [], append=True).version == 2


def test_origins_follow_their_rows_through_the_sort(tmp_path):
    with Writer(tmp_path, fields=[Field("x", "uint8", (None,))]) as writer:
        for length in (3, 1, 2):
            writer.add({"x": [0] * length}, origin=None if length == 1 else {"length": np.int64(length)})
        for bad, message in (("a.png", "must be a dict"), ({"when": object()}, "not JSON data")):
            with pytest.raises(ShardkitError, match=f"row 3: .*{message}"):
                writer.add({"x": []}, origin=bad)
    ds = shardkit.open(tmp_path)
    assert [origin(ds, row) for row in range(3)] == [{}, {"length": 2}, {"length": 3}]


def test_an_origin_is_never_lost_in_silence(tmp_path):
    with Writer(tmp_path) as writer:
        writer.add({"x": 1})
        with pytest.raises(ShardkitError, match="first row had none"):
            writer.add({"x": 2}, origin={"source": "a"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fields": [Field("x", "int8")]}, "other fields"),
        ({"compressor": "zstd"}, "has the compressor 'none'"),
        ({"assets": {"a.txt": b"other"}}, "another asset 'a.txt'"),
        ({"assets": {"../a": b""}}, "cannot name an asset"),
        ({"assets": {"b.txt": "text"}}, "dict of bytes"),
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(tmp_path, options, message):
    write(tmp_path, range(5), assets={"a.txt": b"a"})
    before = tree(tmp_path)
    with pytest.raises(ShardkitError, match=message):
        Writer(tmp_path, append=True, **options)
    assert tree(tmp_path) == before


def test_a_failed_append_leaves_the_dataset_as_it_was(tmp_path):
    write(tmp_path, range(5))
    before = tree(tmp_path)
    with pytest.raises(ShardkitError, match="cannot hold"), Writer(tmp_path, 100, append=True) as writer:
        with pytest.raises(ShardkitError, match="another command is writing"):
            Writer(tmp_path, append=True)
        for x in (*range(9), 0.5):
            writer.add({"x": x}, [{"v": 0}] * 2)
    assert tree(tmp_path) == before
    (tmp_path / "shards/train-000099").mkdir()  # as a killed writer leaves it
    assert len(write(tmp_path, [5], append=True)) == 6 and not (tmp_path / "shards/train-000099").exists()


def test_a_recipes_dataset_is_not_appended_to(tmp_path):
    build_numbers(write_numbers(tmp_path / "in"), tmp_path / "out")
    with pytest.raises(UsageError, match="shardkit build --append"):
        Writer(tmp_path / "out", append=True)


@pytest.mark.parametrize(
    ("value", "encoding", "ok"),
    [
        (np.zeros((16, 16, 3), np.uint8), "block", False),
        (media.to_patches(np.zeros((16, 16, 3), np.uint8), 16), "block", False),
        (np.zeros((2, 240), np.float32), "block", False),
        (np.zeros((4, 64), np.float32), "mel8", False),
        (media.encode_block(np.zeros((2, 24, 24, 3), np.uint8), 24), "block", True),
        (np.zeros((16, 16, 3), np.uint8), "my own", True),
    ],
)
def test_verify_checks_a_label_against_the_shape(tmp_path, value, encoding, ok):
    with Writer(tmp_path, fields=[Field("frames", value.dtype, value.shape, encoding=encoding)]) as writer:
        writer.add({"frames": value})
    problems = shardkit.verify(tmp_path, quick=True).problems
    assert [(each.field, f"label {encoding!r}" in each.fault) for each in problems] == (
        [] if ok else [("frames", True)]
    )
