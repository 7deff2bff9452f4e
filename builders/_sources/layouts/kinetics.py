"""Kinetics' tables, whose rows give a video's id and a cut, and no file name."""

from collections.abc import Iterator

from shardkit.builders._sources.columns import PATH, find_column
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.splits import mentioned_split

_ID = "youtube_id"
_REPLACEMENTS = "replacement/replacement_for_corrupted_k400"  # for clips that are damaged in CVDF's tars
_CUT = {"time_start": "youtube_start", "time_end": "youtube_end"}  # and the names under which they cut nothing


def _claims(table: Table) -> bool:
    return table.reads(".wav", ".mp4") and table.has_columns(_ID, *_CUT) and not table.has_any_column(_ID, among=PATH)


def _entries(table: Table) -> Iterator[Entry]:
    finder = Finder(table, "", *(("val", "../val") if mentioned_split(table.filename) == "validation" else ()))
    replacements = Finder(table, f"../{_REPLACEMENTS}", _REPLACEMENTS)
    for position, video, cells in table.rows(_ID, *_CUT):
        video, label = video.strip(), cells.get(find_column(tuple(cells), ("label",)) or "label")
        times = {name: _whole_seconds(cells[name]) for name in _CUT}
        clips = [] if None in times.values() else _clip_names(video, times["time_start"], times["time_end"], label)
        path = replacements.find(*clips[:1]) or finder.find(video, *clips)
        if path is None and not clips:
            name = next(name for name, time in times.items() if time is None)
            why = f"{table.file.name} names it, and its {name}, {cells[name]!r:.40}, is not a number of seconds"
            table.around.fault(video, "not found", why)
        elif path is None or path.rpartition("/")[2] == video:  # the whole video
            yield Entry(position, path or video, cells)
        else:
            yield Entry(position, path, {_CUT.get(name, name): cell for name, cell in cells.items()})


def _whole_seconds(cell: str) -> int | None:
    try:
        return int(float(cell))
    except (ValueError, OverflowError):
        return None


def _clip_names(video: str, start: int | None, end: int | None, label: str | None) -> list[str]:
    """What the usual downloaders call a clip. Some give each class a folder."""
    name = f"{video}_{start:06d}_{end:06d}"
    return [name, *([f"{label}/{name}", f"{label.replace(' ', '_')}/{name}"] if label else [])]


LAYOUT = Layout(files=r".*\.[ct]sv(\.\w+)?", claims=_claims, entries=_entries)
