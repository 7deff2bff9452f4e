"""What a recipe asks for, and what it is handed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from shardkit._errors import InputError
from shardkit._units import format_size

VIDEO = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".flv", ".mpg", ".mpeg",
                   ".ogv", ".wmv", ".3gp"})  # fmt: skip
AUDIO = frozenset({".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".wma", ".mka"})
IMAGE = frozenset({".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"})
TRANSCRIPT = frozenset({".vtt", ".srt", ".ass", ".ssa", ".json", ".json3", ".srv3", ".textgrid", ".ctm", ".lab", ".txt"})


@dataclass(frozen=True)
class Accepts:
    """The files that a recipe reads, by lower-case suffix.

    media: files that are one input each, whether found in a folder, named by a manifest or packed in a tar.
    sidecars: files that belong to the media file of the same name.
    corpora: files that hold many records, also when compressed (.gz, .zst). Large ones come in parts.
    columns: the columns of a manifest that has no header, in order.
    """

    media: frozenset[str] = frozenset()
    sidecars: frozenset[str] = frozenset()
    corpora: frozenset[str] = frozenset()
    columns: tuple[str, ...] = ("path",)


@dataclass(frozen=True, slots=True)
class File:
    """Bytes on disk, in object storage, or `offset` bytes into a tar. `name` is relative, and is for messages."""

    name: str
    location: str
    size: int
    offset: int | None = None

    def open(self) -> BinaryIO:
        """A seekable stream of just these bytes."""
        try:
            return open(self.location, "rb")
        except OSError as error:
            raise InputError(self.name, "cannot be read", error.strerror or str(error)) from None

    def read(self, limit: int) -> bytes:
        """All the bytes, unless they are more than `limit`."""
        if self.size > limit:
            raise InputError(self.name, "too large", f"{format_size(self.size)}; the limit is {format_size(limit)}")
        with self.open() as stream:
            return stream.read(limit)


@dataclass(frozen=True, slots=True)
class Input:
    """One media file with what belongs to it, or one part of a corpus.

    name: unique in a build, and the same wherever the inputs are moved. It seeds the input's draws.
    columns: its manifest row, without `path`. A `transcript` cell arrives as the only transcript among the sidecars.
    part: (index, count) for a part of a corpus.
    """

    name: str
    file: File
    sidecars: tuple[File, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    part: tuple[int, int] | None = None
