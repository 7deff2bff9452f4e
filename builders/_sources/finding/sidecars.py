"""Which files belong to which media file, by their names."""

import re
from collections.abc import Collection
from functools import lru_cache

from shardkit.builders._sources.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, Accepts
from shardkit.builders._sources.finding.names import loose

# What tools put between a name and its suffix. Anything else, such as the 1 of a.1.vtt, is part of another name.
_TAG = re.compile(
    r"[a-z]{2,3}(?:[-_][\w-]+)?|words?|info|auto|orig(?:inal)?|forced|default|manual|captions?|subs|subtitles?"
    r"|transcript(?:ion)?|align(?:ed|ment)?|normali[sz]ed|meta(?:data)?|time(?:d|stamps|stamped)"
    r"|synced|generated|clean(?:ed)?|corrected|edited|fixed|(?:tiny|base|small|medium|large)(?:-v\d)?|turbo"
    r"|[\w-]*whisper[\w-]*|stable[-_]?ts|vosk|wav2vec2?|parakeet|nemo|kaldi|gentle|aeneas|youtube"
    r"|english|chinese|spanish|french|german|italian|japanese|korean|portuguese|russian|arabic|hindi|dutch"
)
_is_tag = lru_cache(maxsize=1024)(_TAG.fullmatch)
_MEDIA_ENDINGS = frozenset(
    suffix[1:] for suffix in VIDEO_SUFFIXES | AUDIO_SUFFIXES | IMAGE_SUFFIXES
)  # some look like languages
_MAX_TAGS = 3
_VIDEO_ID = re.compile(r"(?:.*\[)?([\w-]{11})\]?", re.ASCII)


def pair(filenames: Collection[str], accepts: Accepts) -> dict[str, list[str]]:
    """The sidecars of each media file that has any, among the files of one folder.

    A sidecar goes to the longest name that it fits: a.en.vtt to a.en.mp4 if there is one, and else to a.mp4.
    """
    if not accepts.sidecars:
        return {}
    by_stem: dict[str, tuple[str, ...]] = {}
    sidecars: list[tuple[str, str]] = []
    for filename in filenames:
        stem, dot, ending = loose(filename).rpartition(".")
        if dot + ending in accepts.media:
            by_stem[stem] = (*by_stem[stem], filename) if stem in by_stem else (filename,)
            if stem[-1:] == "]" and (key := _video_id(filename.rpartition(".")[0])) != "/":
                by_stem[key] = (*by_stem.get(key, ()), filename)
        elif dot + ending in accepts.sidecars:
            sidecars.append((filename, stem))
    paired: dict[str, list[str]] = {}
    if not by_stem:
        return paired
    for sidecar, stem in sidecars:
        for owner in _owners(sidecar, stem, by_stem):
            paired.setdefault(owner, []).append(sidecar)
    return paired


def bare_stem(filename: str) -> str:
    """What a media file and its sidecars have in common."""
    parts = loose(filename).split(".")[:-1]
    while len(parts) > 1 and (_is_tag(parts[-1]) or parts[-1] in _MEDIA_ENDINGS):
        parts.pop()
    return ".".join(parts)


def _owners(sidecar: str, stem: str, by_stem: dict[str, tuple[str, ...]]) -> Collection[str]:
    """The media files that a sidecar belongs to. `stem` and the keys of `by_stem` have been through `loose`.

    If their names differ only in case, the one that is spelled like the sidecar wins.
    """
    cuts = 1
    while (owners := by_stem.get(stem)) is None:
        shorter, _, tag = stem.rpartition(".")
        if shorter and cuts <= _MAX_TAGS and _is_tag(tag) and tag not in _MEDIA_ENDINGS:
            stem, cuts = shorter, cuts + 1
        elif shorter in by_stem:  # a.mp4.json
            return [name for name in by_stem[shorter] if loose(name) == stem]
        else:  # a title may change between two downloads, but the id does not
            return by_stem.get(_video_id(sidecar.rsplit(".", cuts)[0]), ())
    if len(owners) > 1:
        return [name for name in owners if name.rpartition(".")[0] == sidecar.rsplit(".", cuts)[0]] or owners
    return owners


def _video_id(stem: str) -> str:
    """A key for the YouTube id in a name, or "/" if it has none. The slash keeps it apart from file names."""
    found = _VIDEO_ID.fullmatch(stem)
    return f"/{found[1]}" if found else "/"
