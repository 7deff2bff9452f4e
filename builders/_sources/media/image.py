"""Still images, as a viewer shows them."""

from __future__ import annotations

import io
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

import numpy as np

from shardkit._errors import InputError, require
from shardkit.builders._job import Job
from shardkit.builders._sources.input import File
from shardkit.builders._sources.machine import raise_if_not_the_input
from shardkit.builders._sources.media.container import damaged
from shardkit.builders._sources.media.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS, check_picture
from shardkit.builders._sources.media.truncation import cut_short, needed_size

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows many more, and for some of them it starts other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_MARK = b"\x89PNG\r\n\x1a\n"
_PNG_NOTES = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_TIFF_SAMPLE_FORMAT, _UNSIGNED = 339, (1,)
_USUAL_WHITES = (255, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_EXIF_ORIENTATION = 0x0112
_UPRIGHT = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
            7: "TRANSVERSE", 8: "ROTATE_90"}  # fmt: skip


def read_image(source: File | bytes, name: str = "image", *, job: Job | None = None) -> Image:
    """A still image as a viewer shows it: a Pillow image in RGB, upright, and over white where it is transparent.

    Args:
        source: `item.file`, a sidecar, or the bytes of a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC file.
        name: the name to show in errors, if `source` is bytes.
        job: counts pictures whose values for black and white were guessed, as in a 32-bit or float TIFF.

    Example:
        >>> np.asarray(media.read_image(item.sidecar(".jpg"))).shape
        (48, 64, 3)
    """
    data, name = (source, name) if isinstance(source, bytes) else (source.read(MAX_IMAGE_BYTES), source.name)
    pillow = require("PIL.Image", "build")
    pillow.init()
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd metadata, and of sizes that are checked here
            image = _loaded(data, name)
            turn = _upright_turn(image)
            image = _rgb(_as_8_bit(image, job))
    except pillow.DecompressionBombError:
        detail = f"the limit is {MAX_IMAGE_PIXELS / 1e6:.0f} million pixels, so scale it down"
        raise InputError(name, "picture too large", detail) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, IndexError) as error:
        raise_if_not_the_input(error, name)
        if "truncated" in str(error).lower() or needed_size(lambda at, n: data[at : at + n], len(data)) > len(data):
            raise cut_short(name, "its picture is incomplete") from None
        if isinstance(error, pillow.UnidentifiedImageError):
            if data.startswith(_TIFF_MARKS):
                detail = "such as float colour or over four bands, or its header is damaged; save it as 8-bit RGB"
                raise InputError(name, "unsupported kind of TIFF", detail) from None
            detail = f"it is none of {', '.join(_FORMATS)}, HEIC, or its header is damaged"
            raise InputError(name, "not an image", detail) from None
        raise damaged(name, str(error)) from None
    return image.transpose(pillow.Transpose[turn]) if turn else image


def _loaded(data: bytes, name: str) -> Image:
    try:
        image = _opened(data, name)
        check_picture(name, image.width, image.height, MAX_IMAGE_PIXELS)
        image.load()
    except ValueError as error:  # Pillow refuses over 1 MB of text or profile, and we need neither
        if "MAX_TEXT" not in str(error) or len(bare := _without_notes(data)) >= len(data):
            raise
        return _loaded(bare, name)
    return image


def _opened(data: bytes, name: str) -> Image:
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS and b"avif" not in data[8:40]:
        if find_spec("pillow_heif") is None:
            raise InputError(
                name,
                "unsupported format",
                "HEIC needs the heic extra; in shardkit's checkout, run: pip install '.[heic]'",
            )
        return cast("Image", require("pillow_heif", "heic").HeifImageFile(io.BytesIO(data)))
    pillow = require("PIL.Image", "build")
    return cast("Image", pillow.open(io.BytesIO(data), formats=[each for each in _FORMATS if each in pillow.OPEN]))


def _without_notes(png: bytes) -> bytes:
    kept, at = [_PNG_MARK], len(_PNG_MARK)
    while at < len(png):
        end = at + 12 + int.from_bytes(png[at : at + 4])  # a chunk is a length, a kind, data and a checksum
        if png[at + 4 : at + 8] not in _PNG_NOTES:
            kept.append(png[at:end])
        at = end
    return b"".join(kept)


def _upright_turn(image: Image) -> str | None:
    try:
        return _UPRIGHT.get(image.getexif().get(_EXIF_ORIENTATION, 1))
    except MemoryError:
        raise
    except Exception:  # broken EXIF raises all kinds, and viewers still show the picture
        return None


def _as_8_bit(image: Image, job: Job | None) -> Image:
    """Scale a grey image of 16 or 32 bits to 8 bits. `convert` would clip it at 255."""
    if image.mode.startswith("I;16"):
        return image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    if image.mode not in ("I", "F"):
        return image
    values = np.asarray(image)
    if image.mode == "I" and getattr(image, "tag_v2", {}).get(_TIFF_SAMPLE_FORMAT, _UNSIGNED) == _UNSIGNED:
        values = values.view(np.uint32)  # Pillow takes every 32-bit integer for signed
    finite = values[np.isfinite(values)]
    black, white = _range(float(finite.min(initial=0)), float(finite.max(initial=0)), image.mode == "F")
    if job:
        job.count("32-bit or float pictures, whose black and white were guessed")
        job.note(f"{black:g} is taken for black and {white:g} for white")
    levels = (values.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
    grey: Image = require("PIL.Image", "build").fromarray(np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8))
    return grey


def _range(low: float, high: float, is_float: bool) -> tuple[float, float]:
    """The values of black and white: a usual range if the values fill one, or else their minimum and maximum."""
    for place, white in enumerate((1, *_USUAL_WHITES) if is_float else _USUAL_WHITES):
        slack = 0.1 * white * is_float  # a filter may overshoot a little
        if -slack <= low and high <= white + slack and (place == 0 or 16 * high >= white):
            return 0, white
    return low, high


def _rgb(image: Image) -> Image:
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    page: Image = require("PIL.Image", "build").new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page
