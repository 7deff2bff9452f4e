"""Masking by token, word or span, for all the views of a shard at once.

A view is `chosen`, a bit for each position, and `replacements`, the ids that stand at the chosen positions in order.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from shardkit.builders import Field, Row, narrowest
from shardkit.builders._recipes._types import U64, Array
from shardkit.builders._recipes.objectives.components import Component, Faults, column, draws
from shardkit.builders._recipes.objectives.components.runs import ramps
from shardkit.builders._recipes.objectives.components.tokens import bit_bytes, pack_bits, unpack_bits
from shardkit.builders._recipes.objectives.components.vocabulary import Vocabulary
from shardkit.builders._recipes.objectives.components.words import Words
from shardkit.builders._recipes.objectives.settings import MaskSettings

_SLICE_POSITIONS = 2**16  # keeps the temporaries of a slice in the processor's cache


def budget(lengths: Array | int, rate: float) -> Array:
    """How many tokens to choose. The length counts CLS and SEP, and halves go to even."""
    return np.maximum(1, np.rint(np.multiply(lengths, rate))).astype(np.int64)


class Choosing(Component):
    """Chooses positions of `tokens`, never those of CLS, SEP or padding."""

    def __init__(self, vocabulary: Vocabulary, settings: MaskSettings) -> None:
        self.vocabulary, self.settings = vocabulary, settings
        self.width = settings.seq_length
        self.most = int(budget(self.width, settings.mask_rate))

    def fields(self) -> list[Field]:
        return [Field("chosen", np.uint8, (bit_bytes(self.width),), per="view", encoding="bits")]

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        fields = self.fields()
        views = {f.name: np.zeros((*seeds.shape, *f.item_shape), f.dtype) for f in fields if not f.ragged}
        lengths, count = column(rows, "tokens_length").astype(np.int64), seeds.shape[1]
        for index in _slices(lengths, count):
            ids = column([rows[row] for row in index.tolist()], "tokens")[:, : lengths[index].max()]
            word_starts = self._words.starts(ids) if self.settings.whole_word_masking else np.ones(ids.shape, bool)
            ids, word_starts = self._as_seen(rows, index, seeds[index], ids, word_starts)
            drawn = self._draw(ids, word_starts, np.repeat(lengths[index], count), seeds[index].ravel())
            for name, values in drawn.items():
                views[name][index, :, : values.shape[1]] = values.reshape(len(index), count, -1)
        return views

    def _as_seen(self, rows: Sequence[Row], index: Array, seeds: U64, *arrays: Array) -> list[Array]:
        """Turn arrays over the positions of rows[index] into arrays over the positions of each of their views."""
        return [np.repeat(array, seeds.shape[1], 0) for array in arrays]

    @cached_property
    def _words(self) -> Words:
        return Words(self.vocabulary)

    def _ordinary(self, ids: Array) -> Array:
        vocabulary = self.vocabulary
        ordinary: Array = (ids != vocabulary.cls) & (ids != vocabulary.sep) & (ids != vocabulary.pad)
        return ordinary

    def _draw(self, ids: Array, word_starts: Array, lengths: Array, seeds: U64) -> dict[str, Array]:
        settings, ordinary = self.settings, self._ordinary(ids)
        budgets = budget(lengths, settings.mask_rate)
        keys = draws.keys(seeds, "choice", ids.shape[1])
        spans = None
        if settings.whole_word_masking:
            chosen = _choose_units(ordinary, word_starts, keys, budgets)
        elif settings.span_masking:
            spans = _tile(ordinary, seeds, settings.span_geo_prob, settings.span_max_length)
            chosen = _choose_units(ordinary, spans, keys, budgets)
        else:
            keys[~ordinary] = draws.LAST
            chosen = ordinary & (keys <= np.take_along_axis(np.sort(keys), budgets[:, None] - 1, 1))
        return {"chosen": pack_bits(chosen), **self._replace(ids, chosen, spans, seeds)}

    def _replace(self, ids: Array, chosen: Array, spans: Array | None, seeds: U64) -> dict[str, Array]:
        return {}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        chosen = unpack_bits(stored["chosen"], self.width)
        budgets = budget(stored["tokens_length"], self.settings.mask_rate)
        yield "chosen", "a special token is masked", (chosen & ~self._ordinary(stored["tokens"])).any(1)
        yield "chosen", "more are masked than the rate allows", chosen.sum(1) > budgets


class Masking(Choosing):
    """Turns each chosen token into MASK (80%), a random ordinary token (10%) or itself (10%)."""

    def fields(self) -> list[Field]:
        dtype = narrowest(0, self.vocabulary.size - 1)
        return [*super().fields(), Field("replacements", dtype, (self.most,), per="view")]

    @cached_property
    def _random_ids(self) -> Array:
        ids = np.arange(1, self.vocabulary.size)
        allowed: Array = ids[self._ordinary(ids) & (ids != self.vocabulary.mask)]
        return allowed

    def _replace(self, ids: Array, chosen: Array, spans: Array | None, seeds: U64) -> dict[str, Array]:
        views, positions = chosen.nonzero()
        units = positions if spans is None else spans.cumsum(1)[chosen]  # one draw for all the tokens of a span
        fate = draws.fraction(draws.bits_at(draws.stream(seeds, "fate")[views], units))
        placed = np.where(fate < 0.8, self.vocabulary.mask, ids[views, positions])
        swapped = np.flatnonzero(fate >= 0.9)
        bits = draws.bits_at(draws.stream(seeds, "id")[views[swapped]], positions[swapped])
        placed[swapped] = self._random_ids[draws.below(bits, len(self._random_ids))]
        counts = np.bincount(views, minlength=len(ids))
        replacements = np.zeros((len(ids), counts.max(initial=1)), ids.dtype)
        replacements[views, ramps(counts)] = placed
        return {"replacements": replacements}

    def finish_settings(self) -> dict[str, Any]:
        return {"mask": self.vocabulary.mask}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        yield from super().check(stored)
        ids = stored["replacements"]
        used = np.arange(self.most) < np.bitwise_count(stored["chosen"]).sum(1)[:, None]
        wrong = (ids >= self.vocabulary.size) | ~self._ordinary(ids)
        yield "replacements", "one is CLS, SEP, PAD or outside the vocabulary", (used & wrong).any(1)


class Sentinels(Choosing):
    """Every chosen token is hidden, and `finish` puts a sentinel in the place of each run of them."""

    @staticmethod
    def needed(settings: MaskSettings) -> int:
        """One for each run, of which there are most when no chosen tokens touch, and one to close the target."""
        return min(int(budget(settings.seq_length, settings.mask_rate)), (settings.seq_length + 1) // 2) + 1

    def finish_settings(self) -> dict[str, Any]:
        sentinels = self.vocabulary.sentinels(self.needed(self.settings))
        return {"sentinels": sentinels, "decoder_width": self.most + len(sentinels) + 2}


class ShuffledMasking(Masking):
    """Masks the tokens after shuffling the sentences. `sentence_places` says where each sentence goes."""

    def fields(self) -> list[Field]:
        places = Field("sentence_places", narrowest(0, self.width), (None,), per="view", max_length=self.width)
        return [*super().fields(), places]

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        counts = np.bitwise_count(column(rows, "sentence_starts")).sum(1, dtype=np.int64)
        places: list[Any] = [None] * len(rows)
        for index in _slices(counts, seeds.shape[1]):
            for row, drawn in zip(index.tolist(), self._places(counts[index], seeds[index]), strict=True):
                places[row] = drawn[:, : counts[row]]
        return {**super().views(rows, seeds), "sentence_places": places}

    def _places(self, counts: Array, seeds: U64) -> Array:
        most = int(counts.max())
        keys = np.where(np.arange(most) < counts[:, None, None], draws.keys(seeds, "order", most), draws.LAST)
        return keys.argsort().astype(narrowest(0, self.width))

    def _as_seen(self, rows: Sequence[Row], index: Array, seeds: U64, *arrays: Array) -> list[Array]:
        ids, word_starts = arrays
        taken, positions = [rows[row] for row in index.tolist()], np.arange(ids.shape[1])
        starts = unpack_bits(column(taken, "sentence_starts"), len(positions))
        sentences = np.maximum(starts.cumsum(1) - 1, 0)
        places = np.take_along_axis(self._places(starts.sum(1), seeds), sentences[:, None], 2)
        places[..., 0] = 0
        tail = positions >= column(taken, "tokens_length")[:, None, None] - 1
        order = np.where(tail, self.width, places).argsort(kind="stable")
        shuffled = (np.take_along_axis(array[:, None], order, 2) for array in (ids, word_starts | starts))
        return [array.reshape(-1, len(positions)) for array in shuffled]

    def check(self, stored: Mapping[str, Array]) -> Faults:
        # Shuffling leaves CLS, SEP and the padding in place, so the checks on the chosen positions still apply.
        yield from super().check(stored)
        places, counts = stored["sentence_places"], stored["sentence_places/length"]
        numbers = np.arange(places.shape[1])
        misplaced = (np.sort(np.where(numbers < counts[:, None], places, numbers)) != numbers).any(1)
        miscounted = counts != np.bitwise_count(stored["sentence_starts"]).sum(1)
        yield "sentence_places", "not an order of the sentences", misplaced | miscounted


def _slices(lengths: Array, views: int) -> Iterator[Array]:
    """Row numbers, longest first, in groups of a bounded size. Similar lengths go together, so padding costs little."""
    order, done = np.argsort(-lengths, kind="stable"), 0
    while done < len(order):
        count = max(1, _SLICE_POSITIONS // (int(lengths[order[done]]) * views))
        yield order[done : done + count]
        done += count


def _tile(ordinary: Array, seeds: U64, p: float, longest: int) -> Array:
    """Where spans start, when spans of geometric length cover the ordinary tokens from the left."""
    count, width = ordinary.shape
    weights = np.cumsum((1 - p) ** np.arange(longest))
    bounds = weights[:-1] / weights[-1]
    # A span ends at the next special token, and each special token is stepped over alone.
    stops = np.minimum.accumulate(np.where(ordinary, width, np.arange(width))[:, ::-1], 1)[:, ::-1]
    starts, streams = np.zeros_like(ordinary), draws.stream(seeds, "span")
    views, at = np.arange(count), np.zeros(count, np.int64)
    while len(views):
        starts[views, at] = True
        lengths = 1 + bounds.searchsorted(draws.fraction(draws.bits_at(streams[views], at)), "right")
        at = np.maximum(at + 1, np.minimum(at + lengths, stops[views, at]))
        views, at = views[at < width], at[at < width]
    return starts


def _choose_units(ordinary: Array, starts: Array, keys: U64, budgets: Array) -> Array:
    """Take units in the order of their first position's key, passing over any that would exceed the budget.

    If all would, the start of the first is taken, since a batch with nothing to predict has a loss of NaN.
    """
    starts = starts.copy()
    starts[:, 0] = True
    starts[:, 1:] |= ~ordinary[:, :-1]
    starts &= ordinary
    unit_of = starts.ravel().cumsum()[ordinary.ravel()] - 1
    unit_sizes, counts = np.bincount(unit_of), starts.sum(1)

    slots = np.arange(counts.max(initial=0)) < counts[:, None]
    unit_keys, sizes = np.full(slots.shape, draws.LAST), np.zeros(slots.shape, np.int64)
    unit_keys[slots], sizes[slots] = keys[starts], unit_sizes
    order = unit_keys.argsort()
    sizes = np.take_along_axis(sizes, order, 1)

    # A unit that is too large stays so, as the budget only shrinks. Each round takes all up to the next such unit.
    taken, left, views = np.zeros(slots.shape, bool), budgets.copy(), np.arange(len(budgets))
    while len(views):
        waiting = sizes[views]
        waiting[taken[views] | (waiting > left[views, None])] = 0
        fits = (waiting > 0) & (waiting.cumsum(1) <= left[views, None])
        taken[views] |= fits
        left[views] -= (waiting * fits).sum(1)
        views = views[fits.any(1) & (left[views] > 0)]

    np.put_along_axis(taken, order, taken.copy(), 1)
    chosen = np.zeros_like(ordinary)
    chosen[ordinary] = taken[slots][unit_of]
    if (empty := np.flatnonzero((left == budgets) & (counts > 0))).size:
        first = np.where(starts[empty], keys[empty], draws.LAST).argmin(1)[:, None]
        positions = np.arange(ordinary.shape[1])
        chosen[empty] = (positions >= first) & (positions < first + budgets[empty, None])
    return chosen
