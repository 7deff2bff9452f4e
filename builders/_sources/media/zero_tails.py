"""Finds the zeros that an unfinished download leaves in WebP, AVIF and HEIC, whose decoders take them for data."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from shardkit.builders._sources.media.truncation import needed_size

if TYPE_CHECKING:
    from PIL.Image import Image

_ZEROS = bytes(32)
_RIFF_HEADER = 12


def has_zero_tail(image: Image, data: bytes, opened: Callable[[bytes], Image]) -> bool:
    if image.format == "WEBP":
        return _webp_ends_early(data, opened)
    if image.format not in ("AVIF", "HEIF"):
        return False
    # AV1 and HEVC end their data with a set bit. Only notes that follow it may end in zeros.
    end = needed_size(lambda at, count: data[at : at + count], len(data))
    notes = [image.info.get(key) or b"" for key in ("exif", "xmp")]
    return data.endswith(_ZEROS, 0, end) and not any(note.endswith(_ZEROS) for note in notes)


def _webp_ends_early(data: bytes, opened: Callable[[bytes], Image]) -> bool:
    """A flat area can be coded as zeros too. But then the picture cannot be decoded without the last of them."""
    at = _RIFF_HEADER
    while at < len(data):
        kind, size = data[at : at + 4], int.from_bytes(data[at + 4 : at + 8], "little")
        if kind in (b"VP8 ", b"VP8L"):
            break
        if not any(kind):
            return False
        at += 8 + size + size % 2
    if at >= len(data) or not data.endswith(_ZEROS, at, at + 8 + size):
        return False
    size = (size - len(_ZEROS) // 2) & ~1
    chunk = kind + size.to_bytes(4, "little") + data[at + 8 : at + 8 + size]
    try:
        opened(b"RIFF" + (4 + len(chunk)).to_bytes(4, "little") + b"WEBP" + chunk).load()
    except OSError:
        return False
    return True
