"""Decodes a JPEG, and finds out on the way whether the file holds all of its picture.

libjpeg makes up the rest of a picture when it meets the end marker early, and takes zeros for data. Pillow hides its
warnings. So the decoder is not shown the end marker, and we watch where in the data it finishes.

The loss of about the last hundred bytes may go unnoticed. A whole file is refused if its picture ends in a flat area
that is coded as zeros, and it is padded with zeros too.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from shardkit._extras import require

if TYPE_CHECKING:
    from PIL.Image import Image

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those that have a length, and the end marker
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_SEQUENTIAL, _PROGRESSIVE, _SCAN, _END = (0xC0, 0xC1), 0xC2, 0xDA, 0xD9
_AHEAD = 10  # the decoder wants nearly this many bytes beyond those that it uses
_FILLER = b"\xff\x00" * _AHEAD  # all ones, which is no code, so it cannot stand in for more than a few blocks
_ZEROS = bytes(32)
_SPARE = 64  # some writers leave a few bytes before the end marker


def decode_jpeg(opened: Image, data: bytes) -> Image:
    """The picture of a file that Pillow has opened. Raises EOFError if a part of it is missing."""
    if (scan := _last_scan(data)) is None:  # arithmetic or lossless coding, whose decoders cannot pause
        opened.load()
        return opened
    start, end = scan
    decoder = _Decoder(opened, memoryview(data)[start:end])
    try:
        at = 0
        if (zeros := data.rfind(_ZEROS, start, end)) >= 0:
            # Zeros are padding if the picture ends before them, and a flat area if it ends with the data.
            at = max(len(data[:zeros].rstrip(b"\0")), start) + _AHEAD
            if decoder.finishes_in(data[:at]):
                return decoder.picture()
            near_end = max(end - (_AHEAD if data.endswith(_ZEROS, 0, end) else _SPARE), at + _AHEAD)
            while b"\xff" in data[near_end - 4 : near_end]:  # at a restart marker, a pause looks like the end
                near_end -= 1
            if decoder.finishes_in(data[at:near_end]):
                raise EOFError("truncated")
            at = near_end
        if not decoder.finishes_in(data[at:end].rstrip(b"\xff") + _FILLER):
            raise EOFError("truncated")
        return decoder.picture()
    finally:
        decoder.close()


def _last_scan(data: bytes) -> tuple[int, int] | None:
    """Where the data of the scan that completes the picture starts and ends. None without Huffman-coded blocks."""
    lacking: dict[int, set[int]] = {}  # for each component, the coefficients whose last bit has not come yet
    at, is_progressive = 0, False
    while (marker := _MARKER.search(data, at)) and (kind := marker[0][1]) != _END:
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if kind in _SEQUENTIAL or kind == _PROGRESSIVE:
            lacking = {component: set(range(64)) for component in data[marker.end() + 8 : at : 3]}
            is_progressive = kind == _PROGRESSIVE
        elif kind == _SCAN and at <= len(data):
            if not lacking:
                return None
            first, last, bits = data[at - 3 : at] if is_progressive else (0, 63, 0)
            for component in data[marker.end() + 3 : at - 3 : 2]:
                if component in lacking and not bits & 15:
                    lacking[component] -= set(range(first, last + 1))
            if not any(lacking.values()):
                following = _MARKER.search(data, at)
                return at, following.start() if following else len(data)
    raise EOFError("truncated")


class _Decoder:
    """Pillow's decoder, fed by hand, because only it tells how many bytes it has used."""

    def __init__(self, opened: Any, scan: memoryview) -> None:
        pillow = require("PIL.Image", "build")
        self._image: Image = pillow.new(opened.mode, opened.size, None)
        self._image.info = opened.info
        self._decoder = pillow._getdecoder(opened.mode, "jpeg", opened.tile[0].args, opened.decoderconfig)
        self._decoder.setimage(self._image.im, (0, 0, *opened.size))
        self._scan, self._unused, self._is_done = scan, b"", False

    def finishes_in(self, data: bytes) -> bool:
        """After the last of several scans it looks for a marker, and only then does it take two bytes on their own."""
        took_all = [self._takes(data[:-2]), self._takes(data[-2:])]
        return self._is_done or all(took_all)

    def _takes(self, data: bytes) -> bool:
        if not self._is_done:
            data = self._unused + data
            used, error = self._decoder.decode(data)
            if error < 0:
                raise OSError("its data cannot be decoded")
            self._unused, self._is_done = data[used:], used < 0
        return not self._unused

    def picture(self) -> Image:
        if not self._is_done:
            # If the marker that it looks for is the next restart marker, it goes on to want data.
            restart = 0xD0 + len(_RESTART.findall(self._scan)) % 8
            if self._takes(bytes([0xFF, restart, 1, 1])):
                self._takes(bytes([0xFF, _END]))
        if not self._is_done:
            raise EOFError("truncated")
        return self._image

    def close(self) -> None:
        self._decoder.cleanup()
