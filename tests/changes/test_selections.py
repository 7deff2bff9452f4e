"""`Dataset.select` and `shardkit select`: all that works on a dataset works on a selection."""

import json
import os
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import shardkit
from shardkit import Loader, ShardkitError, UsageError
from shardkit._storage.objects import ObjectStore
from tests.support.changes import (
    FINISH,
    TAGGED,
    assert_sound,
    build_tagged,
    epoch,
    files_holding,
    mark,
    numbers,
    run,
    write_inputs,
)
from tests.support.datasets import column, ragged, take
from tests.support.toy_recipes import tree
from tests.support.web import serve

ORDERS = [{}, {"shuffle": False}, {"shuffle": "windowed", "lanes": 2, "window": 2}, {"buckets": 3}]


@pytest.fixture(params=["listed", "stored", "few removed"])
def chosen(request, tmp_path):
    """A dataset of many shards, and the values of x in a selection of it."""
    ds = ragged(tmp_path / "whole", np.random.default_rng(0).integers(1, 200, 300), shard_size=8000)
    xs = [int(ds[row]["x"]) for row in range(len(ds))]
    if request.param == "listed":
        rows = np.random.default_rng(1).integers(100, 250, 120)
        return ds.select(rows), [xs[row] for row in rows]
    if request.param == "stored":
        run("select whole --where 'x > 90' --repeat 'x % 3' -o part")
        return shardkit.open("part"), [x for x in xs if x > 90 for _ in range(x % 3)]
    run("remove whole --where 'x % 10 = 3 OR x < 40'")
    return shardkit.open("whole"), [x for x in xs if x % 10 != 3 and x >= 40]


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_an_epoch_has_each_row_once_and_resumes_on_other_ranks(chosen, order):
    ds, xs = chosen
    assert [int(ds[row]["x"]) for row in range(len(ds))] == xs == ds.table()["x"].to_pylist()
    assert sorted(epoch(ds, "row", **order)) == list(range(len(xs)))
    loader = Loader(ds, 4, **order)
    for batch in take(loader, 7):
        assert batch["x"].tolist() == [xs[row] for row in batch["row"]]
        assert (batch["tokens"].sum(1) == (batch["x"] + 1) * batch["tokens/length"]).all()
    state, halves = json.loads(json.dumps(loader.state_dict())), []
    for rank in range(2):
        resumed = Loader(pickle.loads(pickle.dumps(ds)), 4, rank=rank, world_size=2, **order)
        resumed.load_state_dict(state)
        halves.append(column(take(resumed, 50), "x").reshape(50, 2))
    assert np.hstack(halves).ravel().tolist() == column(take(loader, 50), "x").tolist()


def test_the_windowed_order_and_buckets_keep_their_point(chosen):
    ds, _ = chosen
    rows = np.array(epoch(ds, "row", shuffle="windowed", lanes=1, window=1))
    assert np.count_nonzero(np.diff(ds._locate(rows)[0])) == len(ds._shards) - 1
    batches = take(Loader(ds, 4, buckets=3), 40)
    widths = sorted({batch["tokens"].shape[1] for batch in batches})
    below = dict(zip(widths, [0, *widths], strict=False))
    assert len(widths) == 3 and all(b["tokens/length"].min() > below[b["tokens"].shape[1]] for b in batches)


def test_selections_mix_nest_and_describe(out):
    ds = shardkit.open(out)
    good, bad = (ds.select(ds.table(f"score {sign} 0.35")["row"]) for sign in "><")
    batches = take(Loader(shardkit.mix([good, bad], [3, 1]), 4), 3)
    assert Counter(column(batches, "number") >= 400) == {True: 9, False: 3}
    batch = next(iter(Loader(good, 4)))
    assert good.describe(batch["row"][0])["half"] == batch["number"][0] / 2
    assert numbers(good.select([-1, 0, 0])) == [numbers(good)[index] for index in (-1, 0, 0)]
    assert numbers(ds.select(np.array(numbers(ds)) == 302)) == [302]
    assert good.select([5, 1]).table("row = 0")["number"].to_pylist() == [numbers(good)[5]]
    for wrong in ([], [24], [0.5], [[1]], "ab", [True, False]):
        with pytest.raises(UsageError, match="select"):
            ds.select(wrong)


def test_a_state_is_refused_by_another_selection(out):
    ds = shardkit.open(out)
    run("select out --where 'row % 2 = 0' -o even")
    run("select out --where 'row % 2 = 1' -o odd")
    datasets = [ds, ds.select(range(12)), ds.select(range(11, -1, -1)), shardkit.open("even"), shardkit.open("odd")]
    for saved in datasets:
        for other in datasets:
            if other is not saved:
                with pytest.raises(ShardkitError, match="the saved state"):
                    Loader(other, 4).load_state_dict(Loader(saved, 4, start_step=2).state_dict())
    loader = Loader(datasets[1], 4, start_step=2)
    run(f"add out --model tests.support.changes:Square {FINISH} --workers 0")
    later = Loader(shardkit.open(out).select(range(12)), 4)
    later.load_state_dict(loader.state_dict())
    assert next(iter(later))["number"].tolist() == next(iter(loader))["number"].tolist()


def test_a_stored_selection_links_its_shards_and_stands_alone(out, tmp_path):
    assert "Made good: 8 rows, from the 24" in run("select out --where 'score > 0.45' -o good")
    payloads = list((tmp_path / "good").glob("shards/*/payload/c/0/0"))
    assert len(payloads) == 2 and all(path.stat().st_nlink == 2 for path in payloads)
    before = tree(tmp_path / "good")
    assert (
        run("select out --where 'score > 0.45' -o good") == "good is up to date.\n"
        and tree(tmp_path / "good") == before
    )
    assert "holds a dataset already" in run("select out --where 'score > 0.1' -o good", 2)
    assert "holds other files" in run("select out --where true -o inputs", 2)
    assert "selects no row" in run("select out --where false -o none", 2) and not (tmp_path / "none").exists()
    assert "must be 0 or more" in run("select out --repeat 'row - 1' -o none", 2)
    out.rename("gone")
    assert sorted(numbers("good")) == [500, 501, 502, 503, 600, 601, 602, 603]
    assert "Stored but not served, of 12 rows: 4 not selected" in run("info good")
    assert_sound("good")


def test_across_file_systems_a_selection_reads_its_source(out, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(18, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    assert "It reads the shards of out" in run("select out --where 'score > 0.45' -o deep/good")
    assert not list((tmp_path / "deep").rglob("payload")) and min(numbers("deep/good")) == 500
    assert_sound("deep/good")
    assert "deep/good reads the shards of out" in build_tagged("inputs/list.csv", "out", "--overwrite", status=2)
    run(f"views deep/good -o again --views 3 --recipe {TAGGED} --workers 0")
    assert numbers("again") == numbers("deep/good")


def test_in_a_bucket_no_media_are_copied_or_fetched_in_vain(s3, tmp_path):
    build_tagged(write_inputs(tmp_path / "inputs", range(1, 7)), "out")
    run(f"add out --model tests.support.changes:Square {FINISH} --workers 0")
    url = s3.upload("out", "data/out")
    run(f"select {url} --where 'score > 0.25' -o {s3.url}/good")
    run(f"select {s3.url}/good --where 'score > 0.45' -o {s3.url}/a/best")
    assert not [
        name for name, _ in ObjectStore(f"{s3.url}/a/best").list() if name.startswith("shards/") and "/c/" in name
    ]
    best = shardkit.open(f"{s3.url}/a/best", cache="cache")
    assert sorted(epoch(best, "square", shuffle="windowed")) == sorted(n * n for n in numbers("out") if n >= 500)
    assert len(list((tmp_path / "cache").rglob("payload"))) == 2
    assert best.describe(0)["source"] in ("5.num", "6.num")
    assert_sound(f"{s3.url}/a/best")
    assert f"{s3.url}/a/best reads shards from here" in run(f"remove {url} --where 'number = 600' --purge --dry-run")
    assert "were copied" in run(f"select {s3.url}/a/best --where 'number = 601' -o home")
    assert numbers("home") == [601] and not files_holding("home", mark(600))


def test_a_changed_dataset_is_read_from_a_web_server(out, tmp_path):
    run("remove out --where 'number = 100' --purge")
    run("remove out --where 'number = 600'")
    with serve(tmp_path) as server:
        ds = shardkit.open(f"{server.url}/out", cache="cache")
        assert ds.version == 3 and numbers(ds) == numbers(out) == ds.table()["number"].to_pylist()


def test_a_long_stored_selection_opens_without_copies_of_its_list(tmp_path):
    count = 200_000
    with shardkit.Writer("whole", shard_size="8MB") as writer:
        for x in range(count):
            writer.add({"x": np.int32(x)})
    run("select whole --repeat 'CASE WHEN row > 60000 THEN 0 ELSE row % 3 END' -o part")
    times = np.where(np.arange(count) > 60_000, 0, np.arange(count) % 3)
    shardkit.open("part")  # for its imports
    tracemalloc.start()
    part = shardkit.open("part")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * times.sum() + 12 * (times != 1).sum() + 1_200_000
    served = np.concatenate([batch["x"][batch["valid"]] for batch in Loader(part, 8192, epochs=1, shuffle=False)])
    np.testing.assert_array_equal(served, np.repeat(np.arange(count), times))
