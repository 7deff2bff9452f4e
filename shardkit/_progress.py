"""Progress on standard error, through tqdm: a bar in a terminal, and in a log a line every half minute."""

import sys
from typing import Any, Self

_SHARE_AND_TIMES = "{percentage:3.0f}%  {elapsed}, {remaining} left"


class _Log:
    """Turns each drawing of a bar into a line."""

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


def _start_bar(label: str, total: float, done: float) -> Any:
    from tqdm import tqdm  # only now, since every worker imports this module

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # or tqdm would leave a thread behind

    counts = {"desc": label, "total": total, "initial": done, "miniters": 0}
    if sys.stderr.isatty():  # with a size of its own, since tqdm draws nothing on a terminal that states none
        return Bar(**counts, bar_format="{desc} [{bar:30}] " + _SHARE_AND_TIMES, ncols=80, nrows=20)
    return Bar(**counts, bar_format="{desc} " + _SHARE_AND_TIMES, file=_Log(), mininterval=30)


class Progress:
    def __init__(self, label: str, total: float, shown: bool, done: float = 0) -> None:
        self._total = max(total, 1)
        self._bar = _start_bar(label, self._total, done) if shown else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._bar is not None:
            if error is None:
                self._bar.n = self._total
            self._bar.close()

    def advance(self, amount: float) -> None:
        if self._bar is not None:
            self._bar.update(min(amount, self._total - self._bar.n))
