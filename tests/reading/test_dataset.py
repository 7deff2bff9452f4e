import pickle

import numpy as np
import pytest

import shardkit
from shardkit import ShardkitError
from shardkit._format import array_file
from tests.support.datasets import assert_every_kind, column, every_kind, numbered, take


@pytest.mark.parametrize("compressor", ["none", "lz4", "zstd"])
@pytest.mark.parametrize("maps", [30_000, 5, 0], ids=["mapped", "partly mapped", "pread"])
def test_every_kind_of_field_reads_back(tmp_path, monkeypatch, compressor, maps):
    monkeypatch.setattr(array_file, "MAX_MAPS", len(array_file._maps) + maps if maps else 0)
    ds = every_kind(tmp_path / "d", compressor=compressor)
    assert len(ds._shards) > 2
    assert sorted(int(row["x"]) for row in ds) == list(range(12))
    for index, example in enumerate(ds.all_views()):
        assert_every_kind(example, index % 2)
    for batch in shardkit.Loader(ds, 5, epochs=2):
        for slot, view in enumerate(batch["view"]):
            assert_every_kind({key: value[slot] for key, value in batch.items()}, view)


def test_a_mix_fills_its_slots_from_each_dataset(tmp_path):
    both = shardkit.mix([every_kind(tmp_path / "a"), every_kind(tmp_path / "b", 7, "zstd")])
    for batch in shardkit.Loader(both, 6, epochs=2):
        for slot, view in enumerate(batch["view"]):
            assert_every_kind({key: value[slot] for key, value in batch.items()}, view)


def test_a_dataset_acts_like_a_list(tmp_path):
    ds, plain = numbered(tmp_path / "d", 25, 10), list(range(25))
    for index in (0, 9, 10, 24, -1, -25, np.int64(3)):
        assert ds[index]["x"] == plain[index]
    for index in (25, -26):
        with pytest.raises(IndexError, match="no row") as caught:
            ds[index]
        assert isinstance(caught.value, ShardkitError)
    with pytest.raises(ShardkitError, match="no view 1"):
        ds.get(0, view=1)
    with pytest.raises(ShardkitError, match="whole number"):
        ds["x"]


def test_pickles_hold_the_place_and_notice_another_dataset_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds = numbered("d", 300, views=2)
    loader = shardkit.Loader(shardkit.mix([ds, ds], [1, 2]), 8)
    take(loader, 3)
    pickled = pickle.dumps(ds)
    assert ds[5]["x"] == 5
    assert len(pickled) < 400 + 3 * len(ds._storage.where)
    monkeypatch.chdir("/")
    assert pickle.loads(pickled).get(7, 1)["y"] == 7001
    copy = pickle.loads(pickle.dumps(loader))
    np.testing.assert_array_equal(column(take(copy, 2), "y"), column(take(loader, 2), "y"))
    (tmp_path / "d").rename(tmp_path / "old")
    numbered(tmp_path / "d", 300, base=1)
    with pytest.raises(ShardkitError, match="now holds dataset"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"split": "validation"}, "only train.*--holdout"), ({"version": 2}, "no version 2; it has 1")],
)
def test_what_is_not_there_is_named(tmp_path, options, message):
    numbered(tmp_path / "d", 3)
    with pytest.raises(ShardkitError, match=message):
        shardkit.open(tmp_path / "d", **options)


def test_a_custom_finish_gets_one_leading_axis_and_what_it_names(tmp_path):
    numbered(tmp_path / "d", 12)

    def finish(stored, dtype, scale=1):
        assert stored["x"].ndim == 1
        return {"pair": np.stack([stored["x"], stored["x"] * scale], 1).astype(dtype)}

    ds = shardkit.open(tmp_path / "d", finish=finish)
    [stored] = take(shardkit.Loader(ds, 6, shuffle=False), 1)
    batch = ds.finish({key: value.reshape(2, 3) for key, value in stored.items()}, np.float16, scale=2)
    assert set(batch) == {"pair", "row", "view", "valid"}
    assert batch["pair"].dtype == np.float16
    assert batch["pair"].tolist() == [[[0, 0], [1, 2], [2, 4]], [[3, 6], [4, 8], [5, 10]]]
    assert ds.finish(ds[4])["pair"].tolist() == [4, 4]
    for call, message in [
        (lambda: ds.finish(stored, "int8"), "dtype"),
        (lambda: ds.finish({}), "x is missing"),
        (lambda: ds.finish(stored, ratio=1), "ratio"),
        (lambda: ds.as_tuple(batch), "dicts"),
    ]:
        with pytest.raises(ShardkitError, match=message):
            call()
