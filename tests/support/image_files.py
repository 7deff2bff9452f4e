"""Picture files that Pillow does not write."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
from PIL import Image

_ADAM7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def heic(picture, **options):
    pillow_heif.from_pillow(picture).save(data := io.BytesIO(), **options)
    return data.getvalue()


def png(values, interlaced=False, lacking=0, **chunks):
    """From uint8 or uint16 [height, width, bands], without the last `lacking` rows of its data."""
    height, width, bands = values.shape
    values = values.astype(values.dtype.newbyteorder(">"))
    passes = [values[y::down, x::across] for y, down, x, across in _ADAM7] if interlaced else [values]
    rows = [b"\0" + row.tobytes() for each in passes for row in each if row.size]
    header = struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, (0, 4, 2, 6)[bands - 1], 0, 0, interlaced)
    chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(rows[: len(rows) - lacking])), "IEND": b""}
    named = [kind.encode() + data for kind, data in chunks.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in named)


def tiff(values, order="<", deflate=False, bits=16, **more):
    """From uint16 [height, width, 1 or 3]. `more` has further tags of one number, as t281=4095."""
    height, width, bands = values.shape
    wide = np.unpackbits(values.astype(">u2").view(np.uint8)).reshape(-1, 16)
    data = values.astype(f"{order}u2").tobytes() if bits == 16 else np.packbits(wide[:, 16 - bits :]).tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: width, 257: height, 258: bits, 259: 8 if deflate else 1, 262: 1 if bands == 1 else 2, 273: 8,
            277: bands, 278: height, 279: len(data)} | {int(key[1:]): value for key, value in more.items()}  # fmt: skip
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in sorted(tags.items()))
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def _fixed(*numbers):
    return struct.pack(f">{len(numbers)}i", *(round(65536 * number) for number in numbers))


def _icc(kind, space, connection, tags):
    tags = {b"wtpt": b"XYZ \0\0\0\0" + _fixed(0.9642, 1, 0.8249)} | tags
    at, table = 132 + 12 * len(tags), b""
    for name, data in tags.items():
        table, at = table + name + struct.pack(">II", at, len(data)), at + len(data)
    head = (struct.pack(">I4xI", at, 0x02100000) + kind + space + connection + bytes(12) + b"acsp").ljust(68, b"\0")
    return (
        (head + _fixed(0.9642, 1, 0.8249)).ljust(128, b"\0") + len(tags).to_bytes(4) + table + b"".join(tags.values())
    )


_LINEAR = b"curv" + bytes(8)
_PRIMARIES = {b"b": (0.4361, 0.2225, 0.0139), b"g": (0.3851, 0.7169, 0.0971), b"r": (0.1431, 0.0606, 0.7141)}
_COLOURS = {key + b"XYZ": b"XYZ \0\0\0\0" + _fixed(*xyz) for key, xyz in _PRIMARIES.items()}
# Values are proportional to light, and the primaries are sRGB's with red and blue exchanged.
LINEAR_BGR = _icc(b"mntr", b"RGB ", b"XYZ ", _COLOURS | {key + b"TRC": _LINEAR for key in _PRIMARIES})
LINEAR_GREY = _icc(b"mntr", b"GRAY", b"XYZ ", {b"kTRC": _LINEAR})
# A press whose paper is a grey of lightness 50, and on which only black ink shows.
_TABLE = bytes(range(256)) * 4 + bytes([128, 128, 128, 0, 128, 128]) * 8 + bytes(range(256)) * 3
_LOOK_UP = b"mft1\0\0\0\0\4\3\2\0" + _fixed(1, 0, 0, 0, 1, 0, 0, 0, 1) + _TABLE
GREY_PRESS = _icc(b"prtr", b"CMYK", b"Lab ", {b"A2B0": _LOOK_UP})
