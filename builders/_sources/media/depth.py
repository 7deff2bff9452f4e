"""From samples of more than 8 bits to 8 bits. Pillow's `convert` would clip them at 255."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardkit._extras import require
from shardkit.builders._job import Job
from shardkit.builders._sources.media.png import chunks

if TYPE_CHECKING:
    from PIL.Image import Image

_TIFF_BITS, _TIFF_PHOTOMETRIC, _TIFF_MAX_SAMPLE, _TIFF_SAMPLE_FORMAT = 258, 262, 281, 339
_UNSIGNED, _WHITE_IS_ZERO = (1,), 0
_USUAL_BITS = (8, 10, 12, 14, 16)
_USUAL_WHITES = (255, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_OTHER_BYTE = {"16B": "16L", "16L": "16B", "16N": "16B" if sys.byteorder == "little" else "16L"}


def as_8_bit(image: Image, data: bytes, reopen: Callable[[], Any], job: Job | None) -> Image:
    """`image` is loaded from `data`, and `reopen` opens that again."""
    if image.mode in ("I", "F"):
        return _from_32_bits(image, job)
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        values = np.asarray(image)[..., None]
    else:
        is_deep = data[24] == 16 if image.format == "PNG" else tags.get(_TIFF_BITS, (8,))[0] == 16
        # Of colour, Pillow keeps the high bytes, which are all that a picture that uses 16 bits needs.
        if not is_deep or image.mode not in ("RGB", "RGBA") or np.asarray(image)[..., :3].max() >= 64:
            return image
        values = np.asarray(image).astype(np.uint16) << 8 | _low_bytes(reopen())
    bits = _bits_used(values[..., :3], image, data)
    if bits == 16 and values.shape[2] > 1:
        return image
    if bits < 16 and job:
        job.count(f"16-bit pictures taken to hold {bits}-bit samples")
    bands = []
    for band in np.moveaxis(values, 2, 0):
        white = 2**16 - 1 if int(band.max()) >> bits else 2**bits - 1  # alpha may use all 16 bits
        levels = np.rint(np.arange(white + 1) * (255 / white)).astype(np.uint8)
        bands.append((levels[::-1] if tags.get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO else levels)[band])
    if (clear := image.info.get("transparency")) is not None:
        bands.append((values != clear).any(2) * np.uint8(255))
    scaled: Image = require("PIL.Image", "build").fromarray(np.dstack(bands) if len(bands) > 1 else bands[0])
    return scaled


def _low_bytes(opened: Any) -> NDArray[np.uint8]:
    """Decode a picture of 16-bit colour as if its bytes were in the other order."""
    is_grey = opened.tile[0].args == "LA;16B"

    def swapped(raw_mode: str) -> str:
        bands, mark, order = raw_mode.partition(";")
        return "RGBA" if is_grey else bands + mark + _OTHER_BYTE.get(order, order)

    opened.tile = [
        tile._replace(args=swapped(tile.args) if opened.format == "PNG" else (swapped(tile.args[0]), *tile.args[1:]))
        for tile in opened.tile
    ]
    return np.asarray(opened)[..., [1, 1, 1, 3]] if is_grey else np.asarray(opened)


def _bits_used(values: NDArray[Any], image: Image, data: bytes) -> int:
    """What the file states, or else the fewest usual bits that hold its largest sample."""
    tags, needed = getattr(image, "tag_v2", {}), int(values.max()).bit_length()
    if (bits := int(tags.get(_TIFF_BITS, (16,))[0])) < 16:
        return bits
    if needed <= (bits := int(np.max(tags.get(_TIFF_MAX_SAMPLE, 0))).bit_length()) and 8 <= bits <= 16:
        return bits
    stated = (chunk[8:-4][:3] for kind, chunk in chunks(data) if kind == b"sBIT") if image.format == "PNG" else iter(())
    if 0 < (bits := max(next(stated, b""), default=0)) <= 16:
        # The standard has such samples scaled up to 16 bits, which leaves gaps between them. Not all cameras do it.
        return bits if needed <= bits and (values % 2 ** (16 - bits)).max() > 1 else 16
    bits = next(bits for bits in _USUAL_BITS if needed <= bits)
    # A profile says what each value means, and multiples of 257 were widened from 8 bits: such pictures are just dark.
    return 16 if bits == 16 or image.info.get("icc_profile") or not (values % 257).any() else bits


def _from_32_bits(image: Image, job: Job | None) -> Image:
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
