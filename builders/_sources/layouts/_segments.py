"""The sound of AudioSet's and AudioCaps' segments, which each user downloads from YouTube with some tool."""

import math
from contextlib import suppress

from shardkit._failures import InputError
from shardkit.builders._sources.layouts._layout import Table
from shardkit.builders._sources.media import open_media

_SLACK_S = 1.0  # tools that cut without decoding leave a little more


def seconds(table: Table, position: int, cell: str) -> float | None:
    """None for a cell that is no time, whose row is then reported."""
    with suppress(ValueError):
        if 0 <= float(cell) < math.inf:
            return float(cell)
    table.reject(position, f"{cell!r:.40} is not a number of seconds")
    return None


def clip_names(video: str, start: float, end: float) -> tuple[str, ...]:
    """What the usual tools call a segment. Only the last name may also be that of a whole video."""
    times = f"{start:g}", f"{start:g}_{end:g}", f"{start:.3f}_{end:.3f}", f"{1000 * start:.0f}_{1000 * end:.0f}"
    return f"Y{video}", *(f"{video}_{each}" for each in times), video


class Cutter:
    """Tells a whole video from a segment of the same name by its length. A segment is short if its video ended.

    Until there is a whole video, a file that is no larger than a segment of its format is not opened.
    """

    def __init__(self, table: Table) -> None:
        self._table, self._has_whole = table, False
        self._largest: dict[str, int] = {}  # segment, by suffix

    def cut(self, path: str, video: str, start: float, end: float) -> dict[str, float]:
        """The cells that limit a file to its segment: none, if it is that already."""
        if path.rpartition("/")[2].partition(".")[0] != video:
            return {}
        file, length = self._table.around.media_file(path), math.inf
        if file and not self._has_whole and file.size <= self._largest.get(file.suffix, 0):
            return {}
        with suppress(InputError):  # the recipe reports it
            if file:
                with open_media(file) as media:
                    length = media.duration_s
        if file and length <= end - start + _SLACK_S:
            self._largest[file.suffix] = file.size
            return {}
        self._has_whole |= length < math.inf
        return {"start": start, "end": min(end, length) if start < length else end}
