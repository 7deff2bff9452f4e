"""The counts and notes that a dataset keeps of its builds."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from shardkit._privacy import public
from shardkit.builders._job import Job


@dataclass
class Tally:
    """What jobs dropped, counted and noted."""

    dropped: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Tally | Job", with_notes: bool = True) -> Self:
        self.dropped.update(other.dropped)
        self.counts.update(other.counts)
        if with_notes:
            self.notes = list(dict.fromkeys([*self.notes, *map(str, other.notes)]))
        return self

    def public(self) -> "Tally":
        """As a dataset stores it."""
        shown = Tally(notes=list(dict.fromkeys(map(public, self.notes))))
        for own, new in ((self.dropped, shown.dropped), (self.counts, shown.counts)):
            for reason, count in own.items():
                new[public(reason)] += count
        return shown

    def to_json(self) -> dict[str, Any]:
        return {"dropped": dict(self.dropped), "counts": dict(self.counts), "notes": self.notes}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(Counter(data["dropped"]), Counter(data["counts"]), list(data["notes"]))
