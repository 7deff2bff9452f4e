"""The three streams that are drawn from a row's speech. A stream is an int32 [3, n] of token, audio_ptr and text_ptr.

A row's tokens are one flat array, and `edges` cuts it into audio spans: span i has tokens[edges[i] : edges[i + 1]].
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.vocabulary import AUDIOSPAN, LTOVPOOL, MASK, MASKAUDIO, PAD

_REACH_S = 0.125  # a masked span also hides a neighbour's token that lies this near


class Masked(NamedTuple):
    """The unpadded rows of one masked sequence, and the rows of text_spans that its masks point at."""

    rows: list[Array]
    spans: Array


class Speech:
    """One draw of where each segment's audio spans lie, and of the tokens that fall in each."""

    def __init__(self, values: Mapping[str, Array], settings: ReserveSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self._tokens, self._counts, self._header = values["tokens"], values["token_counts"], values["header"]
        cuts, length = settings.num_audio_subsegments, settings.audio_seq_length
        gaps = (1 - rng.random((settings.num_segments, cuts + 1))).cumsum(1)
        spare = settings.spec_size - cuts * length
        self.audio_start = (spare * gaps[:, :-1] / gaps[:, -1:]).astype(np.int32) + length * np.arange(cuts)

        hop_s = settings.fft_hop_length / settings.sample_rate
        middles_s = (self.audio_start + length / 2) * hop_s
        segment = np.arange(settings.num_segments).repeat(self._counts)
        nearest = np.abs(values["token_s"][:, None] - middles_s[segment]).argmin(1) + segment * cuts
        self._edges = np.maximum.accumulate(nearest).searchsorted(np.arange(settings.audio_spans + 1))

        # Times within a segment are divided by its speed and these offsets are not, so no mask widens past a fast one.
        offsets_s = values["duration_s"].cumsum(dtype=np.float64) - values["duration_s"]
        self._token_s: list[float] = (values["token_s"] + offsets_s[segment]).tolist()
        self._middle_s: list[float] = (middles_s + offsets_s[:, None]).ravel().tolist()
        self._half_s = (length * hop_s + settings.fft_window_size / settings.sample_rate) / 2

    def text2audio(self, masked: Array, first_pointer: int) -> Masked:
        """Words, with MASK and MASKAUDIO for each masked span. `masked` is sorted."""
        edges = self._edges.tolist()

        def is_empty(span: int, _neighbour: int) -> bool:
            return bool(edges[span] == edges[span + 1])

        def is_near(span: int, neighbour: int) -> bool:
            times_s = self._token_s[edges[neighbour] : edges[neighbour + 1]]
            middle_s = self._middle_s[span]
            distance_s = min(times_s) - middle_s if neighbour > span else middle_s - max(times_s)
            return distance_s - self._half_s < _REACH_S

        self._borrow(edges, masked.tolist(), is_empty)
        self._borrow(edges, masked.tolist(), is_near)
        return self._mask(np.array(edges), masked, first_pointer, (MASK, MASKAUDIO))

    def _borrow(self, edges: list[int], masked: list[int], wants: Callable[[int, int], bool]) -> None:
        """From each side, in random order, masked spans take a token from an unmasked neighbour that has two."""
        lenders = set(range(len(edges) - 1)).difference(masked)
        for side in (1, -1) if self._rng.random() < 0.5 else (-1, 1):
            for span in masked:
                neighbour = span + side
                if neighbour in lenders and edges[neighbour + 1] - edges[neighbour] > 1 and wants(span, neighbour):
                    edges[max(span, neighbour)] += side

    def audio2text(self, masked: Array, first_pointer: int) -> Masked:
        """Audio, with MASK for each masked span, and words for most of their neighbours."""
        beside = np.zeros(self._settings.audio_spans + 2, bool)
        beside[masked] = beside[masked + 2] = True
        as_text = beside[1:-1] & (self._rng.random(len(beside) - 2) < self._settings.convert_extra_span_to_text_prob)
        return self._mask(self._edges, masked, first_pointer, (MASK,), heard=~as_text)

    def _mask(
        self, edges: Array, masked: Array, first_pointer: int, marks: tuple[int, ...], heard: Array | None = None
    ) -> Masked:
        settings = self._settings
        stream = lay_out(self._tokens, edges, masked, first_pointer, marks, heard, settings.audio_token_length)
        group_starts = np.arange(0, settings.audio_spans + 1, settings.audio_spans // settings.num_segment_groups)
        cuts = stream[1].searchsorted(group_starts).tolist()
        rows = [shorten(stream[:, a:b], settings.lang_seq_len, self._rng) for a, b in pairwise(cuts)]
        return Masked(rows, padded_spans(self._tokens, edges, masked, settings.text_span_length))

    def matching(self) -> Array:
        """The header as far as it fits, then for each segment LTOVPOOL and either its audio or its words."""
        settings = self._settings
        if self._rng.random() < settings.use_audio_token_prob:
            counts = np.full(settings.num_segments, settings.num_audio_subsegments * settings.audio_token_length)
            tokens: Array | int = AUDIOSPAN
            pointers = np.arange(settings.audio_spans).repeat(settings.audio_token_length)
        else:
            tokens, counts = _level_down(self._tokens, self._counts, settings.seq_len - settings.num_segments)
            pointers = np.arange(0, settings.audio_spans, settings.num_audio_subsegments).repeat(counts)
        header = self._header[: max(settings.text_fill - settings.num_segments - len(pointers), 0)]
        stream = np.full((3, len(header) + settings.num_segments + len(pointers)), -1, np.int32)
        stream[0, : len(header)] = header
        ids, audio_ptr, _ = stream[:, len(header) :]
        opens = np.zeros(len(ids), bool)
        opens[(counts + 1).cumsum() - counts - 1] = True
        ids[opens], audio_ptr[opens] = LTOVPOOL, np.arange(0, settings.audio_spans, settings.num_audio_subsegments)
        ids[~opens], audio_ptr[~opens] = tokens, pointers
        return stream


def lay_out(
    tokens: Array,
    edges: Array,
    masked: Array,
    first_pointer: int,
    marks: tuple[int, ...] = (MASK,),
    heard: Array | None = None,
    run: int = 0,
) -> Array:
    """A stream with `marks` for each masked span, a run of AUDIOSPAN for each other heard one, and else text."""
    counts = edges[1:] - edges[:-1]
    spans = np.zeros((3, len(counts)), np.int32)
    spans[1], spans[2] = np.arange(len(counts)), -1
    lengths = counts.copy()
    if heard is not None:
        spans[0, heard], lengths[heard] = AUDIOSPAN, run
    spans[0, masked], lengths[masked] = marks[-1], len(marks)
    spans[2, masked] = np.arange(first_pointer, first_pointer + len(masked))
    stream = spans.repeat(lengths, axis=1)
    stream[0, stream[0] == PAD] = tokens[(spans[0] == PAD).repeat(counts)]
    stream[0, lengths.cumsum()[masked] - len(marks)] = marks[0]
    return stream


def padded_spans(tokens: Array, edges: Array, spans: Array, width: int) -> Array:
    """The tokens of some spans, each cut or padded to a width."""
    places = edges[spans, None] + np.arange(width)
    inside = places < edges[spans + 1, None]
    padded = np.zeros(places.shape, tokens.dtype)
    padded[inside] = tokens[places[inside]]
    return padded


def shorten(stream: Array, width: int, rng: np.random.Generator) -> Array:
    """Cut a stream to a width, first from its ends and then by spans. Masks stay, and no run of audio is split."""
    excess = stream.shape[1] - width
    if excess <= 0:
        return stream
    ids, spans, pointers = stream
    fixed = np.flatnonzero((pointers >= 0) | (ids == AUDIOSPAN))
    masks = np.flatnonzero(pointers >= 0)
    before = fixed[0] if len(fixed) else len(ids)
    after = len(ids) - 1 - (masks[-1] if len(masks) else 0)
    from_end = min(excess - min(excess // 2, before), after)
    start, stop = min(excess - from_end, before), len(ids) - from_end
    if from_end and ids[stop] == AUDIOSPAN:
        stop = spans.searchsorted(spans[stop])
    stream = stream[:, start:stop]
    return stream if stream.shape[1] <= width else _drop_spans(stream, width, rng)


def _drop_spans(stream: Array, width: int, rng: np.random.Generator) -> Array:
    ids, spans, pointers = stream
    kept = pointers >= 0
    room = width - int(kept.sum())
    starts, lengths = np.unique(spans, return_index=True, return_counts=True)[1:]
    for start, length in rng.permutation(np.stack([starts, lengths], 1)[~kept[starts]]).tolist():
        if length <= room:
            kept[start : start + length] = True
            room -= length
        elif ids[start] != AUDIOSPAN:
            kept[start + rng.permutation(length)[:room]] = True
            break
    return stream[:, kept]


def _level_down(tokens: Array, counts: Array, room: int) -> tuple[Array, Array]:
    """Drop the last tokens of the wordiest segments until all fit."""
    if len(tokens) <= room:
        return tokens, counts
    segment = np.arange(len(counts)).repeat(counts)
    rank = np.arange(len(tokens)) - (counts.cumsum() - counts)[segment]
    kept = np.sort(rank.argsort(stable=True)[:room])
    return tokens[kept], np.bincount(segment[kept], minlength=len(counts))
