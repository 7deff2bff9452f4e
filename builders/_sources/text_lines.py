"""The lines of a text file of any size, from any byte on."""

import codecs
import re
from collections.abc import Callable, Iterator
from itertools import chain, count, pairwise
from typing import BinaryIO

import numpy as np

from shardkit._errors import InputError
from shardkit._units import format_size
from shardkit.builders._sources.compression import open_expanded
from shardkit.builders._sources.decoding import cr_ends_line, detect_encoding
from shardkit.builders._sources.input import File

MAX_LINE_BYTES = 64_000_000
_BLOCK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 16
_TOO_LONG = f"lines longer than {format_size(MAX_LINE_BYTES)}"
_UNITS = {"utf-16-le": "<u2", "utf-16-be": ">u2", "utf-32-le": "<u4", "utf-32-be": ">u4"}

Line = tuple[int, str]
Reject = Callable[[int, str], None]  # told the position of each record that is left out, and why


def file_lines(
    file: File, encoding: str | None, reject: Reject, start: int = 0, changed: Reject = lambda *_: None
) -> Iterator[Line]:
    """(byte offset, text) of each line that begins at `start` or later.

    A line ends in LF, CR LF or CR. But in a file of LF lines, a CR within a line becomes a space, and `changed` is
    told. A compressed file cannot be entered in the middle, so it has lines only if `start` is 0.
    """
    return chain.from_iterable(_batches(file, encoding, reject, start, changed))


def numbered_lines(file: File, encoding: str | None, reject: Reject) -> Iterator[Line]:
    """As `file_lines`, with line numbers for positions."""
    numbers = count(1)
    lines = file_lines(file, encoding, lambda _, reason: reject(next(numbers), reason))
    return ((next(numbers), text) for _, text in lines)


def _batches(file: File, encoding: str | None, reject: Reject, start: int, changed: Reject) -> Iterator[Iterator[Line]]:
    with open_expanded(file) as stream:
        if start and not stream.seekable():
            return
        head = stream.read(_HEAD_BYTES)
        decoder = _Decoder(head, file.name, encoding)
        position, pending, inside = decoder.mark_bytes, head[decoder.mark_bytes :], start > decoder.mark_bytes
        if inside:  # step back one character, and pass over the line that holds it
            position, pending = (start - 1) - (start - 1) % decoder.unit.itemsize, b""
            stream.seek(position)
        for offset, data, bounds in _cut(stream, pending, position, inside, decoder, reject):
            yield decoder.lines(offset, data, bounds, reject, changed)


def _cut(
    stream: BinaryIO, pending: bytes, position: int, inside: bool, decoder: "_Decoder", reject: Reject
) -> Iterator[tuple[int, bytes, list[int]]]:
    """Blocks of whole lines: (the block's offset, the block, where its lines begin and its last one ends)."""
    unit = decoder.unit
    while True:
        block = stream.read(min(max(_BLOCK_BYTES, len(pending)), MAX_LINE_BYTES // 4))
        data = pending + block
        bounds = [0, *_line_ends(data, unit, decoder.cr_ends_line, final=not block)]
        if not inside and (bounds[1] if len(bounds) > 1 else len(data)) > MAX_LINE_BYTES:
            reject(position, _TOO_LONG)
            inside = True
        if inside and len(bounds) > 1:
            bounds, inside = bounds[1:], False
        elif inside:  # keep only what may be half of a line end
            bounds = [max(0, len(data) // unit.itemsize - 1) * unit.itemsize]
        if len(bounds) > 1:
            yield position, data, bounds
        if not block:
            return
        position, pending = position + bounds[-1], data[bounds[-1] :]


def _line_ends(data: bytes, unit: np.dtype[np.generic], at_cr: bool, final: bool) -> list[int]:
    units = np.frombuffer(data, unit, len(data) // unit.itemsize)
    ends = units == 10
    if at_cr and b"\r" in data:
        ends[:-1] |= (units[:-1] == 13) & ~ends[1:]
    found: list[int] = ((np.flatnonzero(ends) + 1) * unit.itemsize).tolist()
    if final and data and found[-1:] != [len(data)]:
        found.append(len(data))
    return found


class _Decoder:
    """Decodes blocks of lines.

    The start of a file shows only the width of its characters. Bytes that are not UTF-8 may first come megabytes later.
    """

    def __init__(self, head: bytes, name: str, encoding: str | None) -> None:
        self._name, self._encoding = name, encoding
        marked = head.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        telling = marked or head.isascii() or head.count(0) * 200 > len(head)
        codec = detect_encoding(head, name, encoding) if telling else "utf-8"
        if codec in ("utf-16", "utf-32"):
            codec += "-be" if head.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        elif codec not in _UNITS:
            if head.count(0) * 200 > len(head) + 200:
                raise InputError(name, "not a text file", "it holds zero bytes")
            codec = codec if codec.startswith("iso2022") else "utf-8"
        self._codec, self._settled = codec, marked or codec != "utf-8"
        self._legacy: str | None = None
        self.unit = np.dtype(_UNITS.get(codec, "u1"))
        mark = "\ufeff".encode(codec, "ignore")
        self.mark_bytes = len(mark) if head.startswith(mark) else 0
        self.cr_ends_line = cr_ends_line(head.decode(codec if codec in _UNITS else "latin-1", "replace"))

    def lines(self, offset: int, data: bytes, bounds: list[int], reject: Reject, changed: Reject) -> Iterator[Line]:
        block, codec = data[bounds[0] : bounds[-1]], self._codec
        text = _decoded(block, codec)
        if text is None and not self._settled:
            codec = self._other_codec(block, offset + bounds[0])
            text = _decoded(block, codec)
        if text is None:
            return _without_crs(_one_by_one(offset, data, bounds, codec, reject), changed)
        if "\r" in text:
            text = text.replace("\r\n", "\n")
            text = text.replace("\r", "\n") if self.cr_ends_line else text
        lines = zip([offset + bound for bound in bounds[:-1]], text.split("\n"), strict=False)
        return _without_crs(lines, changed) if "\r" in text else lines

    def _other_codec(self, block: bytes, offset: int) -> str:
        """The encoding of a block that is not valid UTF-8. It may be UTF-8 with some damage."""
        text = block.decode(errors="replace")
        bad = text.count("\ufffd")
        if len(text) - len(text.encode("ascii", "ignore")) - bad >= 2 * bad:
            return "utf-8"
        if self._legacy is None:
            lines = block.splitlines()
            telling = [line for line in lines if not line.isascii()]
            try:
                self._legacy = detect_encoding(b"\n".join([*telling, b""]), self._name, self._encoding)
            except InputError as error:
                if len(telling) * 100 <= len(lines):
                    return "utf-8"
                detail = re.sub(r"^line \d+", f"the text from byte {offset} on", error.detail)
                raise InputError(self._name, error.reason, detail) from None
        return self._legacy


def _without_crs(lines: Iterator[Line], changed: Reject) -> Iterator[Line]:
    for position, line in lines:
        if "\r" in (line := line.strip("\r")):
            changed(position, "lines with a CR inside, which became a space")
        yield position, line.replace("\r", " ")


def _decoded(data: bytes, codec: str) -> str | None:
    try:
        return data.decode(codec).replace("\ufeff", "")  # files joined with `cat` have marks in the middle
    except UnicodeError:
        return None


def _one_by_one(offset: int, data: bytes, bounds: list[int], codec: str, reject: Reject) -> Iterator[Line]:
    for begin, end in pairwise(bounds):
        if (text := _decoded(data[begin:end], codec)) is None:
            reject(offset + begin, f"lines that are not valid {codec} (see --encoding)")
        else:
            yield offset + begin, text.rstrip("\r\n")
