"""The dataset at a glance."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from shardkit._format.fields import Array
from shardkit._preview.examples import Examples
from shardkit._preview.markup import Markup, table, tag
from shardkit._terminal import counted
from shardkit._units import format_size
from shardkit.readers._gather import example_bytes
from shardkit.readers._loader import Loader

_SAMPLE_BYTES, _SAMPLE_ROWS, _BATCH = 64_000_000, 2048, 8
_RESERVE_STREAMS = ("text2audio", "audio2text", "audio_text_matching", "random_text")
_MASKED = ("bert", "albert", "mlm", "cls_mlm", "vilt")  # their loss masks mark spans
_BINS, _MOST_FIELDS = 24, 10


def overview(examples: Examples) -> Markup:
    lengths, widths, spans, count = _sample(examples)
    padding = {name: 1 - values.mean() / widths[name] for name, values in lengths.items()}
    summary = examples.manifest.summary
    return tag(
        "section",
        _card("Bytes by field", _sizes(examples.manifest.field_bytes())),
        _card(f"Lengths, in {counted(count, 'row')}", *(_histogram(name, values) for name, values in lengths.items())),
        _card("Masked span lengths", *(_histogram(name, values) for name, values in spans.items() if len(values))),
        _card("Padding", *([_bars({n: (share, f"{share:.0%}") for n, share in padding.items()})] if padding else [])),
        _card("Dropped", _counts(summary.get("dropped")) or tag("p", "Nothing was dropped.")),
        _card("Also counted", *filter(None, [_counts(summary.get("counts"))])),
        kind="cards",
    )


def _card(title: str, *children: Markup) -> Markup:
    return tag("div", tag("h3", title), *children, kind="card") if children else Markup()


def _sizes(by_field: Mapping[str, int]) -> Markup:
    grouped: Counter[str] = Counter()
    for name, size in by_field.items():
        grouped[name.partition("/")[0]] += size
    sizes = dict(grouped.most_common(_MOST_FIELDS))
    if len(grouped) > len(sizes):
        sizes[counted(len(grouped) - len(sizes), "other")] = grouped.total() - sum(sizes.values())
    return _bars({name: (size / grouped.total(), format_size(size)) for name, size in sizes.items()})


def _counts(counts: Mapping[str, int] | None) -> Markup:
    return table((tag("b", f"{count:,}"), reason) for reason, count in counts.items()) if counts else Markup()


def _bars(shares: Mapping[str, tuple[float, str]]) -> Markup:
    return table(
        (name, tag("div", tag("i", style=f"width:{share:.1%}"), kind="bar"), label)
        for name, (share, label) in shares.items()
    )


def _histogram(name: str, values: Array) -> Markup:
    low, high = int(values.min()), int(values.max())
    step = (high - low) // _BINS + 1
    counts = np.bincount((values - low) // step)
    bars = [
        tag("i", style=f"height:{count / counts.max():.1%}", title=f"{count} from {low + index * step}")
        for index, count in enumerate(counts)
    ]
    caption = tag("figcaption", tag("b", name), f" {low} to {high}, mean {values.mean():.1f}")
    return tag("figure", caption, tag("div", *bars, kind="histogram"))


def _sample(examples: Examples) -> tuple[dict[str, Array], dict[str, int], dict[str, Array], int]:
    """Lengths, the widths that they are padded to, and span lengths, in a seeded sample of rows; and its size."""
    dataset = examples.dataset
    steps = max(1, min(_SAMPLE_ROWS, _SAMPLE_BYTES // example_bytes(dataset._layout)) // _BATCH)
    lengths, spans, widths, count = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list), {}, 0
    for batch in islice(Loader(dataset, _BATCH, epochs=1, rank=0, world_size=1), steps):
        stored = {key: value[batch["valid"]] for key, value in batch.items()}
        finished = examples.finished(stored)
        for name, values, width in _lengths(examples.recipe, stored, finished):
            lengths[name] += values.ravel().tolist()
            widths[name] = width
        for name, values in _spans(examples.recipe, finished):
            spans[name] += values.tolist()
        count += len(stored["row"])
    return {k: np.array(v) for k, v in lengths.items()}, widths, {k: np.array(v) for k, v in spans.items()}, count


def _lengths(
    recipe: str | None, stored: Mapping[str, Array], finished: Mapping[str, Array]
) -> Iterator[tuple[str, Array, int]]:
    for key, values in stored.items():
        name = key.removesuffix("/length")
        if key != name and name in stored and values.any():
            yield name, values, stored[name].shape[1]
    if recipe == "clap":
        width = stored["waveform"].shape[1]
        yield "waveform", np.minimum(stored["audio/length"], width), width
    padded = _RESERVE_STREAMS if recipe == "reserve" else ("seg", "seg_text", "tgt_seg", "text/attention_mask")
    for key in padded:
        if key in finished:
            yield key, (finished[key] != 0).sum(-1), finished[key].shape[-1]


def _spans(recipe: str | None, finished: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    if recipe == "reserve":
        sizes = (finished["text_spans"] != 0).sum(-1)
        for key in _RESERVE_STREAMS:
            if key in finished:
                example, *place = np.nonzero(finished[key] == 3)
                yield key, sizes[example, finished[f"{key}/text_ptr"][example, *place]]
    elif recipe in _MASKED:
        edges = np.flatnonzero(np.diff(finished["loss_mask"] != 0, prepend=False, append=False))
        yield "runs of masked tokens", edges[1::2] - edges[::2]
