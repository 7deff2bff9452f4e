"""What is shown in a terminal: text from users made harmless, tables and progress."""

import re
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from types import TracebackType
from typing import Self

# Control codes, marks that reverse the direction of text, and the stand-ins for undecodable bytes in file names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_BAR_WIDTH = 30


def plain(text: object) -> str:
    """One line that a terminal shows and does not obey."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" + ("" if round(count) == 1 else "s")


def columns(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """Lines with the cells aligned."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


class Progress:
    """A bar on standard error or, where that is a log, a line every half minute."""

    def __init__(self, label: str, total: float, shown: bool, done: float = 0) -> None:
        self._label, self._total, self._shown = label, max(total, 1), shown
        self._done = self._done_before = done
        self._is_terminal = shown and sys.stderr.isatty()
        self._began = self._drawn = time.monotonic()

    def __enter__(self) -> Self:
        self._draw()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self._done = self._total
            self._draw()
        if self._is_terminal:
            print(file=sys.stderr)

    def advance(self, amount: float) -> None:
        self._done += amount
        if time.monotonic() - self._drawn > (0.1 if self._is_terminal else 30):
            self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        if not self._shown:
            return
        share, spent_s = min(self._done / self._total, 1), self._drawn - self._began
        text = f"{int(share * 100):3d}%  {timedelta(seconds=round(spent_s))}"
        if self._done_before < self._done < self._total:
            left_s = spent_s * (self._total - self._done) / (self._done - self._done_before)
            text += f", about {timedelta(seconds=round(left_s))} left"
        if self._is_terminal:
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            print(f"\r{self._label} [{bar}] {text}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            print(f"{self._label} {text}", file=sys.stderr, flush=True)
