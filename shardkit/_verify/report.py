"""What `verify` finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a dataset. `str(problem)` says it in one line.

    fault: what is wrong.
    shard, split: the shard's name and split. None if the problem is not in a shard.
    field: the names of the affected fields, with commas between them, or None.
    rows: the affected rows, counted within the shard. Empty if no row is affected.
    first_row: add it to `rows` for their numbers in the split. It is 0 where rows of the shard were removed or
        repeated, since the numbers then do not follow so simply.
    """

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
    """What `shardkit.verify` found.

    path: the dataset.
    version: the version whose shards were checked. None if no manifest could be read.
    quick: whether the rows were left unread.
    shards, rows, bytes: the size of that version, over all splits.
    problems: a `Problem` for each thing that is wrong.
    notes: remarks that are not damage, such as which checks could not be made.
    """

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
        """True if there are no problems."""
        return not self.problems


def _runs(rows: Sequence[int], shift: int) -> str:
    runs = [[row + shift for _, row in run] for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0])]
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:8]]
    return ", ".join(shown) + (f" and {sum(map(len, runs[8:]))} more" if runs[8:] else "")
