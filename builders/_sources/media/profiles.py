"""From the colours of a picture's ICC profile to sRGB."""

from __future__ import annotations

import io
import itertools
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkit._extras import require
from shardkit.builders._job import Job

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by the colour space in a profile's header
_SAME_LEVELS = 2  # the many profiles of sRGB differ by rounding
_BMP_EMBEDDED, _GIF_PROFILE = b"DEBM", b"\x21\xff\x0bICCRGBG1012"


def profile_of(image: Image, data: bytes) -> bytes | None:
    """None if the file has none, and no bytes if it has one that Pillow could not put together."""
    if image.format == "BMP" and data[14] == 124 and data[70:74] == _BMP_EMBEDDED:  # Pillow reads neither of these
        start = 14 + int.from_bytes(data[126:130], "little")
        return data[start : start + int.from_bytes(data[130:134], "little")]
    if image.format == "GIF" and (at := data.find(_GIF_PROFILE)) > 0:
        at, blocks = at + len(_GIF_PROFILE), []
        while at < len(data) and data[at]:
            blocks.append(data[at + 1 : at + 1 + data[at]])
            at += 1 + data[at]
        return b"".join(blocks)
    profile = image.info.get("icc_profile", b"")
    return (profile or None) if isinstance(profile, bytes) else b""


def in_srgb(image: Image, profile: bytes | None, job: Job | None) -> Image:
    """The picture in RGB, without its transparency. If its profile cannot be used, its values are taken as sRGB."""
    if profile is not None and image.mode != "LAB":  # Lab means the same with any profile
        mode, transform = _transform(profile)
        if mode and _fits(image, mode):
            if transform:
                image = transform.apply(image if image.mode == mode else image.convert(mode))
            if transform and job:
                job.count("pictures converted to sRGB from their colour profile")
        elif job:
            job.count("pictures whose colour profile is broken or does not fit, taken as sRGB")
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info.pop("icc_profile", None)
    return image


def _fits(image: Image, mode: str) -> bool:
    if mode == "L" and image.mode not in ("1", "L", "LA", "CMYK"):  # Pillow opens some grey files as colour
        pixels = np.asarray(image.convert("RGB"))
        return bool((pixels == pixels[..., :1]).all())
    return (mode == "CMYK") == (image.mode == "CMYK")


@lru_cache(16)
def _transform(profile: bytes) -> tuple[str | None, Any]:
    """The mode that a profile describes, or None if it is broken; and its transform, or None if it is sRGB."""
    cms, pillow = require("PIL.ImageCms", "build"), require("PIL.Image", "build")
    if (mode := _MODES.get(profile[16:20])) is None:
        return None, None
    try:
        transform = cms.buildTransform(io.BytesIO(profile), cms.createProfile("sRGB"), mode, "RGB")
    except cms.PyCMSError:
        return None, None
    grid = bytes(itertools.chain(*itertools.product(range(0, 256, 17), repeat=3)))
    probe = pillow.frombytes(mode, (len(grid) // pillow.getmodebands(mode), 1), grid)
    change = np.abs(np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))).max()
    return mode, transform if change > _SAME_LEVELS else None
