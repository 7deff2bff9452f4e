"""Still images, as a viewer shows them."""

from __future__ import annotations

import io
import warnings
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple, cast

from shardkit._extras import how_to_install, require
from shardkit._failures import InputError
from shardkit.builders._job import Job
from shardkit.builders._sources.files import File
from shardkit.builders._sources.machine import raise_if_not_the_input
from shardkit.builders._sources.media.container import damaged
from shardkit.builders._sources.media.depth import as_8_bit
from shardkit.builders._sources.media.jpeg import decode_jpeg
from shardkit.builders._sources.media.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS, check_picture
from shardkit.builders._sources.media.png import decode_png, without
from shardkit.builders._sources.media.profiles import in_srgb, profile_of
from shardkit.builders._sources.media.shrinking import Size, draft, fitted, shrunk
from shardkit.builders._sources.media.truncation import cut_short, needed_size
from shardkit.builders._sources.media.zero_tails import has_zero_tail

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows many more, and for some of them it starts other programs.
_PLUGINS = ("Jpeg", "Png", "WebP", "Gif", "Bmp", "Tiff", "Avif")
_FORMATS = tuple(map(str.upper, _PLUGINS))
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_EXIF_ORIENTATION = 0x0112
_UPRIGHT = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
            7: "TRANSVERSE", 8: "ROTATE_90"}  # fmt: skip
_ON_ITS_SIDE = ("TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")


class _Loaded(NamedTuple):
    """data: the bytes that the image came from. size and extent: before and after `draft`."""

    image: Image
    data: bytes
    size: Size
    extent: tuple[float, float] | None = None


def read_image(
    source: File | bytes, name: str = "image", *, job: Job | None = None, max_side: int | None = None
) -> Image:
    """A still image as a viewer shows it: a Pillow image in 8-bit sRGB, upright, and white where it is transparent.

    Args:
        source: `item.file`, a sidecar, or the bytes of a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC file.
        name: the name to show in errors, if `source` is bytes.
        job: counts pictures whose colour profile was applied or is broken, and those whose white had to be inferred.
        max_side: shrink a larger picture to fit a square of this side. A large JPEG then takes far less time and
            memory. The result's `info["original_size"]` is the (height, width) that it would have without this.

    Example:
        >>> image = media.read_image(item.sidecar(".jpg"), max_side=32)
        >>> np.asarray(image).shape, image.info["original_size"]
        ((24, 32, 3), (48, 64))
    """
    data, name = (source, name) if isinstance(source, bytes) else (source.read(MAX_IMAGE_BYTES), source.name)
    pillow = require("PIL.Image", "build")
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd metadata, and of sizes that are checked here
            image, data, size, extent = _loaded(data, name, max_side)
            turn, profile = _upright_turn(image), profile_of(image, data)
            image = _rgb(as_8_bit(image, data, partial(_opened, data, name), job), profile, job)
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
    image = shrunk(image, fitted(size, max_side), extent)
    image = image.transpose(pillow.Transpose[turn]) if turn else image
    image.info["original_size"] = size if turn in _ON_ITS_SIDE else size[::-1]
    return image


def _loaded(data: bytes, name: str, max_side: int | None) -> _Loaded:
    try:
        image = _opened(data, name)
        check_picture(name, image.width, image.height, MAX_IMAGE_PIXELS)
        if image.format in ("JPEG", "MPO"):
            size, extent = image.size, draft(image, max_side)
            return _Loaded(decode_jpeg(image, data), data, size, extent)
        if image.format == "PNG":
            return _Loaded(decode_png(image, data, partial(_opened, data, name)), data, image.size)
        image.load()
        if has_zero_tail(image, data, partial(_opened, name=name)):
            raise EOFError("truncated")
        return _Loaded(image, data, image.size)
    except ValueError as error:  # Pillow refuses a PNG with over 1 MB of text or of profile
        if "MAX_TEXT" not in str(error):
            raise
        if len(bare := without(data, _PNG_TEXTS)) < len(data):
            return _loaded(bare, name, max_side)
        if len(bare := without(data, [b"iCCP"])) == len(data):
            raise
        loaded = _loaded(bare, name, max_side)
        loaded.image.info["icc_profile"] = None  # as Pillow marks a broken one
        return loaded


def _opened(data: bytes, name: str) -> Image:
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS and b"avif" not in data[8:40]:
        if find_spec("pillow_heif") is None:
            raise InputError(name, "unsupported format", f"HEIC needs the heic extra. {how_to_install('heic')}")
        return cast("Image", require("pillow_heif", "heic").HeifImageFile(io.BytesIO(data)))
    pillow = require("PIL.Image", "build")
    return cast("Image", pillow.open(io.BytesIO(data), formats=_known_formats()))


@cache
def _known_formats() -> list[str]:
    """Only these are loaded: all of Pillow's would take each worker as long as dozens of photographs."""
    for plugin in _PLUGINS:
        with suppress(ImportError):  # an older Pillow has no AVIF
            import_module(f"PIL.{plugin}ImagePlugin")
    return [each for each in _FORMATS if each in require("PIL.Image", "build").OPEN]


def _upright_turn(image: Image) -> str | None:
    try:
        return _UPRIGHT.get(image.getexif().get(_EXIF_ORIENTATION, 1))
    except MemoryError:
        raise
    except Exception:  # broken EXIF raises all kinds, and viewers still show the picture
        return None


def _rgb(image: Image, profile: bytes | None, job: Job | None) -> Image:
    if not image.has_transparency_data:
        return in_srgb(image, profile, job)
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    page: Image = require("PIL.Image", "build").new("RGB", image.size, "white")
    page.paste(in_srgb(image, profile, job), mask=image)
    return page
