"""What `verify` finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True)
class Problem:
    """rows: count within the shard; add `first_row` for their numbers in the shard's `split`. They are a range if
    the whole shard is affected, and empty if no row is."""

    fault: str
    shard: str | None = None
    field: str | None = None
    rows: Sequence[int] = ()
    split: str | None = None
    first_row: int = 0

    def __str__(self) -> str:
        place = [f"{what} {name}" for what, name in (("shard", self.shard), ("field", self.field)) if name]
        if self.rows:
            noun = "row" if len(self.rows) == 1 else "rows"
            in_split = f" ({self.split} {noun} {_runs(self.rows, self.first_row)})" if self.first_row else ""
            place.append(f"{noun} {_runs(self.rows, 0)}{in_split}")
        return f"{', '.join(place)}: {self.fault}" if place else self.fault


@dataclass(frozen=True)
class Report:
    """`notes` say which checks could not be made."""

    path: str
    version: int | None
    quick: bool
    shards: int
    rows: int
    bytes: int
    problems: list[Problem]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems


def _runs(rows: Sequence[int], shift: int) -> str:
    runs = [[row + shift for _, row in run] for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0])]
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:8]]
    return ", ".join(shown) + (f" and {sum(map(len, runs[8:]))} more" if runs[8:] else "")
