"""What a downloader recorded about a video."""

from typing import Any

from shardkit._failures import InputError
from shardkit.builders._sources.decoding import read_text
from shardkit.builders._sources.files import File
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.json_text import parse_json
from shardkit.builders._sources.transcripts.model import MAX_BYTES

_VIDEO2DATASET_KEYS = {"key", "status"}


def video_info(item: Input, encoding: str | None = None) -> dict[str, Any]:
    """What yt-dlp's .info.json or video2dataset's .json records about a video, or {} without such a file.

    `id`, `title` and `description` are always there as text, and `tags` as a list; they are empty if the file lacks
    them. Its other keys are as it has them. A damaged .info.json is an InputError.

    Args:
        item: an input of a recipe whose sidecars include ".json".
        encoding: as for `read_text`.

    Example:
        >>> info = text.video_info(item)
        >>> info["title"], info["tags"]
        ('A talk', [])
    """
    info = stored_info(item, encoding)
    if not info:
        return {}
    tags = info.get("tags")
    return {
        **info,
        **{key: _text(info.get(key)) for key in ("id", "title", "description")},
        "tags": [text for tag in (tags if isinstance(tags, list) else [tags]) if (text := _text(tag))],
    }


def stored_info(item: Input, encoding: str | None) -> dict[str, Any]:
    files = [file for file in item.sidecars if file.name.lower().endswith(".json")]
    for file in files:
        if file.name.lower().endswith(".info.json"):
            data = _load(file, encoding)
            if not isinstance(data, dict):
                raise InputError(file.name, "not yt-dlp's metadata", "its JSON is not an object")
            return data
    for file in files:
        try:
            data = _load(file, encoding)
        except InputError:
            continue  # it may be a transcript, and is reported as one
        if isinstance(data, dict) and ("yt_meta_dict" in data or data.keys() >= _VIDEO2DATASET_KEYS):
            meta = data.get("yt_meta_dict")
            info = meta.get("info") if isinstance(meta, dict) else None
            columns = {"id": data.get("key"), "title": data.get("caption"), **data}
            return {**columns, **info} if isinstance(info, dict) else columns
    return {}


def _load(file: File, encoding: str | None) -> Any:
    return parse_json(read_text(file, encoding, max_bytes=MAX_BYTES), file.name)


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""
