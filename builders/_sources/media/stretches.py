"""Stretches of a sound that can only be decoded from its start."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from shardkit.builders._sources.machine import temporary_files
from shardkit.builders._sources.media.channels import Samples

_BLOCK_SAMPLES = 2**16
_SAMPLE_BYTES = 4


def stretch(blocks: Iterator[Samples], first: int, stop: int) -> Iterator[Samples]:
    """The samples from `first` up to `stop`. No later block is decoded."""
    at = 0
    for block in blocks:
        if at + len(block) > first:
            yield block[max(first - at, 0) : stop - at]
        if (at := at + len(block)) >= stop:
            return


class DecodedSound:
    """Keeps what has been decoded in a temporary file, so that any number of stretches cost one decoding."""

    def __init__(self, blocks: Iterator[Samples], closing: ExitStack) -> None:
        self._blocks, self._count = blocks, 0
        self._failure: Exception | None = None
        with temporary_files():
            self._file = closing.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115

    def stretch(self, first: int, stop: int) -> Iterator[Samples]:
        """The samples from `first` up to `stop`. Damage fails only the stretches that reach it."""
        for start in range(first, stop, _BLOCK_SAMPLES):
            end = min(start + _BLOCK_SAMPLES, stop)
            self._decode_to(end)
            if start >= self._count:
                return
            block = np.empty(min(end, self._count) - start, np.float32)
            with temporary_files():
                self._file.seek(start * _SAMPLE_BYTES)
                self._file.readinto(block.data.cast("B"))
            yield block

    def _decode_to(self, stop: int) -> None:
        if self._failure and self._count < stop:
            raise self._failure.with_traceback(None)
        try:
            while self._count < stop and (block := next(self._blocks, None)) is not None:
                left = np.ascontiguousarray(block).data.cast("B")
                with temporary_files():
                    self._file.seek(self._count * _SAMPLE_BYTES)
                    while left:
                        left = left[self._file.write(left) :]
                self._count += len(block)
        except Exception as error:  # kept, or a later stretch would take the dead iterator for the sound's end
            self._failure = error
            raise
