import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit import Loader, ShardkitError, UsageError
from shardkit.builders import build
from tests.support.changes import run
from tests.support.datasets import column, numbered, take
from tests.support.web import serve

SIZES = [(32, 32), (24, 40), (16, 96), (40, 24)]  # no picture is wide enough for the third
SHAPES = np.random.default_rng(0).integers(24, 64, (37, 2)).tolist()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aspects")
    (folder / "in").mkdir()
    for number, shape in enumerate(SHAPES):
        Image.fromarray(np.full((*shape, 3), 6 * number, np.uint8)).save(folder / f"in/{number:02d}.png")
    build(folder / "in", folder / "d", recipe="image", settings={"target": "nothing"}, workers=0, shard_size=3000)
    return folder / "d"


def shape_of(ds, row):
    return ds.describe(row)["height"], ds.describe(row)["width"]


def least_cropping(height, width):
    """The size whose shape keeps the largest share of the picture."""
    return max(SIZES, key=lambda size: min(ratio := width / height * size[0] / size[1], 1 / ratio))


@pytest.mark.parametrize("rows", [None, [30, 3, 3, 17, 8, 21, 0]])
def test_each_picture_comes_once_an_epoch_at_the_size_that_crops_it_least(path, rows):
    ds = shardkit.open(path) if rows is None else shardkit.open(path).select(rows)
    loader, orders = Loader(ds, 4, aspect_buckets=SIZES, epochs=1), []
    for _ in range(2):
        orders.append([])
        for stored in loader:
            batch = ds.finish(stored, normalize=None)
            for slot in np.flatnonzero(batch["valid"]):
                orders[-1].append(row := int(batch["row"][slot]))
                assert batch["pixel_values"].shape[2:] == least_cropping(*shape_of(ds, row))
                assert tuple(batch["original_size"][slot]) == shape_of(ds, row)
                grey = 6 * int(ds.describe(row)["source"][-6:-4]) / 255
                np.testing.assert_allclose(batch["pixel_values"][slot], grey, atol=0.01)
        assert sorted(orders[-1]) == list(range(len(ds)))
    assert orders[0] != orders[1]


def test_it_resumes_exactly_on_other_ranks(path):
    def loader(**more):
        return Loader(shardkit.mix([ds := shardkit.open(path), ds.select(range(9))]), 4, aspect_buckets=SIZES, **more)

    unbroken = loader()
    steps = [(batch, unbroken.state_dict()) for batch, _ in zip(unbroken, range(30), strict=False)]
    assert {batch["canvas"].shape[1:3] for batch, _ in steps} == {*SIZES} - {SIZES[2]}
    for at in (0, 11, 24):
        halves = [loader(rank=rank, world_size=2) for rank in range(2)]
        for half in halves:
            half.load_state_dict(json.loads(json.dumps(steps[at][1])))
        for (whole, _), *parts in zip(steps[at + 1 :], halves[0], pickle.loads(pickle.dumps(halves[1])), strict=False):
            for key, value in whole.items():
                np.testing.assert_array_equal(column(parts, key), value, strict=True)
    with pytest.raises(ShardkitError, match="the saved state has aspect_buckets"):
        Loader(unbroken.dataset, 4, aspect_buckets=SIZES[:2]).load_state_dict(steps[0][1])


def test_a_run_keeps_its_order_after_a_removal_and_is_refused_after_a_purge(path, tmp_path):
    path = shutil.copytree(path, tmp_path / "d")
    before = Loader(shardkit.open(path), 4, aspect_buckets=SIZES, epochs=1)
    state, rows = before.state_dict(), column(list(before), "row")
    run(f"remove {path} --where 'row = 5' --yes")
    (after := Loader(shardkit.open(path), 4, aspect_buckets=SIZES, epochs=1)).load_state_dict(state)
    np.testing.assert_array_equal(column(list(after), "row") != rows, rows == 5)
    run(f"remove {path} --where 'row = 6' --purge --yes")
    with pytest.raises(ShardkitError, match="have been purged since this state"):
        Loader(shardkit.open(path), 4, aspect_buckets=SIZES, epochs=1).load_state_dict(state)


def test_a_remote_dataset_has_the_same_order(path, tmp_path):
    with serve(path.parent) as web:
        both = shardkit.open(path), shardkit.open(f"{web.url}/d", cache=tmp_path)
        local, remote = (column(take(Loader(ds, 4, aspect_buckets=SIZES), 12), "image") for ds in both)
    np.testing.assert_array_equal(local, remote)


def test_the_size_reaches_torch_and_jax(path):
    import jax

    from shardkit.readers.jax import batches as jax_batches
    from shardkit.readers.torch import batches as torch_batches

    ds = shardkit.open(path)
    plain, on_torch, on_jax, stacked = (Loader(ds, 2, aspect_buckets=[(24, 40)]) for _ in range(4))
    wanted = ds.finish(next(iter(plain)))["pixel_values"]
    for stored in next(torch_batches(on_torch)), next(jax_batches(on_jax, jax.devices()[0])):
        np.testing.assert_allclose(ds.finish(stored)["pixel_values"], wanted, atol=1e-3)
    assert next(jax_batches(stacked, jax.devices()[:1]))["canvas"].shape == (1, 2, 24, 40, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aspect_buckets": []}, "give 1 to 1024 pairs"),
        ({"aspect_buckets": (32, 32)}, "give 1 to 1024 pairs"),
        ({"aspect_buckets": [(32, 32), (32,)]}, "give 1 to 1024 pairs"),
        ({"aspect_buckets": [(32.5, 32)]}, "give 1 to 1024 pairs"),
        ({"aspect_buckets": [(16, 24), (32, 48)]}, "have one shape"),
        ({"aspect_buckets": SIZES, "buckets": 2}, "combine with neither"),
        ({"aspect_buckets": SIZES, "shuffle": "windowed"}, "neither buckets nor a fraction"),
    ],
)
def test_what_cannot_work_is_refused(path, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(shardkit.open(path), 4, **options)


def test_a_dataset_without_pictures_is_refused(tmp_path):
    with pytest.raises(UsageError, match="are for the recipes image and video"):
        Loader(numbered(tmp_path / "d", 4), 4, aspect_buckets=SIZES)
