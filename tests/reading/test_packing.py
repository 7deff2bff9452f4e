"""`Loader(pack=)`, against the rows read one by one."""

import json
import pickle
import re
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardkit
from shardkit import Field, Loader, Seed, ShardkitError, UsageError, Window
from shardkit.builders import Accepts, Recipe, Row, build
from shardkit.readers._patterns import patterns_of
from tests.support.changes import TAGGED, run
from tests.support.datasets import column, numbered, ragged, take
from tests.support.web import serve

LENGTHS = np.random.default_rng(0).lognormal(3.3, 0.7, 600).astype(int).clip(0, 200).tolist()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    ragged(path := tmp_path_factory.mktemp("packing") / "d", [0, *LENGTHS])
    return path


@pytest.fixture(scope="module")
def ds(path):
    return shardkit.open(path)


def packs_of(batches, key="row"):
    """The values of each real pack's rows."""
    every = (zip(batch[key], batch["valid"], strict=True) for batch in batches)
    return [tuple(values[valid].tolist()) for each in every for values, valid in each if valid.any()]


def assert_whole(datasets, batch):
    """Each pack holds exactly its rows, end to end, and then zeros."""
    for pack, rows in enumerate(batch["row"]):
        places, numbers = np.flatnonzero(rows >= 0), batch.get("dataset", 0 * batch["row"])[pack]
        seeds = batch["seed"][pack] if "seed" in batch else [None] * len(rows)
        alone = [datasets[numbers[n]].get(rows[n], batch["view"][pack, n], seed=seeds[n]) for n in places]
        for key in alone[0] if alone else ():
            if f"{key}/length" in batch:
                joined = np.concatenate([row[key][: row[f"{key}/length"]] for row in alone])
                np.testing.assert_array_equal(batch[key][pack, : len(joined)], joined, strict=True)
                assert not batch[key][pack, len(joined) :].any()
            else:
                np.testing.assert_array_equal(batch[key][pack, places], [row[key] for row in alone])
                assert not batch[key][pack, rows < 0].any()


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("rows", [None, [5, 5, 0, *range(600, 300, -1)]])
def test_each_row_comes_whole_and_once_an_epoch(ds, shuffle, rows):
    ds = ds if rows is None else ds.select(rows)
    loader = Loader(ds, 5, pack=256, epochs=1, shuffle=shuffle)
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert len(batches) == len(loader) and {batch["tokens"].shape for batch in batches} == {(5, 256)}
        assert sorted(sum(packs_of(batches), ())) == list(range(len(ds)))
    for step, batch in enumerate(epochs[0]):
        assert_whole([ds], batch)
        assert all(np.array_equal(batch[key], values) for key, values in loader.rows_at(step).items())
    first, second = ({*map(frozenset, packs_of(batches))} for batches in epochs)
    assert len(first & second) <= len(first) // 10 if shuffle else first == second


@pytest.mark.filterwarnings("ignore:the epochs outnumber")
@pytest.mark.parametrize(("compressor", "io"), [("none", "map"), ("zstd", "read")])
def test_fields_of_every_kind_are_packed_in_reused_memory(tmp_path, compressor, io):
    fields = [
        *(Field("frames", "float16", (None, 3)), Field("label", "int8", (None,)), Field("big", "uint8", (128, 128))),
        *(Field("pixels", "uint8", (None,), encoding="dense, several"), Field("mask", "int16", (None,), per="view")),
        *(Field("wave", "int16", (None,)), Seed(), Window("crop", "wave", "seed", 5)),
    ]
    rng = np.random.default_rng(1)
    with shardkit.Writer(tmp_path / "d", 300_000, fields=fields, compressor=compressor) as writer:
        for length in rng.integers(1, 20, 30):
            sizes = {"frames": (length, 3), "label": length, "big": (128, 128), "wave": 30}
            sizes["pixels"] = rng.choice([0, 500, 40_000])
            views = [{"mask": rng.integers(1, 9, rng.integers(5))} for _ in range(2)]
            writer.add({name: rng.integers(1, 99, size) for name, size in sizes.items()}, views=views)
    ds = shardkit.open(tmp_path / "d", io=io)
    for rows in (ds, ds.select(ds.lengths() <= 17)):
        for batch in islice(Loader(rows, 2, pack=32 if rows is ds else 17, prefetch=0), 0, 100, 9):
            assert batch["label"].shape == batch["frames"].shape[:2]
            assert_whole([rows], batch)


@pytest.mark.parametrize(
    ("name", "capacity"),
    [
        *(("log-normal", 512), ("narrow", 512), ("two peaks", 512), ("close peaks", 256), ("equal", 4100)),
        ("in one bin", 4100),
    ],
)
def test_95_percent_of_the_places_are_filled(tmp_path, name, capacity):
    rng, count = np.random.default_rng(2), 3000
    lengths = {
        "log-normal": rng.lognormal(4, 0.8, count),
        "narrow": rng.lognormal(5.1, 0.1, count),
        "two peaks": rng.normal(rng.choice([20, 150], count), 4),
        "close peaks": rng.normal(rng.choice([46, 72], count), 3),
        "equal": np.full(count // 10, 1025),
        "in one bin": [1025] * 299 + [1088],
    }[name]
    with shardkit.Writer(tmp_path / "d", fields=[Field("x", "bool", (None,))]) as writer:
        for length in np.clip(lengths, 1, capacity).astype(int):
            writer.add({"x": np.ones(length, bool)})
    assert column(list(Loader(shardkit.open(tmp_path / "d"), 1, pack=capacity, epochs=1)), "x").mean() >= 0.95


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([1, 7, 100, 9001]))
def test_patterns_have_one_place_that_fits_for_each_row(data, capacity):
    lengths = st.integers(1 + capacity // 50, capacity)
    histogram = data.draw(st.dictionaries(lengths, st.sampled_from([1, 2, 9, 300]), min_size=1, max_size=70))
    patterns = patterns_of(histogram, capacity)
    assert all(0 < sum(pattern) <= capacity and packs > 0 for pattern, packs in patterns.items())
    places = sorted(length for pattern, packs in patterns.items() for length in pattern * packs)
    assert all(row <= place for row, place in zip(sorted(Counter(histogram).elements()), places, strict=True))


def test_a_long_row_is_refused_with_the_selection_that_leaves_it_out(ds):
    longer = sum(length > 99 for length in LENGTHS)
    with pytest.raises(UsageError, match=f"has {longer} longer rows.*Raise pack to {max(LENGTHS)}") as error:
        Loader(ds, 2, pack=99)
    short = eval(re.search(r"ds\.select.*", str(error.value))[0])
    assert ds.lengths().tolist() == [ds[row]["tokens/length"] for row in range(len(ds))]
    assert len(sum(packs_of(Loader(short, 2, pack=99, epochs=1)), ())) == len(ds) - longer


@pytest.mark.parametrize("weights", [None, {0: [1, 3], 9: [1, 1]}])
def test_it_resumes_exactly_on_other_ranks(ds, weights):
    def loader(**more):
        return Loader(shardkit.mix([ds, ds.select(range(50))], weights), 6, pack=200, seed=3, **more)

    unbroken = loader()
    steps = [(batch, unbroken.state_dict()) for batch, _ in zip(unbroken, range(45), strict=False)]
    assert_whole(unbroken.dataset.datasets, steps[-1][0])
    for at, count in (0, 2), (20, 3):
        ranks = [loader(rank=rank, world_size=count, threads=2) for rank in range(count)]
        for rank in ranks:
            rank.load_state_dict(json.loads(json.dumps(steps[at][1])))
        for (whole, _), *parts in zip(steps[at + 1 :], *pickle.loads(pickle.dumps(ranks)), strict=False):
            for key, value in whole.items():
                np.testing.assert_array_equal(column(parts, key), value, strict=True)
    with pytest.raises(ShardkitError, match="the saved state has pack 200"):
        Loader(unbroken.dataset, 6, pack=201, seed=3).load_state_dict(steps[0][1])


def test_the_datasets_of_a_mix_share_packs_unless_they_have_weights(tmp_path):
    both = [ragged(tmp_path / "long", [30] * 40), ragged(tmp_path / "short", [10] * 40, base=40)]
    packs = packs_of(Loader(shardkit.mix(both), 4, pack=40, epochs=1), "x")
    assert len(packs) == 40 and sorted(sum(packs, ())) == list(range(80))
    rows = sum(packs_of(take(Loader(shardkit.mix(both, [1, 3]), 7, pack=40), 20), "dataset"), ())
    assert np.mean(rows) == 0.75


def test_a_run_keeps_its_packs_after_a_removal_a_purge_and_an_append(tmp_path):
    (tmp_path / "a.num").write_text(" ".join(map(str, range(90))))
    (tmp_path / "b.num").write_text("100 101")
    build(tmp_path / "a.num", path := tmp_path / "d", recipe=TAGGED, workers=0, shard_size=400_000)
    before = Loader(shardkit.open(path), 2, pack=18, epochs=1)
    state, packs, gone = before.state_dict(), packs_of(before, "number"), set()
    for number, command in [
        (5, f"remove {path} --where 'half = 2.5' --yes"),
        (8, f"remove {path} --where 'half = 4' --purge --yes --recipe {TAGGED}"),
        (-1, f"build {tmp_path}/b.num -o {path} --append --recipe {TAGGED} --workers 0"),
    ]:
        run(command)
        gone.add(number)
        (after := Loader(shardkit.open(path), 2, pack=18, epochs=1)).load_state_dict(state)
        batches = list(after)
        assert packs_of(batches, "number") == [tuple(n for n in pack if n not in gone) for pack in packs]
        for batch in batches:
            assert_whole([after.dataset], batch)


def test_remote_rows_are_packed_without_a_download_before_the_first_batch(path, tmp_path):
    with serve(path.parent) as web:
        local, remote = shardkit.open(path), shardkit.open(f"{web.url}/d", cache=tmp_path)
        loaders = [Loader(ds, 4, pack=256) for ds in (local, remote)]
        assert not list(tmp_path.rglob("tokens"))
        np.testing.assert_array_equal(*(column(take(loader, 30), "tokens") for loader in loaders))
        assert list(tmp_path.rglob("tokens"))
        np.testing.assert_array_equal(local.lengths(), remote.lengths())
        small = shardkit.open(f"{web.url}/d", cache=tmp_path / "small", cache_limit=70_000)
        with pytest.raises(UsageError, match=r"every shard all the time.*and no pack"):
            next(iter(Loader(small, 4, pack=256, shuffle=False)))


def test_rows_that_only_look_packed_get_no_further_keys(tmp_path):
    with shardkit.Writer(tmp_path / "d") as writer:
        writer.add(row := dict.fromkeys(["input_ids", "position_ids", "segment_ids"], np.arange(3)))
    ds = shardkit.open(tmp_path / "d")
    assert ds.finish(next(iter(Loader(ds, 1)))).keys() == {*row, "row", "view", "valid"}


def test_damage_is_reported_as_such(tmp_path):
    ds = ragged(tmp_path / "d", [3, 4, 5])
    [file] = (tmp_path / "d").glob("shards/*/row-records/c/0/0")
    data = bytearray(file.read_bytes())
    data[4 + 16 + 2] = 9  # a length
    file.write_bytes(data)
    with pytest.raises(ShardkitError, match="checksum is wrong"):
        ds.lengths()


def test_finish_says_where_each_row_lies_in_every_framework(ds):
    import jax

    from shardkit.readers.jax import batches as jax_batches
    from shardkit.readers.torch import batches as torch_batches

    plain, on_torch, on_jax, stacked = (Loader(ds, 4, pack=256) for _ in range(4))
    batch = ds.finish(next(iter(plain)), cu_seq_lens=True)
    pieces = []
    for pack, lengths in enumerate(batch["tokens/length"].tolist()):
        padding = 256 - sum(lengths)
        assert batch["position_ids"][pack].tolist() == [n for length in lengths for n in range(length)] + [0] * padding
        ids = [number for number, length in enumerate(lengths, 1) for _ in range(length)]
        assert batch["segment_ids"][pack].tolist() == ids + [0] * padding
        pieces += filter(None, [*lengths, padding])
    assert np.diff(batch["cu_seq_lens_q"]).tolist() == pieces and batch["max_length_k"] == 256
    mesh = jax.make_mesh((2,), ("data",), (jax.sharding.AxisType.Explicit,))
    sharded = next(jax_batches(on_jax, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))))
    for found in (
        ds.finish(next(torch_batches(on_torch)), cu_seq_lens=True),
        jax.jit(ds.finish)(sharded),
        ds.finish(next(jax_batches(stacked, jax.devices()[:2])), cu_seq_lens=True),
    ):
        for key in found.keys() & {"position_ids", "segment_ids", "cu_seq_lens_k"} | {"segment_ids"}:
            values = np.asarray(found[key]).ravel()  # in JAX, sequences of no tokens follow the last
            np.testing.assert_array_equal(np.unique(values) if "cu_" in key else values, batch[key].ravel())


@pytest.mark.parametrize(
    "options",
    [{"fraction": 0.5}, {"buckets": 2}, {"shuffle": "windowed"}, {"batch_size": None, "tokens_per_batch": 999}],
)
def test_other_orders_are_refused(ds, options):
    with pytest.raises(UsageError, match="pack needs batch_size, and combines with no"):
        Loader(ds, **{"batch_size": 4, "pack": 256} | options)


def test_what_has_no_sequences_is_refused(ds, tmp_path):
    with pytest.raises(UsageError, match="has no sequences to pack"):
        Loader(numbered(tmp_path / "d", 5), 2, pack=8)
    with pytest.raises(UsageError, match="cu_seq_lens is for packed batches"):
        ds.finish(next(iter(Loader(ds, 2))), cu_seq_lens=True)


class Spelt(Recipe):
    """A row for each length in a file. A corrected row has an item for each letter of its text."""

    name, accepts = "spelt", Accepts(media=frozenset({".num"}))

    def fields(self):
        return [Field("letters", "uint8", (None,))]

    def load(self, item, job):
        for length in item.file.read(10**6).split():
            yield Row({"letters": [1] * int(length)}, {"source": item.name})

    def updatable(self):
        return {"text": ["letters"]}

    def update(self, row, cells, job):
        return Row({"letters": [2] * len(cells["text"][0])})


@pytest.mark.parametrize("length", [5, 40])
def test_corrected_rows_are_packed_by_their_new_length(tmp_path, length):
    (tmp_path / "a.num").write_text("20 " * 40)
    build(tmp_path / "a.num", path := tmp_path / "d", recipe=Spelt, workers=0)
    state = Loader(shardkit.open(path), 1, pack=40, epochs=1).state_dict()
    fixes = (f"{id_},{'a' * length}\n" for id_ in shardkit.open(path).table()["id"].to_pylist()[:32])
    (tmp_path / "fixes.csv").write_text("id,text\n" + "".join(fixes))
    run(f"update {path} --table {tmp_path}/fixes.csv --on id --workers 0 --recipe {__name__}:Spelt")
    loader = Loader(shardkit.open(path), 1, pack=40, epochs=1)
    assert column(list(loader), "letters").all()
    if length == 40:
        with pytest.raises(ShardkitError, match="may not fit its packs"):
            loader.load_state_dict(state)
    else:
        loader.load_state_dict(state)
        assert len(loader) == 20 and column(list(loader), "letters").sum() == 32 * 5 * 2 + 8 * 20


def test_a_few_rows_of_different_lengths_change_neighbours_too(tmp_path):
    loader = Loader(ragged(tmp_path / "d", range(5, 17)), 1, pack=50, epochs=1)
    assert len(loader) == 3
    assert len({pack for _ in range(4) for pack in map(frozenset, packs_of(loader))}) > 9
