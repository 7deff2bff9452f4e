"""Whether a file has all the bytes that its own structure announces.

FFmpeg takes a missing tail for the end of the file, so a download that broke off would pass as a shorter video.
"""

from collections.abc import Callable

from shardkit._errors import InputError

ReadAt = Callable[[int, int], bytes]  # (offset, count)

_MAX_CHUNKS = 100_000  # enough for a day of two-second fragments
_SIZE_SLACK = 8  # some writers count a chunk's header, or leave out its padding
_OGG_PAGE_LIMIT = 27 + 255 + 255 * 255
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def cut_short(name: str, detail: str) -> InputError:
    return InputError(name, "cut short", f"{detail}; fetch or export it again")


def check_whole(name: str, read_at: ReadAt, size: int) -> None:
    """Raise if the file ends before its structure does. Only a few headers are read."""
    head = read_at(0, 1024)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        needed, has_index = _mp4_size(read_at, size)
        if needed <= size and not has_index:
            raise cut_short(name, "its index, the moov box, is missing")
    else:
        needed = _announced_size(head, read_at, size)
    if needed > size:
        raise cut_short(name, f"it has {size:,} bytes of at least {needed:,}")


def _announced_size(head: bytes, read_at: ReadAt, size: int) -> int:
    """The least size that the file should have, or 0 if it does not say."""
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return _matroska_size(head)
    if head.startswith((b"RIFF", b"FORM")):
        return _riff_size(read_at, size)
    if head.startswith(b"OggS"):
        return _ogg_size(read_at, size)
    if (at := head.find(_ASF_FILE_PROPERTIES)) > 0:
        is_live = int.from_bytes(head[at + 88 : at + 92], "little") & 1
        return 0 if is_live else int.from_bytes(head[at + 40 : at + 48], "little")
    for first, stride in ((0, 188), (4, 192)):  # MPEG-TS, and M2TS with its time codes
        if head[first::stride][:5] == b"\x47" * 5:
            return -(-size // stride) * stride
    return _mp3_size(head, read_at)


def _mp4_size(read_at: ReadAt, size: int) -> tuple[int, bool]:
    """The end of the last box that matters, and whether an index was among them. Phones append other things."""
    at = needed = 0
    has_index = False
    for _ in range(_MAX_CHUNKS):
        header = read_at(at, 16) if at + 8 <= size else b""
        length, kind = int.from_bytes(header[:4]), header[4:8]
        if length == 1:
            length = int.from_bytes(header[8:])
        has_index |= kind == b"moov"
        if length < 8:  # 0 means "to the end of the file"
            break
        at += length
        if kind in (b"moov", b"moof", b"mdat"):
            needed = at
    return needed, has_index


def _matroska_size(head: bytes) -> int:
    at = head.find(b"\x18\x53\x80\x67") + 4  # the segment, which holds everything
    if not 4 < at < len(head) or not head[at]:
        return 0
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1  # all ones: written live
    length = int.from_bytes(head[at : at + width]) & unknown
    return 0 if length == unknown else at + width + length


def _riff_size(read_at: ReadAt, size: int) -> int:
    """WAV, AIFF and AVI. An AVI of over 1 GB is a chain of RIFF chunks."""
    at = 0
    for _ in range(_MAX_CHUNKS):
        header = read_at(at, 8) if at + 8 <= size else b""
        if header[:4] not in (b"RIFF", b"FORM"):
            break
        length = int.from_bytes(header[4:], "big" if header[:4] == b"FORM" else "little")
        if length >> 24 in (0x7F, 0x80, 0xFF):  # what programs that write to a pipe put for "unknown"
            return 0
        at += 8 + length + length % 2
    return at - _SIZE_SLACK


def _ogg_size(read_at: ReadAt, size: int) -> int:
    start = max(size - _OGG_PAGE_LIMIT, 0)
    tail = read_at(start, _OGG_PAGE_LIMIT)
    at = tail.rfind(b"OggS\0")
    if at < 0:
        return 0
    segments = int.from_bytes(tail[at + 26 : at + 27])
    return start + at + 27 + segments + sum(tail[at + 27 : at + 27 + segments])


def _mp3_size(head: bytes, read_at: ReadAt) -> int:
    """What the Xing header in the first frame says. Encoders differ on counting tags, so they are left out."""
    if head.startswith(b"ID3"):
        head = read_at(10 + sum(byte << 7 * (3 - i) for i, byte in enumerate(head[6:10])), 64)
    at = max(head.find(b"Xing", 0, 44), head.find(b"Info", 0, 44))
    if at < 0 or head[0] != 0xFF or int.from_bytes(head[at + 4 : at + 8]) & 3 != 3:
        return 0
    return int.from_bytes(head[at + 12 : at + 16])
