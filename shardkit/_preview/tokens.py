"""Token ids as text, with the special ones set apart."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from shardkit._format.fields import Array
from shardkit._preview.markup import Markup, join, remark, tag
from shardkit._terminal import counted
from shardkit.builders._features.tokenizer import Tokenizer

_MOST_SEQUENCES, _MOST_TOKENS, _MOST_IDS = 8, 8192, 8


def tokens(value: Array, tokenizer: Tokenizer | None, mask: Array | None, labels: Array | None = None) -> Markup:
    """labels: negative where a token has none."""
    sequences = value.reshape(-1, value.shape[-1] if value.ndim else 1)
    if mask is not None and mask.shape == value.shape:
        used = mask.reshape(sequences.shape) != 0
    else:
        used = np.logical_or.accumulate(sequences[:, ::-1] != 0, 1)[:, ::-1]
    part = np.s_[:_MOST_SEQUENCES, :_MOST_TOKENS]
    has_label = labels >= 0 if labels is not None and labels.shape == value.shape else np.zeros(value.shape, bool)
    each = (array[part].tolist() for array in (sequences, used, has_label.reshape(sequences.shape)))
    lines = (tag("p", *_stretches(tokenizer, *line), css="tokens", dir="auto") for line in zip(*each, strict=True))
    said = remark(
        has_label.any() and f"green: the {counted(has_label.sum(), 'token')} with labels",
        sequences[part].size < value.size and f"the first {sequences[part].size:,} of {value.size:,} are shown",
        tokenizer is None and "the dataset has no tokenizer, so these are the ids",
    )
    return join([*lines, said])


def _stretches(
    tokenizer: Tokenizer | None, ids: list[int], used: list[bool], has_label: list[bool]
) -> Iterator[object]:
    for is_learnt, group in groupby(range(len(ids)), has_label.__getitem__):
        places = list(group)
        own = slice(places[0], places[-1] + 1)
        runs = _runs(tokenizer, ids[own], used[own])
        yield from [tag("span", *runs, css="learnt")] if is_learnt else runs


def _runs(tokenizer: Tokenizer | None, ids: list[int], used: list[bool]) -> Iterator[object]:
    def role(place: int) -> int | str:
        token = ids[place]
        if token < 0 or (tokenizer and token in tokenizer.special_ids):
            return token
        if not used[place]:
            return "unused"
        return "text" if tokenizer and token < tokenizer.vocab_size else "ids"

    for found, places in groupby(range(len(ids)), role):
        run = [ids[place] for place in places]
        listed, times = " ".join(map(str, run)), f" ×{len(run)}" * (len(run) > 1)
        if found == "text" and tokenizer:
            yield f" {tokenizer.decode(run)} "
        elif found == "ids":
            label = listed if len(run) <= _MOST_IDS else f"{run[0]} {run[1]} … ({counted(len(run), 'id')})"
            yield tag("span", label, css="ids", title=listed) if tokenizer else f" {listed} "
        elif found == "unused":
            yield tag("span", f"unused{times}", css="special", title=listed)
        else:
            name = (tokenizer.token(run[0]) if tokenizer and run[0] >= 0 else None) or str(run[0])
            is_mask = "mask" in name.lower() or "extra_id" in name
            yield tag("mark", name + times) if is_mask else tag("span", name + times, css="special")
