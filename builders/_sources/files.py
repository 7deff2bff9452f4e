"""The kinds of file that a recipe asks for, and a file wherever it lies."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, BinaryIO

from shardkit._failures import InputError
from shardkit._seekable import SizedStream
from shardkit._units import format_size
from shardkit.builders._sources.access import open_location
from shardkit.builders._sources.cuts import Cut, cut_of

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".flv", ".mpg",
                            ".mpeg", ".ogv", ".wmv", ".3gp"})  # fmt: skip
AUDIO_SUFFIXES = frozenset(
    {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".wma", ".mka"}
)
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic", ".heif"}
)
TRANSCRIPT_SUFFIXES = frozenset(
    {".vtt", ".srt", ".ass", ".ssa", ".json", ".json3", ".srv3", ".textgrid", ".ctm", ".lab", ".txt"}
)


@dataclass(frozen=True)
class Accepts:
    """The kinds of file that a recipe reads. Suffixes are in lower case, with their dot.

    media: the suffixes of files that are one input each, whether in a folder, an input table or a tar.
    sidecars: the suffixes of files that belong to the media file of the same name, such as its subtitles.
    corpora: the suffixes of files that hold many records. Such a file may also be compressed (.gz, .zst).
    columns: the columns of an input table that has no header, in order.
    linked: the columns of an input table that name further files. The recipe gets their cells as Files.
    by_part: True if `load` reads only `item.part` of a corpus. A large corpus is then split into several inputs.
    join_rows: True makes one input of all the rows of a table about the same file, or the same stretch of it. If
        their texts or labels differ, the input has them all.
    by_speaker: True makes `--holdout` keep each speaker in one split, where a column names them.
    """

    media: frozenset[str] = frozenset()
    sidecars: frozenset[str] = frozenset()
    corpora: frozenset[str] = frozenset()
    columns: tuple[str, ...] = ("path",)
    linked: tuple[str, ...] = ()
    by_part: bool = False
    join_rows: bool = False
    by_speaker: bool = False


@dataclass(frozen=True, slots=True)
class File:
    """A file of an input. It may be on disk, in object storage, or inside a tar or a table.

    name: a relative path, for messages.
    location: its path or URL, or that of the tar or table that holds it.
    size: in bytes.
    offset: the byte at which it starts in a tar, or None.
    data: its content, if that cannot be read again from `location`, as in a compressed tar or a table's cell.
    cut: the stretch of a recording that a row of a table names, with `start_s` and `end_s`, or None. The toolkit
        reads only that stretch.
    """

    name: str
    location: str
    size: int
    offset: int | None = None
    data: bytes | None = field(default=None, repr=False)
    cut: Cut | None = field(default=None, repr=False)

    @property
    def suffix(self) -> str:
        """The last suffix of its name, in lower case, such as ".mp4"."""
        return PurePosixPath(self.name).suffix.lower()

    @property
    def in_tar(self) -> bool:
        """Whether it lies inside another file, as a tar's member does, so that `location` is not its own path."""
        return self.offset is not None or self.data is not None

    def cut_by(self, cells: Mapping[str, Any]) -> "File":
        """A copy limited to the stretch that a record gives in `start` and `end`, or in `offset` and `duration`.

        `item.file` is already limited by its own row. Use this for a file that the recipe takes from a record itself.

        Args:
            cells: the record.

        Example:
            >>> round(media.read_audio(item.file.cut_by({"start": 0.5, "end": 1.0})).duration_s, 2)
            0.5
        """
        cut = cut_of(cells)
        return self if cut is None else File(self.name, self.location, self.size, self.offset, self.data, cut)

    def open(self) -> BinaryIO:
        """Open the file as a seekable binary stream. For a member of a tar, the stream covers only that member."""
        if self.data is not None:
            return io.BytesIO(self.data)
        if self.offset is None:
            return open_location(self.name, self.location, self.size)
        whole = open_location(self.name, self.location, self.offset + self.size)
        return io.BufferedReader(_Stretch(whole, self.offset, self.size))

    def read(self, limit: int) -> bytes:
        """The file's whole content. A file of more than `limit` bytes raises an InputError."""
        if self.size > limit:
            raise InputError(self.name, "too large", f"{format_size(self.size)}; the limit is {format_size(limit)}")
        with self.open() as stream:
            return stream.read(self.size)


class _Stretch(SizedStream):
    """A range of a stream, which it owns."""

    def __init__(self, stream: BinaryIO, offset: int, size: int) -> None:
        super().__init__(size)
        self._stream, self._offset = stream, offset

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._size - self._position)
        if wanted <= 0:
            return 0
        self._stream.seek(self._offset + self._position)
        data = self._stream.read(wanted)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()
