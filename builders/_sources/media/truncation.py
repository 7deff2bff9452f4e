"""Whether a file has all the bytes that its own structure announces.

FFmpeg takes a missing tail for the end of the file, so a download that broke off would pass as a shorter video.
Nothing tells for WebM from a live recorder, MPEG-PS, raw AAC, MP3 without a Xing header, or a stream that ends exactly
between packets.
"""

from collections.abc import Callable, Iterator

from shardkit._failures import InputError

ReadAt = Callable[[int, int], bytes]  # (offset, count)

_MAX_CHUNKS = 100_000  # enough for a day of two-second fragments
_RIFF_SLACK = 64  # some writers count the header twice, or leave out the padding
_OGG_PAGE_LIMIT = 27 + 255 + 255 * 255
_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def cut_short(name: str, detail: str) -> InputError:
    return InputError(name, "cut short", f"{detail}; fetch or export it again")


def check_whole(name: str, read_at: ReadAt, size: int) -> None:
    """Raise if a video or audio file ends before its structure does. Only a few headers are read."""
    if (needed := needed_size(read_at, size)) > size:
        raise cut_short(name, f"it needs at least {needed:,} bytes, and has {size:,}")
    if read_at(4, 4) in _MP4_FIRST_BOXES and not any(kind == b"moov" for kind, _ in _mp4_boxes(read_at, size)):
        raise cut_short(name, "its index, the moov box, is missing")


def needed_size(read_at: ReadAt, size: int) -> int:
    """The least size that the file should have, or 0 if it does not say."""
    head = read_at(0, 1024)
    if head[4:8] in _MP4_FIRST_BOXES:  # other kinds of box may be a phone's own trailer, misread
        return max((end for kind, end in _mp4_boxes(read_at, size) if kind in (b"moov", b"moof", b"mdat")), default=0)
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return _matroska_size(head)
    if head.startswith((b"RIFF", b"FORM")):
        return _riff_size(read_at)
    if head.startswith(b"OggS"):
        return _ogg_size(read_at, size)
    if head.startswith(b"FLV\x01"):
        return size + (not _ends_with_flv_tag(read_at, size))
    if (at := head.find(_ASF_FILE_PROPERTIES)) > 0:
        is_live = int.from_bytes(head[at + 88 : at + 92], "little") & 1
        return 0 if is_live else int.from_bytes(head[at + 40 : at + 48], "little")
    for first, stride in ((0, 188), (4, 192)):  # MPEG-TS, and M2TS with its time codes
        if head[first::stride][:5] == b"\x47" * 5:
            return -(-size // stride) * stride
    return _mp3_size(head, read_at)


def _mp4_boxes(read_at: ReadAt, size: int) -> Iterator[tuple[bytes, int]]:
    """The kind and the end of each top-level box."""
    at = 0
    for _ in range(_MAX_CHUNKS):
        header = read_at(at, 16)
        length = int.from_bytes(header[:4]) or size - at  # 0 means "to the end of the file"
        if length == 1:
            length = int.from_bytes(header[8:])
        if len(header) < 8 or length < 8:
            return
        at += length
        yield header[4:8], at


def _matroska_size(head: bytes) -> int:
    at = head.find(b"\x18\x53\x80\x67") + 4  # the segment, which holds everything
    if not 4 < at < len(head) or not head[at]:
        return 0
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1  # all ones: written live
    length = int.from_bytes(head[at : at + width]) & unknown
    return 0 if length == unknown else at + width + length


def _riff_size(read_at: ReadAt) -> int:
    """WAV, AIFF, WebP and AVI. An AVI of over 1 GB is a chain of RIFF chunks."""
    at = 0
    for _ in range(_MAX_CHUNKS):
        header = read_at(at, 8)
        if header[:4] not in (b"RIFF", b"FORM"):
            break
        length = int.from_bytes(header[4:], "big" if header[:4] == b"FORM" else "little")
        if length >> 24 in (0x7F, 0x80, 0xFF):  # what programs that write to a pipe put for "unknown"
            return 0
        at += 8 + length + length % 2
    return at - _RIFF_SLACK


def _ogg_size(read_at: ReadAt, size: int) -> int:
    start = max(size - _OGG_PAGE_LIMIT, 0)
    tail = read_at(start, _OGG_PAGE_LIMIT)
    at = tail.rfind(b"OggS\0")
    if at < 0:
        return 0
    segments = int.from_bytes(tail[at + 26 : at + 27])
    return start + at + 27 + segments + sum(tail[at + 27 : at + 27 + segments])


def _ends_with_flv_tag(read_at: ReadAt, size: int) -> bool:
    """Each tag is followed by its own length."""
    length = int.from_bytes(read_at(size - 4, 4))
    return length + 4 <= size and int.from_bytes(read_at(size - 4 - length, 4)[1:]) + 11 == length


def _mp3_size(head: bytes, read_at: ReadAt) -> int:
    """What the Xing header in the first frame says. Encoders differ on counting tags, so they are left out."""
    if head.startswith(b"ID3"):
        head = read_at(10 + sum(byte << 7 * (3 - i) for i, byte in enumerate(head[6:10])), 64)
    at = max(head.find(b"Xing", 0, 44), head.find(b"Info", 0, 44))
    if at < 0 or head[0] != 0xFF or int.from_bytes(head[at + 4 : at + 8]) & 3 != 3:
        return 0
    return int.from_bytes(head[at + 12 : at + 16])
