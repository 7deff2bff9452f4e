"""Which files belong to which media file, by their names."""

import re
from collections.abc import Collection

from shardkit.builders._sources.finding.names import loose, suffix_of
from shardkit.builders._sources.input import Accepts

# What tools put between a name and its suffix. Anything else, such as the 1 of a.1.vtt, is part of another name.
_TAG = re.compile(
    r"[a-z]{2,3}(?:[-_][\w-]+)?|words?|info|auto|orig(?:inal)?|forced|default|manual|captions?|subs|subtitles?"
    r"|transcript(?:ion)?|align(?:ed|ment)?|whisperx?|vosk|normali[sz]ed|meta(?:data)?"
    r"|english|chinese|spanish|french|german|italian|japanese|korean|portuguese|russian|arabic|hindi|dutch"
)
_MAX_TAGS = 3
_VIDEO_ID = re.compile(r"(?:.*\[)?([\w-]{11})\]?", re.ASCII)


def pair(filenames: Collection[str], accepts: Accepts) -> dict[str, list[str]]:
    """The sidecars of each media file that has any, among the files of one folder.

    A sidecar goes to the longest name that it fits: a.en.vtt to a.en.mp4 if there is one, and else to a.mp4.
    """
    if not accepts.sidecars:
        return {}
    media, sidecars = list[str](), list[str]()
    for filename in filenames:
        suffix = suffix_of(filename)
        if suffix in accepts.media:
            media.append(filename)
        elif suffix in accepts.sidecars:
            sidecars.append(filename)
    if not media or not sidecars:
        return {}
    by_stem: dict[str, tuple[str, ...]] = {}
    for filename in media:
        stem = filename.rpartition(".")[0]
        key = loose(stem)
        by_stem[key] = (*by_stem.get(key, ()), filename)
        if stem.endswith("]") and (video_id := _VIDEO_ID.fullmatch(stem)):
            by_stem[f"/{video_id[1]}"] = (*by_stem.get(f"/{video_id[1]}", ()), filename)
    paired: dict[str, list[str]] = {}
    for sidecar in sidecars:
        for owner in _owners(sidecar.rpartition(".")[0], by_stem):
            paired.setdefault(owner, []).append(sidecar)
    return paired


def bare_stem(filename: str, accepts: Accepts) -> str:
    """What a media file and its sidecars have in common."""
    parts = loose(filename).split(".")[:-1]
    while len(parts) > 1 and (_TAG.fullmatch(parts[-1]) or f".{parts[-1]}" in accepts.media):
        parts.pop()
    return ".".join(parts)


def _owners(stem: str, by_stem: dict[str, tuple[str, ...]]) -> Collection[str]:
    for _ in range(_MAX_TAGS + 1):
        key = loose(stem)
        shorter, _, tag = key.rpartition(".")
        owners = by_stem.get(key) or [name for name in by_stem.get(shorter, ()) if loose(name) == key]  # a.mp4.json
        if len(owners) > 1:
            return [name for name in owners if name.startswith(stem)] or owners
        if owners:
            return owners
        if not shorter or not _TAG.fullmatch(tag):
            break
        stem = stem.rpartition(".")[0]
    video_id = _VIDEO_ID.fullmatch(stem)  # a title may change between two downloads, but the id does not
    return by_stem.get(f"/{video_id[1]}", ()) if video_id else ()
