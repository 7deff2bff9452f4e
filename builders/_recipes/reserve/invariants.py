"""What the model assumes of a batch. Most breaches would raise no error there, and train it on the wrong thing."""

from collections.abc import Iterator, Mapping

import numpy as np

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.vocabulary import AUDIOSPAN, LTOVPOOL, MASK, MASKAUDIO, PAD

Faults = Iterator[tuple[str, str, Array]]

_ALLOWED_MARKS = {
    "text2audio": (MASK, MASKAUDIO),
    "audio2text": (MASK, AUDIOSPAN),
    "audio_text_matching": (AUDIOSPAN, LTOVPOOL),
    "random_text": (MASK,),
}


def faults(stored: Mapping[str, Array], settings: ReserveSettings, vocabulary_size: int) -> Faults:
    """(field, fault, whether each example has it)."""
    streams = {name: _Stream(name, stored, settings) for name in settings.streams}
    checks = [_media(stored, settings), *(stream.faults() for stream in streams.values())]
    for name, fault, where in (found for check in checks for found in check):
        yield name, fault, _any(where)
    for name in (*streams, "text_spans"):
        yield name, "a token is not in the tokenizer", _any((stored[name] < 0) | (stored[name] >= vocabulary_size))
    yield "text_spans", "a token follows padding", _any(_follows_padding(stored["text_spans"]))
    masks = sum(streams[name].count_spans(MASK) for name in ("text2audio", "audio2text") if name in streams)
    if not isinstance(masks, int):
        yield next(iter(streams)), "two sequences mask the same span", _any(masks > 1)


def _any(where: Array) -> Array:
    return np.asarray(where.any(tuple(range(1, where.ndim))))


def _follows_padding(ids: Array) -> Array:
    return np.asarray((ids[..., :-1] == PAD) & (ids[..., 1:] != PAD))


def _media(stored: Mapping[str, Array], settings: ReserveSettings) -> Faults:
    yield (
        "mel_scale",
        "a scale is not positive and finite",
        ~(np.isfinite(stored["mel_scale"]) & (stored["mel_scale"] > 0)),
    )
    yield "speed", "a speed is 0", stored["speed"] == 0
    yield "video_src_index", "an index is too high", stored["video_src_index"] >= max(32, settings.num_segments)
    gaps = np.diff(stored["audio_start"].astype(np.int32), append=settings.spec_size)
    yield "audio_start", "audio spans overlap or leave the mel", gaps < settings.audio_seq_length


class _Stream:
    """One stream of a batch, as [examples, rows, positions]."""

    def __init__(self, name: str, stored: Mapping[str, Array], settings: ReserveSettings) -> None:
        self._name, self._settings = name, settings
        self._ids = stored[name].astype(np.int32)
        # Where slim views store no pointers, finish works out right ones.
        self._audio, self._text = (
            stored[key].astype(np.int32) if key in stored else np.full(self._ids.shape, -1)
            for key in (f"{name}/audio_ptr", f"{name}/text_ptr")
        )

    def faults(self) -> Faults:
        name, ids = self._name, self._ids
        yield name, "a token follows padding", _follows_padding(ids)
        yield name, "a pointer is not -1 on padding", (ids == PAD) & ((self._audio != -1) | (self._text != -1))
        stray = (ids >= MASK) & (ids <= LTOVPOOL) & ~np.isin(ids, _ALLOWED_MARKS[name])
        yield name, "a special token belongs to another stream", stray
        if name in ("text2audio", "audio2text"):
            yield f"{name}/audio_ptr", "a pointer is out of order or outside its group", self._misplaced()
        if name in self._settings.span_rows:
            field = name if self._settings.slim_views else f"{name}/text_ptr"
            yield field, "the MASKs do not point at their rows of text_spans in order", self._mispointed()
        if AUDIOSPAN in _ALLOWED_MARKS[name]:
            broken = (ids == AUDIOSPAN) & (self._run_lengths() != self._settings.audio_token_length)
            yield name, "an AUDIOSPAN run is broken", broken
        if name == "text2audio":
            yield name, "MASK and MASKAUDIO are not in pairs", self._unpaired()
        if name == "audio_text_matching":
            yield name, "not one LTOVPOOL for each segment", (ids == LTOVPOOL).sum(2) != self._settings.num_segments
            segment = (ids == LTOVPOOL).cumsum(2) - 1
            misplaced = self._audio // self._settings.num_audio_subsegments != segment
            yield f"{name}/audio_ptr", "a pointer is outside its segment", (ids != PAD) & misplaced

    def count_spans(self, token: int) -> Array:
        """[examples, audio spans]: how often a token points at each."""
        counts = np.zeros((len(self._ids), self._settings.audio_spans), np.int32)
        found = self._ids == token
        np.add.at(counts, (found.nonzero()[0], self._audio[found] % counts.shape[1]), 1)
        return counts

    def _misplaced(self) -> Array:
        groups = self._settings.num_segment_groups
        group = np.arange(self._ids.shape[1])[:, None] % groups
        outside = self._audio // (self._settings.audio_spans // groups) != group
        return np.asarray((self._ids != PAD) & (outside | (np.diff(self._audio, prepend=0) < 0)))

    def _mispointed(self) -> Array:
        rows, examples = self._settings.span_rows[self._name], len(self._ids)
        is_text = self._name == "random_text"
        sequences = self._ids.shape[1] // (1 if is_text else self._settings.num_segment_groups)
        each = len(rows) // sequences
        is_mask = (self._ids == MASK).reshape(examples, sequences, -1)
        expected = rows.start + each * np.arange(sequences)[:, None] + is_mask.cumsum(2) - 1
        wrong = (is_mask & (self._text.reshape(is_mask.shape) != expected)).any(2) & (not self._settings.slim_views)
        # Cutting random text to its row may lose its last MASKs. The model then passes over their spans.
        return np.asarray(wrong | (is_mask.sum(2) > each if is_text else is_mask.sum(2) != each))

    def _run_lengths(self) -> Array:
        """At each position, the length of the run of equal tokens with equal pointers that holds it."""
        opens = (np.diff(self._ids, prepend=-1) != 0) | (np.diff(self._audio, prepend=-2) != 0)
        run = opens.cumsum().reshape(opens.shape)
        return np.asarray(np.bincount(run.ravel())[run])

    def _unpaired(self) -> Array:
        after_mask = np.zeros(self._ids.shape, bool)
        after_mask[..., 1:] = (self._ids[..., :-1] == MASK) & (np.diff(self._audio) == 0)
        uneven = (self._ids == MASK).sum(2) != (self._ids == MASKAUDIO).sum(2)
        return np.asarray((after_mask != (self._ids == MASKAUDIO)).any(2) | uneven)
