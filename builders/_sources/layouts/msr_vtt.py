"""MSR-VTT's videodatainfo files. The videos are already cut: their times say where they were on YouTube."""

from collections.abc import Iterator
from typing import Any

from shardkit._failures import InputError
from shardkit.builders._sources.columns import GROUP
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

_FOLDERS = ("TrainValVideo", "TestVideo", "videos/all", "video", "train-video", "test-video", "MSRVTT_Videos")
_NOTES = r"(category|readme)\.txt"
_CELLS = {
    "category": "category",
    "split": "split",
    "url": GROUP,
    "start time": "youtube_start",
    "end time": "youtube_end",
}


def _claims(table: Table) -> bool:
    if table.is_named(_NOTES):
        return table.reads(".mp4") and table.around.open("train_val_videodatainfo.json") is not None
    return table.reads(".mp4") and table.shows(r'"video_id"\s*:\s*"video\d') and table.shows('"(start time|sen_id)"')


def _videos(table: Table) -> list[tuple[dict[str, Any], Any]]:
    """Each video's record and captions. The copies on Hugging Face's hub are lists, with the captions in them."""
    document = table.document
    try:
        if isinstance(document, list):
            return [({**video, "video_id": video["video_id"]}, video["caption"]) for video in document]
        captions: dict[str, list[str]] = {video["video_id"]: [] for video in document["videos"]}
        for sentence in document.get("sentences", ()):
            captions.get(sentence["video_id"], []).append(sentence["caption"])
        return [(video, captions[video["video_id"]]) for video in document["videos"]]
    except (TypeError, KeyError):
        advice = "each of its videos needs a video_id, and each of its sentences a video_id and a caption"
        raise InputError(table.file.name, "not MSR-VTT's annotations", advice) from None


def _entries(table: Table) -> Iterator[Entry]:
    finder = Finder(table, "", *_FOLDERS, *(f"../{folder}" for folder in ("videos", *_FOLDERS)))
    for position, (video, texts) in enumerate(() if table.is_named(_NOTES) else _videos(table)):
        cells = {"text": texts} | {ours: video[theirs] for theirs, ours in _CELLS.items() if theirs in video}
        yield Entry(position, finder.path(str(video["video_id"])), cells)


LAYOUT = Layout(files=rf".*(videodatainfo|msr.?vtt).*\.json|{_NOTES}", claims=_claims, entries=_entries)
