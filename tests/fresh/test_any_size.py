"""The finish of pictures at their own size, with several crops, and on the canvas of an aspect bucket."""

import re
from functools import partial

import jax
import numpy as np
import pytest
import torch
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from PIL import Image
from torchvision.transforms.v2 import functional

import shardkit
from shardkit import UsageError, ops
from shardkit._encodings import decoding
from shardkit.builders import build, media
from tests.support.platforms import as_on

LARGEST, WIDTH = (72, 80), 6000
SIZES = [(72, 80), (1, 1), (1, 80), (72, 1), (16, 32), (17, 33), (49, 15), (40, 64)]
DINO = [{"count": 2, "size": 24, "crop_scale": (0.4, 1)}, {"count": 3, "size": (8, 12), "crop_scale": (0.05, 0.4)}]
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def cloud(height, width):
    coarse = np.random.default_rng(height * width).integers(30, 256, (height // 4 + 1, width // 4 + 1, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


@pytest.fixture(scope="module")
def pictures():
    """A batch whose rows end in random bytes, and each picture as the decoder of one fixed size gives it."""
    x, whole = np.random.default_rng(0).integers(0, 256, (len(SIZES), WIDTH), np.uint8), []
    for row, size in zip(x, SIZES, strict=True):
        value = media.encode_dense(cloud(*size), 4)
        row[: len(value)] = value
        whole.append(ops.decode_dense_planes(value, size))
    return x, whole


@pytest.fixture(params=["numpy", "torch", "torch, as on a GPU", "jax, cpu", "jax, cuda", "jax, tpu"])
def run(request, monkeypatch):
    """Calls a function of arrays in a framework, as one graph."""

    def run(function, *arrays):
        if request.param.startswith("jax"):
            with as_on(request.param.removeprefix("jax, ")):
                return jax.jit(lambda *given: function(*given))(*arrays)
        if request.param == "numpy":
            return function(*arrays)
        if request.param != "torch":
            monkeypatch.setattr(decoding, "_NUMPY_DEVICES", ())
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, backend="eager")(*jax.tree.map(torch.from_numpy, arrays))

    return lambda *given: jax.tree.map(np.asarray, run(*given))


def whole_pixel_boxes(count):
    """In pixels and as shares: the whole picture first, and then random boxes."""
    rng, sides = np.random.default_rng(1), np.array(SIZES)[:, None]
    extent = rng.integers(1, sides + 1, (len(SIZES), count, 2))
    extent[:, :1] = sides
    boxes = np.concatenate([rng.integers(0, sides - extent + 1), extent], 2)
    return boxes, np.float32(boxes / np.tile(sides, 2)), rng.random((len(SIZES), count)) < 0.5


def by_torchvision(picture, box, flip, size, interpolation):
    mode = functional.InterpolationMode(interpolation)
    crop = functional.resized_crop(torch.tensor(picture), *box.tolist(), list(size), mode, antialias=True).clip(0, 1)
    return (crop.flip(2) if flip else crop).numpy()


def test_whole_pictures_and_crops_of_any_size_in_every_framework(pictures, run):
    (x, whole), (boxes, shares, flips) = pictures, whole_pixel_boxes(3)

    def decoded(x, box, flip):
        crops = [ops.Crops(box[:, :2], flip[:, :2], (21, 30)), ops.Crops(box[:, 2:], flip[:, 2:], (9, 4))]
        cut = ops.decode_dense_crops(x, LARGEST, crops, own_size=True, normalize=([0.5], [0.5] * 3))
        return ops.dense_size(x), ops.decode_dense_planes(x, LARGEST, own_size=True), cut

    sizes, padded, (large, small) = run(decoded, x, shares, flips)
    assert sizes.tolist() == [list(size) for size in SIZES]
    for n, (height, width) in enumerate(SIZES):
        np.testing.assert_allclose(padded[n, :, :height, :width], whole[n], atol=4e-5)
        assert not padded[n, :, height:].any() and not padded[n, :, :, width:].any()
        for found, box, flip in zip([*large[n], *small[n]], boxes[n], flips[n], strict=True):
            expected = by_torchvision(whole[n], box, flip, found.shape[1:], "bilinear")
            np.testing.assert_allclose(found, 2 * expected - 1, atol=2e-4)


@pytest.mark.parametrize("size", [(2, 3), (19, 16), (100, 90)])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_numpy_reads_all_that_a_box_needs(pictures, interpolation, size):
    x, whole = pictures
    aspect = np.float32([width / height for height, width in SIZES])
    for seed in np.arange(6 * len(x), dtype=np.int32).reshape(6, -1):
        box, flip = ops.random_box(seed, aspect, (0.001, 1)), seed % 3 == 0
        crops = [ops.Crops(box[:, None], flip[:, None], size)]
        [found] = ops.decode_dense_crops(x, LARGEST, crops, own_size=True, interpolation=interpolation)
        for n, picture in enumerate(whole):
            expected = ops.resized_crop(picture[None], box[n : n + 1], size, flip[n : n + 1], interpolation)
            np.testing.assert_allclose(found[n], expected.clip(0, 1), atol=2e-5)


def test_eager_torch_works_in_pieces(pictures, monkeypatch):
    monkeypatch.setattr(decoding, "_NUMPY_DEVICES", ())
    given = pictures[0], *whole_pixel_boxes(2)[1:]

    def decoded(x, box, flip):  # a bound so large that a piece has seven pictures
        return ops.decode_dense_crops(x, (1040, 1040), [ops.Crops(box, flip, (5, 7))], "float16", own_size=True)[0]

    found = decoded(*map(torch.from_numpy, given))
    np.testing.assert_allclose(found.numpy(), decoded(*given), atol=1e-3, strict=True)


def test_patches_of_pictures_at_their_own_size(pictures):
    x, whole = pictures
    patches = ops.decode_dense(x[5, :600], (48, 64), patch_size=16, own_size=True)
    padded = np.pad(whole[5].transpose(1, 2, 0), [(0, 31), (0, 31), (0, 0)])
    np.testing.assert_allclose(patches, media.to_patches(padded, 16), atol=1e-6)


@pytest.mark.parametrize("width", [18, 500])
def test_any_bytes_give_finite_crops_that_agree_with_the_whole_pictures(width):
    x = np.random.default_rng(2).integers(0, 256, (4, width), np.uint8)
    x[0] = 0
    crops = [ops.Crops(np.float32([[[0, 0, 1, 1]]] * 4), np.zeros((4, 1), bool), (40, 24))]
    [found] = ops.decode_dense_crops(x, (40, 24), crops, own_size=True)
    assert np.isfinite(found).all() and not found[0].any() and found[1].any()
    np.testing.assert_allclose(found[:, 0], ops.decode_dense_planes(x, (40, 24), own_size=True), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.zeros((2, 99), np.int32)}, "stored as uint8"),
        ({"x": np.zeros((2, 9), np.uint8)}, "at least 18 bytes"),
        ({"own_size": False}, "of 64x64 has at least"),
        ({"x": np.zeros((3, 99), np.uint8)}, r"boxes must be \[3, crops, 4\]"),
        ({"x": np.zeros((2, 3, 99), np.uint8)}, "share no crops"),
        ({"crops": []}, "some crops"),
        ({"normalize": ([0.5, 0.5], [0.5])}, "three means"),
        ({"interpolation": "nearest"}, "'bilinear' or 'bicubic'"),
        ({"dtype": "uint8"}, "use float32"),
    ],
)
def test_wrong_arguments_are_named(change, message):
    crops = [ops.Crops(np.float32([[[0, 0, 1, 1]]] * 2), np.zeros((2, 1), bool), (8, 8))]
    right = {"x": np.zeros((2, 99), np.uint8), "size": (64, 64), "crops": crops, "own_size": True}
    with pytest.raises(UsageError, match=message):
        ops.decode_dense_crops(**right | change)


SOURCES = [(96, 128), (128, 48), (30, 75), (64, 64)]


def built(folder, **settings):
    """Red and green tell each pixel's place, as a share of the sides."""
    (folder / "in").mkdir()
    for number, (height, width) in enumerate(SOURCES):
        y, x = np.mgrid[:height, :width] + 0.5
        ramps = np.stack([255 * y / height, 255 * x / width, 0 * x + 128], -1)
        Image.fromarray(np.uint8(ramps.round())).save(folder / f"in/{number}.png")
    build([folder / "in"], folder / "out", recipe="image", settings={"normalize": None, **settings}, workers=0)
    return shardkit.open(folder / "out")


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return built(tmp_path_factory.mktemp("own-size"), max_side=64)


def batch_of(ds, count=4, canvas=None, **options):
    stored = next(iter(shardkit.Loader(ds, count, epochs=None, **options)))
    del stored["row"]
    return stored if canvas is None else stored | {"canvas": np.zeros((count, *canvas, 0), np.uint8)}


def covered(pixels):
    """The shares of the height and the width that crops [..., 3, height, width] span. A mirrored width is negative."""
    height, width = pixels.shape[-2:]
    down, across = pixels[..., 0, :, :].mean(-1), pixels[..., 1, :, :].mean(-2)
    return (down[..., -1] - down[..., 0]) * height / (height - 1), (across[..., -1] - across[..., 0]) * width / (
        width - 1
    )


def test_the_bytes_past_a_pictures_length_change_nothing(ds):
    stored = batch_of(ds, augment=False)
    is_past = np.arange(stored["image"].shape[1]) >= stored["image/length"][:, None]
    filled = [stored | {"image": np.where(is_past, np.uint8(byte), stored["image"])} for byte in (0, 255)]
    zeros, ones = (ds.finish(each, size=64, eval_crop="whole")["pixel_values"] for each in filled)
    assert is_past.any() and np.array_equal(zeros, ones)


def test_several_crops_have_their_own_sizes_scales_and_draws(ds):
    large, small = ds.finish(batch_of(ds, 64), crops=DINO)["pixel_values"]
    assert (large.shape, small.shape) == ((64, 2, 3, 24, 24), (64, 3, 3, 8, 12))
    areas = [np.multiply(*covered(each)) for each in (large, small)]
    assert abs(areas[0]).min() > 0.35 and abs(areas[0]).max() > 0.8 and 0.03 < abs(areas[1]).min() < 0.1
    assert abs(areas[1]).max() < 0.55  # the largest box of a fitting shape, where ten tries fail
    flips = np.concatenate(areas, 1) < 0
    assert abs(flips.mean() - 0.5) < 0.1 and abs(np.corrcoef(flips.T) - np.eye(5)).max() < 0.4


def test_in_evaluation_each_of_several_crops_is_the_fixed_one(ds):
    stored, places = batch_of(ds, augment=False), (0, 0.5, 1)
    found = ds.finish(stored, size=16, crops=[{"crop_position": place} for place in places])["pixel_values"]
    for crops, place in zip(found, places, strict=True):
        np.testing.assert_allclose(
            crops[:, 0], ds.finish(stored, size=16, crop_position=place)["pixel_values"], atol=1e-6
        )


@pytest.mark.parametrize("augment", [True, False])
@pytest.mark.parametrize("size", [(32, 32), (24, 56), (48, 16)])
def test_a_canvas_gives_the_crop_and_the_numbers_of_sdxl(ds, size, augment):
    stored = batch_of(ds, 48, size, augment=augment)
    batch = ds.finish(stored)
    assert {tuple(each) for each in batch["original_size"].tolist()} == set(SOURCES)
    assert batch["target_size"].tolist() == [list(size)] * 48
    assert {batch[key].dtype for key in ("original_size", "crop_top_left", "target_size")} == {np.dtype("int32")}
    flips, places = covered(batch["pixel_values"])[1] < 0, []
    whole = ops.decode_dense_planes(stored["image"], (64, 64), own_size=True)
    for n, (height, width) in enumerate(ops.dense_size(stored["image"])):
        original, (top, left) = batch["original_size"][n], batch["crop_top_left"][n]
        resized = np.floor(original * max(size / original) + 0.5).astype(int)
        picture = by_torchvision(whole[n], np.array([0, 0, height, width]), flips[n], resized.tolist(), "bilinear")
        errors = batch["pixel_values"][n] - picture[:, top : top + size[0], left : left + size[1]]
        assert abs(errors[:, 3:-3, 3:-3]).max() < 1e-4 and abs(errors).max() < 0.02  # the rim sees nothing beyond it
        if spare := (resized - size).sum():
            places.append((top + left) / spare)
            assert augment or top + left == spare // 2
    assert abs(flips.mean() - 0.5) < 0.2 if augment else not flips.any()
    assert not augment or (min(places) < 0.15 and max(places) > 0.85)


def test_a_fixed_size_has_no_original_size_and_flip_can_be_off(tmp_path):
    ds = built(tmp_path, stored_size=[32, 32], pixels="exact", flip=False)
    batch = ds.finish(batch_of(ds, 16, (16, 24)))
    assert "original_size" not in batch and batch["pixel_values"].shape == (16, 3, 16, 24)
    assert (covered(batch["pixel_values"])[1] > 0).all() and batch["crop_top_left"].any()
    assert [each.shape[1:] for each in ds.finish(batch_of(ds), crops=DINO)["pixel_values"]] == [
        (2, 3, 24, 24),
        (3, 3, 8, 12),
    ]


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for values, wanted in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(values), wanted, rtol=0, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("run", ["torch, as on a GPU"], indirect=True)
def test_torch_compiles_several_crops_and_a_canvas_with_an_example_of_zeros(ds, run):
    stored = batch_of(ds, canvas=(24, 40))
    for values in stored.values():
        values[0] = 0

    def both(stored):
        return ds.finish(stored), ds.finish({key: stored[key] for key in stored if key != "canvas"}, crops=DINO)

    assert_same(run(both, stored), both(stored))


def test_a_compiled_finish_takes_each_shape_of_canvas(ds):
    torch.compiler.reset()
    compiled = torch.compile(ds.finish, fullgraph=True, backend="eager")
    for canvas in ((16, 24), (32, 8)):
        stored = batch_of(ds, canvas=canvas)
        assert_same(compiled(jax.tree.map(torch.from_numpy, stored)), ds.finish(stored))


@pytest.mark.parametrize(
    ("axis_type", "platform", "canvas"),
    [(AxisType.Explicit, "cpu", (24, 40)), (AxisType.Auto, "tpu", None)],
)
def test_on_a_mesh_each_device_crops_its_own_pictures(ds, axis_type, platform, canvas):
    stored, finish = batch_of(ds, canvas=canvas), partial(ds.finish, crops=None if canvas else DINO)
    mesh = jax.make_mesh((2, 2), ("data", "model"), (axis_type, axis_type))
    placed = jax.device_put(stored, NamedSharding(mesh, PartitionSpec("data")))
    with jax.set_mesh(mesh), as_on(platform):
        lowered = jax.jit(finish).lower(placed)
    compiled = lowered.compile()
    assert not re.findall("all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter", compiled.as_text())
    assert platform != "tpu" or not re.findall(r"slice_sizes = array<i64: [1, ]*>", lowered.as_text())
    assert_same(compiled(placed), finish(stored))


@pytest.mark.parametrize(
    ("canvas", "options", "message"),
    [
        (None, {"crops": 10}, "give a list of dicts"),
        (None, {"crops": [{"count": 0}]}, "a count of crops is 0"),
        (None, {"crops": [{"normalize": "half"}]}, "no option 'normalize'; those of the crop are count, size"),
        ((8, 8), {"size": 16}, "aspect_buckets decide each crop, so finish cannot take size"),
        ((8, 8), {"crops": DINO}, "cannot take crops"),
    ],
)
def test_wrong_options_are_named(ds, canvas, options, message):
    with pytest.raises(UsageError, match=message):
        ds.finish(batch_of(ds, canvas=canvas), **options)
