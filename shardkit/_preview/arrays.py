"""One array, drawn as what it is, or else as numbers."""

from collections.abc import Mapping

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array
from shardkit._format.kinds import Kind
from shardkit._preview.charts import STRIP_VALUES, axis, curve, strip
from shardkit._preview.chat import from_grids
from shardkit._preview.examples import Examples, Meaning
from shardkit._preview.images import heat_map
from shardkit._preview.markup import Markup, join, remark, tag
from shardkit._preview.pictures import pictures
from shardkit._preview.player import Player
from shardkit._preview.signals import MOST_PLANES, spectrograms, value_range, waveform
from shardkit._preview.tokens import tokens

_MOST_NUMBERS, _MOST_FLAGS, _MOST_LISTED, _MOST_RUNS = 24, 4, 400, 600


def drawn(key: str, example: Mapping[str, Array], meaning: Meaning, examples: Examples, player: Player) -> Markup:
    value, length, padding = example[key], example.get(f"{key}/length"), Markup()
    if length is not None and length.shape == () and value.ndim and 0 <= length < len(value):
        value, padding = (
            value[: int(length)],
            remark(f"the first {int(length):,} of {len(value):,}; the rest is padding"),
        )
    if value.size == 0:
        return remark("empty")
    if meaning.kind is None:
        encoded = remark(f"encoded as {meaning.encoding}. To see it, add --finish, or give its kind a size")
        return encoded if meaning.encoding else join([_numbers(key, value), padding])
    try:
        return join([_as_kind(key, value, meaning.kind, meaning.encoding, example, examples, player), padding])
    except (ValueError, IndexError, ZeroDivisionError, UsageError):  # as NumPy and the decoders refuse a shape
        doubt = tag("p", f"Its shape or type does not fit its kind, {meaning.kind.name}.", css="doubt")
        return join([_numbers(key, value), padding, doubt])


def _as_kind(
    key: str, value: Array, kind: Kind, encoding: str | None, example: Mapping[str, Array], examples: Examples,
    player: Player,
) -> Markup:  # fmt: skip
    if value.dtype.kind == "c" or (kind.name == "tokens" and value.dtype.kind not in "iu"):
        raise ValueError("it has the wrong type")
    if kind.name == "picture" and examples.recipe == "chat" and "image_grid_thw" in example:
        return from_grids(key, value, kind, example["image_grid_thw"], examples.manifest.finish)
    if kind.name in ("picture", "clip"):
        return pictures(key, value, kind, example, encoding)
    if kind.name == "spectrogram":
        return spectrograms(key, value, kind, example, encoding)
    if kind.name == "waveform":
        return waveform(value, kind, example, player)
    if kind.name == "class":
        return _classes(value, kind)
    return tokens(
        value, examples.tokenizer(kind.tokenizer), example.get(kind.mask or ""), example.get(kind.labels or "")
    )


def class_name(index: int, kind: Kind) -> str:
    return f"{kind.classes[index]} ({index})" if kind.classes and 0 <= index < len(kind.classes) else f"class {index}"


def class_numbers(value: Array) -> list[int]:
    """From one number, or from a flag for each class."""
    return [int(value.item())] if value.ndim == 0 else np.flatnonzero(value).tolist()


def _classes(value: Array, kind: Kind) -> Markup:
    if value.ndim > 1 or (value.ndim == 1 and not np.isin(value, (0, 1)).all()) or not np.isfinite(value).all():
        raise ValueError("it is neither a number nor a flag for each class")
    names = [tag("bdi", class_name(index, kind), css="label") for index in class_numbers(value)]
    return join(names) if names else remark("no class")


def _numbers(key: str, value: Array) -> Markup:
    is_whole = value.dtype.kind in "biu"
    if value.dtype.kind in "fV":
        value = value.astype(np.float64)  # NumPy cannot print or compare every float of ml_dtypes
    few = tag("code", np.array2string(value, precision=3, threshold=_MOST_NUMBERS, separator=", ", max_line_width=120))
    most = _MOST_FLAGS if value.dtype == bool and value.ndim == 1 else _MOST_NUMBERS
    if value.size <= most or value.dtype.kind not in "biuf":
        return few
    value = value.squeeze()
    if value.ndim > 1:
        if is_whole and value.ndim == 2 and value.size <= _MOST_LISTED and value.shape[1] <= 4:
            return tag("code", " ".join(map(str, value.tolist())))
        planes = value.reshape(-1, *value.shape[-2:])
        more = len(planes) > MOST_PLANES and f"the first {MOST_PLANES} of {len(planes):,} planes are shown"
        maps = tag("div", *(heat_map(plane, key) for plane in planes[:MOST_PLANES]), css="planes")
        return join([maps, remark(f"{value_range(value)}, from dark to bright; [0, 0] is at the top left", more)])
    if is_whole and len(np.unique(value)) < STRIP_VALUES and (value[1:] != value[:-1]).sum() < _MOST_RUNS:
        return strip(value)
    is_counting = np.isin(np.diff(value.astype(np.float64)), (0, 1)).mean() > 0.9  # as positions do
    if is_whole and len(value) <= _MOST_LISTED and not is_counting:
        return tag("code", " ".join(map(str, value.tolist())))
    return join([curve(value, axis(0, len(value), whole=True)), remark(value_range(value))])
