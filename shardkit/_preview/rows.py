"""A row of any recipe but `reserve`: where it came from, and then each of its keys."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf
from typing import Any, TypeGuard

from xxhash import xxh3_64_intdigest

from shardkit._format.fields import Array
from shardkit._preview.arrays import drawn
from shardkit._preview.charts import axis, timed_words
from shardkit._preview.examples import Examples, Meaning
from shardkit._preview.markup import Markup, in_views, join, table, tag
from shardkit._preview.originals import Originals
from shardkit._preview.player import Player

_INLINE_CHARACTERS, _MOST_CHARACTERS, _MOST_WORDS = 200, 4000, 400
_IN_STEP = ("tts", "s2t", "whisper", "video")  # their spectrograms cover the same seconds as their sound
_ORDER = ("picture", "clip", "spectrogram", "waveform", "class", "tokens", None)


def row_section(examples: Examples, row: int, player: Player, originals: Originals) -> Markup:
    views = range(len(examples.views))
    stored = [examples.stored(row, view) for view in views]
    finished = [examples.finished(each) for each in stored]
    origins = [examples.describe(row, view) for view in views]
    meanings = {key: examples.meaning(key, value, stored[0]) for key, value in finished[0].items()}
    stretches = [_stretch_s(examples, origin, each) for origin, each in zip(origins, stored, strict=True)]
    names = {key: meaning.kind.name if meaning.kind else None for key, meaning in meanings.items()}
    keys = sorted(names, key=lambda key: _ORDER.index(names[key]))
    lines = [_line(key, finished, meanings[key], examples, player) for key in keys]
    is_heard = any(kind and kind.name == "waveform" and kind.rate_hz for kind, _, _ in meanings.values())
    for origin, (start_s, end_s) in zip(origins, stretches, strict=True):
        if (start_s, end_s) != _row_stretch_s(origin) and _is_timed(words := origin.get("words")):
            origin["words"] = [word for word in words if start_s <= (word["start_s"] + word["end_s"]) / 2 < end_s]
    if not is_heard and (sound := _by_view(stretches, lambda v: _sound(origins[v], *stretches[v], originals))):
        lines.insert(0, (Markup("its source"), sound))
    if examples.manifest.schema.seed:
        for view, (start_s, end_s) in enumerate(stretches):
            is_part = (start_s, end_s) != _row_stretch_s(origins[view])
            origins[view]["this example"] = f"{start_s:.2f} to {end_s:.2f} s" if is_part else None
            origins[view]["seed"] = examples.seed(row, view)
    described = [_description(origin) for origin in origins]
    css = "arrays heard" if examples.recipe in _IN_STEP else "arrays"
    return tag("div", _by_view(described, described.__getitem__), table(lines), css=css)


def _line(
    key: str, finished: Sequence[Mapping[str, Array]], meaning: Meaning, examples: Examples, player: Player
) -> tuple[Markup, Markup]:
    digests = [_digest(key, example, meaning) for example in finished]
    cell = _by_view(digests, lambda view: drawn(key, finished[view], meaning, examples, player))
    return _heading(key, finished[0][key], meaning, len(set(digests)) > 1), cell


def _by_view(contents: Sequence[Hashable], draw: Callable[[int], Markup]) -> Markup:
    """Views with equal contents share one drawing."""
    groups: dict[Hashable, list[int]] = {}
    for view, content in enumerate(contents):
        groups.setdefault(content, []).append(view)
    drawings = [(views, draw(views[0])) for views in groups.values()]
    return drawings[0][1] if len(drawings) == 1 else join(in_views(views, each) for views, each in drawings if each)


def _digest(key: str, example: Mapping[str, Array], meaning: Meaning) -> Hashable:
    keys = [key, f"{key}/length", *((meaning.kind.mask, meaning.kind.patch_mask) if meaning.kind else ())]
    return tuple(xxh3_64_intdigest(example[each].tobytes()) for each in keys if each is not None and each in example)


def _heading(key: str, value: Array, meaning: Meaning, varies: bool) -> Markup:
    parts = [tag("bdi", key, css="key"), f" {list(value.shape)} {value.dtype}"]
    if varies:
        parts.append(tag("span", "varies", css="varies", title="The buttons at the top change it."))
    if meaning.kind and meaning.is_guess:
        parts.append(tag("p", f"guessed: {meaning.kind.name}", css="doubt"))
    return join(parts)


def _description(origin: Mapping[str, Any]) -> Markup:
    entries = []
    for key, value in origin.items():
        if value in (None, "", []):
            continue
        value = float(f"{value:.7g}") if isinstance(value, float) else value
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        shown = tag("bdi", f"{text[:_MOST_CHARACTERS]} …" if len(text) > _MOST_CHARACTERS else text)
        if len(text) > _INLINE_CHARACTERS and not isinstance(value, str):
            entries.append(tag("details", tag("summary", tag("bdi", key)), shown))
        else:
            entries.append(tag("div", tag("bdi", key, css="name"), " ", shown))
    return tag("div", *entries, css="origin")


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e9


def _is_timed(words: object) -> TypeGuard[list[dict[str, Any]]]:
    return isinstance(words, list) and all(
        isinstance(word, dict) and "text" in word and _is_time(word.get("start_s")) and _is_time(word.get("end_s"))
        for word in words
    )


def _row_stretch_s(origin: Mapping[str, Any]) -> tuple[float, float]:
    start_s, end_s = (origin.get(key) for key in ("start_s", "end_s"))
    return (origin["start_s"] if _is_time(start_s) else 0), (origin["end_s"] if _is_time(end_s) else inf)


def _stretch_s(examples: Examples, origin: Mapping[str, Any], stored: Mapping[str, Array]) -> tuple[float, float]:
    """The seconds of its source that an example holds: those of its row, or of a window that its seed places."""
    (start_s, end_s), windows = _row_stretch_s(origin), examples.manifest.schema.seeded_windows
    if not windows or windows[0].segments > 1 or end_s == inf:
        return start_s, end_s
    window = windows[0]
    item_s = (end_s - start_s) / max(int(stored[f"{window.source}/length"]), 1)
    first_s = start_s + int(stored[f"{window.name}/start"]) * item_s
    return first_s, min(first_s + window.length * window.stride * item_s, end_s)


def _sound(origin: Mapping[str, Any], start_s: float, end_s: float, originals: Originals) -> Markup:
    button, words = originals.button(origin, start_s, end_s), origin.get("words")
    if not (words and _is_timed(words)):
        return button
    words = words[:_MOST_WORDS]
    last_s = max(start_s + 0.1, *(word["end_s"] for word in words))
    return join([button, tag("div", axis(start_s, last_s, "s"), timed_words(words, start_s, last_s), css="spoken")])
