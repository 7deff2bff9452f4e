"""What an array holds, such as a picture or a waveform. Only `shardkit preview` draws on it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import isfinite
from typing import Any

from shardkit._errors import UsageError

_DETAILS = {
    "picture": ("normalize", "size", "patch_mask"),
    "clip": ("normalize", "size", "patch_mask", "mask"),
    "spectrogram": ("time_axis", "rate_hz", "size", "mask"),
    "waveform": ("rate_hz", "mask"),
    "tokens": ("tokenizer", "mask", "labels"),
    "class": ("classes",),
}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**63 and isfinite(value)


def _is_list(value: Any, fits: Callable[[Any], bool], *lengths: int) -> bool:
    return isinstance(value, list) and (not lengths or len(value) in lengths) and all(map(fits, value))


_KEY = "the name of another key", lambda value: isinstance(value, str)
_VALUES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "normalize": (
        "[mean, std], each with a number for each channel",
        lambda value: _is_list(value, lambda each: _is_list(each, _is_number, 1, 3), 2),
    ),
    "size": ("two positive whole numbers", lambda value: _is_list(value, lambda n: type(n) is int and n > 0, 2)),
    "time_axis": ("-2 for [time, bands] or -1 for [bands, time]", lambda value: type(value) is int and -3 < value < 0),
    "rate_hz": ("a positive number", lambda value: _is_number(value) and value > 0),
    "tokenizer": ("the name of an asset", lambda value: isinstance(value, str)),
    "classes": ("a list of names", lambda value: _is_list(value, lambda name: isinstance(name, str))),
    "mask": _KEY,
    "patch_mask": _KEY,
    "labels": _KEY,
}


@dataclass(frozen=True)
class Kind:
    """A kind tells `shardkit preview` how to draw an array. It is a name, or a dict with "name" and details, given in
    `Field(kind=...)` or `Recipe.finish_kinds`. It changes no shard and no batch. These are the names:

    picture: [H, W], [H, W, C] or [C, H, W], with 1, 3 or 4 channels. Details: `normalize`, `size`, `patch_mask`.
    clip: an axis of time before a picture's, or [3, T, H, W]. The same details, and `mask`.
    spectrogram: [..., time, bands] or [..., bands, time]. Details: `time_axis`, `rate_hz`, `size`, `mask`.
    waveform: [samples], or with an axis of channels. Details: `rate_hz`, `mask`.
    tokens: [..., tokens]. Details: `tokenizer`, `mask`, `labels`.
    class: one number, or a flag for each class. Detail: `classes`.

    Every detail may be left out:

    normalize: the [mean, std] that was applied to values from 0 to 1, each with a number for each channel.
    size: [height, width] of pictures that are in patches or encoded. For mel4, [frames, bands].
    time_axis: -2 for [time, bands], and -1 for [bands, time].
    rate_hz: samples or frames a second. It gives an axis in seconds, and a waveform needs it to be heard.
    tokenizer: the name of an asset. The default is "tokenizer.json".
    classes: the names, in the order of their numbers.
    mask: another key, which is 0 on padding.
    patch_mask: another key, with a flag for each patch or the numbers of the masked ones. A patch is square, and 1 or
        2 frames long.
    labels: another key, which is negative where a token has no label.
    """

    name: str
    normalize: list[list[float]] | None = None
    size: list[int] | None = None
    time_axis: int | None = None
    rate_hz: float | None = None
    tokenizer: str | None = None
    classes: list[str] | None = None
    mask: str | None = None
    patch_mask: str | None = None
    labels: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


def parse_kind(given: str | Mapping[str, Any] | Kind, owner: str) -> Kind:
    """From a name, or from a dict with "name" and details. `owner` is what an error calls the array."""
    if isinstance(given, Kind):
        return given
    try:
        stated = dict(given) if isinstance(given, Mapping) else {"name": given}
        details = json.loads(json.dumps(stated, default=lambda array: array.tolist()))
    except (TypeError, ValueError, AttributeError):
        details = {}
    name = details.pop("name", None)
    if not (isinstance(name, str) and name in _DETAILS):
        raise UsageError(
            f"{owner} has the kind {given!r:.80}; use one of {', '.join(_DETAILS)}, "
            "or a dict such as {'name': 'waveform', 'rate_hz': 16000}"
        )
    for key, value in details.items():
        if key not in _DETAILS[name]:
            raise UsageError(f"{owner}: the kind {name} has no {key!r:.40}, only {', '.join(_DETAILS[name])}")
        wanted, fits = _VALUES[key]
        if value is not None and not fits(value):
            raise UsageError(f"{owner}: the {key} of its kind is {value!r:.80}; give {wanted}")
    return Kind(name, **details)


def known_kind(stored: Mapping[str, Any] | None) -> Kind | None:
    """A label that only a later release understands must not keep a dataset from opening."""
    try:
        return None if stored is None else parse_kind(stored, "a field")
    except UsageError:
        return None
