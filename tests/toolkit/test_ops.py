"""shardkit.ops gives NumPy's own results in each framework."""

import numpy as np
import pytest

from shardkit import UsageError, ops
from shardkit.builders import media
from tests.support.platforms import as_on

X = np.random.default_rng(0).integers(0, 5, (2, 3, 4)).astype(np.int32)
CASES = {
    "astype": (lambda x: ops.astype(x, "float32") / 2, X.astype(np.float32) / 2),
    "asarray": (lambda x: ops.asarray([1, 2, 3, 4], "int32", like=x) + x, X + np.int32([1, 2, 3, 4])),
    "arange": (lambda x: ops.arange(4, like=x) * x, X * np.int32([0, 1, 2, 3])),
    "full": (lambda x: ops.full((2, 1), 7, "uint8", like=x), np.uint8([[7], [7]])),
    "where": (lambda x: ops.where(x > 2, x, -1), np.where(X > 2, X, -1)),
    "clip": (lambda x: ops.clip(x, 1, x[:1] + 1), np.clip(X, 1, X[:1] + 1)),
    "concatenate": (lambda x: ops.concatenate([x, x + 1], -1), np.concatenate([X, X + 1], -1)),
    "stack": (lambda x: ops.stack([x, x + 1], 1), np.stack([X, X + 1], 1)),
    "broadcast_to": (lambda x: ops.broadcast_to(x[:, :1], (2, 5, 4)), X[:, :1].repeat(5, 1)),
    "transpose": (lambda x: ops.transpose(x, (2, 0, 1)), np.moveaxis(X, 2, 0)),
    "flip": (lambda x: ops.flip(x, 1), X[:, ::-1]),
    "amax": (lambda x: ops.amax(x, 1), X.max(1)),
    "take_along_axis": (lambda x: ops.take_along_axis(x, x[:1] % 4, 2), np.take_along_axis(X, X[:1] % 4, 2)),
    "take_slices": (
        lambda x: ops.take_slices(x.reshape(2, 12), x[:, 0], 5),
        np.array([[row.ravel()[at : at + 5] for at in row[0]] for row in X]),
    ),
    "interpolate": (
        lambda x: ops.interpolate(ops.astype(x, "float32"), ops.asarray([[-1, 0.25, 2.5, 7]], "float32", like=x), -1),
        np.apply_along_axis(lambda row: np.interp([-1, 0.25, 2.5, 7], range(4), row), 2, X).astype(np.float32),
    ),
    "argsort": (lambda x: ops.astype(ops.argsort(x), "int32"), X.argsort(kind="stable").astype(np.int32)),
    "pad_or_trim": (
        lambda x: ops.pad_or_trim(ops.pad_or_trim(x, 2, axis=-1), 5, axis=1, fill=9),
        np.pad(X[..., :2], [(0, 0), (0, 2), (0, 0)], constant_values=9),
    ),
}
DECODERS = (
    "decode_block",
    "decode_block_planes",
    "decode_dense",
    "decode_dense_planes",
    "decode_mel4",
)  # in tests/media
SIGNALS = {  # tests/fresh and tests/chat compare their values in NumPy with those of torchaudio and Pillow
    "change_speed": lambda x: ops.change_speed(x, (90, 110), ops.arange(2, like=x), 600),
    "kaldi_fbank": lambda x: ops.kaldi_fbank(x, 8000, 10),
    "decode_wave8": lambda x: ops.decode_wave8(ops.astype(x.reshape(2, -1, 64) * 255, "uint8")),
    "lanczos": lambda x: ops.lanczos(x.reshape(2, 64, -1), ops.asarray([[64, 40], [9, 50]], "int32", like=x), 50, 2),
}


def run(framework, function, x):
    if framework == "tpu":
        with as_on("tpu"):
            return run("jax", lambda x: function(x), x)
    if framework == "jax":
        import jax

        return np.asarray(jax.jit(function)(x))
    if framework == "torch":
        import torch

        assert function(torch.from_numpy(x).to("meta")).device.type == "meta"
        return function(torch.from_numpy(x)).numpy()
    return function(x)


def test_every_operation_has_a_case():
    in_tests_of_fresh_draws = {"uniform", "integers", "random_box", "resized_crop", "NORMALIZATIONS"}
    in_tests_of_fresh_draws |= {"Crops", "decode_dense_crops", "dense_size"}
    assert {*CASES, *DECODERS, *SIGNALS, "from_patches", *in_tests_of_fresh_draws} == set(ops.__all__)


@pytest.mark.parametrize("framework", ["numpy", "jax", "tpu", "torch"])
@pytest.mark.parametrize("name", CASES)
def test_an_operation(name, framework):
    function, expected = CASES[name]
    np.testing.assert_array_equal(run(framework, function, X), expected, strict=True)


@pytest.mark.parametrize("framework", ["jax", "tpu", "torch"])
@pytest.mark.parametrize("name", SIGNALS)
def test_an_operation_on_signals(name, framework):
    x = np.random.default_rng(0).random((2, 640), np.float32)
    np.testing.assert_allclose(run(framework, SIGNALS[name], x), SIGNALS[name](x), atol=1e-3, strict=True)


@pytest.mark.parametrize("framework", ["numpy", "jax", "torch"])
def test_pictures_come_back_from_their_patches(framework):
    y, x = np.mgrid[:32, :48]
    pictures = np.stack([np.stack([2 * x + n, 3 * y, x + y], -1) for n in (0, 90)]).astype(np.uint8)
    exact = run(framework, lambda p: ops.from_patches(p, 16, (32, 48)), media.to_patches(pictures, 16))
    np.testing.assert_array_equal(exact, pictures)
    stored = media.encode_block(list(pictures), 8)
    decoded = run(framework, lambda p: ops.from_patches(ops.decode_block(p, 8), 8, (32, 48)), stored)
    assert np.abs(decoded * 255 - pictures).max() < 4


@pytest.mark.parametrize("framework", ["numpy", "jax", "tpu", "torch"])
@pytest.mark.parametrize("dtype", ["uint8", "bool", "float32"])
def test_whole_rows_and_long_axes_are_taken_alike(framework, dtype):
    rng = np.random.default_rng(0)
    for shape, picks in (((2, 3, 9, 4), (2, 3, 5, 1)), ((2, 5000, 2), (1, 7, 1)), ((1, 40000, 1), (2, 3, 1))):
        x, indices = rng.integers(0, 256, shape).astype(dtype), rng.integers(0, shape[-2], picks).tolist()
        found = run(framework, lambda x, at=indices: ops.take_along_axis(x, ops.asarray(at, "int32", like=x), -2), x)
        np.testing.assert_array_equal(found, np.take_along_axis(x, np.array(indices), -2), strict=True)


@pytest.mark.parametrize("framework", ["numpy", "jax", "tpu", "torch"])
def test_planes_hold_the_pixels_of_pictures(framework):
    stored = np.random.default_rng(0).integers(0, 256, (2, 1, 6, 240), np.uint8)
    planes = run(framework, lambda x: ops.decode_block_planes(x, 16, (32, 48)), stored)
    assert np.array_equal(np.moveaxis(planes, -3, -1), ops.from_patches(ops.decode_block(stored, 16), 16, (32, 48)))
    stored = media.encode_dense(np.pad(stored.reshape(2, 1, 20, 24, 3), [(0, 0), (0, 0), (0, 3), (0, 9), (0, 0)]), 4)
    planes = run(framework, lambda x: ops.decode_dense_planes(x, (23, 33)), stored)
    np.testing.assert_allclose(np.moveaxis(planes, -3, -1), ops.decode_dense(stored, (23, 33)), atol=4e-5)


def test_wrong_pictures_and_patches_are_refused():
    with pytest.raises(UsageError, match="do not make pictures of 32x32"):
        ops.from_patches(np.zeros((6, 768)), 16, (32, 32))
    for pictures in (np.zeros((16, 16, 3)), np.zeros((3, 16, 16), np.uint8)):
        with pytest.raises(UsageError, match=r"uint8 \[..., height, width, 3\]"):
            media.encode_block(pictures, 16)


def test_pixels_are_decoded_only_to_floats():
    white = np.full((16, 16, 3), 255, np.uint8)
    with pytest.raises(UsageError, match="dtype is 'uint8'"):
        ops.decode_block(media.encode_block(white, 16), 16, "uint8")
    with pytest.raises(UsageError, match="dtype is 'uint8'"):
        ops.decode_dense(media.encode_dense(white), (16, 16), "uint8")
