"""`mix(per="batch")`, and weights from a temperature."""

import json
import pickle
import threading

import numpy as np
import pytest

import shardkit
from shardkit import Loader, ShardkitError
from tests.support.datasets import column, numbered, ragged, take
from tests.support.web import serve


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turns")
    numbered(folder / "few", 16, 5)
    numbered(folder / "many", 144, 50, base=1000)
    ragged(folder / "text", [1 + n % 9 for n in range(81)])
    return folder


@pytest.fixture(scope="module")
def three(folder):
    def doubled(stored):
        return {"twice": stored["x"] * 2}

    return [
        shardkit.open(folder / "few"),
        shardkit.open(folder / "many", finish=doubled),
        shardkit.open(folder / "text"),
    ]


def test_each_step_is_one_datasets_in_proportion_to_the_weights(three):
    mixed = shardkit.mix(three, {0: [2, 1, 1], 40: [0, 1, 3]}, per="batch")
    loader = Loader(mixed, [2, 8, 4], pack=18)
    batches = take(loader, 80)
    numbers = [mixed.number_of(batch) for batch in batches]
    assert np.bincount(numbers[:40]).tolist() == [20, 10, 10] and np.bincount(numbers[40:]).tolist() == [0, 10, 30]
    for step, (number, stored) in enumerate(zip(numbers, batches, strict=True)):
        batch = mixed.finish(stored)
        assert (batch["dataset"] == number).all() and len(batch["row"]) == [2, 8, 4][number]
        assert ("twice" in batch, "position_ids" in batch) == (number == 1, number == 2)
        rows = stored["row"][stored["valid"]]
        assert stored["x"][stored["valid"]].tolist() == [three[number][row]["x"] for row in rows]
        assert all(np.array_equal(stored[key], values) for key, values in loader.rows_at(step).items())
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("shardkit")]


@pytest.mark.parametrize("options", [{}, {"pack": 18}, {"shuffle": "windowed"}])
def test_without_weights_every_row_comes_once_an_epoch(three, options):
    loader, orders = Loader(shardkit.mix(three, per="batch"), 6, epochs=1, **options), []
    for _ in range(2):
        batches = list(loader)
        orders.append(
            [pair for b in batches for pair in zip(b["dataset"][b["valid"]], b["row"][b["valid"]], strict=True)]
        )
        assert sorted(orders[-1]) == [(number, row) for number, ds in enumerate(three) for row in range(len(ds))]
        assert len(batches) == len(loader)
    assert orders[0] != orders[1]


def test_every_rank_has_the_same_dataset_and_resumes_exactly(folder, tmp_path):
    with serve(folder) as web:
        datasets = [shardkit.open(f"{web.url}/few", cache=tmp_path), shardkit.open(folder / "text")]

        def loader(**more):
            return Loader(shardkit.mix(datasets, temperature=2, per="batch"), [6, 12], pack=9, **more)

        take(unbroken := loader(), 7)
        state, steps = json.loads(json.dumps(unbroken.state_dict())), take(unbroken, 30)
        ranks = [loader(rank=rank, world_size=3) for rank in range(3)]
        for rank in ranks:
            rank.load_state_dict(state)
        for whole, *parts in zip(steps, *pickle.loads(pickle.dumps(ranks)), strict=False):
            for key, value in whole.items():
                np.testing.assert_array_equal(column(parts, key), value, strict=True)


def test_finish_knows_the_dataset_under_jit_and_compile(three):
    import jax
    import torch

    from shardkit.readers.jax import batches as jax_batches
    from shardkit.readers.torch import batches as torch_batches

    mixed = shardkit.mix(three, [1, 1, 1], per="batch")
    plain, on_torch, on_jax = (Loader(mixed, 4, pack=18) for _ in range(3))
    torch.compiler.reset()
    jitted, compiled = jax.jit(mixed.finish), torch.compile(mixed.finish, fullgraph=True, backend="eager")
    feeds = take(plain, 6), torch_batches(on_torch), jax_batches(on_jax, jax.devices()[0])
    for stored, tensors, arrays in zip(*feeds, strict=False):
        for found in compiled(tensors), jitted(arrays):
            assert found.keys() == mixed.finish(stored).keys()
            assert all(np.array_equal(found[key], values) for key, values in mixed.finish(stored).items())


@pytest.mark.parametrize("per", ["example", "batch"])
@pytest.mark.parametrize(("temperature", "share"), [(1, 0.9), (2, 0.75), (0.5, 81 / 82), (float("inf"), 0.5)])
def test_a_temperature_sets_the_weights_from_the_sizes(folder, per, temperature, share):
    mixed = shardkit.mix([shardkit.open(folder / name) for name in ("few", "many")], temperature=temperature, per=per)
    assert column(take(Loader(mixed, 2), 820), "dataset").mean() == pytest.approx(share, abs=1e-9)


def test_a_run_with_a_temperature_keeps_its_weights_after_an_append(tmp_path, three):
    def loader():
        return Loader(shardkit.mix([shardkit.open(tmp_path / "d"), three[0]], temperature=3), 4)

    numbered(tmp_path / "d", 9)
    take(before := loader(), 3)
    numbered(tmp_path / "d", 30, base=9, append=True)
    (after := loader()).load_state_dict(before.state_dict())
    np.testing.assert_array_equal(column(take(after, 20), "x"), column(take(before, 20), "x"))


def test_what_cannot_work_is_refused(three):
    alike = [three[0], three[0]]
    for make, message in [
        (lambda: shardkit.mix(three), "or mix them with per='batch'"),
        (lambda: shardkit.mix(three, per="step"), "use 'example' or 'batch'"),
        (lambda: shardkit.mix(alike, [1, 1], temperature=2), "not both"),
        (lambda: shardkit.mix(alike, temperature=0), "give a number from 0.01"),
        (lambda: Loader(shardkit.mix(alike), [2, 2]), "only a mix with per='batch' takes"),
        (lambda: Loader(shardkit.mix(three, per="batch"), [2, 2]), "one for each of the 3 datasets"),
        (lambda: Loader(shardkit.mix(alike, per="batch"), 2, pack=8), "has no sequences to pack"),
        (lambda: Loader(shardkit.mix(alike, [1, 2], per="batch"), 2, epochs=1), "no common epoch"),
        (lambda: shardkit.mix(three, per="batch").finish(three[0][0]), "pass a whole stored batch"),
    ]:
        with pytest.raises(ShardkitError, match=message):
            make()
    with pytest.raises(ShardkitError, match="the saved state has per 'batch'"):
        Loader(shardkit.mix(alike), 2).load_state_dict(Loader(shardkit.mix(alike, per="batch"), 2).state_dict())
