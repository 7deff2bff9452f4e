"""video2dataset's clips. Each has a JSON file with its own subtitles and the address of its video."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from xxhash import xxh3_64_hexdigest

from shardkit.builders._sources.columns import ALIASES, GROUP
from shardkit.builders._sources.layouts._layout import Layout
from shardkit.builders._sources.layouts._shards import shard_class
from shardkit.builders._sources.transcripts.formats.youtube import clip_caption
from shardkit.builders._sources.transcripts.model import Unreadable

_CLIP_KEY = re.compile(r"([0-9]+)_[0-9]+")


def _describes(record: Mapping[str, Any]) -> dict[str, Any] | None:
    if "yt_meta_dict" not in record and not record.keys() >= {"key", "clips"}:
        return None
    cells = {}
    if GROUP not in record and (key := _CLIP_KEY.fullmatch(str(record.get("key")))):
        # Several rows of its list may name one video. An address may hold a signature, so it is not kept.
        cells[GROUP] = xxh3_64_hexdigest(ascii(record["url"]).encode()) if record.get("url") else key[1]
    if not any(record.get(name) for name in ALIASES["text"]):
        # With `captions_are_subtitles`, the clip's .txt file holds these as a printed dict.
        with suppress(Unreadable):
            if caption := clip_caption(record):
                cells["text"] = caption
    return cells


LAYOUT = Layout(folder_class=lambda parts: shard_class(parts, is_clip=True), describes=_describes)
