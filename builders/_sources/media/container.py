"""One pass of FFmpeg over a file's bytes, with no access to anything else."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PurePosixPath
from types import TracebackType
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit._units import format_size
from shardkit.builders._sources.files import File
from shardkit.builders._sources.machine import can_allocate, raise_if_not_the_input
from shardkit.builders._sources.media.limits import MAX_FRAME_PIXELS
from shardkit.builders._sources.media.splices import JOINABLE_FORMATS, run_on
from shardkit.builders._sources.media.truncation import check_whole, cut_short, needed_size

if TYPE_CHECKING:
    from av.container import InputContainer

# Formats that hold their own data. FFmpeg's others include playlists, which name files and addresses to open.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,mxf,nut,ivf,"
    "wav,w64,aiff,caf,au,flac,mp3,aac,ac3,eac3,amr,wv,ape,nistsphere"
)
_CONFINED = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_PLAYLIST_MARKS = (b"#extm3u", b"ffconcat", b"<mpd", b"[playlist]", b"<asx", b"\nm=video", b"\nm=audio")
_MAX_ALLOCATION_BYTES = 2**31  # FFmpeg answers a larger request as if memory had run out
_DECODER_OPTIONS = {"threads": "1", "max_pixels": str(MAX_FRAME_PIXELS)}


class _Bytes:
    """The stream that FFmpeg reads. A failure is kept for later, since FFmpeg may take one for the end of the file."""

    def __init__(self, raw: BinaryIO, file: File) -> None:
        self.name = "input" + PurePosixPath(file.name).suffix.lower()  # a hint at the format, and nothing to open
        self.failure: Exception | None = None
        self._raw, self._file, self._at = raw, file, 0

    def read_at(self, offset: int, count: int) -> bytes:
        if offset >= self._file.size or self.failure:
            return b""
        try:
            self._raw.seek(offset)
            data = self._raw.read(count)
        except Exception as error:
            self.failure = error
            return b""
        if not data:
            self.failure = cut_short(
                self._file.name, f"it is shorter than its listed size, {format_size(self._file.size)}"
            )
        return data

    def read(self, count: int) -> bytes:
        data = self.read_at(self._at, count)
        self._at += len(data)
        return data

    def seek(self, offset: int, whence: int) -> int:
        offset += {os.SEEK_CUR: self._at, os.SEEK_END: self._file.size}.get(whence, 0)
        if offset < 0:
            return -1
        self._at = offset
        return offset

    def tell(self) -> int:
        return self._at


class Container:
    """An open file. Leaving its `with` block closes it, and turns FFmpeg's errors into InputErrors."""

    def __init__(self, file: File, raw: BinaryIO, probe: bool = True) -> None:
        """`raw` stays the caller's, and containers may share it. Without `probe`, opening decodes no frame."""
        self.name = file.name
        self._av = require("av", "build")
        self._bytes = _Bytes(raw, file)
        options = _DECODER_OPTIONS if probe else {"codec_whitelist": "none"}
        # Before version 19, which dropped this option, PyAV refuses a file whose tags are not UTF-8.
        lenient = {"metadata_errors": "replace"} if int(self._av.__version__.partition(".")[0]) < 19 else {}
        try:
            check_whole(file.name, self._bytes.read_at, file.size)
            self.input: InputContainer = self._av.open(
                self._bytes, "r", options=options, container_options=_CONFINED, **lenient
            )
        except self._av.FFmpegError as error:
            if isinstance(error, MemoryError) and can_allocate(_MAX_ALLOCATION_BYTES):
                raise damaged(file.name, "its header states an impossible size") from ValueError()  # hides `error`
            raise_if_not_the_input(error, file.name)
            raise self._unreadable(error, file.size) from None
        finally:
            self._raise_read_failure()
        self.format = self.input.format.name.partition(",")[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.input.close()
        if not isinstance(error, GeneratorExit):
            self._raise_read_failure()
        if isinstance(error, self._av.FFmpegError):
            raise_if_not_the_input(error, self.name)
            raise damaged(self.name, error.strerror) from None

    def stream(self, index: int, strict: bool = False) -> Any:
        """A stream whose decoder is open, on one thread. A `strict` one raises an error at any oddity."""
        stream = self.input.streams[index]
        if stream.codec_context is None:
            raise InputError(self.name, "unsupported codec", f"FFmpeg cannot decode its {stream.type}; re-encode it")
        stream.codec_context.thread_count = 1
        stream.codec_context.options = _DECODER_OPTIONS | ({"err_detect": "explode"} if strict else {})
        stream.codec_context.open()
        return stream

    def packets(self, index: int | None = None) -> Iterator[Any]:
        """The packets of one stream, or of all, in the file's order."""
        streams = list(self.input.streams)
        packets = self._demux()
        if self.format in JOINABLE_FORMATS:
            timed = [s for s in streams if s.type in ("audio", "video")]
            packets = run_on(packets, {s.index: float(s.time_base or 1) for s in timed})
        elif index is not None:
            for other in streams[:index] + streams[index + 1 :]:
                other.discard = self._av.stream.Discard.all  # their bytes need not be read
        yield from packets if index is None else (packet for packet in packets if packet.stream_index == index)
        self._raise_read_failure()

    def _demux(self) -> Iterator[Any]:
        for packet in self.input.demux():
            if packet.size:  # an empty one would tell a decoder that the stream has ended
                yield packet
            elif packet.pos is None and packet.dts is None:
                # PyAV's first mark of the end. Its later ones can fail for streams that appeared in mid-file.
                return

    def _raise_read_failure(self) -> None:
        failure = self._bytes.failure
        if isinstance(failure, OSError):
            raise_if_not_the_input(failure, self.name)
            raise InputError(self.name, "cannot be read", failure.strerror or str(failure)) from None
        if failure:
            raise failure from None

    def _unreadable(self, error: Any, size: int) -> InputError:
        head = self._bytes.read_at(0, 4096).lower()
        if not head:
            return InputError(self.name, "empty file", "fetch or export it again")
        if any(mark in head for mark in _PLAYLIST_MARKS):
            return InputError(self.name, "a playlist", "what it names is never opened; give the media files themselves")
        if needed_size(self._bytes.read_at, size) > 0:  # it starts as a known format does
            return damaged(self.name, f"its header cannot be read: {error.strerror}")
        return InputError(self.name, "not a media file", f"FFmpeg finds no video or audio format: {error.strerror}")


def damaged(name: str, detail: str) -> InputError:
    return InputError(name, "damaged", f"{detail}; fetch or export it again")
