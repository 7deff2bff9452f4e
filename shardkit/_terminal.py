"""What is shown in a terminal: text from users made harmless, and tables."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

Say = Callable[[str], None]  # shows the user a line
WARNING = "Warning: "  # opens a note that asks the user to check something

# Control codes, marks that reverse the direction of text, and the stand-ins for undecodable bytes in file names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """One line that a terminal shows and does not obey."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}" + ("" if round(count) == 1 else "s")


def tallied(numbers: Mapping[str, int]) -> list[str]:
    """A line for each reason, largest first. Reasons are plural phrases, so the count follows: it may be 1."""
    width = len(f"{max(numbers.values(), default=0):,}")
    ordered = sorted(numbers.items(), key=lambda pair: -pair[1])
    labelled = ((re.sub(r"^inputs: (.*)", r"inputs (\1)", reason), count) for reason, count in ordered)
    return columns(((f"{label}:", f"{count:>{width},}") for label, count in labelled), "  ")


def columns(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """Lines with the cells aligned."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def first_few(names: Sequence[str], what: str) -> list[str]:
    """A phrase that names the first few, or none if there are none."""
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return [f"{what}: {', '.join(names[:3])}{more}"] if names else []
