"""A file that holds only a part of its picture is refused, and one that holds all of it is read."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from shardkit.builders.media import read_image
from tests.media.test_images import refusal, saved
from tests.support.image_files import decoded, heic, png

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)).resize((150, 123))
PAGE = Image.new("RGB", (1200, 900), "white")  # its flat part is coded as zeros
PAGE.paste(PHOTO)
JPEGS = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]
JPEGS += [{"progressive": True, "restart_marker_blocks": blocks} for blocks in (3, 300)]
END = b"\xff\xd9"


@pytest.mark.parametrize("options", JPEGS)
@pytest.mark.parametrize("picture", [PHOTO, PAGE, PHOTO.convert("L"), PHOTO.convert("CMYK"), PHOTO.resize((1, 1))])
def test_whole_jpegs(picture, options):
    data = saved(picture, "JPEG", comment=END + bytes(64), **options)
    tails = (END, b"", END + bytes(999), bytes(999), bytes(999) + END, b"\xff" * 99, END + data[:700], b"\7" * 40 + END)
    for tail in tails:
        np.testing.assert_array_equal(read_image(data[:-2] + tail), decoded(data))


@pytest.mark.parametrize("options", JPEGS)
def test_partial_jpegs(options):
    data = saved(PHOTO, "JPEG", quality=90, **options)
    for cut in range(700, len(data) - 60, 211):
        zeros = bytes(len(data) - cut)
        for tail in (b"", END, zeros, zeros + END):
            assert refusal(data[:cut] + tail) in ("cut short", "damaged"), (cut, tail[-2:])


def test_a_progressive_jpeg_that_lacks_scans():
    scans = saved(PHOTO, "JPEG", progressive=True).split(b"\xff\xda")
    for count in range(2, len(scans)):
        assert refusal(b"\xff\xda".join(scans[:count]) + END) == "cut short"


def test_a_jpeg_with_a_hole():
    data = saved(PHOTO, "JPEG", quality=90)
    assert refusal(data[:2048] + bytes(4096) + data[6144:]) == "cut short"


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("height", "width", "bands"), [(8, 8, 3), (9, 20, 1), (2, 1, 1), (7, 5, 4), (1, 20, 3)])
def test_pngs_that_lack_rows(height, width, bands, interlaced):
    black = np.zeros((height, width, bands), np.uint8)
    assert read_image(png(black, interlaced=interlaced)).size == (width, height)
    for lacking in range(1, max(height, 1 + interlaced)):
        assert refusal(png(black, interlaced=interlaced, lacking=lacking)) == "cut short"


def test_every_level_of_a_png_of_one_pixel():
    for level in range(256):
        assert read_image(png(np.full((1, 1, 1), level, np.uint8))).getpixel((0, 0)) == (level,) * 3


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB"])
def test_whole_pngs_are_decoded_once(mode, monkeypatch):
    data, prepare, calls = saved(PAGE.convert(mode), "PNG"), ImageFile.ImageFile.load_prepare, []
    expected = decoded(data)
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda image: calls.append(prepare(image)))
    for each in (data, data + bytes(99), data + b"trailer", data[:-12], data[:-12] + bytes(12)):
        np.testing.assert_array_equal(read_image(each), expected)
    assert len(calls) == 5


def test_a_png_whose_picture_fails_its_checksum():
    data = saved(PHOTO, "PNG")
    assert refusal(data[:-16] + struct.pack(">I", zlib.crc32(b"other")) + data[-12:]) == "damaged"


@pytest.mark.parametrize(
    ("format", "options"),
    [("PNG", {}), ("GIF", {}), ("WEBP", {}), ("WEBP", {"lossless": True, "method": 0, "quality": 0}),
     ("AVIF", {"speed": 10}), ("HEIF", {})],
)  # fmt: skip
def test_unfinished_downloads_of_other_formats(format, options):
    def encoded(picture):
        return heic(picture) if format == "HEIF" else saved(picture, format, **options)

    data = encoded(PHOTO)
    assert read_image(data + bytes(999)).size == PHOTO.size
    for cut in (len(data) // 2, len(data) * 9 // 10):
        assert refusal(data[:cut].ljust(len(data), b"\0")) in ("cut short", "damaged")
    if format == "WEBP":
        data = encoded(PAGE)
        assert data.endswith(bytes(32))
        np.testing.assert_array_equal(read_image(data), decoded(data))
