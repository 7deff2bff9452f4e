"""The result of a unit: its shards, its counts, and its lines in the report."""

import json
from dataclasses import dataclass, field
from typing import Any

from shardkit._failures import InputError
from shardkit._format.shard import ShardInfo
from shardkit._privacy import may_be_private, public_data
from shardkit.builders._store.ledger import Ledger
from shardkit.builders._store.tally import Tally

REMOVED_BEFORE = "inputs whose content was removed from the dataset"
PAST_LIMIT = "past --limit"  # in the ledger, the failure of a tar's member that a later append takes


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
