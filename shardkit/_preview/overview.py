"""The dataset at a glance."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from shardkit._format.inventory import field_bytes
from shardkit._preview.charts import histogram
from shardkit._preview.examples import Examples
from shardkit._preview.markup import Markup, remark, table, tag
from shardkit._preview.sample import Sample
from shardkit._terminal import counted
from shardkit._units import format_size

_MOST_BARS = 8


def overview(examples: Examples, sample: Sample) -> Markup:
    summary, rows = examples.manifest.summary, counted(sample.rows, "row")
    sizes: Counter[str] = Counter()
    for name, size in field_bytes(examples.manifest).items():
        sizes[{"#origin": "descriptions", "#key": "seeds of views"}.get(name, name.partition("/")[0])] += size
    padding = {name: 1 - np.mean(each.values) / each.width for name, each in sample.lengths.items()}
    lengths = (histogram(name, np.array(each.values), each.unit, each.things) for name, each in sample.lengths.items())
    spans = (histogram(name, np.array(values), "tokens", "span") for name, values in sample.spans.items() if values)
    return tag(
        "section",
        _card("Dropped", _counts(summary.get("dropped")) or tag("p", "Nothing was dropped.")),
        _card("Also counted", _counts(summary.get("counts"))),
        _card("Bytes by field", _bars({k: (n / sizes.total(), format_size(n)) for k, n in _largest(sizes).items()})),
        _card(f"Offsets of the words, in {rows}", *_offsets(sample)),
        *(_card(f"Classes of {key}, in {rows}", _classes(counts)) for key, counts in sample.classes.items() if counts),
        _card(f"Padding, in {rows}", _bars({name: (share, f"{share:.0%}") for name, share in padding.items()})),
        _card(f"Lengths, in {rows}", *lengths),
        _card(f"Masked span lengths, in {rows}", *spans),
        css="cards",
    )


def _card(title: str, *children: Markup) -> Markup:
    return tag("div", tag("h3", title), *children, css="card") if any(children) else Markup()


def _largest(counts: Counter[str]) -> dict[str, int]:
    largest = dict(counts.most_common(_MOST_BARS if len(counts) > _MOST_BARS + 1 else None))
    rest = {counted(len(counts) - len(largest), "other"): counts.total() - sum(largest.values())}
    return largest | rest if len(counts) > len(largest) else largest


def _classes(counts: Counter[str]) -> Markup:
    return _bars({name: (count / counts.total(), f"{count:,}") for name, count in _largest(counts).items()})


def _offsets(sample: Sample) -> list[Markup]:
    sure = [sync.offset_s for sync in sample.syncs.values() if sync.is_sure]
    unsure = len(sample.syncs) - len(sure)
    return [
        histogram("delay after the sound", np.array(sure), "s", "video", 0.1) if sure else Markup(),
        remark(unsure and f"{counted(unsure, 'video')} could not be measured"),
    ]


def _counts(counts: Mapping[str, int] | None) -> Markup:
    lines = [(reason, tag("b", f"{count:,}")) for reason, count in Counter(counts).most_common()]
    return table(lines) if lines else Markup()


def _bars(shares: Mapping[str, tuple[float, str]]) -> Markup:
    lines = [
        (name, tag("div", tag("i", style=f"width:{share:.1%}"), css="bar"), label)
        for name, (share, label) in shares.items()
    ]
    return table(lines) if lines else Markup()
