"""`--max-failed`: how many inputs a build may leave out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from shardkit._errors import UsageError
from shardkit._failures import FailedError, InputError
from shardkit._privacy import public
from shardkit._terminal import counted, plain
from shardkit.builders._engine.results import PAST_LIMIT
from shardkit.builders._store.ledger import Ledger

# The search skips these, and no input is lost by it.
_STRAYS = (
    "belongs to no media file",
    "names no media file",
    "names no input under this folder",
    "not a kind of file that this recipe reads",
    "is a list of inputs",
    "listed twice",
)
_UNLISTED = re.compile(r"([\d,]+) beyond those listed")  # one error stands for a table's further bad rows
_SHOWN_REASONS = 3


@dataclass(frozen=True)
class FailureLimit:
    """A count of inputs, or a fraction of them all.

    The default is half. It counts neither stray files nor the inputs in `known`, whose failure the dataset records.
    """

    given: str = ""
    count: float = float("inf")
    fraction: float = 0.5
    known: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, given: int | float | str | None) -> Self:
        if given is None:
            return cls()
        text = str(given).strip()
        if re.fullmatch(r"\d{1,18}", text):
            return cls(text, int(text), 1.0)
        try:
            fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            fraction = -1
        if not 0 <= fraction <= 1:
            raise UsageError(f"max_failed is {given!r}; give a count such as 100, or a share such as 0.01 or 100%")
        return cls(text, fraction=fraction)

    def after(self, ledger: Ledger) -> Self:
        """The limit for an append to a dataset with this ledger."""
        failed = (name for name, entry in ledger.items() if entry.failures not in ([], [PAST_LIMIT]))
        return replace(self, known=frozenset(failed))

    def refusal(self, failed: Sequence[InputError], inputs: int | None) -> str:
        """Why these failures are too many, or "". `inputs` includes them, and is None until every tar is listed."""
        counts = [error for error in failed if self.given or not self._is_excused(error)]
        reasons = Counter[str]()
        for error in counts:
            unlisted = _UNLISTED.fullmatch(error.detail)
            reasons[error.reason] += int(unlisted[1].replace(",", "")) if unlisted else 1
        bad = reasons.total()
        total = None if inputs is None else inputs - len(failed) + bad
        if bad <= self.count and (total is None or bad / max(total, 1) <= self.fraction):
            return ""
        some = counted(bad, "input") if total is None else f"{bad:,} of {counted(total, 'input')}"
        allowed = f"and --max-failed allows {self.given}" if self.given else "which is more than half"
        commonest = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common(_SHOWN_REASONS))
        return f"{some} could not be used, {allowed}. The first is {plain(counts[0])}.\nReasons: {plain(commonest)}."

    def check(self, failed: Sequence[InputError], inputs: int | None, report: str | None = None) -> None:
        if refusal := self.refusal(failed, inputs):
            listed = f" {report} has an entry for each input." if report else ""
            accept = "raise --max-failed" if self.given else "add --max-failed 100%"
            raise FailedError(
                f"{refusal}{listed}\nNothing was committed. Fix the cause and run the build again, "
                f"or {accept} to go on without them; finished work is kept"
            )

    def _is_excused(self, error: InputError) -> bool:
        """If all of a tar failed, the ledger has only the tar's name, with which those of its members begin."""
        if error.reason in _STRAYS or not self.known:
            return error.reason in _STRAYS
        name = public(error.name)
        return any(name[: mark.start()] in self.known for mark in re.finditer(r"[/#]|$", name))
