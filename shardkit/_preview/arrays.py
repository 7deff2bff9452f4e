"""A row of any other recipe: each key as text, a picture or numbers, by its name and shape."""

import json
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from shardkit._format.fields import Array
from shardkit._preview.examples import Examples
from shardkit._preview.markup import Markup, heat_map, in_view, join, photo, table, tag
from shardkit.builders._features.tokenizer import Tokenizer

_TOKEN_KEYS = {
    *("text", "text/input_ids", "text_token", "interleaved", "src", "src_text"),
    *("tgt", "tgt_mlm", "tgt_in", "tgt_out", "tgt_forward", "tgt_backward"),
}
_MOST_NUMBERS, _MOST_COLUMNS, _MOST_CHARACTERS = 24, 1200, 2000


def row_section(examples: Examples, row: int) -> Markup:
    """What is the same in every view is shown once."""
    dataset = examples.dataset
    shown: list[dict[str, Markup]] = []
    for view in examples.views:
        origin = {key: _described(value) for key, value in dataset.describe(row, view).items()}
        batch = examples.finished(dataset.get(row, view))
        keys = {
            f"{key} {list(value.shape)} {value.dtype}": _drawn(examples, key, value) for key, value in batch.items()
        }
        shown.append(origin | keys)
    fixed = {key: value for key, value in shown[0].items() if all(other.get(key) == value for other in shown)}
    varying = [
        in_view(view, table(item for item in own.items() if item[0] not in fixed)) for view, own in enumerate(shown)
    ]
    return tag("div", *varying, table(fixed.items()), kind="arrays")


def _described(value: object) -> Markup:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return tag("bdi", f"{text[:_MOST_CHARACTERS]} …" if len(text) > _MOST_CHARACTERS else text)


def _drawn(examples: Examples, key: str, value: Array) -> Markup:
    tokenizer, whole = examples.tokenizer(key), value.dtype.kind in "iu"
    if key in _TOKEN_KEYS and whole and value.ndim == 1 and (tokenizer or key == "interleaved"):
        return tag("p", *_tokens(tokenizer, value.tolist()), kind="tokens", dir="auto")
    if value.size <= _MOST_NUMBERS or value.dtype.kind == "c":
        return tag("code", np.array2string(value, precision=3, threshold=_MOST_NUMBERS))
    if value.ndim == 1:
        return _wave(value, key) if value.dtype.kind not in "biu" or len(value) > 4096 else _runs(value)
    if value.ndim == 3 and 3 in (value.shape[0], value.shape[2]):
        rgb = (value if value.shape[2] == 3 else value.transpose(1, 2, 0)).astype(np.float32)
        normalized = examples.finishes and examples.manifest.finish.get("normalize")
        mean, spread = normalized or (0, 1 / 255 if whole else 1)
        return photo(rgb * np.array(spread) + np.array(mean), key)
    planes = value.reshape(-1, *value.shape[-2:])[:4]
    return join(tag("div", heat_map(_thinned(plane).T[::-1], key), kind="plane") for plane in planes)


def _thinned(plane: Array) -> Array:
    """Without the zeros that pad its end, and small enough to draw."""
    plane = plane[: np.flatnonzero(plane.any(1)).max(initial=0) + 1]
    return plane[:: len(plane) // _MOST_COLUMNS + 1, :: plane.shape[1] // 256 + 1]


def _wave(values: Array, key: str) -> Markup:
    columns = np.array_split(np.nan_to_num(values.astype(np.float64)), min(len(values), _MOST_COLUMNS))
    low, high = np.array([(column.min(), column.max()) for column in columns]).T
    levels = np.linspace(high.max(), low.min(), 65)[:, None]
    return tag("div", heat_map((levels[1:] <= high) & (levels[:-1] >= low), key), kind="plane")


def _runs(values: Array) -> Markup:
    runs = [(int(value), len(list(run))) for value, run in groupby(values.tolist())]
    return tag("code", " ".join(f"{value}×{count}" if count > 1 else str(value) for value, count in runs))


def _tokens(tokenizer: Tokenizer | None, ids: list[int]) -> Iterator[object]:
    def kind(token: int) -> int | str:
        if tokenizer and 0 <= token < tokenizer.vocab_size:
            return token if token in tokenizer.special_ids or token == 0 else "text"
        return token if token < 0 else "ids"

    for found, run in groupby(ids, kind):
        tokens = list(run)
        if found == "text" and tokenizer:
            yield f" {tokenizer.decode(tokens)} "
        elif found == "ids":
            yield tag("span", f"{len(tokens)} ids from {tokens[0]}", kind="special", title=" ".join(map(str, tokens)))
        else:
            name = (tokenizer.token(tokens[0]) if tokenizer and tokens[0] >= 0 else None) or str(tokens[0])
            label = f"{name} ×{len(tokens)}" if len(tokens) > 1 else name
            hidden = "mask" in name.lower() or "extra_id" in name
            yield tag("mark", label) if hidden else tag("span", label, kind="special")
