"""`--max-failed`: how many inputs a build may leave out."""

import re
from dataclasses import dataclass
from typing import Self

from shardkit._errors import FailedError, InputError, UsageError
from shardkit._terminal import counted


@dataclass(frozen=True)
class FailureLimit:
    """A count of inputs, or a fraction of them all. By default, there is no limit."""

    given: str = ""
    count: float = float("inf")
    fraction: float = 1.0

    @classmethod
    def parse(cls, given: int | float | str | None) -> Self:
        if given is None:
            return cls()
        text = str(given).strip()
        if re.fullmatch(r"\d{1,18}", text):
            return cls(text, count=int(text))
        try:
            fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            fraction = -1
        if not 0 <= fraction < 1:
            raise UsageError(f"max_failed is {given!r}; give a count such as 100, or a fraction below 1 such as 0.01")
        return cls(text, fraction=fraction)

    def is_exceeded(self, failed: int, inputs: int | None) -> bool:
        """`inputs` is None while their number is unknown, as it is until every tar has been listed."""
        return failed > self.count or (inputs is not None and failed / max(inputs, 1) > self.fraction)

    def check(self, failed: list[InputError], inputs: int | None) -> None:
        if self.is_exceeded(len(failed), inputs):
            some = counted(len(failed), "input") if inputs is None else f"{len(failed):,} of {counted(inputs, 'input')}"
            raise FailedError(
                f"{some} could not be used, and --max-failed allows {self.given}. "
                f"The first is {failed[0]}.\nFix the cause and run the build again, or raise --max-failed to go on"
            )
