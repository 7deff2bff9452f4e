"""The result of a unit: its shards, its counts, and its lines in the report."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

from shardkit._errors import InputError
from shardkit._format.shard import ShardInfo
from shardkit._privacy import may_be_private, public, public_data
from shardkit.builders._engine.plan.ledger import Ledger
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


@dataclass
class UnitResult:
    """`report` is JSON Lines, with an entry for each input. For `proofs`, see plan/contents.py."""

    index: int
    shards: list[ShardInfo]
    tally: Tally = field(default_factory=Tally)
    ledger: Ledger = field(default_factory=dict)
    report: str = ""
    proofs: list[int] = field(default_factory=list)


def report_line(name: str, status: str, **details: Any) -> str:
    return json.dumps({"input": name, "status": status, **details}) + "\n"


def public_report(report: str) -> str:
    return "\n".join(public_data(line) if may_be_private(line) else line for line in report.split("\n"))


def failure_line(error: InputError, status: str = "failed") -> str:
    return report_line(error.name, status, reason=error.reason, detail=error.detail)


def failure_key(reason: str) -> str:
    return f"inputs: {reason}"


def failures_in(report: str) -> list[InputError]:
    entries = (json.loads(line) for line in report.split("\n") if '"reason": ' in line)
    return [InputError(entry["input"], entry["reason"], entry["detail"]) for entry in entries if "reason" in entry]
