"""What identifies a file's bytes, whatever it is called and wherever it lies."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_intdigest

from shardkit.builders._sources.files import File

_SAMPLE_BYTES = 1 << 16


class Content(NamedTuple):
    """hash: of all the bytes, which tells copies.

    key: of the size and the middle 64 kB, which decides the split. Copies share it too, and it is cheap enough to
    find before a build, as when a tokenizer is to learn from the training split alone.
    """

    hash: int
    key: int


def _middle(size: int) -> tuple[int, int]:
    start = max(size - _SAMPLE_BYTES, 0) // 2
    return start, min(start + _SAMPLE_BYTES, size)


def content_key(file: File) -> int:
    start, end = _middle(file.size)
    with file.open() as stream:
        stream.seek(start)
        return xxh3_64_intdigest(stream.read(end - start), seed=file.size)


def content_of(data: bytes) -> Content:
    return Content(xxh3_64_intdigest(data), xxh3_64_intdigest(data[slice(*_middle(len(data)))], seed=len(data)))


class ContentHasher:
    """Finds the contents of a file, or of the members of a tar, while its blocks pass by."""

    def __init__(self, files: Iterable[File]) -> None:
        self._waiting = deque(sorted(files, key=lambda file: file.offset or 0))
        self._found: dict[str, Content] = {}
        self._hashes: tuple[xxh3_64, xxh3_64] | None = None  # of the first that waits
        self._position = 0

    def update(self, block: bytes) -> None:
        view, end = memoryview(block), self._position + len(block)
        while self._waiting:
            file = self._waiting[0]
            start = (file.offset or 0) - self._position
            self._hashes = self._hashes or (xxh3_64(), xxh3_64(seed=file.size))
            for digest, (low, high) in zip(self._hashes, ((0, file.size), _middle(file.size)), strict=True):
                digest.update(view[max(start + low, 0) : max(start + high, 0)])
            if start + file.size > len(block):
                break
            self._found[self._waiting.popleft().name] = Content(*(digest.intdigest() for digest in self._hashes))
            self._hashes = None
        self._position = end

    def contents(self) -> dict[str, Content]:
        return self._found
