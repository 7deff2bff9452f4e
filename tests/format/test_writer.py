import numpy as np
import pytest
import tensorstore
import zarr

import shardkit
from shardkit import Field, ShardkitError, Window, Writer
from tests.support.datasets import every_kind, every_kind_row


@pytest.mark.parametrize("compressor", ["none", "lz4", "zstd"])
def test_stock_libraries_read_what_was_written(tmp_path, compressor):
    ds = every_kind(tmp_path / "d", 6, compressor)
    shard = zarr.open_group(tmp_path / "d", mode="r")["shards/train-000000"]
    arrays = {name: array[:] for name, array in shard.arrays()}
    for name, values in arrays.items():
        store = {"driver": "file", "path": str(tmp_path / "d/shards/train-000000" / name)}
        other = tensorstore.open({"driver": "zarr3", "kvstore": store}).result().read().result()
        np.testing.assert_array_equal(other, values)
    rows = [every_kind_row(int(ds[i]["x"]))[0] for i in range(shard.attrs["rows"])]
    np.testing.assert_array_equal(arrays["big"], [row["big"] for row in rows])
    np.testing.assert_array_equal(arrays["wave"], np.concatenate([row["wave"] for row in rows]))


def test_rows_are_copied_and_shards_keep_to_their_size(tmp_path):
    reused = np.zeros(100_000, ">u2")
    with Writer(tmp_path / "d", "9MB") as writer:
        for x in range(100):
            reused[:] = x
            writer.add({"x": reused, "label": x / 2})
    ds = shardkit.open(tmp_path / "d")
    assert [(row["x"][-1], row["label"]) for row in ds] == [(x, x / 2) for x in range(100)]
    assert ds._manifest.shards["rows"] == [44, 44, 12]
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "d/shards/train-000001/x")[:, 7], np.arange(44, 88))


@pytest.mark.parametrize(
    ("row", "views", "message"),
    [
        ({"x": [1, 2, 3]}, (), r"shape \(3,\), but \(2,\)"),
        ({"x": [1, 256]}, (), "cannot hold"),
        ({"x": [1, 0.5]}, (), "cannot hold"),
        ({"x": ["a", "b"]}, (), "cannot hold"),
        ({"x": [1, [2]]}, (), "not an array"),
        ({"y": [1, 2]}, (), r"fields \['y'\]"),
        ({"x": [1, 2]}, [{"v": 1}], "1 view,"),
        ([1, 2], (), "dict"),
    ],
)
def test_a_wrong_row_is_refused_and_nothing_is_lost(tmp_path, row, views, message):
    with Writer(tmp_path / "d") as writer:
        writer.add({"x": np.array([1, 2], np.uint8)})
        with pytest.raises(ShardkitError, match=f"row 1: .*{message}"):
            writer.add(row, views)
        writer.add({"x": [3, 4]})
    assert [row["x"].tolist() for row in shardkit.open(tmp_path / "d")] == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (lambda: [Field("row", "int8")], "cannot name"),
        (lambda: [Field("x", "U4")], "has type"),
        (lambda: [Field("x", "int8", (3, None))], "shape"),
        (lambda: [Field("x", "int8", (None,)), Field("x/length", "int8")], "twice"),
        (lambda: [Field("x", "int8", per="basis")], "at least one"),
        (lambda: [Field("x", "int8"), Window("w", "x", "x", 3)], "ragged row field"),
        (lambda: [Field("x", "int8", (None,)), Window("w", "x", "at", 3)], "'at' must be declared"),
        (lambda: {"x": "int8"}, "list of"),
    ],
)
def test_wrong_fields_are_refused_before_anything_is_written(tmp_path, fields, message):
    with pytest.raises(ShardkitError, match=message):
        Writer(tmp_path / "d", fields=fields())
    assert not (tmp_path / "d").exists()


def test_only_a_closed_writer_leaves_a_dataset_and_none_writes_over_files(tmp_path):
    with pytest.raises(KeyError), Writer(tmp_path / "d", 10) as writer:
        writer.add({"x": 1}), writer.add({"x": 2})
        raise KeyError
    with pytest.raises(ShardkitError, match="no row"):
        Writer(tmp_path / "d").close()
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine").write_text("keep")
    with pytest.raises(ShardkitError, match="not an empty folder"):
        Writer(tmp_path)


@pytest.mark.parametrize(("rows", "size"), [(10, 921_600), (13, 700_000), (211, 40_000), (7001, 640)])
def test_the_last_chunk_wastes_next_to_nothing(tmp_path, rows, size):
    with Writer(tmp_path / "d") as writer:
        for _ in range(rows):
            writer.add({"x": np.zeros(size, np.uint8)})
    assert sum(shardkit.open(tmp_path / "d")._manifest.shards["bytes"]) < rows * (size + 32) * 1.001 + 2500


@pytest.mark.parametrize("shape", [None, (2,), (None,)])
def test_large_whole_numbers_of_mixed_types_stay_exact(tmp_path, shape):
    rows = [[np.uint64(2**63 + 1), 1], [np.uint64(2**60 + 1), np.int64(2)]]
    with Writer(tmp_path / "d", fields=shape and [Field("x", "uint64", shape)]) as writer:
        for row in rows:
            writer.add({"x": row})
        with pytest.raises(ShardkitError, match="cannot hold"):
            writer.add({"x": [2**63 + 1, -1]})
    assert [row["x"].tolist() for row in shardkit.open(tmp_path / "d")] == [[2**63 + 1, 1], [2**60 + 1, 2]]


def test_large_whole_numbers_stay_exact_across_views(tmp_path):
    numbers = [np.array([2**63 + 1], np.uint64), np.array([2**60 + 1], np.int64)]
    with Writer(tmp_path / "d", fields=[Field("x", "uint64", (None,), per="view")]) as writer:
        writer.add({}, [{"x": number} for number in numbers])
    assert [int(shardkit.open(tmp_path / "d").get(0, view)["x"][0]) for view in (0, 1)] == [2**63 + 1, 2**60 + 1]
