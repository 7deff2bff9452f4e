"""The stretch of a recording that a row of a table stands for."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

CHANNEL = "audio_channel"

_COLUMN = re.compile(
    r"(?:time_|clip_|segment_)?(start|begin|offset|end|stop|duration)(?:_?time)?(?:_(?:s|secs?|seconds|ms))?"
)
_ROLES = {"begin": "start", "offset": "start", "stop": "end"}
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:\.\d{1,9})?)")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, slots=True)
class Cut:
    """A stretch of a recording, in seconds.

    end_s: None for the end of the recording.
    channel: the one audio channel that the row is about, if any.
    fault: why the cells are not a valid stretch. It is raised only when the file is opened as media, because a recipe
        that reads the file in another way may use these columns for something else.
    """

    start_s: float = 0.0
    end_s: float | None = None
    channel: int | None = None
    fault: str = ""


@lru_cache(256)
def cut_columns(header: tuple[str, ...]) -> dict[str, tuple[str, int]]:
    """For "start", "end", "duration" and the channel: the first such column, and its units in a second.

    A duration alone describes a file, and cuts nothing.
    """
    found = {CHANNEL: (CHANNEL, 1)} if CHANNEL in header else {}
    for name in header:
        if role := cut_role(name):
            found.setdefault(role, (name, 1000 if re.search(r"[\W_]ms\W*$", name.lower()) else 1))
    return found if found.keys() - {"duration"} else {}


def cut_role(column: str) -> str | None:
    """Whether a column's name says "start", "end" or "duration"."""
    match = _COLUMN.fullmatch(re.sub(r"[^a-z\d]+", "_", str(column).lower()).strip("_"))
    return _ROLES.get(match[1], match[1]) if match else None


def cut_of(cells: Mapping[str, Any]) -> Cut | None:
    """The cut that a row's cells give, or None if the row is about a whole file."""
    columns = cut_columns(tuple(cells))
    if not columns:
        return None
    try:
        given = {role: _number(name, cells[name], per_second) for role, (name, per_second) in columns.items()}
    except ValueError as error:
        return Cut(fault=str(error))
    start_s, end_s, duration_s, channel = map(given.get, ("start", "end", "duration", CHANNEL))
    if start_s is None and end_s is not None and "start" in columns:
        return Cut(fault=f"it has an end, but its {columns['start'][0]} is empty")
    if end_s is None and start_s is not None and duration_s is not None:
        end_s = round(start_s + duration_s, 6)
    if end_s is not None and end_s <= (start_s or 0):
        return Cut(fault=f"it starts at {start_s or 0:g} s and ends at {end_s:g} s")
    if channel is not None and not channel.is_integer():
        return Cut(fault=f"{CHANNEL} is {channel:g}, not a whole number")
    if not start_s and end_s is None and channel is None:
        return None
    return Cut(start_s or 0.0, end_s, None if channel is None else int(channel))


def _number(column: str, cell: Any, per_second: int) -> float | None:
    """None for an empty cell. Data frames write that as NaN."""
    text = "" if cell is None else unicodedata.normalize("NFKC", str(cell)).strip()
    if text.lower() in ("", "nan"):
        return None
    if clock := _CLOCK.fullmatch(text.replace(",", ".")):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    if _THOUSANDS.fullmatch(text):
        raise ValueError(f"{column} is {text}, where the comma may mark decimals or thousands; write it without")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(
            f"{column} is {text!r:.40}, not a time such as 62.5 or 1:02.5; if it is none, rename the column"
        )
    return number / per_second


def has_decimal_comma(cell: str) -> bool:
    return bool(re.fullmatch(r"[\d.:]+,\d+", cell)) and not _THOUSANDS.fullmatch(cell)


def with_decimal_point(cell: str) -> str:
    """A time from a table in which commas mark decimals, and points therefore mark thousands: 1.500 or 1,500."""
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,\d+)?", cell) or _THOUSANDS.fullmatch(cell):
        return cell.replace(".", "").replace(",", ".")
    return cell
