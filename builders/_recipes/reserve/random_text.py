"""The random_text stream: plain text cut into spans as long as spoken ones, some of them masked."""

import numpy as np

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.speech import Masked, lay_out, padded_spans

# How often a span has 1 to 15 tokens, as the original fitted to YT-Temporal-180M and to YT-Temporal-1B.
_V1_LENGTHS = (0.0210583, 0.03984984, 0.06506665, 0.09467365, 0.12138153, 0.13305461, 0.12973022, 0.11296043,
               0.09024, 0.06730134, 0.04789645, 0.03232633, 0.02123288, 0.01397406, 0.00925371)  # fmt: skip
_V2_LENGTHS = (0.03233136, 0.05236081, 0.08763368, 0.11757072, 0.13737426, 0.13717706, 0.12541218, 0.10262764,
               0.0771088, 0.05364242, 0.0342899, 0.0203823, 0.01177542, 0.00664939, 0.00366406)  # fmt: skip
_UNSPOKEN_WEIGHT = 0.2  # how readily a span is masked if it has a token that its target will lack
_CAUTION = 0.85  # masked spans are assumed to be this short, so that the row seldom overflows


class RandomText:
    def __init__(self, settings: ReserveSettings, span_tokens: Array) -> None:
        self._settings, self._span_tokens = settings, span_tokens
        weights = np.array(_V1_LENGTHS if settings.use_v1_stats or "ytt180m" in settings.train_fns else _V2_LENGTHS)
        self._thresholds = weights.cumsum()[:-1] / weights.sum()
        mean_length = weights @ np.arange(1, len(weights) + 1)
        self.length = settings.text_fill + int((mean_length * _CAUTION - 1) * settings.text_masks)
        """How many tokens are cut into spans."""

    def passage(self, text: Array, rng: np.random.Generator) -> Array:
        """A stretch of a text that is read as a ring, with room to fill the row on both sides."""
        count = self.length + 2 * self._settings.text_fill
        return text[(rng.integers(len(text)) + np.arange(count)) % len(text)]

    def draw(self, text: Array, first_pointer: int, rng: np.random.Generator) -> Masked:
        settings = self._settings
        ends = (self._thresholds.searchsorted(rng.random(self.length)) + 1).cumsum()
        count = max(int(ends.searchsorted(self.length, "right")), settings.text_masks, 1)
        edges = np.concatenate([[0], ends[:count]])
        if len(text) < edges[-1]:
            text = np.resize(text, edges[-1] + settings.text_fill)
        start = int(rng.integers(max(len(text) - edges[-1], 1)))
        stop = start + edges[-1]
        tokens = text[start:stop]

        kept = self._span_tokens[tokens]
        kept_edges = np.concatenate([[0], kept.cumsum()])[edges]
        lost = edges - kept_edges
        # The smallest exponential draws, each divided by its weight, are a weighted sample without replacement.
        arrivals = rng.exponential(size=count) / np.where(lost[1:] == lost[:-1], 1, _UNSPOKEN_WEIGHT)
        masked = np.sort(arrivals.argsort()[: settings.text_masks])
        middle = lay_out(tokens, edges, masked, first_pointer)

        spare = max(settings.text_fill - middle.shape[1], 0)
        before, after = text[max(start - spare // 2, 0) : start], text[stop : stop + (spare + 1) // 2]
        stream = np.concatenate([_plain(before, 0), middle, _plain(after, count)], axis=1)
        spans = padded_spans(tokens[kept], kept_edges, masked, settings.text_span_length)
        return Masked([stream[:, : settings.text_fill]], spans)


def _plain(tokens: Array, audio_ptr: int) -> Array:
    stream = np.full((3, len(tokens)), -1, np.int32)
    stream[0], stream[1] = tokens, audio_ptr
    return stream
