"""AudioSet's tables: several labels for 10 s of a YouTube video."""

from collections.abc import Iterator

from shardkit.builders._sources import delimited
from shardkit.builders._sources.columns import GROUP, PATH
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import by_number
from shardkit.builders._sources.layouts._segments import Cutter, clip_names, seconds
from shardkit.builders._sources.splits import mentioned_split

_COLUMNS = ("ytid", "start_seconds", "end_seconds", "positive_labels")
_CLASSES = "class_labels_indices.csv"
_CLASS_COLUMNS = ("index", "mid", "display_name")
_NOTES = r"(class_labels_indices|qa_true_counts)\.csv|ontology\.json|rerated_video_ids\.txt"
_ROWS_IN_PART = 50_000  # PANNs' downloader divides the unbalanced table into folders


def _claims(table: Table) -> bool:
    return table.reads(".wav", ".mp4") and (table.is_named(_NOTES) or table.has_columns(*_COLUMNS))


def _class_rows(table: Table) -> list[dict[str, str]]:
    if not (listed := table.around.open(_CLASSES) or table.around.open(f"../{_CLASSES}")):
        return []
    listed = listed.quiet() if table.is_quiet else listed
    if listed.is_text and listed.head[0][1].startswith("0,/"):  # some copies lack the header
        rows = delimited.read_rows(listed.lines(), delimited.Dialect(",", 3))
        return [dict(zip(_CLASS_COLUMNS, map(str.strip, row), strict=True)) for _, row in rows if len(row) == 3]
    return [row for _, row in listed.records(*_CLASS_COLUMNS)]


def _entries(table: Table) -> Iterator[Entry]:
    if table.is_named(_NOTES):
        return
    names, split = {row["mid"]: row["display_name"] for row in _class_rows(table)}, mentioned_split(table.filename)
    part = table.filename.partition(".")[0]
    folders = (part, f"audios/{part}", part.removesuffix("_segments"))
    finder, cutter = Finder(table, "", *folders, *(f"../{each}" for each in folders)), Cutter(table)
    for index, (position, row) in enumerate(table.records(*_COLUMNS)):
        start = seconds(table, position, row["start_seconds"])
        if start is None or (end := seconds(table, position, row["end_seconds"])) is None:
            continue
        video, own = row["ytid"], [row[name] for name in PATH if row.get(name)]
        path = finder.path(*clip_names(video, start, end), f"{part}_part{index // _ROWS_IN_PART:02}/Y{video}", *own)
        labels = [names.get(key, key) for key in map(str.strip, row["positive_labels"].split(","))]
        cut = cutter.cut(path, video, start, end)
        yield Entry(position, path, {"label": labels, GROUP: video, "youtube_start": start, **cut}, split)


LAYOUT = Layout(
    files=rf".*\.csv|{_NOTES}",
    claims=_claims,
    entries=_entries,
    classes=lambda table: by_number((row["index"], row["display_name"]) for row in _class_rows(table.quiet())),
)
