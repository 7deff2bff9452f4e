"""What a second loop over a loader gives, in training and in evaluation."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit import Field, Loader, Seed
from shardkit.builders import build
from shardkit.readers.torch import batches
from tests.support.clips import write_wav
from tests.support.datasets import take
from tests.support.objectives import Builder

pytestmark = pytest.mark.filterwarnings("ignore:the epochs outnumber")
ROWS = 46
ORDERS = {
    "uniform": {"batch_size": 8},
    "windowed": {"batch_size": 8, "shuffle": "windowed", "lanes": 4, "window": 2},
    "buckets": {"tokens_per_batch": 90, "buckets": 3},
    "fraction": {"batch_size": 4, "fraction": 0.5},
    "mix": {"batch_size": 8},
    "mix of buckets": {"tokens_per_batch": 90, "buckets": 3},
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    path, fields = (
        tmp_path_factory.mktemp("passes") / "d",
        [Field("x", "uint8", (None,)), Field("y", "int8", per="view")],
    )
    with shardkit.Writer(path, 400, fields=[*fields, Seed()]) as writer:
        for row in range(ROWS):
            writer.add({"x": np.full(1 + row % 17, row)}, [{"y": view} for view in range(3)])
    return shardkit.open(path)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(16):
        (path := folder / ("train", "val")[number % 2] / "ab"[number // 8] / f"{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (24, 32, 3), np.uint8)).save(path)
    return folder


@pytest.fixture(scope="module")
def validation(pictures, tmp_path_factory):
    out = tmp_path_factory.mktemp("image") / "d"
    build(pictures, out, recipe="image", settings={"size": 16}, workers=0)
    return shardkit.open(out, "validation")


def examples(loop):
    keys = ("dataset", "row", "view", "seed")
    return [
        tuple(int(batch[key][slot]) for key in keys if key in batch)
        for batch in loop
        for slot in np.flatnonzero(batch["valid"])
    ]


def loader_of(ds, order, **more):
    data = shardkit.mix([ds, ds.select(range(5, 24))]) if "mix" in order else ds
    return Loader(data, **ORDERS[order], **more)


@pytest.mark.parametrize("order", ORDERS)
def test_three_loops_give_the_examples_of_three_epochs(ds, order):
    loader = loader_of(ds, order, epochs=1)
    loops = [examples(loader) for _ in range(3)]
    assert sorted(loops[0] + loops[1] + loops[2]) == sorted(examples(loader_of(ds, order, epochs=3)))
    rows = [[example[:-2] for example in loop] for loop in loops]
    assert sorted(rows[0]) == sorted(rows[1]) == sorted(rows[2]) and rows[0] != rows[1] != rows[2]
    assert loader.step == 3 * len(loader)
    assert examples(loader.rows_at(step) for step in range(len(loader), 2 * len(loader))) == loops[1]
    assert examples(loader_of(ds, order, epochs=1, start_step=2 * len(loader))) == loops[2]


@pytest.mark.parametrize("epochs", [1, 2])
@pytest.mark.parametrize("order", ["uniform", "buckets"])
def test_a_state_from_within_any_loop_resumes_that_loop_and_the_next(ds, order, epochs):
    loader, saved = loader_of(ds, order, epochs=epochs), []
    fresh = loader.state_dict()
    loops = [[(batch, loader.state_dict()) for batch in loader] for _ in range(3)]
    for number in range(2):
        saved += [(state, loops[number][at + 1 :], loops[number + 1]) for at, (_, state) in enumerate(loops[number])]
    for state, *rest in saved:
        assert {key: type(value) for key, value in state.items()} == {key: type(value) for key, value in fresh.items()}
        resumed = loader_of(ds, order, epochs=epochs)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert [examples(resumed) for _ in rest] == [examples(batch for batch, _ in loop) for loop in rest]


@pytest.mark.parametrize("wrap", [lambda loader: loader, batches])
def test_a_state_from_between_two_loops_begins_with_the_second(ds, wrap):
    unbroken, resumed = (wrap(Loader(ds, 8, epochs=1)) for _ in range(2))
    examples(unbroken)
    resumed.load_state_dict(state := unbroken.state_dict())
    assert state["split"] == "train, pass 2"
    second = examples(resumed)
    assert second == examples(unbroken) and len(second) == ROWS


def test_a_run_of_several_epochs_that_is_over_stays_over_when_it_is_resumed(ds):
    loader, resumed = (Loader(ds, 8, epochs=2) for _ in range(2))
    first = examples(loader)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == list(Loader(ds, 8, epochs=2, start_step=len(loader))) == []
    assert examples(resumed) == examples(loader) != first


def test_a_torch_loop_that_was_cut_short_is_followed_by_the_next_epoch(ds):
    feed, plain = batches(Loader(ds, 8, epochs=1)), Loader(ds, 8, epochs=1)
    take(feed, 2), examples(plain)
    assert examples(feed) == examples(plain)


def test_loops_in_order_are_equal(ds):
    loader = Loader(ds, 8, epochs=1, shuffle=False)
    assert examples(loader) == examples(loader) != []


@pytest.mark.parametrize("wrap", [lambda loader: loader, batches])
@pytest.mark.parametrize("epochs", [None, 1])
def test_every_loop_over_the_validation_split_is_equal_and_not_augmented(validation, epochs, wrap):
    loader = wrap(Loader(validation, 3, epochs=epochs))
    cut, whole = examples(take(loader, 1)), examples(take(loader, 3))
    assert whole == examples(take(loader, 3)) and whole[:3] == cut
    assert [seed for row, _, seed in whole] == [validation[row]["seed"] for row, _, _ in whole]


def test_an_evaluation_resumes_from_its_state(validation):
    loader, resumed = (Loader(validation, 3, epochs=1) for _ in range(2))
    running = iter(loader)
    next(running)
    resumed.load_state_dict(loader.state_dict())
    assert examples(resumed) == examples(running) != []


def test_another_split_is_trained_on_if_asked_or_mixed_with_train(validation):
    train = shardkit.open(validation._storage.where)
    for loader in Loader(validation, 4, epochs=1, augment=True), Loader(shardkit.mix([validation, train]), 4, epochs=1):
        first, second = examples(loader), examples(loader)
        assert not set(first) & set(second) and min(example[-1] for example in first) >= 0


def finished(ds, key, **options):
    loader = Loader(ds, len(ds), shuffle=False, **options)
    return np.concatenate([ds.finish(stored)[key] for stored in take(loader, 4)])


def assert_only_train_is_augmented(augmenting, plain, key):
    train, held_out = (shardkit.open(augmenting.path, split) for split in ("train", "validation"))
    plain_train, plain_held_out = (finished(shardkit.open(plain.path, s), key) for s in ("train", "validation"))
    assert not np.allclose(finished(train, key), plain_train, atol=0.1)
    assert not np.allclose(finished(held_out, key, augment=True), plain_held_out, atol=0.1)
    np.testing.assert_allclose(finished(train, key, augment=False), plain_train, atol=1e-4)
    np.testing.assert_allclose(finished(held_out, key), plain_held_out, atol=1e-4)
    for view in range(4):
        np.testing.assert_allclose(held_out.finish(held_out.get(1, view))[key], plain_held_out[1], atol=1e-4)


def test_stored_crops_and_flips_are_not_applied_in_evaluation(pictures, tmp_path):
    make, size = Builder(tmp_path), {"image_height": 16, "image_width": 16, "patch_size": 8, "pixels": "exact"}
    augmenting = make("vit", pictures, views=4, random_crop=True, image_preprocess=["horizontal_flip"], **size)
    assert_only_train_is_augmented(augmenting, make("vit", pictures, image_preprocess=[], **size), "src")


def test_stored_specaugment_is_not_applied_in_evaluation(tmp_path):
    make, lines = Builder(tmp_path), ["text,path,split"]
    for number in range(4):
        write_wav(
            tmp_path / f"{number}.wav", np.random.default_rng(number).integers(-999, 999, (9000, 1), "<i2"), 16000
        )
        lines.append(f"a b,{number}.wav,{('train', 'validation')[number % 2]}")
    table, sizes = make.file("list.csv", "\n".join(lines)), {"seq_length": 6, "max_audio_frames": 60}
    augmenting = make("s2t", table, views=4, specaugment=True, time_warp_W=5, **sizes)
    assert_only_train_is_augmented(augmenting, make("s2t", table, **sizes), "src_audio")


@pytest.mark.parametrize("order", ORDERS)
def test_filler_is_as_varied_as_any_batch(ds, order):
    """One row many times would skew batch norm, and be its own negative in a contrastive loss."""
    filled = [batch for batch in loader_of(ds, order, epochs=1) if not batch["valid"].all()]
    assert filled
    for batch in filled:
        rows = list(zip(batch.get("dataset", batch["row"]).tolist(), batch["row"].tolist(), strict=True))
        assert len(set(rows)) >= min(len(rows), ROWS // 3)  # a bucket may have fewer rows than its batch


def test_a_state_keeps_the_version_of_its_order(ds):
    new, old = (Loader(ds, 10, epochs=1) for _ in range(2))
    old.load_state_dict(new.state_dict() | {"order_version": 1})
    with pytest.raises(shardkit.ShardkitError, match="has seed 1"):
        old.load_state_dict(new.state_dict() | {"seed": 1})
    with pytest.raises(shardkit.ShardkitError, match="order_version 3, which this shardkit does not know"):
        old.load_state_dict(new.state_dict() | {"order_version": 3})
    assert [loader.state_dict()["order_version"] for loader in (old, new)] == [1, 2]
    old = pickle.loads(pickle.dumps(old))
    assert [len(set(loader.rows_at(4)["row"])) for loader in (old, new)] == [6, 10]
    assert examples(old) == examples(new)
