"""One view of a row: its audio cuts, its four streams of tokens and their text spans."""

from collections.abc import Iterator, Mapping

import numpy as np

from shardkit.builders import Field, narrowest
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.reserve.random_text import RandomText
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.speech import Masked, Speech
from shardkit.builders._recipes.reserve.vocabulary import PAD, Vocabulary

SPAN_STARTS = "random_text/span_starts"  # in slim views, a bit for each token at which audio_ptr rises by one
_PARTS = ("", "/audio_ptr", "/text_ptr")
_PADDING = np.array([PAD, -1, -1], np.int32)


def first_span_rows(settings: ReserveSettings) -> dict[str, list[int]]:
    """For each sequence of each stream, the row of text_spans that its first MASK points at."""
    firsts = {}
    for name, (rows, _) in settings.streams.items():
        sequences = rows // (settings.num_segment_groups if name in ("text2audio", "audio2text") else 1)
        spans = settings.span_rows.get(name, range(0))
        firsts[name] = [spans.start + len(spans) // sequences * sequence for sequence in range(sequences)]
    return firsts


class Views:
    def __init__(self, settings: ReserveSettings, vocabulary: Vocabulary) -> None:
        self._settings, self._token_dtype = settings, vocabulary.dtype
        self._streams, self._span_rows = settings.streams, settings.span_rows
        self.random_text = RandomText(settings, vocabulary.span_tokens(settings.filter_span_tokens))

    def fields(self) -> Iterator[Field]:
        settings = self._settings
        cuts = settings.num_segments, settings.num_audio_subsegments
        yield Field("audio_start", narrowest(0, settings.spec_size), cuts, per="view")
        for name, shape in self._streams.items():
            spans = self.random_text.length if name == "random_text" else settings.audio_spans
            dtypes = self._token_dtype, narrowest(-1, spans), narrowest(-1, settings.text_spans)
            for part, dtype in zip(_PARTS, dtypes, strict=True):
                if not self._is_left_out(name + part):
                    yield Field(name + part, dtype, shape, per="view")
            if settings.slim_views and name == "random_text":
                yield Field(SPAN_STARTS, np.uint8, (shape[0], -(-shape[1] // 8)), per="view")
        yield Field("text_spans", self._token_dtype, (settings.text_spans, settings.text_span_length), per="view")

    def _is_left_out(self, key: str) -> bool:
        return self._settings.slim_views and (key.endswith("/text_ptr") or key == "random_text/audio_ptr")

    def draw(self, values: Mapping[str, Array], pool: Array, rng: np.random.Generator) -> dict[str, Array]:
        settings = self._settings
        speech = Speech(values, settings, rng)
        shuffled, masks = rng.permutation(settings.audio_spans), settings.audio_masks
        masked: dict[str, list[Masked]] = {name: [] for name in self._span_rows}
        for index in range(settings.num_text2audio_seqs + settings.num_audio2text_seqs):
            # No two sequences mask the same span.
            first = index * masks
            spans = np.sort(shuffled[first : first + masks])
            if index < settings.num_text2audio_seqs:
                masked["text2audio"].append(speech.text2audio(spans, first))
            else:
                masked["audio2text"].append(speech.audio2text(spans, first))
        for index, text in enumerate(self._texts(values, pool, rng)):
            first = self._span_rows["random_text"].start + index * settings.text_masks
            masked["random_text"].append(self.random_text.draw(text, first, rng))

        rows = {name: [row for one in sequences for row in one.rows] for name, sequences in masked.items()}
        rows["audio_text_matching"] = [speech.matching()]
        view = {
            "audio_start": speech.audio_start,
            "text_spans": np.concatenate([one.spans for sequences in masked.values() for one in sequences]),
        }
        for name, shape in self._streams.items():
            padded = np.empty((3, *shape), np.int32)
            padded[:] = _PADDING[:, None, None]
            for index, row in enumerate(rows[name]):
                padded[:, index, : row.shape[1]] = row
            view.update(zip((name + part for part in _PARTS), padded, strict=True))
        if settings.slim_views and "random_text" in view:
            view[SPAN_STARTS] = np.packbits(np.diff(view["random_text/audio_ptr"], prepend=0) > 0, -1, "little")
        return {key: value for key, value in view.items() if not self._is_left_out(key)}

    def _texts(self, values: Mapping[str, Array], pool: Array, rng: np.random.Generator) -> list[Array]:
        """The text of each random_text sequence: a TFRecord's own, or else a passage of the pool."""
        count = self._settings.num_text_seqs
        if len(own := values["own_text"]):
            ends = np.flatnonzero(own == PAD)
            starts = np.concatenate([[0], ends[:-1] + 1])
            return [own[starts[i] : ends[i]] for i in np.resize(rng.permutation(len(ends)), count)]
        return [self.random_text.passage(pool, rng) for _ in range(count)]
