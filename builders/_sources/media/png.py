"""Decodes a PNG, and finds out on the way whether the file holds all of its picture."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterator
from random import Random
from typing import TYPE_CHECKING

from shardkit._extras import require

if TYPE_CHECKING:
    from PIL.Image import Image

_MARK = b"\x89PNG\r\n\x1a\n"


def chunks(png: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """The kind and the bytes of each chunk, which are a length, the kind, data and a checksum."""
    at, kind = len(_MARK), b""
    while kind != b"IEND" and (kind := png[at + 4 : at + 8]).isalpha():
        end = at + 12 + int.from_bytes(png[at : at + 4])
        yield kind, memoryview(png)[at:end]
        at = end


def without(png: bytes, kinds: Collection[bytes]) -> bytes:
    return b"".join([_MARK, *(chunk for kind, chunk in chunks(png) if kind not in kinds)])


def decode_png(image: Image, data: bytes, reopen: Callable[[], Image]) -> Image:
    """Load a file that Pillow has opened. Raises EOFError if a part of its picture is missing."""
    for kind, chunk in chunks(data):  # Pillow skips these checksums, and zeros often decode without an error
        is_whole = len(chunk) == 12 + int.from_bytes(chunk[:4])
        if kind == b"IDAT" and is_whole and zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
            raise OSError("the checksum of its picture is wrong") if any(chunk[-4:]) else EOFError("truncated")
    if _fills_last_row(image, 0):
        return image
    if _fills_last_row(image := reopen(), 255):  # a tiny picture can equal the first pattern by chance
        return image
    raise EOFError("truncated")


def _fills_last_row(image: Image, flip: int) -> bool:
    """Pillow stops without a word where the data does. So load over a pattern, and see whether that is still there."""
    pillow = require("PIL.Image", "build")
    width, height = image.size
    left, row, count = 0, height - 1, min(width, 16)
    if image.info.get("interlace"):  # odd rows come last or, without any, odd columns
        left, row, count = (0, row - height % 2, count) if height > 1 else (min(width - 1, 1), 0, 1)
    noise = bytes(byte ^ flip for byte in Random(0).randbytes(64))
    pattern = pillow.frombytes(image.mode, (count, 1), noise)
    canvas = pillow.new(image.mode, image.size, None)
    canvas.paste(pattern, (left, row))
    image.im = canvas.im
    image.load()
    return bool(image.crop((left, row, left + count, row + 1)).tobytes() != pattern.tobytes())
