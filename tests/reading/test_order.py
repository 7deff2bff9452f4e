import json
import sys
import warnings

import numpy as np
import pytest

import shardkit
from shardkit import Loader, ShardkitError
from shardkit.readers import _shuffles
from shardkit.readers._order import permute
from tests.support.datasets import column, numbered, ragged, take

pytestmark = pytest.mark.filterwarnings("ignore:the epochs outnumber")
LENGTHS = np.random.default_rng(0).integers(0, 300, 403).tolist()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("order")
    return {
        "plain": numbered(folder / "plain", 1003, 37, views=3),
        "other": numbered(folder / "other", 211, 20, views=2, base=5000),
        "wide": numbered(folder / "wide", 10_000, 100),
        "ragged": ragged(folder / "ragged", LENGTHS),
        "short": ragged(folder / "short", [length // 4 for length in LENGTHS[:90]], base=5000),
    }


def two(data, weights=None, names=("plain", "other")):
    return shardkit.mix([data[name] for name in names], weights)


SCHEDULE = {0: [0.8, 0.2], 7: [0, 1], 11: [1, 2]}
BUCKETS = {"tokens_per_batch": 2400, "buckets": 5, "batch_multiple": 4}
ORDERS = {
    "shuffled": lambda data: (data["plain"], {"batch_size": 64}),
    "in order": lambda data: (data["plain"], {"batch_size": 64, "shuffle": False}),
    "fraction": lambda data: (data["plain"], {"batch_size": 64, "fraction": 0.3}),
    "windowed": lambda data: (data["plain"], {"batch_size": 64, "shuffle": "windowed"}),
    "mixed": lambda data: (two(data, SCHEDULE), {"batch_size": 64}),
    "mixed, windowed": lambda data: (two(data, SCHEDULE), {"batch_size": 64, "shuffle": "windowed"}),
    "buckets": lambda data: (data["ragged"], BUCKETS),
    "mixed buckets": lambda data: (two(data, SCHEDULE, ("ragged", "short")), BUCKETS),
}


@pytest.mark.parametrize("size", [1, 2, 3, 15, 16, 17, 1000, 1024, 1025, 99_991])
def test_permute_is_a_bijection(size):
    assert sorted(permute(np.arange(size), size, 7).tolist()) == list(range(size))


def test_small_permutations_are_uniform():
    keys = np.random.default_rng(0).integers(0, 2**63, 24_000).astype(np.uint64)
    found = np.stack([permute(np.full(len(keys), index), 4, keys) for index in range(4)], 1)
    counts = np.unique(found, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert ((counts - 1000) ** 2 / 1000).sum() < 50  # chi-squared with 23 degrees of freedom passes 49.7 once in 1,000


@pytest.mark.parametrize("name", ORDERS)
def test_a_state_from_any_step_resumes_on_any_number_of_ranks(data, name):
    source, options = ORDERS[name](data)
    loader, states, batches = Loader(source, seed=3, **options), [], []
    running = iter(loader)
    for _ in range(40):
        states.append(json.loads(json.dumps(loader.state_dict())))
        batches.append(next(running))
    for step, (state, whole) in enumerate(zip(states, batches, strict=True)):
        ranks, parts = [1, 2, 4][step % 3], []
        for rank in range(ranks):
            resumed = Loader(source, seed=3, rank=rank, world_size=ranks, prefetch=0, **options)
            resumed.load_state_dict(state)
            parts += take(resumed, 1)
        for key in whole:
            np.testing.assert_array_equal(column(parts, key), whole[key])
        for key, value in loader.rows_at(step).items():
            np.testing.assert_array_equal(value, whole[key])


@pytest.mark.parametrize("name", ORDERS)
def test_a_far_step_needs_no_replay(data, name):
    source, options = ORDERS[name](data)
    _, _, third = take(Loader(source, start_step=10**10, **options), 3)
    [direct] = take(Loader(source, start_step=10**10 + 2, **options), 1)
    np.testing.assert_array_equal(third["x"], direct["x"])


@pytest.mark.parametrize("options", [{}, {"shuffle": "windowed"}, {"shuffle": "windowed", "lanes": 64, "window": 1}])
def test_epochs_differ_and_rotate_through_the_views(data, options):
    batches = list(Loader(data["plain"], 64, epochs=3, **options))
    valid = column(batches, "valid")
    rows, views = column(batches, "row"), column(batches, "view")
    np.testing.assert_array_equal(column(batches, "y"), 1000 * rows + views)
    assert sorted(column(batches, "y")[valid]) == [1000 * row + view for row in range(1003) for view in range(3)]
    assert len(set(rows[:960])) == 960
    assert (rows[:900] == rows[1003:1903]).mean() < 0.1
    assert np.bincount(views[:960]).min() > 250


BACKWARDS = """
from shardkit.readers._order import Epochs

class Backwards(Epochs):
    def _arrange(self, offsets, epochs):
        return (-1 - offsets - epochs) % self.size

EPOCHS = Backwards
"""


def test_a_new_order_is_one_module(data, tmp_path, monkeypatch):
    (tmp_path / "backwards.py").write_text(BACKWARDS)
    monkeypatch.setattr(_shuffles, "__path__", [*_shuffles.__path__, str(tmp_path)])
    loader, resumed = (Loader(data["other"], 200, shuffle="backwards") for _ in range(2))
    del sys.modules[f"{_shuffles.__name__}.backwards"]
    assert next(iter(loader))["row"].tolist() == list(range(210, 10, -1))
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed))["row"].tolist() == [*range(10, -1, -1), *range(209, 20, -1)]
    with pytest.raises(ShardkitError, match="has shuffle 'backwards', but this loader has True"):
        Loader(data["other"], 200).load_state_dict(loader.state_dict())


def test_seed_and_epoch_are_mixed_not_added(data):
    first, second = (column(Loader(data["plain"], 1003, seed=seed, epochs=2), "row") for seed in (0, 1))
    assert (first[1003:] == second[:1003]).mean() < 0.02


@pytest.mark.parametrize("shuffle", [True, False, "windowed"])
def test_evaluation_gives_each_row_once_and_every_rank_the_same_steps(data, shuffle):
    by_rank = [list(Loader(data["plain"], 64, epochs=1, shuffle=shuffle, rank=r, world_size=4)) for r in range(4)]
    assert [len(batches) for batches in by_rank] == [16] * 4
    batches = [batch for batches in by_rank for batch in batches]
    assert sorted(column(batches, "x")[column(batches, "valid")]) == list(range(1003))


@pytest.mark.parametrize("options", [{}, {"shuffle": "windowed", "lanes": 8}])
def test_five_rows_on_eight_ranks(tmp_path, options):
    ds = numbered(tmp_path / "d", 5)
    batches = [b for rank in range(8) for b in Loader(ds, 8, epochs=1, rank=rank, world_size=8, **options)]
    assert len(batches) == 8
    assert sorted(column(batches, "x")[column(batches, "valid")]) == [0, 1, 2, 3, 4]


def test_a_fraction_is_the_same_rows_whatever_the_seed_or_epoch(data):
    def rows(**options):
        batches = list(Loader(data["plain"], 50, epochs=2, fraction=0.1, **options))
        return np.unique(column(batches, "row")[column(batches, "valid")], return_counts=True)

    chosen, counts = rows(seed=0)
    assert counts.tolist() == [2] * 100
    assert chosen.tolist() == rows(seed=1)[0].tolist()
    assert len(set(chosen) & set(rows(fraction_seed=1)[0])) < 30
    assert len(set(chosen // 101)) == 10


def test_a_batch_spreads_over_shards_as_a_uniform_shuffle_does(data):
    assert len(data["wide"]._shards) == 100
    spread = np.mean([len(set(batch["row"] // 100)) for batch in take(Loader(data["wide"], 64), 150)])
    assert spread == pytest.approx(100 * (1 - np.prod(1 - 100 / (10_000 - np.arange(64)))), abs=0.7)


def test_under_the_windowed_order_a_host_keeps_to_its_share_and_its_window(data):
    for rank in range(4):
        loader = Loader(data["wide"], 64, shuffle="windowed", lanes=4, window=4, epochs=1, rank=rank, world_size=4)
        shards = [set(batch["row"] // 100) for batch in loader]
        assert len(set().union(*shards)) <= 26
        for step in range(len(shards)):
            assert len(set().union(*shards[:step]) & set().union(*shards[step:])) <= 4


def test_mixing_is_exact_and_each_dataset_has_its_own_epochs(data):
    batches = take(Loader(two(data, [0.8, 0.2]), 64), 100)
    which, x = column(batches, "dataset"), column(batches, "x")
    np.testing.assert_array_equal(x, column(batches, "row") + 5000 * which)
    assert set(np.convolve(which, np.ones(1000, int), "valid")) == {200}
    for number, size in enumerate((1003, 211)):
        for epoch in x[which == number][: 5 * size].reshape(5, size):
            assert len(set(epoch)) == size


@pytest.mark.parametrize("shuffle", [True, "windowed"])
def test_weights_change_at_their_steps_and_epochs_run_on(data, shuffle):
    batches = take(Loader(two(data, {0: [3, 1], 4: [0, 1], 6: [1, 1]}), 64, shuffle=shuffle), 20)
    assert [batch["dataset"].sum() for batch in batches] == [16] * 4 + [64] * 2 + [32] * 14
    first = column(batches, "x")[column(batches, "dataset") == 0]
    assert len(set(first)) == len(first)


def test_awkward_weights_stay_near_their_shares(data):
    weights = np.array([np.pi, 1 / 3, 1e-3, 2.5, 0])
    which = Loader(shardkit.mix([data["plain"]] * 5, weights), 100_000).rows_at(10**9)["dataset"]
    assert np.abs(np.bincount(which, minlength=5) - 100_000 * weights / weights.sum()).max() <= 3


def test_a_mix_without_weights_evaluates_exactly(data):
    batches = list(Loader(two(data), 64, epochs=1))
    assert sorted(column(batches, "x")[column(batches, "valid")]) == [*range(1003), *range(5000, 5211)]


def test_a_resumed_mix_may_change_only_its_future(data):
    loader = Loader(two(data, [1, 1]), 8)
    take(loader, 5)
    Loader(two(data, {0: [2, 2], 5: [1, 3]}), 8).load_state_dict(loader.state_dict())
    with pytest.raises(ShardkitError, match="weights"):
        Loader(two(data, {0: [1, 1], 4: [1, 3]}), 8).load_state_dict(loader.state_dict())


@pytest.mark.parametrize("names", [("ragged",), ("ragged", "short")])
def test_buckets_drop_no_row_and_keep_to_their_shapes(data, names):
    source = data["ragged"] if len(names) == 1 else two(data, None, names)
    loader = Loader(source, epochs=1, **BUCKETS)
    assert len(loader.shapes) == 5
    shapes = {(size // 2, widths["tokens"], widths["text"]) for size, widths in loader.shapes}
    seen, counts = [], dict.fromkeys(shapes, 0)
    ranks = [Loader(source, epochs=1, rank=rank, world_size=2, **BUCKETS) for rank in range(2)]
    for parts in zip(*ranks, strict=True):
        [shape] = {(*part["tokens"].shape, part["text"].shape[1]) for part in parts}
        assert 2400 - 4 * shape[1] < 2 * shape[0] * shape[1] <= 2400
        x, lengths, valid = (column(parts, key) for key in ("x", "tokens/length", "valid"))
        expected = (np.arange(shape[1]) < lengths[:, None]) * (x[:, None] + 1)
        np.testing.assert_array_equal(column(parts, "tokens"), expected)
        assert lengths[x < 5000].tolist() == [LENGTHS[row] for row in x[x < 5000]]
        seen += x[valid].tolist()
        counts[shape] += valid.sum()
    assert sorted(seen) == [*range(403), *range(5000, 5000 + 90 * (len(names) - 1))]
    assert max(counts.values()) < 1.25 * min(counts.values())


def test_endless_buckets_keep_one_pace_unless_weighted(data):
    def draws(**options):
        batches = take(Loader(data["ragged"], **BUCKETS, **options), 300)
        return np.bincount(column(batches, "x"), minlength=403)[np.argsort(LENGTHS)]

    even, weighted = draws(), draws(bucket_weights=[0, 1, 1, 1, 3])
    assert even.max() - even.min() <= 2
    assert weighted[:60].max() == 0
    assert weighted[-60:].mean() / weighted[180:220].mean() == pytest.approx(3, rel=0.05)


def test_mixed_buckets_hold_the_weights(data):
    loader = Loader(two(data, [0.7, 0.3], ("ragged", "short")), **BUCKETS)
    assert column(take(loader, 600), "dataset").mean() == pytest.approx(0.3, abs=0.005)


def test_one_warning_when_epochs_outnumber_views(data):
    def caught(name, epochs, steps):
        with warnings.catch_warnings(record=True) as found:
            warnings.simplefilter("always")
            take(Loader(data[name], 500, epochs=epochs), steps)
        return [str(warning.message) for warning in found]

    assert len(caught("plain", 4, 1)) == len(caught("plain", None, 7)) == len(caught("plain", None, 30)) == 1
    assert caught("plain", 3, 30) == caught("plain", None, 6) == caught("wide", 2, 50) == []


def test_a_state_from_elsewhere_is_refused_with_both_values(data):
    state = Loader(data["plain"], 8, seed=11).state_dict()
    for loader, values in [
        (Loader(data["plain"], 8, seed=12), ("seed 11", "12")),
        (Loader(data["plain"], 16, seed=11), ("batch_size 8", "16")),
        (Loader(data["plain"], 8, seed=11, epochs=2), ("epochs None", "2")),
        (Loader(data["other"], 8, seed=11), (data["plain"].id, data["other"].id)),
    ]:
        with pytest.raises(ShardkitError, match=".*".join(values)):
            loader.load_state_dict(state)
    with pytest.raises(ShardkitError, match="not a loader's state"):
        loader.load_state_dict({"step": 3})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: Loader(data["plain"]), "needs batch_size"),
        (lambda data: Loader(data["plain"], 0), "batch_size is 0"),
        (lambda data: Loader(data["plain"], 10, rank=0, world_size=4), "4 ranks cannot share"),
        (lambda data: Loader(data["plain"], 8, rank=4, world_size=4), "rank is 4"),
        (lambda data: Loader(data["plain"], 8, rank=0), "both rank and world_size"),
        (lambda data: Loader(data["plain"], 8, shuffle="yes"), "shuffle is 'yes'; use True, False or .*'windowed'"),
        (lambda data: Loader(data["plain"], 8, shuffle=None), "shuffle is .?None"),
        (lambda data: Loader(data["plain"], 8, fraction=0), "fraction is"),
        (lambda data: Loader(data["plain"], 8, lanes=2), "need shuffle='windowed'"),
        (lambda data: Loader(data["plain"], 8, shuffle="windowed", lanes=3), "3 lanes"),
        (lambda data: Loader(data["plain"], 8, shuffle="windowed", fraction=0.5), "neither"),
        (lambda data: Loader(data["plain"], 8, epochs=1, shuffle=False, start_step=127), "0 to 126"),
        (lambda data: Loader(data["plain"], tokens_per_batch=99), "no ragged"),
        (lambda data: Loader(data["ragged"], tokens_per_batch=99), "too few for 1 row "),
        (lambda data: Loader(data["ragged"], 8, tokens_per_batch=999), "not both"),
        (lambda data: Loader(data["ragged"], shuffle="windowed", **BUCKETS), "neither"),
        (lambda data: Loader(data["ragged"], bucket_weights=[1], **BUCKETS), "give 5"),
        (lambda data: Loader(data["ragged"], bucket_weights=[1] * 5, epochs=1, **BUCKETS), "no common epoch"),
        (lambda data: Loader(data["ragged"], tokens_per_batch=999, rank=0, world_size=7), "batch_multiple"),
        (lambda data: Loader(two(data, [1, 1]), 8, epochs=1), "no common epoch"),
        (lambda data: Loader("out", 8), "shardkit.open"),
        (lambda data: two(data, [1, -1]), "none negative"),
        (lambda data: two(data, {5: [1, 1]}), "starting with 0"),
        (lambda data: two(data, None, ("plain", "wide")), "cannot mix: the field y"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(data, make, message):
    with pytest.raises(ShardkitError, match=message):
        make(data)


@pytest.mark.parametrize(
    ("dtype", "length", "said"),
    [
        ("int16", 2, "the field x is uint8[None] (per=row) in {a} but int16[None] (per=row) in {b}. Build both"),
        ("uint8", 3, "the list of windows is [w (source=x, start=seed, length=2, stride=1)] in {a} but [w (source=x, "),
    ],
)
def test_a_mix_says_in_words_how_its_datasets_differ(tmp_path, dtype, length, said):
    for name, own_dtype, own_length in (("a", "uint8", 2), ("b", dtype, length)):
        fields = [shardkit.Field("x", own_dtype, (None,)), shardkit.Window("w", "x", "seed", own_length)]
        with shardkit.Writer(tmp_path / name, fields=[*fields, shardkit.Seed()]) as writer:
            writer.add({"x": [1, 2, 3]})
    with pytest.raises(ShardkitError) as raised:
        shardkit.mix([shardkit.open(tmp_path / name) for name in "ab"])
    assert said.format(a=tmp_path / "a", b=tmp_path / "b") in str(raised.value)
