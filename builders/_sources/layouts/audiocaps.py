"""AudioCaps' tables: captions for the 10 s that begin at `start_time` of a YouTube video."""

from collections.abc import Iterator

from shardkit.builders._sources.columns import GROUP, PATH
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._segments import Cutter, clip_names, seconds

_COLUMNS = ("youtube_id", "start_time", "caption")
_LENGTH_S = 10


def _claims(table: Table) -> bool:
    if not table.reads(".wav", ".mp4") or not table.has_columns(*_COLUMNS):
        return False
    return not table.has_any_column(*_COLUMNS, among=("end_time", "end", "duration"))


def _entries(table: Table) -> Iterator[Entry]:
    part = table.filename.partition(".")[0]
    folders = (part, "audiocaps_raw_audio", f"waveforms/{part}", f"audio_32000Hz/{part}")
    finder, cutter = Finder(table, *folders, *(f"../{each}" for each in folders), ""), Cutter(table)
    clips: dict[tuple[str, float], Entry] = {}  # those for evaluation have five rows
    for position, row in table.records(*_COLUMNS):
        if (start := seconds(table, position, row["start_time"])) is None:
            continue
        video, own = row["youtube_id"], [row[name] for name in (*PATH, "audiocap_id") if row.get(name)]
        path = finder.path(*clip_names(video, start, start + _LENGTH_S), *own)
        if (path, start) not in clips:
            cut = cutter.cut(path, video, start, start + _LENGTH_S)
            others = {name: cell for name, cell in row.items() if name not in (*_COLUMNS, *PATH)}
            clips[path, start] = Entry(
                position, path, others | {"text": [], GROUP: video, "youtube_start": start} | cut
            )
        clips[path, start].cells["text"].append(row["caption"])
    yield from clips.values()


LAYOUT = Layout(files=r".*\.csv", claims=_claims, entries=_entries)
