"""Still images, as a viewer shows them."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING

from shardkit._errors import InputError, require
from shardkit.builders._sources.input import File
from shardkit.builders._sources.machine import raise_if_not_the_input
from shardkit.builders._sources.media.container import damaged
from shardkit.builders._sources.media.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS, check_picture
from shardkit.builders._sources.media.truncation import cut_short, needed_size

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows many more, and for some of them it starts other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_EXIF_ORIENTATION = 0x0112
_UPRIGHT = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
            7: "TRANSVERSE", 8: "ROTATE_90"}  # fmt: skip


def read_image(source: File | bytes, name: str = "image") -> Image:
    """A still image as a viewer shows it: a Pillow image in RGB, upright, and over white where it is transparent.

    Args:
        source: `item.file`, a sidecar, or the bytes of a JPEG, PNG, WebP, GIF, BMP, TIFF or AVIF file.
        name: what errors call it, if it is bytes.

    Example:
        >>> np.asarray(media.read_image(item.sidecar(".jpg"))).shape
        (48, 64, 3)
    """
    data, name = (source, name) if isinstance(source, bytes) else (source.read(MAX_IMAGE_BYTES), source.name)
    pillow = require("PIL.Image", "build")
    pillow.init()
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd metadata, and of sizes that are checked here
            image = pillow.open(io.BytesIO(data), formats=[each for each in _FORMATS if each in pillow.OPEN])
            check_picture(name, image.width, image.height, MAX_IMAGE_PIXELS)
            image.load()
            turn = _upright_turn(image)
            image = _rgb(image)
    except pillow.DecompressionBombError:
        detail = f"the limit is {MAX_IMAGE_PIXELS / 1e6:.0f} million pixels, so scale it down"
        raise InputError(name, "picture too large", detail) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, IndexError) as error:
        raise_if_not_the_input(error, name)
        if "truncated" in str(error).lower() or needed_size(lambda at, n: data[at : at + n], len(data)) > len(data):
            raise cut_short(name, "its picture is incomplete") from None
        if isinstance(error, pillow.UnidentifiedImageError):
            detail = f"it is none of {', '.join(_FORMATS)}, or its header is damaged"
            raise InputError(name, "not an image", detail) from None
        raise damaged(name, str(error)) from None
    return image.transpose(pillow.Transpose[turn]) if turn else image


def _upright_turn(image: Image) -> str | None:
    try:
        return _UPRIGHT.get(image.getexif().get(_EXIF_ORIENTATION, 1))
    except MemoryError:
        raise
    except Exception:  # broken EXIF raises all kinds, and viewers still show the picture
        return None


def _rgb(image: Image) -> Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        image = image.convert("I").point(lambda value: value / 257 + 0.5).convert("L")
    elif image.mode == "F":
        image = image.point(lambda value: value * 255 + 0.5).convert("L")
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    page: Image = require("PIL.Image", "build").new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page
