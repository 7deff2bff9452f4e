"""The draws and crops of `shardkit.ops`, against torchvision and plain Python."""

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms import functional as vision

from shardkit import UsageError, ops
from tests.support.fresh import in_each_framework

SEEDS = np.random.default_rng(0).integers(-(2**31), 2**31, 20_000).astype(np.int32)


def plain_bits(seed, name, place):
    """The hash as docs/format.md states it."""

    def mixed(x):
        x = (x ^ x >> 16) * 0x21F0AAAD % 2**32
        x = (x ^ x >> 15) * 0x735A2D97 % 2**32
        return x ^ x >> 15

    key = 0
    for character in name:
        key = (key + ord(character)) * 0x01000193 % 2**32
    return mixed(mixed(seed % 2**32 ^ key >> 2) ^ mixed(place ^ key >> 1)) >> 1


def test_draws_are_equal_in_every_framework_and_pinned():
    seeds = np.concatenate([np.int32([0, 1, -1, 2**31 - 1, -(2**31)]), SEEDS[:50]])
    bits = np.array([[plain_bits(int(seed), "x é", place) for place in range(6)] for seed in seeds]).reshape(-1, 2, 3)

    def draw(seed):
        return ops.uniform(seed, "x é", (2, 3)), ops.integers(seed, "x é", 1000, (2, 3))

    for uniform, whole in in_each_framework(draw, seeds):
        assert (uniform.dtype, whole.dtype) == (np.float32, np.int32)
        assert np.array_equal(uniform, (bits >> 7) / 2**24)
        assert np.array_equal(whole, bits % 1000)


@pytest.mark.parametrize("seeds", [SEEDS, np.arange(20_000, dtype=np.int32)], ids=["random", "counting"])
def test_draws_are_even_and_independent(seeds):
    columns = np.concatenate([ops.uniform(seeds, name, (3,)) for name in ("a", "b", "ab", "ba")], 1)
    columns = np.concatenate([columns, np.roll(columns[:, :1], 1), (seeds[:, None] & 2**31 - 1) / 2**31], 1)
    assert stats.kstest(columns[:, :12].ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(columns.T) - np.eye(14)).max() < 0.03


@pytest.mark.parametrize(
    ("height", "width", "scale", "ratio"),
    [
        (3000, 4000, (0.08, 1), (3 / 4, 4 / 3)),
        (6400, 3600, (0.3, 1), (3 / 4, 4 / 3)),
        (1000, 9000, (0.08, 1), (3 / 4, 4 / 3)),  # few tries fit
        (4000, 4000, (0.5, 0.9), (0.5, 1)),
    ],
)
def test_boxes_follow_torchvisions_in_the_true_geometry(height, width, scale, ratio):
    torch.manual_seed(0)
    picture = torch.empty(1, height, width, device="meta")
    theirs = np.array([RandomResizedCrop.get_params(picture, scale, ratio) for _ in range(2500)])
    aspect = np.full(len(SEEDS), width / height, np.float32)
    ours = (ops.random_box(SEEDS, aspect, scale, ratio) * [height, width, height, width] + 0.01).astype(int)
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= [height, width]).all()
    for measure in (
        *(lambda b, i=i: b[:, i] for i in range(4)),
        lambda b: b[:, 2] * b[:, 3],
        lambda b: b[:, 2] / b[:, 3],
    ):
        assert stats.ks_2samp(measure(ours), measure(theirs)).pvalue > 0.001


def test_boxes_are_equal_in_every_framework():
    aspects = np.random.default_rng(1).uniform(0.2, 5, len(SEEDS)).astype(np.float32)
    first, *others = in_each_framework(lambda given: ops.random_box(*given), (SEEDS, aspects))
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=1e-6)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_resized_crop_has_the_values_of_torchvisions(interpolation):
    pictures = np.random.default_rng(0).random((5, 2, 3, 64, 80), np.float32)
    boxes = np.array([[0, 0, 64, 80], [5, 7, 50, 31], [60, 70, 4, 10], [9, 0, 12, 20], [3, 3, 1, 77]])
    flips, mode = np.array([False, True, False, True, False]), InterpolationMode(interpolation)
    wanted = [
        vision.resized_crop(torch.from_numpy(picture), *box.tolist(), [12, 20], mode, antialias=True).flip(
            [-1] * int(flip)
        )
        for picture, box, flip in zip(pictures, boxes, flips, strict=True)
    ]
    given = pictures, np.float32(boxes / [64, 80, 64, 80]), flips
    for found in in_each_framework(lambda x: ops.resized_crop(x[0], x[1], (12, 20), x[2], interpolation), given):
        np.testing.assert_allclose(found, np.stack(wanted), rtol=0, atol=2e-5)


def test_a_box_between_pixels_shows_the_place_that_it_names():
    ramp = np.broadcast_to(np.arange(100, dtype=np.float32) + 0.5, (1, 8, 100))
    found = ops.resized_crop(ramp, np.float32([[0, 0.2037, 1, 0.5]]), (1, 10))[0, 0]
    np.testing.assert_allclose(found[1:-1], 20.37 + 5 * (np.arange(1, 9) + 0.5), atol=1e-3)


def test_wrong_arguments_are_refused():
    for scale, ratio in (((0.5, 0.1), (1, 1)), ((0, 1), (1, 1)), ((0.5, 2), (1, 1)), ((0.5, 1), (1,))):
        with pytest.raises(UsageError, match="rising pairs"):
            ops.random_box(SEEDS[:1], np.float32([1]), scale, ratio)
    with pytest.raises(UsageError, match="bicubic"):
        ops.resized_crop(np.zeros((1, 4, 4), np.float32), np.float32([[0, 0, 1, 1]]), (2, 2), None, "nearest")
