"""Pictures at their own size: the toolkit's encoder, its compiled loops, and shrinking while reading."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

import shardkit
from benchmarks.hard_pictures import hard_pictures
from shardkit import UsageError, ops
from shardkit.builders import InputError, media
from tests.media.test_dense import PROFILES, plain_dense, psnr
from tests.support.fresh import cloud


def decoded(stored):
    return 255 * ops.decode_dense(stored, tuple(ops.dense_size(stored).tolist()), own_size=True)


def needed_bytes(stored, size):
    tiles = -(-size[0] // 16) * -(-size[1] // 16)
    numbers = stored[18 : 18 + 6 * tiles].tolist()
    bits = sum(sum(PROFILES[number + 256 * (place >= 4 * tiles)][0]) for place, number in enumerate(numbers))
    return 18 + 6 * tiles + -(-bits // 8)


@pytest.mark.parametrize("size", [(1, 1), (1, 90), (70, 2), (16, 16), (37, 52)])
def test_the_bytes_are_those_of_the_specification_and_no_more(size):
    """Black edges belong to the picture: they are not padding here."""
    colours = np.asarray(cloud(0, *size))
    framed = colours * (np.arange(size[0])[:, None, None] < size[0] // 2) * (np.arange(size[1])[:, None] < size[1] // 2)
    for picture in (colours, framed, 0 * colours, colours[::-1, ::-1]):
        stored = media.encode_picture(picture)
        assert (tuple(ops.dense_size(stored)), len(stored)) == (size, needed_bytes(stored, size))
        assert np.square(plain_dense(stored, size) - picture).mean() < 15


def test_photographs_have_one_quality_in_as_many_bytes_as_they_need(shared):
    pictures = [np.asarray(Image.open(path).convert("RGB")) for path in (shared / "corpus/images").glob("0*.jpg")]
    pictures = [picture[:320, :320] for picture in pictures if min(picture.shape[:2]) >= 320]
    stored = list(map(media.encode_picture, pictures))
    assert min(psnr(decoded(own), picture) for own, picture in zip(stored, pictures, strict=True)) > 37.5
    assert max(map(len, stored)) > 3 * min(map(len, stored))
    for own, picture in zip(stored, pictures, strict=True):  # against the search through every profile
        if 4 <= (ratio := picture.size / len(own)) <= 24:
            searched = 255 * ops.decode_dense(media.encode_dense(picture, ratio), (320, 320))
            assert psnr(decoded(own), picture) > psnr(searched, picture) - 0.5


def test_drawn_pictures_have_that_quality_too():
    pictures = hard_pictures((96, 160))
    del pictures["uniform noise"]
    for picture in pictures.pop("all black, all white"):
        assert np.array_equal(decoded(stored := media.encode_picture(picture)), picture)
        assert len(stored) == 18 + 6 * 60
    for kind, each in pictures.items():
        assert min(psnr(decoded(media.encode_picture(picture)), picture) for picture in each) > 35, kind


@pytest.mark.parametrize("kind", ["uniform noise", "a page full of text"])
def test_a_picture_over_the_cap_is_as_good_as_the_cap_allows(kind):
    picture = hard_pictures((128, 128))[kind][0]
    for max_bytes, ratio in ((None, 4), (4096, 12)):
        stored, cap = media.encode_picture(picture, 128, max_bytes=max_bytes), media.dense_bytes((128, 128), ratio)
        assert 0.97 * cap < len(stored) == needed_bytes(stored, (128, 128)) <= cap
        fixed = 255 * ops.decode_dense(media.encode_dense(picture, ratio), (128, 128))
        assert psnr(decoded(stored), picture) == pytest.approx(psnr(fixed, picture), abs=0.01)
    assert media.picture_field("x", 128).max_length == 128 * 128 * 3 // 4


@pytest.mark.parametrize(("size", "wanted"), [((30, 40), (30, 40)), ((100, 250), (26, 64)), ((9000, 3), (64, 1))])
def test_a_picture_is_only_ever_shrunk(size, wanted):
    image = cloud(1, *size)
    for picture in (image, np.asarray(image)):
        found = decoded(media.encode_picture(picture, 64))
        assert psnr(found, np.asarray(image.resize(wanted[::-1], Image.Resampling.BICUBIC))) > 38


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: media.encode_picture(np.zeros((4, 4, 3))), "takes uint8"),
        (lambda: media.encode_picture(np.zeros((4, 4), np.uint8)), "takes uint8"),
        (lambda: media.encode_picture(np.zeros((0, 4, 3), np.uint8)), "takes uint8"),
        (lambda: media.encode_picture(Image.new("YCbCr", (4, 4))), "not the mode YCbCr"),
        (lambda: media.encode_picture(cloud(0), 9000), "sides of 1 to 8192"),
        (lambda: media.encode_picture(cloud(0), max_bytes=100), "needs room for 384"),
        (lambda: media.picture_field("x", 0), "sides of 1 to 8192"),
        (lambda: media.read_image(jpeg(cloud(0)), max_side=0), "at least 1"),
    ],
)
def test_wrong_use_is_refused(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def jpeg(image, orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(data := io.BytesIO(), "JPEG", quality=95, exif=exif, **options)
    return data.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("L", True), ("CMYK", False)])
def test_a_large_jpeg_is_decoded_smaller_with_nothing_moved(orientation, mode, progressive):
    """Its sides are no multiples of 8, so the decoder's last pixels lie partly outside it."""
    data = jpeg(cloud(2, 401, 649).convert(mode), orientation, progressive=progressive)
    whole, found = ImageOps.exif_transpose(Image.open(io.BytesIO(data))), media.read_image(data, max_side=24)
    assert found.info["original_size"] == media.read_image(data).info["original_size"] == whole.size[::-1]
    assert sorted(found.size) == [15, 24]
    wanted = whole.convert("RGB").resize(found.size, Image.Resampling.BICUBIC)
    assert psnr(np.asarray(found), np.asarray(wanted)) > 43


@pytest.mark.parametrize("progressive", [False, True])
def test_a_large_jpeg_that_is_cut_short_is_still_refused(progressive):
    data = jpeg(cloud(2, 401, 649), progressive=progressive)
    for end in (b"", b"\xff\xd9", bytes(len(data) // 4)):
        with pytest.raises(InputError, match="cut short"):
            media.read_image(data[: len(data) * 3 // 4] + end, max_side=24)


def test_verify_holds_each_header_against_the_length(tmp_path):
    good = media.encode_picture(cloud(3))
    taller, empty = good.copy(), good.copy()
    taller[0], empty[:2] = 200, 0
    with shardkit.Writer(tmp_path / "d", fields=[media.picture_field("x", 64)]) as writer:
        for value in (good, good[:-1], np.append(good, good[:1]), taller, good[:0], good[:9], empty[:18], good):
            writer.add({"x": value})
    (problem,) = shardkit.verify(tmp_path / "d", workers=0).problems
    assert (problem.field, list(problem.rows)) == ("x", [1, 2, 3, 5, 6])


_ENCODE = """
import sys
from pathlib import Path
import numpy as np
from shardkit.builders import media
from shardkit.builders._features import dense_loops

dense_loops._HERE = Path(sys.argv[1])
print(media.encode_picture(np.arange(900, dtype=np.uint8).reshape(10, 30, 3)).tolist(), "numba" in sys.modules)
"""


def test_the_loops_are_compiled_once_even_for_an_install_that_cannot_be_written(tmp_path):
    wanted = media.encode_picture(np.arange(900, dtype=np.uint8).reshape(10, 30, 3)).tolist()
    (tmp_path / "__pycache__").write_text("no folder can be made here, not even by root")

    def outputs(count):
        command = [sys.executable, "-c", _ENCODE, tmp_path]
        options = {"env": os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, "stdout": subprocess.PIPE, "text": True}
        return [each.communicate()[0] for each in [subprocess.Popen(command, **options) for _ in range(count)]]

    assert {*outputs(2)} - {f"{wanted} False\n"} == {f"{wanted} True\n"}
    assert outputs(1) == [f"{wanted} False\n"]
    (kept,) = (tmp_path / "shardkit-code").iterdir()
    kept.write_bytes(part := kept.read_bytes()[:-100])
    assert outputs(1) == [f"{wanted} True\n"] and len(kept.read_bytes()) > len(part)
