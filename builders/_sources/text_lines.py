"""The lines of a text file of any size, from any byte on."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, count, pairwise
from typing import BinaryIO

import numpy as np

from shardkit._failures import InputError
from shardkit._units import format_size
from shardkit.builders._sources import decoding
from shardkit.builders._sources.compression import open_expanded
from shardkit.builders._sources.files import File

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
        decoder = _Decoder(head, file, encoding)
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
        wanted = min(max(_BLOCK_BYTES, len(pending)), MAX_LINE_BYTES // 4)
        data = pending + stream.read(wanted)
        final = len(data) < len(pending) + wanted
        bounds = [0, *_line_ends(data, unit, decoder.cr_ends_line, final)]
        if not inside and (bounds[1] if len(bounds) > 1 else len(data)) > MAX_LINE_BYTES:
            reject(position, _TOO_LONG)
            inside = True
        if inside and len(bounds) > 1:
            bounds, inside = bounds[1:], False
        elif inside:  # keep only what may be half of a line end
            bounds = [max(0, len(data) // unit.itemsize - 1) * unit.itemsize]
        if len(bounds) > 1:
            yield position, data, bounds
        if final:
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

    def __init__(self, head: bytes, file: File, encoding: str | None) -> None:
        self._head, self._file, self._given = head, file, decoding.check_encoding(encoding) if encoding else None
        wide = decoding.encoding_of([head], self._given) if b"\0" in head and not decoding.marked(head) else None
        self._form = wide if wide in _UNITS else decoding.marked(head)
        if self._form not in _UNITS and head.count(0) * 200 > len(head) + 200:
            raise InputError(file.name, "not a text file", "it holds zero bytes")
        codec = self._form or "utf-8"
        self.unit = np.dtype(_UNITS.get(codec, "u1"))
        mark = "\ufeff".encode(codec)
        self.mark_bytes = len(mark) if head.startswith(mark) else 0
        self.cr_ends_line = decoding.cr_ends_line(head.decode(self._form or "latin-1", "replace"))

    def lines(self, offset: int, data: bytes, bounds: list[int], reject: Reject, changed: Reject) -> Iterator[Line]:
        block, codec = data[bounds[0] : bounds[-1]], self._form or "utf-8"
        text = _decoded(block, codec)
        if not self._form and (text is None or b"\x1b" in block) and _is_legacy(block):
            if legacy := self._given or _legacy_encoding(self._file, self._head):
                codec, text = legacy, _decoded(block, legacy)
            elif 100 * sum(map(_is_legacy, block.splitlines())) >= len(bounds):  # a few lines are just dropped
                raise decoding.bad_encoding(block, self._file.name, f"the text from byte {offset + bounds[0]} on", None)
        if text is None:
            return _without_crs(_one_by_one(offset, data, bounds, codec, reject), changed)
        if "\r" in text:
            text = text.replace("\r\n", "\n")
            text = text.replace("\r", "\n") if self.cr_ends_line else text
        lines = zip([offset + bound for bound in bounds[:-1]], text.split("\n"), strict=False)
        return _without_crs(lines, changed) if "\r" in text else lines


@lru_cache(1)
def _legacy_encoding(file: File, head: bytes) -> str | None:
    """Judged from the file's start on, so that all its parts agree. `head` tells a rewritten file from a cached one."""
    with open_expanded(file) as stream:
        blocks = iter(lambda: stream.read(_BLOCK_BYTES) + stream.readline(_BLOCK_BYTES), b"")
        return decoding.encoding_of((block.replace(b"\0", b"") for block in blocks if _is_legacy(block)), None)


def _is_legacy(block: bytes) -> bool:
    return not decoding.is_utf8(block.replace(b"\0", b""))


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
