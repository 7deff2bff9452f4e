"""Weights that change many times: the order is the released one, and its cost follows the schedule's length."""

import cProfile
import pstats

import numpy as np
import pytest
from xxhash import xxh3_64

import shardkit
from shardkit import Loader
from shardkit.readers._weights import WeightedSchedule
from tests.support.datasets import ragged

ORDERS = {
    "plain": {"batch_size": 24},
    "windowed": {"batch_size": 24, "shuffle": "windowed", "lanes": 4, "window": 2},
    "buckets": {"tokens_per_batch": 2400, "buckets": 6},
    "weighted buckets": {"batch_size": 8, "buckets": 3, "bucket_weights": [0.01, 1, 2.5]},
}


def make_datasets(folder):
    """The shorter ones have no rows in some buckets."""
    return [ragged(folder / str(n), [(37 * x + n) % (300 // n) for x in range(40 + 13 * n)]) for n in range(1, 6)]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return make_datasets(tmp_path_factory.mktemp("schedules"))


def schedule(changes, count):
    """Uneven steps, and weights that are zero, whole or far from a simple ratio."""
    return {
        3 * n + n * n % 3: [(n + k) % 4 * (1 / 7 if n % 2 else 1) + (k == 0) for k in range(count)]
        for n in range(changes)
    }


def digest(loader, steps):
    found = xxh3_64()
    for step in steps:
        for value in loader.rows_at(step).values():
            found.update(value.tobytes())
    return found.hexdigest()


@pytest.mark.parametrize(
    ("order", "count", "released"),
    [
        ("plain", 2, "5729a640fda6571c"),
        ("plain", 5, "c021a75ae8d33155"),
        ("windowed", 2, "409fd2e1726cf6f9"),
        ("windowed", 5, "60605ec0b289fea0"),
        ("buckets", 2, "6499a4b1b52400af"),
        ("buckets", 5, "d0dde96b6d73fc50"),
        ("weighted buckets", 2, "c0067315242da632"),
        ("weighted buckets", 5, "42c66f7c91646074"),
    ],
)
def test_the_order_is_the_released_one(datasets, order, count, released):
    loader = Loader(shardkit.mix(datasets[:count], schedule(25, count)), seed=count, **ORDERS[order])
    assert digest(loader, [*range(80), 10**9]) == released


def calls(function):
    with cProfile.Profile() as profile:
        function()
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("order", ORDERS)
def test_starting_costs_in_proportion_to_the_schedule(datasets, order):
    def cost(changes):
        return calls(lambda: Loader(shardkit.mix(datasets[:2], schedule(changes, 2)), **ORDERS[order]).rows_at(0))

    assert cost(80) < 8 * cost(10)


def test_a_step_costs_no_more_after_many_changes_and_little_more_among_many_datasets():
    def cost(changes, count):
        deal = WeightedSchedule([(start, range(1, count + 1)) for start in range(changes)])
        return calls(lambda: deal.at(np.arange(1000, 1100)))

    assert cost(300, 4) == cost(1, 4)
    assert cost(1, 256) < 5 * cost(1, 4)


def test_a_change_that_no_run_reaches_changes_nothing(datasets):
    far, never = (Loader(shardkit.mix(datasets[:2], {0: [1, 2]} | more), 8) for more in ({10**30: [1, 0]}, {}))
    np.testing.assert_array_equal(far.rows_at(2**40)["row"], never.rows_at(2**40)["row"])
