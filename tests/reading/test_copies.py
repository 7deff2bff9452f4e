"""Copies of a dataset that were appended to differently have the same id and version, but are never confused."""

import json
import pickle
import shutil

import numpy as np
import pytest

import shardkit
from shardkit import Loader, ShardkitError
from tests.support.datasets import column, numbered, take
from tests.support.web import serve


def append(path, values):
    with shardkit.Writer(path, append=True) as writer:
        for x in values:
            writer.add({"x": np.int32(x)})
    return shardkit.open(path)


@pytest.fixture
def copy(tmp_path):
    numbered(tmp_path / "first", 8)
    return lambda name, values: append(shutil.copytree(tmp_path / "first", tmp_path / name), values)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("others", [range(100, 104), range(8, 20)], ids=["as many rows", "more rows"])
def test_a_state_fits_only_a_copy_that_grew_alike(copy, tmp_path, others, mixed):
    def loader(dataset):
        return Loader(shardkit.mix([shardkit.open(tmp_path / "first"), dataset]) if mixed else dataset, 4)

    saver = loader(copy("ours", range(8, 12)))
    take(saver, 2)
    state = json.loads(json.dumps(saver.state_dict()))
    other, alike = copy("other", others), copy("alike", range(8, 12))
    for refusing in (loader(other), loader(append(tmp_path / "other", [50]))):
        before = refusing.state_dict()
        with pytest.raises(ShardkitError, match=r"version 2 of .*other is .* appended to differently"):
            refusing.load_state_dict(state)
        assert refusing.state_dict() == before
    expected = column(take(saver, 6), "x")
    for resumed in (loader(alike), loader(append(tmp_path / "alike", [50]))):
        resumed.load_state_dict(state)
        np.testing.assert_array_equal(column(take(resumed, 6), "x"), expected)


def test_a_released_state_has_the_same_shape_and_is_refused_only_where_it_cannot_fit(copy, tmp_path):
    long = copy("long", range(8, 20))
    released = {
        "order_version": 1, "dataset": long.id, "split": "train", "version": [2], "batch_size": 4, "seed": 0,
        "shuffle": False, "epochs": 1, "fraction": 1.0, "fraction_seed": 0, "step": 4,
    }  # fmt: skip
    loader = Loader(long, 4, shuffle=False, epochs=1)
    assert {k: type(v) for k, v in loader.state_dict().items()} == {k: type(v) for k, v in released.items()}
    loader.load_state_dict(released)
    assert column(list(loader), "x").tolist() == [16, 17, 18, 19]

    copy("short", [8])
    loader = Loader(append(tmp_path / "short", range(9, 30)), 4, shuffle=False, epochs=1)
    with pytest.raises(ShardkitError, match="at step 4, but this loader ends at 3"):
        loader.load_state_dict(released)
    assert (loader.dataset.version, loader.step) == (3, 0)
    for version in (2, [], [2, 2], [[2]]):
        with pytest.raises(ShardkitError, match="version"):
            loader.load_state_dict(released | {"version": version})


def test_a_pickle_is_refused_and_the_cache_serves_the_new_rows_once_another_copy_takes_the_place(copy, tmp_path):
    local = copy("data", range(8, 12))
    with serve(tmp_path) as web:
        remote = shardkit.open(f"{web.url}/data", cache=tmp_path / "cache")
        pickles = [pickle.dumps(value) for value in (local, remote, Loader(local, 4))]
        assert [pickle.loads(data)[8]["x"] for data in pickles[:2]] == [8, 8]
        shutil.rmtree(tmp_path / "data")
        copy("data", range(100, 104))
        for data in pickles:
            with pytest.raises(ShardkitError, match="was pickled"):
                pickle.loads(data)
        assert shardkit.open(f"{web.url}/data", cache=tmp_path / "cache")[8]["x"] == 100
