"""What the columns of a table mean: by their names, or as `--column` says."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from shardkit._errors import UsageError
from shardkit.builders._sources.cuts import CHANNEL, cut_role

# Each column's names in common use, the surest first.
PATH = ("path", "file_name", "filename", "file", "filepath", "file_path", "audio_filepath", "audio_path", "audio_file",
        "video_path", "image_path", "wav_filename", "wav_path", "fname", "wav", "audio", "video", "image")  # fmt: skip
ALIASES = {
    "text": ("text", "caption", "captions", "sentence", "transcription", "normalized_text"),
    "label": ("label", "labels", "category", "class"),
    "transcript": ("transcript", "transcript_path", "subtitles"),
}
SPLIT = ("split", "subset", "partition", "set")
SPEAKER = ("speaker", "speaker_id", "speakerid", "speaker_name", "client_id", "spk", "spk_id", "spkid")
GROUP = "holdout_group"
CLASSES = "label_classes"  # all the names that `label` can have, in the order of their numbers
NUMBERED_CAPTION = re.compile(r"captions?_?(\d{1,9})")
ROLES = ("path", "text", "label", "labels", "transcript", "split", "speaker", "start", "end", "duration")

Chosen = tuple[tuple[str, str], ...]  # (role, column) for each --column. An empty column means that none has the role.
Header = tuple[str, ...]

_PLAIN = frozenset({*ALIASES, CLASSES, CHANNEL})  # looked up by these very names, however a table spells them
_ROLE_OF = {name: role for role, names in {**ALIASES, "split": SPLIT, "speaker": SPEAKER}.items() for name in names}


def plain_name(name: str) -> str:
    return re.sub("[ -]", "_", name.strip(" #").lower())


def parse_chosen(given: Mapping[str, str] | Iterable[str]) -> Chosen:
    """From a dict, or from texts such as "text=title"."""
    texts = [f"{role}={column}" for role, column in given.items()] if isinstance(given, Mapping) else given
    chosen = {}
    for text in texts:
        role, equals, column = str(text).partition("=")
        if not equals or role not in ROLES:
            raise UsageError(f"--column {text!r:.80} must be ROLE=COLUMN, with one of the roles {', '.join(ROLES)}")
        chosen[role] = column.strip()
    return tuple(sorted(chosen.items()))


@lru_cache(maxsize=1024)
def find_column(header: Header, names: tuple[str, ...]) -> str | None:
    """The column that has the first of these names, in any spelling."""
    columns = {plain_name(str(name)): name for name in reversed(header)}
    return next((found for name in names if (found := name if name in header else columns.get(plain_name(name)))), None)


def role_of(name: str) -> str | None:
    key = plain_name(name)
    return _ROLE_OF.get(key) or ("text" if NUMBERED_CAPTION.fullmatch(key) else cut_role(name))


@lru_cache(maxsize=256)
def canonical(names: Header, chosen: Chosen = ()) -> tuple[Header, tuple[int, ...]]:
    """The header with the name of each role added, and the index of the column that each added name copies.

    For example, a `caption` column is also given as `text`. A column whose role was given to another is renamed.
    """
    keys = [plain_name(name) for name in names]
    header = [key if key in _PLAIN and key not in names else name for name, key in zip(names, keys, strict=True)]
    sources = {role: next((keys.index(n) for n in aliases if n in keys), None) for role, aliases in ALIASES.items()}
    for role, column in chosen:
        found = find_column(names, (column,)) if column else None
        if role == "path" or (column and found is None):
            continue
        index, roles = names.index(found) if found else None, ("label", "labels") if role == "labels" else (role,)
        for place, name in enumerate(names):
            if role_of(name) == roles[0] and (place != index or (role, keys[place]) == ("label", "labels")):
                header[place] = f"unused_{name}"
        sources |= dict.fromkeys(roles, index)
    added = {role: index for role, index in sources.items() if index is not None and role not in header}
    return (*header, *added), tuple(added.values())


def with_roles(record: Mapping[str, Any], chosen: Chosen) -> tuple[Header, tuple[Any, ...]]:
    """A record's canonical header, and its cells."""
    header, copies = canonical(tuple(record), chosen)
    cells = tuple(record.values())
    return header, cells + tuple(cells[index] for index in copies) if copies else cells
