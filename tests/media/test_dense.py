"""Dense pixels and mel4, against plain decoders that follow docs/format.md line by line."""

import io
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.fft import idctn

import shardkit
from benchmarks.hard_pictures import hard_pictures
from shardkit import UsageError, ops
from shardkit._encodings import decoding
from shardkit._ops import on_tpu
from shardkit.builders import media
from tests.support.platforms import as_on
from tests.support.xla import OPTIMISED

LINES = (Path(shardkit.__file__).parent / "_encodings/dense_profiles.txt").read_text().splitlines()[2:]
PROFILES = [[[int(digit, 36) for digit in part] for part in line.split()] for line in LINES]
SIZE = 37, 52


class Bits:
    def __init__(self, data):
        self.rest = int.from_bytes(data, "little")

    def take(self, width):
        self.rest, number = divmod(self.rest, 2**width)
        return number


def plain_dense(stored, size):
    """In levels."""
    data, (rows, columns) = stored.tobytes(), (-(-side // 16) for side in size)
    height, width, step = (int.from_bytes(data[at : at + 2], "little") for at in (0, 2, 4))
    count = rows * columns
    numbers, bits, planes = iter(data[18:]), Bits(data[18 + 6 * count :]), np.zeros((3, 16 * rows, 16 * columns))
    tiles = [(16 * row, 16 * column) for row in range(rows) for column in range(columns)]
    blocks = [(0, top + down, left + across, 8) for top, left in tiles for down in (0, 8) for across in (0, 8)]
    for plane, top, left, side in blocks + [(plane, *tile, 16) for plane in (1, 2) for tile in tiles]:
        profile = zip(*PROFILES[next(numbers) + 256 * (plane > 0)], strict=True)
        values = [(bits.take(wide) - (2**wide - 1) / 2) * scale / 8 * step / 128 for wide, scale in profile]
        planes[plane, top : top + side, left : left + side] = idctn(np.reshape(values, (side, side)), norm="ortho")
    axes = np.frombuffer(data[9:18], np.int8).reshape(3, 3) / 127
    picture = np.clip(np.moveaxis(planes, 0, 2) @ axes + list(data[6:9]), 0, 255)
    picture[height:], picture[:, width:] = 0, 0
    return picture[: size[0], : size[1]]


def plain_mel4(stored, shape):
    data, count = stored.tobytes(), len(stored) // 16
    bits = Bits(data[3 * count :])
    groups = zip(data[:count], data[count : 2 * count], data[2 * count : 3 * count], strict=True)
    values = [min(low + step * bits.take(min(width, 8)), 255) for low, step, width in groups for _ in range(32)]
    return np.reshape(values[: shape[0] * shape[1]], shape)


def any_bytes(size):
    return np.concatenate([np.random.default_rng(0).integers(0, 256, (6, size)), [[0] * size, [255] * size]]).astype(
        "B"
    )


def decoded_in(way, decode, stored, monkeypatch):
    if way == "numpy":
        return decode(stored)
    if way.startswith("torch"):
        monkeypatch.setattr(decoding, "_NUMPY_DEVICES", ("cpu",) if way == "torch" else ())
        monkeypatch.setattr(decoding, "_PIECE_VALUES_GPU", 30_000)
        return decode(torch.from_numpy(stored)).numpy()
    if way == "tpu, long streams":
        monkeypatch.setattr(on_tpu, "_MOST_ONE_HOT", 4)
    with as_on(way.partition(",")[0]):
        return np.asarray(jax.jit(lambda x: decode(x), compiler_options=OPTIMISED if way == "cpu" else None)(stored))


WAYS = ["numpy", "torch", "torch as on a GPU", "cpu", "cuda", "tpu", "tpu, long streams"]


@pytest.mark.parametrize("way", WAYS)
def test_any_bytes_decode_as_specified(way, monkeypatch):
    pictures = [kind[-1] for kind in hard_pictures(SIZE).values()]
    noise = any_bytes(media.dense_bytes(SIZE, 4))
    noise[:3, :6] = [30, 0, 21, 0, 40, 0]  # some padding, and a step that leaves values between black and white
    noise[0, 18:90] = np.arange(72) + 100
    stored = np.concatenate([media.encode_dense(pictures, 4), noise])
    found = 255 * decoded_in(way, lambda x: ops.decode_dense(x, SIZE), stored, monkeypatch)
    expected = [plain_dense(each, SIZE) for each in stored]
    np.testing.assert_allclose(found[:9], expected[:9], atol=0.01)
    np.testing.assert_allclose(found[9:], expected[9:], atol=2)  # their sums reach millions of levels before the clip
    assert found.min() == 0 and found.max() == 255

    stored = np.concatenate([media.encode_mel4(np.array(pictures)[..., 0]), any_bytes(media.mel4_bytes(SIZE))])
    found = decoded_in(way, lambda x: ops.decode_mel4(x, SIZE), stored, monkeypatch)
    assert found.dtype == np.uint8 and np.array_equal(found, [plain_mel4(each, SIZE) for each in stored])


def round_trip(picture, ratio=12):
    return 255 * ops.decode_dense(media.encode_dense(picture, ratio), picture.shape[:2])


def psnr(found, picture):
    return 10 * np.log10(255**2 / np.mean(np.square(found - picture.astype(float))))


def jpeg_within(picture, size):
    for quality in range(95, 0, -2):
        Image.fromarray(picture).save(stream := io.BytesIO(), "JPEG", quality=quality, optimize=True)
        if stream.tell() <= size:
            break
    return np.asarray(Image.open(stream))


def test_photographs_are_better_than_jpeg_of_the_same_size(shared):
    for path in sorted((shared / "corpus/images").glob("0*.jpg")):
        picture = np.asarray(Image.open(path).convert("RGB").resize((320, 192), Image.Resampling.BILINEAR))
        found = [min(psnr(round_trip(picture, ratio), picture), 54) for ratio in (24, 12, 8, 4)]  # 8 bits give 59
        assert found == sorted(found) and found[1] > psnr(jpeg_within(picture, picture.size // 12), picture) + 1


def test_hard_pictures_are_about_as_good_as_jpeg_of_the_same_size():
    pictures = hard_pictures((192, 320))
    for picture in pictures.pop("all black, all white"):
        assert np.array_equal(round_trip(picture), picture)
    for kind, (first, *_, last) in pictures.items():
        for picture in (first, last):
            assert psnr(round_trip(picture), picture) > psnr(jpeg_within(picture, picture.size // 12), picture) - 1, (
                kind
            )


@pytest.mark.parametrize("size", [(1, 1), (2, 70), (15, 17), (33, 8), (100, 131)])
def test_any_size_is_kept_and_padding_stays_zero(size):
    y, x = np.mgrid[: size[0], : size[1]]
    picture = np.stack([255 - y, 60 + x, 90 + (x + y) // 2], -1).astype(np.uint8)
    assert np.abs(round_trip(picture) - picture).max() < 6
    padded = np.pad(picture, [(0, 13), (0, 21), (0, 0)])
    found = round_trip(padded)
    assert not found[size[0] :].any() and not found[:, size[1] :].any() and np.abs(found - padded).max() < 6


def test_greys_stay_grey():
    found = round_trip(hard_pictures((64, 96))["a page full of text"][0])
    assert np.ptp(found, axis=2).max() < 1e-3


@pytest.mark.parametrize("patch", [8, 14, 16])
def test_patches_are_those_of_the_picture(patch):
    stored = media.encode_dense(hard_pictures((112, 224))["slides"][:2])[None]
    patches = ops.decode_dense(stored, (112, 224), "bfloat16", patch_size=patch)
    expected = media.to_patches(ops.decode_dense(stored, (112, 224)), patch).astype(patches.dtype)
    assert patches.dtype.name == "bfloat16" and np.array_equal(patches, expected)
    assert ops.decode_dense(stored[:0], (112, 224), patch_size=patch).shape == (0, *patches.shape[1:])


def test_mel4_keeps_zeros_and_spends_its_bits_where_there_is_sound():
    rng = np.random.default_rng(0)
    loud = rng.integers(0, 256, (188, 64), np.uint8) * (rng.random((188, 64)) < 0.8)
    brief = loud * (np.arange(188) < 70)[:, None]
    stored = media.encode_mel4([loud, brief])
    found = ops.decode_mel4(stored, (188, 64))
    assert stored.shape == (2, loud.size // 2) and not found[0][loud == 0].any() and np.array_equal(found[1], brief)
    assert np.abs(found[0] - loud.astype(int)).max() <= 18  # half a step of 3 bits


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: media.dense_bytes((16, 16), 3), "4 to 24 times"),
        (lambda: media.dense_bytes((16, 9000)), "sides of 1 to 8192"),
        (lambda: media.encode_dense(np.zeros((16, 16, 3))), "from uint8"),
        (lambda: media.encode_mel4(np.zeros((16, 16))), "from uint8"),
        (lambda: ops.decode_dense(np.zeros(64, np.uint8), (32, 32)), "at least 114 bytes"),
        (lambda: ops.decode_dense(np.zeros(640, np.uint8), (32, 32), patch_size=5), "cannot be cut"),
        (lambda: ops.decode_dense(np.zeros(640, np.int32), (32, 32)), "stored as uint8"),
        (lambda: ops.decode_mel4(np.zeros(64, np.uint8), (32, 32)), "has 512 bytes"),
    ],
)
def test_wrong_use_is_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call()
