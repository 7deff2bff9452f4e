"""Still images come out upright and in RGB, or are refused by name."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from shardkit.builders import InputError
from shardkit.builders.media import read_image
from tests.support.media import as_file

COLOURS = np.array([[(220, 30, 30), (30, 200, 40), (20, 40, 210)], [(0, 0, 0), (128, 128, 128), (255, 255, 255)]])
PIXELS = COLOURS.astype(np.uint8).repeat(32, 0).repeat(32, 1)


def saved(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def centres(data):
    image = read_image(data)
    assert image.mode == "RGB"
    return np.asarray(image)[16::32, 16::32].astype(int)


@pytest.mark.parametrize(
    ("format", "mode"),
    [(each, "RGB") for each in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "GIF")]
    + [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "P"), ("PNG", "RGBA")],
)
def test_formats_and_modes(format, mode):
    image = Image.fromarray(PIXELS)
    image = image.quantize(6) if mode == "P" else image.convert(mode)
    assert np.abs(centres(saved(image, format)) - COLOURS).max() <= 4


@pytest.mark.parametrize(
    ("format", "dtype", "white"),
    [("PNG", "u1", 255), ("PNG", "<u2", 65535), ("TIFF", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "f4", 1.0)],
)
def test_grey_keeps_its_levels(format, dtype, white):
    levels = np.array([[0, 1, 100], [128, 254, 255]])
    image = Image.fromarray((levels * white / 255).astype(dtype).repeat(32, 0).repeat(32, 1))
    assert (centres(saved(image, format)) == levels[..., None]).all()


def test_what_is_transparent_is_white():
    rgba = np.zeros((32, 96, 4), np.uint8)
    rgba[..., 3] = np.repeat([0, 128, 255], 32)
    for mode, format, options in (("RGBA", "PNG", {}), ("LA", "PNG", {}), ("RGBA", "WEBP", {"lossless": True})):
        data = saved(Image.fromarray(rgba).convert(mode), format, **options)
        assert (centres(data) == np.array([255, 127, 0])[:, None]).all()
    palette = Image.fromarray(PIXELS).quantize(6)
    for format in ("PNG", "GIF"):
        found = centres(saved(palette, format, transparency=palette.getpixel((0, 0))))
        assert (found[0, 0] == 255).all() and (found[1] == COLOURS[1]).all()


# How the stored rows and columns are turned for display, by EXIF orientation.
UPRIGHT = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_orientation(format):
    for orientation, upright in UPRIGHT.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        data = saved(Image.fromarray(PIXELS), format, exif=exif)
        assert np.abs(centres(data) - upright(COLOURS)).max() <= 4, orientation


def test_broken_exif_does_not_cost_the_picture():
    data = saved(Image.fromarray(PIXELS), "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7fnonsense")
    assert np.abs(centres(data) - COLOURS).max() <= 4


def refusal(data):
    with pytest.raises(InputError) as caught:
        read_image(data, name="a.jpg")
    assert caught.value.name == "a.jpg"
    return caught.value.reason


def noisy(format):
    return saved(Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)), format)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"])
def test_cut_and_damaged_files(format):
    data = noisy(format)
    assert refusal(data[: len(data) // 2]) == "cut short"
    rng = np.random.default_rng(0)
    for _ in range(40):
        broken = np.frombuffer(data, np.uint8).copy()
        broken[rng.integers(0, 200, 3)] = rng.integers(0, 256, 3)
        try:
            assert read_image(broken.tobytes()).mode == "RGB"
        except InputError as error:
            assert error.reason in (
                "damaged",
                "cut short",
                "not an image",
                "picture too large",
                "unsupported kind of TIFF",
            )


@pytest.mark.parametrize("data", [b"", b"<html></html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"])
def test_other_things(data):
    assert refusal(data) == "not an image"


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_a_huge_picture_is_refused_from_its_header(side):
    data = bytearray(noisy("PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    assert refusal(bytes(data)) == "picture too large"


def test_real_images(shared):
    paths = [path for path in sorted((shared / "corpus/images").iterdir()) if path.suffix != ".json"]
    assert len(paths) >= 16
    for path in paths:
        with Image.open(path) as source:
            upright = ImageOps.exif_transpose(source).convert("RGBA")
        expected = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
        assert np.abs(np.asarray(read_image(as_file(path)), int) - expected).max() <= 1, path
