"""The position of a read-only stream whose size is known."""

import io


class SizedStream(io.RawIOBase):
    """A subclass reads at `_position`, and moves it."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position}")
        self._position = position
        return position
