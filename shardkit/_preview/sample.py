"""Lengths, masked spans, classes and offsets in a seeded sample of rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from shardkit._format.fields import Array
from shardkit._preview import reserve
from shardkit._preview.arrays import class_name, class_numbers
from shardkit._preview.examples import Examples
from shardkit.builders._recipes._sync import Sync
from shardkit.readers._dataset import Dataset
from shardkit.readers._gather import example_bytes
from shardkit.readers._loader import Loader

_MOST_BYTES, _MOST_ROWS, _BATCH = 64_000_000, 2048, 8
_MOST_FINISHED_BYTES = 1_000_000_000  # dense pixels grow fifty times, and the time goes with that
_MASKED = ("bert", "albert", "mlm", "cls_mlm", "vilt")  # their loss masks mark spans
_PADDING_MASKS = ("seg", "seg_text", "tgt_seg", "attention_mask", "text/attention_mask", "frame_mask")
_UNITS = {"tokens": "tokens", "spectrogram": "frames", "clip": "frames", "waveform": "samples"}


class Lengths(NamedTuple):
    """width: what they are padded to. things: what has a length each."""

    values: list[int]
    width: int
    unit: str
    things: str


class Sample:
    def __init__(self, examples: Examples, dataset: Dataset) -> None:
        """`dataset` holds the rows to draw from."""
        self._examples, self.rows = examples, 0
        self.lengths: dict[str, Lengths] = {}
        self.spans: dict[str, list[int]] = defaultdict(list)
        self.classes: dict[str, Counter[str]] = defaultdict(Counter)
        self.syncs: dict[str, Sync] = {}
        steps = max(1, min(_MOST_ROWS, _MOST_BYTES // example_bytes(dataset._layout)) // _BATCH)
        finished_bytes = 0
        for batch in islice(Loader(dataset, _BATCH, epochs=1, rank=0, world_size=1), steps):
            stored = {key: value[batch["valid"]] for key, value in batch.items()}
            finished = examples.finished(stored)
            self._add(stored, finished)
            if examples.recipe == "reserve":
                segments = (each for row in stored["row"] for each in dataset.describe(row).get("segments", ()))
                self.syncs |= {each["source"]: sync for each in segments if (sync := reserve.sync_of(each))}
            if (finished_bytes := finished_bytes + sum(x.nbytes for x in finished.values())) > _MOST_FINISHED_BYTES:
                break

    def _add(self, stored: Mapping[str, Array], finished: Mapping[str, Array]) -> None:
        self.rows += len(stored["row"])
        first = {key: value[0, ...] for key, value in stored.items()}
        kinds = {key: self._examples.meaning(key, value[0, ...], first).kind for key, value in finished.items()}
        units = {key: _UNITS.get(kind.name, "") for key, kind in kinds.items() if kind}
        masked = {kind.mask: key for key, kind in reversed(kinds.items()) if kind}
        for key, values, width in _lengths(self._examples.recipe, stored, finished):
            name, things = masked.get(key, key), "sequence" if values.size > len(values) else "row"
            unit = "tokens" if key in reserve.STREAMS else units.get(name, "")
            self.lengths.setdefault(name, Lengths([], width, unit, things)).values.extend(values.ravel().tolist())
        for name, values in _spans(self._examples.recipe, finished):
            self.spans[name] += values.tolist()
        for key, kind in kinds.items():
            if kind and kind.name == "class" and finished[key].ndim <= 2 and np.isfinite(finished[key]).all():
                self.classes[key].update(class_name(n, kind) for each in finished[key] for n in class_numbers(each))


def _lengths(
    recipe: str | None, stored: Mapping[str, Array], finished: Mapping[str, Array]
) -> Iterator[tuple[str, Array, int]]:
    """A name, lengths, and the width that they are padded to."""
    for key, values in stored.items():
        name = key.removesuffix("/length")
        if key != name and name in stored and stored[name].shape[1]:
            yield name, values, stored[name].shape[1]
    if recipe == "clap":
        width = stored["waveform"].shape[1]
        yield "waveform", np.minimum(stored["audio/length"], width), width
    for key in reserve.STREAMS if recipe == "reserve" else _PADDING_MASKS:
        if key in finished and finished[key].ndim > 1:
            yield key, (finished[key] != 0).sum(-1), finished[key].shape[-1]


def _spans(recipe: str | None, finished: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    if recipe == "reserve":
        sizes = (finished["text_spans"] != 0).sum(-1)
        for key in reserve.STREAMS:
            if key in finished:
                example, *place = np.nonzero(finished[key] == reserve.MASK)
                yield key, sizes[example, finished[f"{key}/text_ptr"][example, *place]]
    elif recipe in _MASKED and "loss_mask" in finished:
        edges = np.flatnonzero(np.diff(finished["loss_mask"] != 0, prepend=False, append=False))
        yield "runs of masked tokens", edges[1::2] - edges[::2]
