"""What a picture's values mean: its colour profile, and how many of its 16 bits it uses."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from shardkit.builders import Job
from shardkit.builders.media import read_image
from tests.media.test_images import saved
from tests.support.image_files import GREY_PRESS, LINEAR_BGR, LINEAR_GREY, heic, png, tiff

COLOUR = (160, 110, 30)
CONVERTED = "pictures converted to sRGB from their colour profile"
BROKEN = "pictures whose colour profile is broken or does not fit, taken as sRGB"
RAMP = np.arange(256).reshape(16, 16, 1)


def read(data):
    image = read_image(data, job=(job := Job("a")))
    return np.asarray(image).astype(int), list(job.counts.elements())


def srgb(light):
    return 255 * (1.055 * (np.array(light) / 255) ** (1 / 2.4) - 0.055)


def tagged(picture, format, profile):
    if format == "HEIF":
        return heic(picture, icc_profile=profile)
    data = saved(picture, format, icc_profile=profile)
    if format == "GIF":
        at = 13 + 3 * 2 ** (data[10] % 8 + 1)
        blocks = [profile[start : start + 255] for start in range(0, len(profile) + 255, 255)]
        return data[:at] + b"\x21\xff\x0bICCRGBG1012" + b"".join(bytes([len(b)]) + b for b in blocks) + data[at:]
    if format == "BMP":
        more = bytes(16) + b"DEBM" + bytes(52) + struct.pack("<III", len(data) + 70, len(profile), 0)
        return data[:10] + struct.pack("<II", 138, 124) + data[18:54] + more + data[54:] + profile
    return data


@pytest.mark.parametrize(
    ("format", "mode"),
    [(each, "RGB") for each in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "BMP", "GIF")]
    + [("PNG", "P"), ("PNG", "RGBA"), ("WEBP", "RGBA")],
)
def test_an_rgb_profile_is_applied(format, mode):
    picture = Image.new("RGB", (64, 64), COLOUR)
    pixels, counts = read(tagged(picture.quantize(2) if mode == "P" else picture.convert(mode), format, LINEAR_BGR))
    np.testing.assert_allclose(pixels[8, 8], srgb(COLOUR[::-1]), atol=3)
    assert counts == [CONVERTED]


@pytest.mark.parametrize(
    ("mode", "value", "format", "profile", "expected"),
    [
        ("L", 60, "JPEG", LINEAR_GREY, srgb(60)),
        ("L", 60, "PNG", LINEAR_BGR, srgb(60)),
        ("I;16", 60 * 257 + 1, "PNG", LINEAR_GREY, srgb(60)),
        ("LA", (60, 128), "PNG", LINEAR_GREY, (srgb(60) + 255) / 2),
        ("RGBA", (*COLOUR, 128), "PNG", LINEAR_BGR, (srgb(COLOUR[::-1]) + 255) / 2),
        ("CMYK", (0, 200, 30, 0), "JPEG", GREY_PRESS, 119),
        ("CMYK", (0, 200, 30, 0), "TIFF", GREY_PRESS, 119),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_grey_cmyk_and_transparency(mode, value, format, profile, expected):
    pixels, counts = read(tagged(Image.new(mode, (8, 8), value), format, profile))
    assert np.abs(pixels - expected).max() <= 2 and counts == [CONVERTED]


def test_srgb_and_unusable_profiles_leave_the_values():
    values = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    own = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (own, b"nonsense", LINEAR_BGR[:200], GREY_PRESS, LINEAR_GREY, bytes(2_000_000), None):
        pixels, counts = read(png(values, iCCP=b"p\0\0" + (zlib.compress(profile) if profile else b"broken")))
        assert (pixels == values).all() and counts == ([] if profile is own else [BROKEN])


def ramp(bits, bands=1):
    return np.rint(RAMP * (2**bits - 1) / 255).astype(np.uint16).repeat(bands, 2)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_the_bits_in_use_are_found(bits):
    files = [png(ramp(bits, bands), interlaced) for bands in (1, 3) for interlaced in (False, True)]
    files += [tiff(ramp(bits, n), order, deflate) for n in (1, 3) for order in "<>" for deflate in (False, True)]
    for bands in (1, 3):
        files += [png(np.dstack([ramp(bits, bands), np.full_like(ramp(bits), 2**n - 1)])) for n in (bits, 16)]
    for place, data in enumerate(files):
        pixels, counts = read(data)
        assert (pixels == RAMP).all(), place
        assert counts == [f"16-bit pictures taken to hold {bits}-bit samples"] * (bits < 16)


@pytest.mark.parametrize(
    ("make", "white"),
    [
        (lambda: png(ramp(10), sBIT=b"\14"), 64),
        (lambda: png(ramp(10, 3), sBIT=b"\14\14\14"), 64),
        (lambda: png(ramp(12), sBIT=b"\20"), 16),
        (lambda: png(ramp(8) << 4, sBIT=b"\14"), 16),  # scaled up, as the standard says, and dark
        (lambda: png(ramp(12) << 4, sBIT=b"\14"), 255),
        (lambda: png(ramp(5) * 257), 31),
        (lambda: tiff(ramp(10), bits=12), 64),
        (lambda: tiff(ramp(10), t281=4095), 64),
        (lambda: tiff(ramp(12), t281=65535), 16),
    ],
)
def test_a_dark_picture_that_tells_its_bits_stays_dark(make, white):
    np.testing.assert_allclose(read(make())[0][..., :1], RAMP * white / 255, atol=1.1)


def test_16_bit_grey_with_a_transparent_value_or_white_at_zero():
    assert read(png(ramp(16), tRNS=(257).to_bytes(2)))[0][0, :3, 0].tolist() == [0, 255, 2]
    assert (read(tiff(ramp(16), t262=0))[0] == 255 - RAMP).all()
