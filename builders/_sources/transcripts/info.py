"""What a downloader recorded about a video."""

from typing import Any

from shardkit._errors import InputError
from shardkit.builders._sources.decoding import decode_text, parse_json
from shardkit.builders._sources.input import File, Input
from shardkit.builders._sources.transcripts.model import MAX_BYTES

_VIDEO2DATASET_KEYS = {"key", "status"}


def video_info(item: Input, encoding: str | None = None) -> dict[str, Any]:
    """The id, title, description and tags (a list) from yt-dlp's .info.json or video2dataset's .json.

    What the file lacks is empty, and without a file the result is {}. A damaged .info.json is an InputError.
    """
    info = stored_info(item, encoding)
    if not info:
        return {}
    tags = info.get("tags")
    return {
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
    return parse_json(decode_text(file.read(MAX_BYTES), file.name, encoding), file.name)


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""
